//! Short views of a notebook's cells: the outline, and search results.

use base::{Error, Result};
use notebook::Cell;
use runs::Pattern;

use super::output;
use super::page::{CellView, Content, Facts, Labels, MatchedLine, Page};
use crate::render::notebook::heading;
use crate::render::{self, Room, Shortened, shrink, source};
use crate::tools::shared::selectors::Selectors;

const PREVIEW_CHARACTERS: usize = 70;
const MATCHES_PER_CELL: usize = 10;
/// The space allowed for a cell's tags, error name and attachment names.
const LABELS: Room = Room::Wire(400);

/// Lists the cells from position `offset` on, skipping any for which `describe` returns `None`.
pub fn page<'a>(
    cells: impl Iterator<Item = (usize, &'a Cell)>,
    offset: usize,
    mut room: Room,
    describe: impl Fn(&Cell) -> Option<Content>,
) -> Page {
    let mut page = Page::default();
    for (position, (index, cell)) in cells.enumerate().skip(offset) {
        let Some(description) = describe(cell) else { continue };
        let row = CellView::new(heading(index, cell), description);
        let size = room.size_of(&row) + 1;
        if size > room.bytes() && !page.cells.is_empty() {
            page.next_offset = Some(position);
            break;
        }
        room = room.less(size);
        page.cells.push(row);
    }
    page
}

/// A cell's outline entry: its first non-blank line, its line count and its [`facts`].
pub fn glance(cell: &Cell) -> Content {
    let source = source::shown(cell.source());
    let line = source.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let preview = match line.char_indices().nth(PREVIEW_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
    };
    let lines = cell.source().lines().count();
    Content::Outline { preview, lines, facts: Box::new(facts(cell)) }
}

pub fn facts(cell: &Cell) -> Facts {
    let (outputs, error) = cell.output_summary();
    let count = |count: usize| (count > 0).then_some(count);
    let labels = Labels { error, tags: cell.tags(), attachments: cell.attachments() };
    Facts {
        execution_count: cell.execution_count(),
        output_count: count(outputs),
        history_count: count(cell.history_count()),
        labels: Shortened::by(labels, |json| {
            render::scrub(json);
            shrink(json, LABELS);
        }),
    }
}

pub struct Search<'a> {
    pattern: Pattern,
    /// Which outputs to search, if any.
    outputs: Option<&'a Selectors>,
}

impl<'a> Search<'a> {
    /// Matches `text` both as a regex and literally, since code is full of brackets and dots.
    pub fn new(text: &str, outputs: Option<&'a Selectors>) -> Result<Self> {
        if let Some(selectors) = outputs {
            // Reject a `start_output` that is after `end_output` now. That check does not depend on
            // the number of outputs, so pass 0.
            selectors.wanted(0)?;
        }
        if text.contains('\n') {
            let message = "`search` has a line break, but it is tried on one line at a time";
            return Err(Error::invalid(message).with("argument", "search"));
        }
        let literal = regex::escape(text);
        let either = Pattern::new("search", text)
            .and_then(|_| Pattern::new("search", &format!("{literal}|{text}")));
        Ok(Self { pattern: either.or_else(|_| Pattern::new("search", &literal))?, outputs })
    }

    /// Returns the cell's lines that match the search, or `None` if there are none.
    pub fn matches(&self, cell: &Cell) -> Option<Content> {
        let (mut matches, mut count) = (Vec::new(), 0);
        let mut look = |text: &str, output: Option<usize>| {
            for (line, number) in text.lines().zip(1..) {
                let Some(text) = self.pattern.lines(line).next() else { continue };
                count += 1;
                if count <= MATCHES_PER_CELL {
                    matches.push(MatchedLine { output, line: number, text });
                }
            }
        };
        look(&source::shown(cell.source()), None);
        if let Some(selectors) = self.outputs {
            let mut outputs = cell.outputs();
            for at in selectors.wanted(outputs.len()).unwrap_or_default() {
                look(&output::text(outputs[at].take()), Some(at));
            }
        }
        (count > 0).then_some(Content::Matches { match_count: count, matches })
    }
}
