//! Cells in full, with their outputs and earlier versions on request.
//!
//! The paging offset counts bytes through all the requested sources in turn, plus one after each.
//! So a single number can point to any cell, into a long cell, or into an earlier version. If the
//! caller selected just one output, offsets past the cell's source point into that output's text.

use std::path::Path;

use base::Result;
use notebook::Cell;
use serde::Serialize;
use serde_json::Value;

use super::page::{Body, CellView, Content, Facts, Page, Version, VersionFacts, fitting};
use super::{outline, output};
use crate::render::notebook::{Heading, heading};
use crate::render::{self, Gallery, Room, source};
use crate::tools::shared::selectors::Selectors;

/// A cell moves to the next page if its outputs would get fewer bytes than this.
const LEAST_FOR_OUTPUTS: usize = 2000;
/// Bytes reserved for the JSON keys around a source.
const FRAMING: usize = 100;

pub struct Whole<'a> {
    /// Which of each cell's outputs to show. `None` if outputs are not wanted.
    pub selectors: Option<&'a Selectors>,
    pub history: bool,
    pub gallery: &'a mut Gallery,
    pub pictures: &'a Path,
}

/// A cell's current version, or one of its earlier versions.
struct Part<'a> {
    index: usize,
    cell: &'a Cell,
    /// For an earlier version: its number, and its entry in the cell's metadata.
    version: Option<(usize, Value)>,
    source: String,
}

/// A cell or an earlier version of it, rendered so that its size in the reply can be measured.
#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    about: About,
    #[serde(flatten)]
    body: Body,
}

/// The fields that a reply shows before the source of a cell, or of an earlier version.
#[derive(Serialize)]
#[serde(untagged)]
enum About {
    Cell {
        #[serde(flatten)]
        heading: Heading,
        #[serde(flatten)]
        facts: Box<Facts>,
    },
    Version(VersionFacts),
}

impl About {
    fn is_code(&self) -> bool {
        match self {
            Self::Cell { heading, .. } => heading.cell_type == "code",
            Self::Version(facts) => facts.cell_type.as_ref().is_some_and(|it| it == "code"),
        }
    }
}

impl Whole<'_> {
    /// Pages through a single cell. If one selected output has to be cut, later pages give its full
    /// text.
    pub fn page_of_one(mut self, cell: (usize, &Cell), offset: usize, room: Room) -> Result<Page> {
        let mut page = self.page([cell].into_iter(), offset, room)?;
        let is_picked = self.selectors.is_some_and(Selectors::picks_outputs);
        if !is_picked || self.history || page.next_offset.is_some() {
            return Ok(page);
        }
        let cut = match offset {
            0 => lone_cut_output(&page),
            _ => {
                let mut unseen = Whole { gallery: &mut Gallery::default(), ..self };
                lone_cut_output(&unseen.page([cell].into_iter(), 0, room)?)
            }
        };
        let start = source::shown(cell.1.source()).len() + 1;
        match cut {
            Some(at) if offset >= start => page = output::page(cell, at, start, offset, room),
            Some(_) => page.next_offset = Some(start),
            None => {}
        }
        Ok(page)
    }

    pub fn page<'c>(
        &mut self,
        cells: impl ExactSizeIterator<Item = (usize, &'c Cell)>,
        offset: usize,
        mut room: Room,
    ) -> Result<Page> {
        let (mut page, mut end) = (Page::default(), 0);
        for (sharers, (index, cell)) in (1..=cells.len()).rev().zip(cells) {
            let versions = if self.history { cell.history() } else { Vec::new() };
            let sharers = sharers + versions.len();
            for (done, part) in parts(index, cell, versions).enumerate() {
                let start = end;
                end += part.source.len() + 1;
                if end <= offset {
                    continue;
                }
                let from = part.source.floor_char_boundary(offset.saturating_sub(start));
                let is_first = page.cells.is_empty();
                let Some((view, to)) = self.show(&part, from, (room, sharers - done), is_first)?
                else {
                    return Ok(Page { next_offset: Some(start), ..page });
                };
                room = room.less(room.size_of(&view) + FRAMING);
                place(&mut page.cells, &part, view);
                if to < part.source.len() {
                    return Ok(Page { next_offset: Some(start + to), ..page });
                }
            }
        }
        Ok(page)
    }

    /// Renders a cell or an earlier version from byte `from` of its source, and returns the offset
    /// reached. Only the first item on a page is truncated; a later item that does not fit gives
    /// `None`.
    fn show(
        &mut self,
        part: &Part,
        from: usize,
        (room, sharers): (Room, usize),
        is_first: bool,
    ) -> Result<Option<(View, usize)>> {
        let (about, mut outputs) = self.describe(part, from == 0);
        let room = room.less(room.size_of(&heading(part.index, part.cell)) + FRAMING);
        let rest = &part.source[from..];
        let spare = room.less(room.size_of(&about) + room.text_size(rest)).bytes();
        if !is_first && spare < if outputs.is_empty() { 1 } else { LEAST_FOR_OUTPUTS } {
            return Ok(None);
        }
        let mut shown = None;
        if let Some(selectors) = self.selectors.filter(|_| from == 0 && about.is_code()) {
            let share = room.resized((spare / sharers).max(LEAST_FOR_OUTPUTS));
            outputs.iter_mut().for_each(render::scrub);
            shown = Some(selectors.show(&outputs, share, self.gallery, self.pictures)?);
        }
        let left = room.less(room.size_of(&about) + room.size_of(&shown));
        let length = if is_first { fitting(rest, left) } else { rest.len() };
        let is_part = length < part.source.len();
        let body = Body {
            source: rest[..length].to_owned(),
            source_offset: is_part.then_some(from),
            source_bytes: is_part.then_some(part.source.len()),
            outputs: shown,
        };
        Ok(Some((View { about, body }, from + length)))
    }

    /// Returns the metadata of a cell or an earlier version, and its outputs if they are wanted.
    fn describe(&self, part: &Part, with_outputs: bool) -> (About, Vec<Value>) {
        let with_outputs = with_outputs && self.selectors.is_some();
        let Some((number, version)) = &part.version else {
            let facts = Box::new(outline::facts(part.cell));
            let about = About::Cell { heading: heading(part.index, part.cell), facts };
            return (about, if with_outputs { part.cell.outputs() } else { Vec::new() });
        };
        let outputs = version["outputs"].as_array().map_or(&[][..], Vec::as_slice);
        let recorded = |key: &str| version.get(key).filter(|value| !value.is_null()).cloned();
        let about = About::Version(VersionFacts {
            version: *number,
            replaced_at: recorded("replaced_at"),
            cell_type: recorded("cell_type"),
            execution_count: recorded("execution_count"),
            output_count: outputs.len(),
        });
        (about, if with_outputs { outputs.to_vec() } else { Vec::new() })
    }
}

/// If the page shows exactly one output and it was truncated, returns that output's index.
fn lone_cut_output(page: &Page) -> Option<usize> {
    let cell = page.cells.first().filter(|cell| cell.has_cut_output())?;
    let [shown] = cell.outputs() else { return None };
    shown["index"].as_u64().map(|index| index as usize)
}

/// Yields the cell's current version, then its earlier versions, newest first.
fn parts(index: usize, cell: &Cell, versions: Vec<Value>) -> impl Iterator<Item = Part<'_>> {
    let earlier = versions.into_iter().enumerate().rev().map(move |(number, version)| {
        let source = source::shown(version["source"].as_str().unwrap_or_default());
        Part { index, cell, version: Some((number, version)), source }
    });
    [Part { index, cell, version: None, source: source::shown(cell.source()) }]
        .into_iter()
        .chain(earlier)
}

/// Adds a view to the page. An earlier version is nested under its cell, whose heading is repeated
/// on a new page.
fn place(cells: &mut Vec<CellView>, part: &Part, View { about, body }: View) {
    match about {
        About::Cell { heading, facts } => {
            cells.push(CellView::new(heading, Content::Whole { facts, body }))
        }
        About::Version(facts) => {
            let mut cell = cells.pop().unwrap_or_else(|| CellView {
                heading: heading(part.index, part.cell),
                content: None,
                history: Vec::new(),
            });
            cell.history.push(Version { facts, body });
            cells.push(cell);
        }
    }
}
