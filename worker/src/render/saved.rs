//! The outputs saved in a notebook file's cell, cut to fit a reply's size limit.

use std::convert::Infallible;
use std::ops::Range;
use std::path::Path;

use notebook::terminal;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::layout::{FRAMING, LABELS, least_room, room_for_items};
use super::output::{self, joined};
use super::{Gallery, Room, shrink};

pub struct Saved<'a> {
    pub outputs: &'a [Value],
    pub wanted: Range<usize>,
    pub metadata_only: bool,
    /// The folder in which outputs' pictures and files are saved, each named by a hash of its
    /// content.
    pub folder: &'a Path,
}

impl Saved<'_> {
    /// Renders the first and last outputs, and returns the indexes of any left out between them.
    pub fn show(&self, room: Room, gallery: &mut Gallery) -> (Vec<Value>, Option<Range<usize>>) {
        let gap = self.gap(room_for_items(room));
        let kept: Vec<usize> =
            (self.wanted.start..gap.start).chain(gap.end..self.wanted.end).collect();
        let first_place = gallery.places(self.outputs.len());
        let sizes = kept.iter().map(|it| (self.kind(*it) == "error", self.text_bytes(*it)));
        let Ok(shown) = output::share(sizes, room, |place, room| {
            let (index, room) = (kept[place], room.less_framing(LABELS));
            let mut output = match self.metadata_only {
                true => self.metadata(index),
                false => self.output(index, room, gallery, first_place),
            };
            output["index"] = index.into();
            Ok::<_, Infallible>(output)
        });
        (shown, Some(gap).filter(|gap| !gap.is_empty()))
    }

    /// Returns the outputs to leave out. Outputs are kept from both ends while they fit, and the
    /// last is always kept.
    fn gap(&self, mut room: usize) -> Range<usize> {
        let mut gap = self.wanted.clone();
        for from_end in [true, false, true].into_iter().cycle().take(gap.len()) {
            let index = if from_end { gap.end - 1 } else { gap.start };
            let types = self.outputs[index]["data"].as_object().into_iter().flatten();
            let is_rich = types.into_iter().any(|(mime, _)| mime != "text/plain");
            let least = LABELS + least_room(self.text_bytes(index), is_rich);
            if least > room && gap != self.wanted {
                break;
            }
            room = room.saturating_sub(least);
            gap = if from_end { gap.start..index } else { index + 1..gap.end };
        }
        gap
    }

    fn kind(&self, index: usize) -> &str {
        self.outputs[index]["output_type"].as_str().unwrap_or("display_data")
    }

    fn stream_name(&self, index: usize) -> &str {
        self.outputs[index]["name"].as_str().unwrap_or("stdout")
    }

    fn text_bytes(&self, index: usize) -> u64 {
        let output = &self.outputs[index];
        let texts = [&output["text"], &output["traceback"], &output["data"]["text/plain"]];
        texts.into_iter().map(|text| Room::Text(0).size(text) as u64).sum()
    }

    fn metadata(&self, index: usize) -> Value {
        let output = &self.outputs[index];
        match self.kind(index) {
            "stream" => output::stream_metadata(self.stream_name(index), self.text_bytes(index)),
            kind => output::metadata(kind, output, Room::Text(0).size(output) as u64),
        }
    }

    fn output(&self, index: usize, room: Room, gallery: &mut Gallery, first_place: u64) -> Value {
        let content = &self.outputs[index];
        match self.kind(index) {
            "stream" => {
                let text = terminal::render(&joined(&content["text"]));
                let mut output = output::stream(self.stream_name(index), &text);
                shrink(&mut output["text"], room.less_framing(FRAMING));
                output
            }
            "error" => output::error(content, room, true).output,
            kind => {
                let path = |extension: &str, content: &[u8]| {
                    let name = hex::encode(&Sha256::digest(content)[..8]);
                    self.folder.join(format!("{name}.{extension}"))
                };
                let shown = gallery.add(first_place + index as u64, &content["data"], path);
                output::rich(kind, content, shown, room).0
            }
        }
    }
}
