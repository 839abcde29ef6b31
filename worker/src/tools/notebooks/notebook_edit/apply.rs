//! Applies the edits of one `colab_notebook_edit` call, in order, to a notebook in memory.

use std::collections::HashMap;

use base::{Code, Error, Result, time};
use notebook::{Cell, CellType, Document};
use runs::notebooks::find_cell;
use serde::Serialize;

use super::{Edit, Op};
use crate::render::notebook::{Heading, heading};
use crate::render::source::{copied_mark, shown};
use crate::tools::shared::arguments::CellName;

/// Once the diff is this long no reply could show more, so later edits are only counted.
const LONGEST_DIFF: usize = 20_000;

/// What a call's edits changed.
#[derive(Serialize)]
pub struct Changes {
    changed: bool,
    cell_count: usize,
    cells: Vec<Touched>,
    diff: String,
}

/// A cell that an edit targeted or inserted.
#[derive(Serialize)]
#[serde(untagged)]
enum Touched {
    Present(Heading),
    Deleted { id: String, deleted: bool },
}

pub struct Batch<'a> {
    document: &'a mut Document,
    /// The source hash that each edited cell had before this call's first edit, by cell id.
    first_hashes: HashMap<String, String>,
    /// The ids of the cells that the edits targeted or inserted, without duplicates.
    touched: Vec<String>,
    diff: String,
    undescribed: usize,
}

impl<'a> Batch<'a> {
    /// Applies the edits in order. After an error the document may be partly edited, so discard it.
    pub fn apply(document: &'a mut Document, edits: &[Edit]) -> Result<Changes> {
        let mut batch = Self {
            document,
            first_hashes: HashMap::new(),
            touched: Vec::new(),
            diff: String::new(),
            undescribed: 0,
        };
        for (number, edit) in edits.iter().enumerate() {
            batch.edit(edit).map_err(|error| error.with("edit", number))?;
        }
        Ok(batch.changes())
    }

    fn edit(&mut self, edit: &Edit) -> Result<()> {
        let found = edit.cell().map(|name| self.target(&name, edit)).transpose()?;
        match (edit.op, found) {
            (Op::Insert, _) => self.insert(edit, found)?,
            (Op::ClearOutputs, None) => {
                (0..self.document.cells().len()).for_each(|index| self.clear(index, edit));
            }
            (_, None) => return Err(Error::invalid("the edit names no `cell`")),
            (Op::ClearOutputs, Some(index)) => self.clear(index, edit),
            (Op::Replace, Some(index)) => {
                let source = edit.source.as_deref().unwrap_or(self.cell(index).source()).to_owned();
                self.rewrite(index, &source, edit)?;
            }
            (Op::Patch, Some(index)) => {
                let [old, new] = [&edit.old, &edit.new].map(|it| it.as_deref().unwrap_or_default());
                self.rewrite(index, &patched(self.cell(index), old, new)?, edit)?;
            }
            (Op::Delete, Some(index)) => {
                let (label, source) = (self.label(index), self.cell(index).source().to_owned());
                self.document.remove(index);
                self.describe(format!("--- {label}\n+++ deleted"), &source, "");
            }
            (Op::Move, Some(from)) => {
                let to = place(edit.index.unwrap_or(-1), self.document.cells().len())?;
                if from != to {
                    let before = self.label(from);
                    self.document.move_cell(from, to);
                    self.describe(format!("--- {before}\n+++ {}, moved", self.label(to)), "", "");
                }
            }
        }
        Ok(())
    }

    /// Finds an edit's cell and checks `expected_source_hash`. The caller cannot know the hash
    /// after an earlier edit in the same call, so the hash from before the call is accepted too.
    fn target(&mut self, name: &CellName, edit: &Edit) -> Result<usize> {
        let index = find_cell(self.document, name.id(), name.index())?;
        let cell = &self.document.cells()[index];
        let hash = cell.source_hash();
        let first = self.first_hashes.entry(cell.id().to_owned()).or_insert_with(|| {
            self.touched.push(cell.id().to_owned());
            hash.clone()
        });
        match edit.expected_source_hash.as_ref().filter(|it| !it.is_empty()) {
            Some(expected) if expected != &hash && expected != first => {
                let message = format!("cell {index} no longer has the expected source");
                Err(with_source(Error::new(Code::SourceConflict, message), cell))
            }
            None if could_be_a_lost_id(self.document, name, cell) => {
                let message =
                    format!("no cell has the id `{name}`, and other ids here are numbers");
                let hint =
                    format!("If you mean the cell at that index, its id is `{}`.", cell.id());
                Err(Error::new(Code::CellNotFound, message).with_hint(hint))
            }
            _ => Ok(index),
        }
    }

    fn insert(&mut self, edit: &Edit, after: Option<usize>) -> Result<()> {
        let index = match after {
            Some(after) => after + 1,
            None => place(edit.index.unwrap_or(-1), self.document.cells().len() + 1)?,
        };
        let source = edit.source.as_deref().unwrap_or_default();
        self.document.insert(index, edit.cell_type.map_or(CellType::Code, Into::into), source);
        let (id, hash) = (self.cell(index).id().to_owned(), self.cell(index).source_hash());
        self.first_hashes.insert(id.clone(), hash);
        self.touched.push(id);
        self.describe(format!("--- new\n+++ {}", self.label(index)), "", source);
        Ok(())
    }

    fn rewrite(&mut self, index: usize, source: &str, edit: &Edit) -> Result<()> {
        let cell = self.cell(index);
        let new_type =
            edit.cell_type.map(CellType::from).filter(|it| it.name() != cell.cell_type());
        if cell.source() == source && new_type.is_none() {
            return Ok(());
        }
        if let Some(mark) = copied_mark(cell.source(), source).filter(|_| edit.op == Op::Replace) {
            let message =
                format!("`source` has `{mark}`, which only stands for part of cell {index}");
            return Err(Error::invalid(message).with_hint("Use patch, which keeps that part."));
        }
        if new_type == Some(CellType::Code) && !cell.attachments().is_empty() {
            let message = format!("cell {index} has attachments, which a code cell cannot keep");
            return Err(Error::invalid(message).with_hint("Insert a code cell instead."));
        }
        let (before, old) = (self.label(index), cell.source().to_owned());
        let note = if cell.has_run() { ", outputs cleared" } else { "" };
        self.preserve(index, edit);
        self.document.set_source(index, source);
        new_type.into_iter().for_each(|it| self.document.set_cell_type(index, it));
        self.describe(format!("--- {before}\n+++ {}{note}", self.label(index)), &old, source);
        Ok(())
    }

    fn clear(&mut self, index: usize, edit: &Edit) {
        if self.cell(index).has_run() {
            self.preserve(index, edit);
            self.document.clear_outputs(index);
            let label = self.label(index);
            self.describe(format!("--- {label}\n+++ {label}, outputs cleared"), "", "");
        }
    }

    fn preserve(&mut self, index: usize, edit: &Edit) {
        if edit.preserve_history == Some(true) {
            self.document.preserve(index, &time::now().to_string());
        }
    }

    fn describe(&mut self, header: String, old: &str, new: &str) {
        if self.diff.len() > LONGEST_DIFF {
            self.undescribed += 1;
        } else {
            // Mask secrets before diffing: the diff's line prefixes would stop a multi-line secret
            // from being recognised.
            self.diff.extend([header, "\n".into(), notebook::diff(&shown(old), &shown(new))]);
        }
    }

    fn label(&self, index: usize) -> String {
        format!("{} cell {index} ({})", self.cell(index).cell_type(), self.cell(index).id())
    }

    fn cell(&self, index: usize) -> &Cell {
        &self.document.cells()[index]
    }

    fn changes(mut self) -> Changes {
        let cells = self.document.cells();
        let indexes: HashMap<&str, usize> = cells.iter().map(Cell::id).zip(0..).collect();
        let touched = self.touched.iter().map(|id| match indexes.get(id.as_str()) {
            Some(&index) => Touched::Present(heading(index, &cells[index])),
            None => Touched::Deleted { id: id.clone(), deleted: true },
        });
        let changed = !self.diff.is_empty();
        if self.undescribed > 0 {
            self.diff += &format!("[colab-mcp: {} more changes left out]\n", self.undescribed);
        }
        Changes { changed, cell_count: cells.len(), cells: touched.collect(), diff: self.diff }
    }
}

/// Whether `name` may be the id of a deleted cell, which the lookup then read as an index.
/// nbstripout gives cells numeric ids, and repeating a delete must not remove another cell.
fn could_be_a_lost_id(document: &Document, name: &CellName, found: &Cell) -> bool {
    let is_count = |text: &str| text.parse::<u16>().is_ok_and(|it| it.to_string() == text);
    name.id().is_some_and(|text| text != found.id() && is_count(text))
        && document.cells().iter().any(|cell| is_count(cell.id()))
}

/// Resolves `index` among `count` positions. A negative index counts from the end.
fn place(index: i64, count: usize) -> Result<usize> {
    let from_start = if index < 0 { index + count as i64 } else { index };
    usize::try_from(from_start).ok().filter(|place| *place < count).ok_or_else(|| {
        Error::invalid(format!("`index` is {index}; it must be from -{count} to {}", count - 1))
    })
}

/// Returns the cell's source with `old` replaced by `new`. Fails unless `old` occurs exactly once.
fn patched(cell: &Cell, old: &str, new: &str) -> Result<String> {
    let source = cell.source();
    // Match with LF line ends: Windows editors leave CRLF in cells, but a caller's `old` has LF.
    let plain = source.replace("\r\n", "\n");
    let old = old.replace("\r\n", "\n");
    let problem = match (plain.find(&old), plain.rfind(&old)) {
        (Some(first), Some(last)) if first == last => {
            let [start, end] = [first, first + old.len()].map(|at| with_returns(source, at));
            let is_crlf =
                |text: &str| text.contains('\n') && !text.replace("\r\n", "").contains('\n');
            let new = match is_crlf(source) || is_crlf(&source[start..end]) {
                true => new.replace("\r\n", "\n").replace('\n', "\r\n"),
                false => new.to_owned(),
            };
            return Ok([&source[..start], &new, &source[end..]].concat());
        }
        (Some(first), Some(last)) => {
            let [first, last] = [first, last].map(|at| 1 + plain[..at].matches('\n').count());
            format!("occurs more than once, first in line {first} and last in line {last}")
        }
        _ => "is not in the cell".to_owned(),
    };
    Err(with_source(Error::new(Code::PatchMismatch, format!("`old` {problem}")), cell))
}

/// Converts an offset that counts each CRLF as one byte into an offset in `source`.
fn with_returns(source: &str, at: usize) -> usize {
    source.match_indices("\r\n").fold(at, |at, (found, _)| at + usize::from(found < at))
}

fn with_source(error: Error, cell: &Cell) -> Error {
    let error = error.with("id", cell.id()).with("source_hash", cell.source_hash());
    error.with("current_source", shown(cell.source()))
}
