//! A notebook file, kept as pieces of its original text.

mod cell;
mod diff;
mod encoding;
mod error;
mod format;
mod ids;
mod json;
mod layout;
mod piece;
mod read;
mod source;

use std::sync::Arc;

pub use cell::{Cell, CellType, source_hash};
pub use diff::diff;
use encoding::Encoding;
pub use encoding::Original;
pub use error::ParseError;
use format::Format;
use ids::Ids;
pub use ids::KnownCell;
use json::Json;
use layout::{Layout, List};
use piece::Piece;
use serde_json::{Value, json};

/// The minor version from which every cell has an id: format 4.5. Earlier ones allow no id.
const MINOR_WITH_IDS: u64 = 5;

const BLANK: &str = r#"{
 "cells": [],
 "metadata": {
  "kernelspec": {
   "display_name": "Python 3",
   "language": "python",
   "name": "python3"
  },
  "language_info": {
   "name": "python"
  }
 },
 "nbformat": 4,
 "nbformat_minor": 5
}
"#;

/// A notebook in format 3 or 4.
///
/// An unchanged document is written back byte for byte. A changed one differs
/// only in the values that were set and in what its format requires but the file
/// lacked, such as cell ids. Its encoding, line ends and indentation stay.
///
/// A method that takes a cell's index panics if there is no such cell.
#[derive(Clone, Debug)]
pub struct Document {
    encoding: Encoding,
    format: Format,
    minor: u64,
    /// The notebook's JSON with its cell lists emptied.
    frame: Piece,
    /// The original white space of each cell list. Only format 3 has several, one per worksheet.
    sheets: Vec<List>,
    cells: Vec<Cell>,
    ids: Ids,
    completed: bool,
}

impl Default for Document {
    /// A Python notebook in format 4.5, with no cells.
    fn default() -> Self {
        Self::parse(BLANK.as_bytes()).expect("the blank notebook is valid")
    }
}

impl Document {
    /// The largest file that is read, in bytes. Check a file's size before loading it.
    pub const MAX_BYTES: usize = 512 << 20;
    /// The deepest nesting of lists and objects that is read.
    pub const MAX_DEPTH: usize = 256;
    pub const MAX_CELLS: usize = 100_000;

    /// Reads UTF-8 or UTF-16, with or without a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        Self::check_size(bytes.len() as u64)?;
        Self::load(bytes.to_vec()).map(|(document, _)| document)
    }

    /// Like [`parse`](Self::parse), but takes the bytes, to avoid copying a file that may be large.
    pub fn load(bytes: Vec<u8>) -> Result<(Self, Original), ParseError> {
        Self::check_size(bytes.len() as u64)?;
        let (text, encoding) = Encoding::decode(bytes)?;
        let text = Arc::new(text);
        let (json, root) = Json::parse(&text)?;
        let (format, minor) = read::version(&json, &root)?;
        let step = Layout::of(&text, &root, "").indent().to_owned();
        let (mut frame, mut copied) = (String::new(), 0);
        let (mut sheets, mut cells) = (Vec::new(), Vec::new());
        for list in read::sheets(&json, &root, format)? {
            let items = read::items(&json, &list, "cells")?;
            for span in &items {
                let cut = |object| Piece::cut(&text, span, object, &step);
                cells.push(read::cell(&json, span, (sheets.len(), cells.len()), format, cut)?);
            }
            sheets.push(List::of(&text, &list, &items));
            frame.extend([&text[copied..list.start], "[]"]);
            copied = list.end;
        }
        let frame = Piece::new(frame + &text[copied..], &step);
        let ids = Ids::assign(&mut cells, &[]);
        let document =
            Self { encoding, format, minor, frame, sheets, cells, ids, completed: false };
        Ok((document, Original { text, encoding }))
    }

    pub fn check_size(bytes: u64) -> Result<(), ParseError> {
        if bytes <= Self::MAX_BYTES as u64 {
            return Ok(());
        }
        let limit = Self::MAX_BYTES >> 20;
        Err(ParseError::new(format!(
            "the file is over the limit of {limit} MiB; clear its outputs"
        )))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (frame, json) = (self.frame.text(), Json::of(self.frame.text()));
        let lists = read::sheets(&json, self.frame.object(), self.format);
        let size: usize = self.cells.iter().map(|cell| cell.piece.text().len() + 16).sum();
        let (mut out, mut copied) = (String::with_capacity(frame.len() + size + 16), 0);
        let (layout, mut rest) = (self.frame.layout(), &self.cells[..]);
        for (sheet, span) in lists.expect("the frame keeps its lists").into_iter().enumerate() {
            let cells;
            (cells, rest) = rest.split_at(rest.partition_point(|cell| cell.sheet == sheet));
            out.push_str(&frame[copied..span.start]);
            let texts = cells.iter().map(|cell| cell.piece.text());
            self.sheets[sheet].write(&mut out, texts, &layout, self.format.depth_of_cells());
            copied = span.end;
        }
        self.encoding.encode(out + &frame[copied..])
    }

    /// The format's version, such as `4.5`.
    pub fn version(&self) -> String {
        format!("{}.{}", self.format.major(), self.minor)
    }

    /// The language that the notebook declares, in lower case.
    pub fn language(&self) -> Option<String> {
        let word = |path: &[&str]| self.frame.string(path).filter(|word| !word.is_empty());
        let declared = word(&["metadata", "kernelspec", "language"])
            .or_else(|| {
                // Colab's R notebooks name only the kernel, `ir`, and keep a stale `language_info`
                // from before the runtime was switched to R.
                let kernel = word(&["metadata", "kernelspec", "name"]);
                kernel.filter(|name| name == "ir").map(|_| "r".to_owned())
            })
            .or_else(|| word(&["metadata", "language_info", "name"]))
            .or_else(|| word(&["metadata", "language"]));
        let of_v3_cell = || self.cells.iter().find_map(|cell| cell.piece.string(&["language"]));
        declared.or_else(of_v3_cell).map(|language| language.to_lowercase())
    }

    pub fn metadata(&self, key: &str) -> Option<Value> {
        self.frame.value(&["metadata", key])
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Each code cell's index among all cells, and its source.
    pub fn code_cells(&self) -> Vec<(usize, String)> {
        let code = self.cells.iter().enumerate().filter(|(_, cell)| cell.is_code());
        code.map(|(index, cell)| (index, cell.source().to_owned())).collect()
    }

    /// The index of the cell with this id.
    pub fn position(&self, id: &str) -> Option<usize> {
        self.cells.iter().position(|cell| cell.id == id)
    }

    /// Resolves a cell index, which counts from the end if negative. `None` if it is out of range.
    pub fn index(&self, index: i64) -> Option<usize> {
        let from_start = if index < 0 { index + self.cells.len() as i64 } else { index };
        usize::try_from(from_start).ok().filter(|index| *index < self.cells.len())
    }

    /// What [`recall`](Self::recall) needs to give the cells their current ids again. It is empty
    /// if the file itself stores every id.
    pub fn known_cells(&self) -> Vec<KnownCell> {
        ids::known(&self.cells)
    }

    /// Gives each cell with no unique id in the file the id that it had in `known`, from an earlier
    /// read. Call this before any edit.
    pub fn recall(&mut self, known: &[KnownCell]) {
        self.ids = Ids::assign(&mut self.cells, known);
    }

    pub fn set_metadata(&mut self, key: &str, value: &Value) {
        self.complete();
        self.frame.set(&["metadata", key], value);
    }

    pub fn set_cell_metadata(&mut self, index: usize, key: &str, value: &Value) {
        self.changing(index).piece.set(&["metadata", key], value);
    }

    /// Replaces a code cell's outputs with the result of [`Outputs::take`](crate::Outputs::take).
    ///
    /// # Panics
    /// If it is not a code cell.
    pub fn set_outputs(&mut self, index: usize, outputs: Vec<Value>, execution_count: Option<u64>) {
        assert!(self.cells[index].is_code(), "cell {index} is not a code cell");
        self.changing(index).set_outputs(outputs, execution_count);
    }

    pub fn clear_outputs(&mut self, index: usize) {
        if self.cells[index].has_run() {
            self.set_outputs(index, Vec::new(), None);
        }
    }

    /// Sets a cell's source. A different source clears the outputs, and the same one changes
    /// nothing.
    pub fn set_source(&mut self, index: usize, source: &str) {
        if self.cells[index].source() != source {
            self.clear_outputs(index);
            self.changing(index).set_source(source);
        }
    }

    /// Sets a cell's type, and drops any outputs or attachments that the new type may not have.
    pub fn set_cell_type(&mut self, index: usize, cell_type: CellType) {
        if self.cells[index].cell_type() != cell_type.name() {
            self.changing(index).set_type(cell_type);
        }
    }

    /// Saves the cell's current source and outputs as a version in its [`history`](Cell::history).
    pub fn preserve(&mut self, index: usize, time: &str) {
        self.changing(index).preserve(time);
    }

    /// Inserts a cell at `index`, with a new id.
    pub fn insert(&mut self, index: usize, cell_type: CellType, source: &str) {
        self.complete();
        if self.sheets.is_empty() {
            self.frame.set(&["worksheets"], &json!([{"cells": [], "metadata": {}}]));
            self.sheets.push(List::default());
        }
        let id = self.ids.fresh();
        let mut members = self.format.required_of_cell(cell_type == CellType::Code);
        members.push(("cell_type", cell_type.name().into()));
        members.push((self.format.source_key(cell_type == CellType::Code), json!([])));
        // Before format 4.5 an id is valid only in the metadata, which is where Colab keeps it.
        members.push(match self.has_ids() {
            true => ("id", json!(id)),
            false => ("metadata", json!({"id": id})),
        });
        let (layout, depth) = (self.frame.layout(), self.format.depth_of_cells() + 1);
        let piece = Piece::new(layout.render(&members.into_iter().collect(), depth), layout.step());
        let mut cell = Cell::new(piece, self.format, cell_type.name().to_owned(), String::new());
        cell.id = id;
        cell.set_source(source);
        self.place(index, cell);
    }

    pub fn remove(&mut self, index: usize) {
        self.complete();
        self.cells.remove(index);
    }

    /// Moves a cell, so that it has the index `to`.
    pub fn move_cell(&mut self, from: usize, to: usize) {
        if from != to {
            self.complete();
            let cell = self.cells.remove(from);
            self.place(to, cell);
        }
    }

    fn place(&mut self, index: usize, mut cell: Cell) {
        cell.sheet = self.cells.get(index).or(self.cells.last()).map_or(0, |beside| beside.sheet);
        self.cells.insert(index, cell);
    }

    fn has_ids(&self) -> bool {
        self.format == Format::V4 && self.minor >= MINOR_WITH_IDS
    }

    fn changing(&mut self, index: usize) -> &mut Cell {
        self.complete();
        &mut self.cells[index]
    }

    /// Adds, before the first change, what the format requires and the file lacks.
    fn complete(&mut self) {
        if std::mem::replace(&mut self.completed, true) {
            return;
        }
        self.frame.add_missing(self.format.required_of_root());
        // Some editors add cell ids without raising the format to 4.5, so raise it:
        // nothing is lost.
        let has_id = |cell: &Cell| cell.piece.raw(&["id"]).is_some();
        if self.format == Format::V4 && !self.has_ids() && self.cells.iter().any(has_id) {
            self.minor = MINOR_WITH_IDS;
            self.frame.set(&["nbformat_minor"], &self.minor.into());
        }
        let has_ids = self.has_ids();
        for cell in &mut self.cells {
            cell.complete();
            if has_ids && cell.piece.string(&["id"]).as_ref() != Some(&cell.id) {
                cell.piece.set(&["id"], &json!(cell.id));
            }
        }
    }
}
