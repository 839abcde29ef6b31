//! A run's output as Jupyter output objects, cut to fit a reply's size limit.

use std::ops::Range;

use base::Result;
use runs::{Message, Stream, Transcript};
use serde_json::{Value, json};

use super::gallery::{Gallery, load};
use super::layout::{FRAMING, Item, LABELS, Scope, What, lay_out};
use super::output::{self, add, stream};
use super::{Room, excerpt};

const TRUNCATED: &str = "[colab-mcp: output truncated]";

#[derive(Default)]
pub struct Outputs {
    pub list: Vec<Value>,
    pub gallery: Gallery,
    /// The byte offset in the run's text of the first content that was left out.
    pub cut_at: Option<u64>,
    /// The byte offset in the run's text of the first traceback shown without its library frames.
    pub folded_at: Option<u64>,
    may_fold: bool,
    /// The indexes of the outputs that were left out entirely.
    pub left_out: Option<Range<usize>>,
}

/// How a run's outputs are shown.
#[derive(Default)]
pub struct Style<'a> {
    pub metadata_only: bool,
    /// The index to show for each of the run's cells. Empty if outputs should not name their cell.
    pub cells: &'a [Option<usize>],
}

/// Renders the outputs in `scope`. If not all fit, it keeps the first and last ones and an error
/// from between them.
pub fn outputs(
    transcript: &Transcript,
    scope: &Scope,
    style: &Style,
    room: Room,
) -> Result<Outputs> {
    let labels = if scope.outputs.is_some() || !style.cells.is_empty() { LABELS } else { 0 };
    let layout = lay_out(transcript, scope, room, labels)?;
    // Hide a traceback's library frames only if the caller neither picked outputs nor set a limit.
    let may_fold = scope.outputs.is_none() && room.is_default();
    let mut outputs = Outputs { may_fold, ..Outputs::default() };
    let sizes = layout.items.iter().map(|item| (item.is_error(), item.text_bytes()));
    outputs.list = output::share(sizes, room, |place, room| {
        let item = &layout.items[place];
        let index = scope.outputs.as_ref().map(|_| item.index);
        let cell = style.cells.get(item.cell).copied().flatten();
        let room = room.less_framing(labels);
        let mut output = match &item.what {
            _ if style.metadata_only => metadata(transcript, item)?,
            What::Stream(name) => outputs.stream(transcript, item, *name, room)?,
            What::Message(message) => outputs.message(transcript, item, message, room)?,
        };
        add(&mut output, json!({"index": index, "cell": cell}));
        Ok::<_, base::Error>(output)
    })?;

    let Some(gap) = layout.gap else { return Ok(outputs.marked(scope)) };
    if scope.outputs.is_none() {
        let (count, offset) = (gap.outputs.len() - usize::from(gap.spares_error), gap.offset);
        let mark = format!("[colab-mcp: {count} outputs left out, from offset {offset}]\n");
        outputs.list.insert(gap.before_item, stream("stderr", &mark));
    }
    outputs.cut(gap.offset);
    outputs.left_out = Some(gap.outputs);
    Ok(outputs.marked(scope))
}

/// Counts the outputs in `scope` without loading their content.
pub fn count_outputs(transcript: &Transcript, scope: &Scope) -> Result<usize> {
    let none = Scope { outputs: Some(0..0), ..scope.clone() };
    Ok(lay_out(transcript, &none, Room::Wire(0), 0)?.count)
}

fn metadata(transcript: &Transcript, item: &Item) -> Result<Value> {
    Ok(match &item.what {
        What::Stream(name) => {
            output::stream_metadata(name.unwrap_or(Stream::Stdout).name(), item.text_bytes())
        }
        What::Message(it) => output::metadata(&it.kind, &load(transcript, it)?, it.size()),
    })
}

impl Outputs {
    /// Appends the truncation notice if anything was cut, unless outputs were selected by index.
    fn marked(mut self, scope: &Scope) -> Self {
        if self.cut_at.is_some() && scope.outputs.is_none() {
            self.list.push(stream("stderr", TRUNCATED));
        }
        self
    }

    fn cut(&mut self, at: u64) {
        self.cut_at = Some(self.cut_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn folded(&mut self, at: Option<u64>) {
        self.folded_at = self.folded_at.into_iter().chain(at).min();
    }

    fn excerpt(&mut self, transcript: &Transcript, item: &Item, room: Room) -> Result<String> {
        let excerpt = excerpt(&transcript.text(), item.text.clone(), room, self.may_fold)?;
        self.folded(excerpt.folded_at);
        excerpt.left_out.inspect(|left_out| self.cut(left_out.start));
        Ok(excerpt.text)
    }

    fn stream(
        &mut self,
        transcript: &Transcript,
        item: &Item,
        name: Option<Stream>,
        room: Room,
    ) -> Result<Value> {
        let text = self.excerpt(transcript, item, room.less_framing(FRAMING))?;
        let mut output = stream(name.unwrap_or(Stream::Stdout).name(), &text);
        add(&mut output, json!({"includes_stderr": name.is_none().then_some(true)}));
        Ok(output)
    }

    fn message(
        &mut self,
        transcript: &Transcript,
        item: &Item,
        message: &Message,
        room: Room,
    ) -> Result<Value> {
        let mut content = load(transcript, message)?;
        if !content.is_object() {
            let text = self.excerpt(transcript, item, room)?;
            content = json!({"data": {"text/plain": text}, "traceback": [text]});
        }
        let (output, was_cut) = if message.kind == "error" {
            let shown = output::error(&content, room, self.may_fold);
            self.folded(shown.was_folded.then_some(item.text.start));
            (shown.output, shown.was_cut)
        } else {
            let place = (message, item.index as u64);
            let shown = self.gallery.add_message(transcript, place, &content["data"]);
            output::rich(&message.kind, &content, shown, room)
        };
        if was_cut {
            self.cut(item.text.start);
        }
        Ok(output)
    }
}
