//! A notebook file, kept as its original text and a list of changes to it.

mod encoding;
mod error;
mod format;
mod json;
mod read;
mod write;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use encoding::Encoding;
pub use error::ParseError;
use format::Format;
use json::{Json, Object};
use write::Changes;

/// From format 4.5 every cell has an id; before it none may.
const MINOR_WITH_IDS: u64 = 5;

/// A notebook in format 3 or 4.
///
/// An unchanged document is written back byte for byte. A changed one differs
/// only in the values that were set and in what its format requires but the file
/// lacked, such as cell ids. Its encoding, line ends and indentation stay.
#[derive(Clone, Debug)]
pub struct Document {
    text: String,
    encoding: Encoding,
    format: Format,
    minor: u64,
    language: Option<String>,
    root: Object,
    root_changes: Changes,
    cells: Vec<Cell>,
    completed: bool,
}

#[derive(Clone, Debug)]
struct Cell {
    object: Object,
    id: Option<String>,
    /// The source, if this is a code cell.
    code: Option<String>,
    changes: Changes,
}

impl Document {
    /// The largest file that is read. Check it before loading one.
    pub const MAX_BYTES: usize = 512 << 20;
    /// The deepest nesting of lists and objects that is read.
    pub const MAX_DEPTH: usize = 256;

    /// Reads UTF-8 or UTF-16, with or without a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        if bytes.len() > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES >> 20;
            let cause = format!("the file is over the limit of {limit} MiB; clear its outputs");
            return Err(ParseError::new(cause));
        }
        let (text, encoding) = Encoding::decode(bytes)?;
        let (json, root) = Json::parse(&text)?;
        let (format, minor) = read::version(&json, &root)?;
        let cells = read::cells(&json, &root, format)?;
        let language = read::language(&json, &root, &cells);
        let (root_changes, completed) = (Changes::new(), false);
        Ok(Self { text, encoding, format, minor, language, root, root_changes, cells, completed })
    }

    /// Each code cell's index among all cells, and its source.
    pub fn code_cells(&self) -> Vec<(usize, String)> {
        let cells = self.cells.iter().enumerate();
        cells.filter_map(|(index, cell)| Some((index, cell.code.clone()?))).collect()
    }

    /// The language that the notebook declares, in lower case.
    pub fn language(&self) -> Option<String> {
        self.language.clone()
    }

    /// Replaces a code cell's outputs with some from [`Outputs::take`](crate::Outputs::take).
    ///
    /// # Panics
    /// If `index` is not one of [`code_cells`](Self::code_cells).
    pub fn set_outputs(&mut self, index: usize, outputs: Vec<Value>, execution_count: Option<u64>) {
        self.complete();
        let cell = &mut self.cells[index];
        assert!(cell.code.is_some(), "cell {index} is not a code cell");
        let stored = outputs.into_iter().map(|output| self.format.stored(output));
        cell.changes.insert("outputs", stored.collect());
        cell.changes.insert(self.format.count_key(), execution_count.into());
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let cells = self.cells.iter().map(|cell| (&cell.object, &cell.changes));
        let objects = cells.chain([(&self.root, &self.root_changes)]);
        self.encoding.encode(write::apply(&self.text, &self.root, objects))
    }

    /// Adds, before the first change, what the format requires and the file lacks.
    fn complete(&mut self) {
        if std::mem::replace(&mut self.completed, true) {
            return;
        }
        self.root_changes = missing(&self.root, self.format.required_of_root());
        for cell in &mut self.cells {
            cell.changes = missing(&cell.object, self.format.required_of_cell(cell.code.is_some()));
        }
        if self.format == Format::V3 {
            return;
        }
        // Some editors add ids without raising the version. Raising it loses nothing.
        if self.minor < MINOR_WITH_IDS && self.cells.iter().any(|c| c.object.get("id").is_some()) {
            self.minor = MINOR_WITH_IDS;
            self.root_changes.insert("nbformat_minor", self.minor.into());
        }
        if self.minor >= MINOR_WITH_IDS {
            self.assign_ids();
        }
    }

    /// The first holder of a valid id keeps it. New ids depend only on the file.
    fn assign_ids(&mut self) {
        let mut taken = HashSet::new();
        for cell in &mut self.cells {
            cell.id.take_if(|id| !is_valid_id(id) || !taken.insert(id.clone()));
        }
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let mut hasher = DefaultHasher::new();
            while cell.id.is_none() {
                (index, &cell.code).hash(&mut hasher);
                let id = format!("{:08x}", hasher.finish() >> 32);
                if taken.insert(id.clone()) {
                    cell.changes.insert("id", id.as_str().into());
                    cell.id = Some(id);
                }
            }
        }
    }
}

fn missing(object: &Object, mut required: Changes) -> Changes {
    required.retain(|name, _| object.get(name).is_none());
    required
}

fn is_valid_id(id: &str) -> bool {
    (1..=64).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}
