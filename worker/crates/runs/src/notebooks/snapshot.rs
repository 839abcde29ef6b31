//! Records which cells a run executes, and finds them again in a notebook that has since changed.

use std::collections::{HashMap, HashSet};

use base::roots::Roots;
use base::{Error, Result};
use notebook::Document;
use serde::{Deserialize, Serialize};
use store::Output;

/// The file in the run's folder that holds its [`Snapshot`].
pub const SNAPSHOT: &str = "notebook.json";
/// The file in the run's folder that holds the initial content for an output copy of the notebook.
/// It is deleted after the run's last save.
pub const BLANK_COPY: &str = "blank.ipynb";

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// Identifies each of the run's cells, in the order in which they execute.
    pub marks: Vec<Mark>,
    /// Whether the caller selected the whole notebook.
    pub is_whole: bool,
    /// The local folders that the caller may use. They also restrict any other process that saves.
    pub roots: Roots,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub id: String,
    pub source_hash: String,
    /// The cell's position among cells with the same source. Unset for a cell that is not in the
    /// file.
    pub twin: Option<Twin>,
}

/// Tells apart cells with identical source: this is the `nth` among `of` such cells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Twin {
    nth: usize,
    of: usize,
}

impl Snapshot {
    pub fn load(output: &Output) -> Result<Self> {
        let path = output.path(SNAPSHOT);
        let read = std::fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?));
        read.map_err(|cause| Error::io("read", &path, cause))
    }
}

/// The code cells of one version of a notebook.
pub struct CodeCells {
    /// The index of each code cell, by its id and its source's hash.
    by_id: HashMap<(String, String), usize>,
    by_hash: HashMap<String, Vec<usize>>,
    marks: HashMap<usize, Mark>,
}

impl CodeCells {
    pub fn of(document: &Document) -> Self {
        let (mut by_id, mut by_hash) = (HashMap::new(), HashMap::<_, Vec<usize>>::new());
        for (index, cell) in document.cells().iter().enumerate().filter(|(_, cell)| cell.is_code())
        {
            let hash = cell.source_hash();
            by_id.insert((cell.id().to_owned(), hash.clone()), index);
            by_hash.entry(hash).or_default().push(index);
        }
        let marks = by_id.iter().map(|((id, hash), index)| {
            let twins = &by_hash[hash];
            let twin = Twin { nth: twins.partition_point(|it| it < index), of: twins.len() };
            (*index, Mark { id: id.clone(), source_hash: hash.clone(), twin: Some(twin) })
        });
        Self { marks: marks.collect(), by_id, by_hash }
    }

    /// Returns the mark by which to find the cell at `index` later. It must be a code cell.
    pub fn mark(&self, index: usize) -> Mark {
        self.marks[&index].clone()
    }

    /// The current index of each marked cell, unless it has been edited or deleted.
    ///
    /// Old formats store no ids and some editors make new ones, so a cell whose id is gone is found
    /// by its source, provided that the number of cells with that source is unchanged.
    pub fn find(&self, marks: &[Mark]) -> Vec<Option<usize>> {
        let by_id = |mark: &Mark| {
            mark.twin?;
            self.by_id.get(&(mark.id.clone(), mark.source_hash.clone())).copied()
        };
        let taken: HashSet<usize> = marks.iter().filter_map(by_id).collect();
        let by_source = |mark: &Mark| {
            let (twin, twins) = (mark.twin?, self.by_hash.get(&mark.source_hash)?);
            twins.get(twin.nth).copied().filter(|it| twins.len() == twin.of && !taken.contains(it))
        };
        marks.iter().map(|mark| by_id(mark).or_else(|| by_source(mark))).collect()
    }

    /// Whether both notebooks have the same code cells at the same indexes.
    pub fn has_code_of(&self, other: &Self) -> bool {
        self.by_hash == other.by_hash
    }
}
