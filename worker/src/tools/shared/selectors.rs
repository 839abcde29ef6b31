//! The arguments that select which cell outputs and pictures to show, shared by
//! `colab_notebook_read` and `colab_run_output`.

use std::ops::Range;
use std::path::Path;

use base::{Error, Result};
use runs::Transcript;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use super::arguments::refuse;
use crate::render::{self, Gallery, Image, LONGEST_SIDE, Room, Saved, Scope, Size, Style};

/// Bytes reserved for the reply's fields around the list of outputs.
const FRAMING: usize = 120;

#[derive(Deserialize, JsonSchema)]
pub struct Selectors {
    /// Index of the first cell output to show, from 0; negative counts from the end.
    start_output: Option<i64>,
    /// Index of the last cell output to show.
    end_output: Option<i64>,
    /// Show only the outputs' types and sizes.
    #[serde(default)]
    metadata_only: bool,
    /// Return up to 4 pictures, scaled down (preview) or full size. Default none.
    images: Option<Images>,
    /// For images=preview: the longest side, in pixels (default 1568).
    #[schemars(range(min = 1, max = 8000))]
    max_image_dimension: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Images {
    None,
    Preview,
    Original,
}

/// The cell outputs that the caller selected.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Selected {
    /// The total number of outputs, including those not selected.
    output_count: usize,
    pub outputs: Vec<Value>,
    outputs_left_out: Option<OutputRange>,
    /// The byte offset in the run's text of the first content that was left out.
    cut_at_offset: Option<u64>,
}

/// A range of outputs, as the `start_output` and `end_output` arguments that would select it.
#[derive(Serialize)]
struct OutputRange {
    start_output: usize,
    end_output: usize,
}

impl Selected {
    fn new(output_count: usize, outputs: Vec<Value>, left_out: Option<Range<usize>>) -> Self {
        let outputs_left_out =
            left_out.map(|it| OutputRange { start_output: it.start, end_output: it.end - 1 });
        Self { output_count, outputs, outputs_left_out, cut_at_offset: None }
    }
}

impl Selectors {
    /// Rejects a picture argument that would have no effect, given `images` or `metadata_only`.
    pub fn check(&self) -> Result<()> {
        let has_side = self.max_image_dimension.is_some_and(|side| side != LONGEST_SIDE);
        let is_preview = matches!(self.images, None | Some(Images::Preview));
        refuse("max_image_dimension", has_side && !is_preview, "needs images=preview")?;
        if self.metadata_only {
            self.refuse_pictures("does not go with `metadata_only`, which shows no pictures")?;
        }
        Ok(())
    }

    /// Rejects the picture selectors, for a call that shows no pictures.
    pub fn refuse_pictures(&self, why: &str) -> Result<()> {
        refuse("images", matches!(self.images, Some(Images::Preview | Images::Original)), why)?;
        let has_side = self.max_image_dimension.is_some_and(|side| side != LONGEST_SIDE);
        refuse("max_image_dimension", has_side, why)
    }

    /// Whether the caller gave any selector.
    pub fn is_given(&self) -> bool {
        self.picks_outputs() || self.size().is_some()
    }

    /// Whether the caller gave `start_output`, `end_output` or `metadata_only`, as opposed to only
    /// the picture arguments.
    pub fn picks_outputs(&self) -> bool {
        self.start_output.is_some() || self.end_output.is_some() || self.metadata_only
    }

    /// Renders one cell's selected outputs to fit `room`. Their pictures are added to `gallery`,
    /// and saved at full size in the folder `pictures`.
    pub fn show(
        &self,
        outputs: &[Value],
        room: Room,
        gallery: &mut Gallery,
        pictures: &Path,
    ) -> Result<Selected> {
        let (wanted, metadata_only) = (self.wanted(outputs.len())?, self.metadata_only);
        let saved = Saved { outputs, wanted, metadata_only, folder: pictures };
        let (shown, left_out) = saved.show(room.less_framing(FRAMING), gallery);
        Ok(Selected::new(outputs.len(), shown, left_out))
    }

    /// Like [`Self::show`], for a run or one of its cells, loading only what is shown. `cells` is
    /// as in [`Style`].
    pub fn show_run(
        &self,
        transcript: &Transcript,
        (cell, cells): (Option<usize>, &[Option<usize>]),
        room: Room,
    ) -> Result<(Selected, Gallery)> {
        let mut scope = Scope { cell, ..Scope::default() };
        let count = render::count_outputs(transcript, &scope)?;
        scope.outputs = Some(self.wanted(count)?);
        let style = Style { metadata_only: self.metadata_only, cells };
        let shown = render::outputs(transcript, &scope, &style, room.less_framing(FRAMING))?;
        let mut selected = Selected::new(count, shown.list, shown.left_out);
        selected.cut_at_offset = shown.cut_at.filter(|_| !self.metadata_only);
        Ok((selected, shown.gallery))
    }

    /// Returns the pictures to attach to the reply, at the size that the caller asked for.
    pub fn images(&self, gallery: Gallery) -> Vec<Image> {
        self.size().map(|size| gallery.images_of(size)).unwrap_or_default()
    }

    fn size(&self) -> Option<Size> {
        match (self.images, self.max_image_dimension) {
            (None, None) | (Some(Images::None), _) => None,
            (Some(Images::Original), _) => Some(Size::Original),
            (_, side) => Some(Size::Within(side.unwrap_or(LONGEST_SIDE))),
        }
    }

    /// The selected indexes among `count` outputs. The range is clamped, since each cell has a
    /// different number of outputs.
    pub fn wanted(&self, count: usize) -> Result<Range<usize>> {
        let (start, end) = (self.start_output.unwrap_or(0), self.end_output.unwrap_or(-1));
        if start > end && (start < 0) == (end < 0) {
            let message = format!("`start_output` is {start}, which is after `end_output`, {end}");
            return Err(Error::invalid(message).with("argument", "start_output"));
        }
        let count = count as i64;
        let place = |index: i64| if index < 0 { index + count } else { index };
        let start = place(start).clamp(0, count);
        Ok(start as usize..place(end).saturating_add(1).clamp(start, count) as usize)
    }
}
