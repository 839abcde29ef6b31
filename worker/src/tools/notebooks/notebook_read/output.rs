//! The whole text of one saved output, to search it or to page through it.

use base::secret::scrub;
use notebook::{Cell, terminal};
use serde_json::Value;

use super::page::{CellView, Content, OutputPosition, OutputText, Page, fitting};
use crate::render::notebook::heading;
use crate::render::{self, Room};

/// Returns the full text of a saved cell output, as a reply would show it if it were not truncated.
pub fn text(mut output: Value) -> String {
    render::scrub(&mut output);
    let lines = |lines: Vec<&Value>, between| {
        lines.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(between)
    };
    let text = match (output["data"].as_object(), output["traceback"].as_array()) {
        (Some(bundle), _) => notebook::readable(bundle).text.unwrap_or_default().1,
        (_, Some(traceback)) if !traceback.is_empty() => lines(traceback.iter().collect(), "\n"),
        _ => lines(vec![&output["ename"], &output["evalue"], &output["text"]], ": "),
    };
    // Mask secrets again, as a colour code inside one would have hidden it from the first masking.
    scrub(&terminal::render(&text))
}

/// Returns a page of the text of the cell's output number `at`. The caller's paging `offset` equals
/// `start` at the first byte of that text.
pub fn page(
    (index, cell): (usize, &Cell),
    at: usize,
    start: usize,
    offset: usize,
    room: Room,
) -> Page {
    let saved = cell.outputs().swap_remove(at);
    let output_type = saved["output_type"].clone();
    let (text, heading) = (text(saved), heading(index, cell));
    let from = text.floor_char_boundary(offset - start);
    let position =
        OutputPosition { index: at, output_type, text_offset: from, text_bytes: text.len() };
    let room = room.less(room.size_of(&heading) + room.size_of(&position));
    let to = from + fitting(&text[from..], room);
    let outputs = [OutputText { position, text: text[from..to].to_owned() }];
    Page {
        cells: vec![CellView::new(heading, Content::OneOutput { outputs })],
        next_offset: (to < text.len()).then_some(start + to),
    }
}
