//! Which cells a run took, and how to find them again in a file that has changed since.

use std::collections::{HashMap, HashSet};

use base::roots::Roots;
use base::{Error, Result};
use notebook::Document;
use serde::{Deserialize, Serialize};
use store::Output;

/// The file in the run's folder that holds its [`Snapshot`].
pub const SNAPSHOT: &str = "notebook.json";
/// The file in the run's folder that holds the notebook's copy, with no new outputs, until the run
/// has saved into that copy.
pub const BLANK_COPY: &str = "blank.ipynb";

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// One for each place in the run's queue.
    pub marks: Vec<Mark>,
    /// No cell was left out by the caller.
    pub is_whole: bool,
    /// The local folders that the caller may use. They bind whichever process does the saving.
    pub roots: Roots,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub id: String,
    pub source_hash: String,
    /// Unset for a cell that is not in the file.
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
    /// The index of each, by its id and its source's hash.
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

    /// `index` must be that of a code cell.
    pub fn mark(&self, index: usize) -> Mark {
        self.marks[&index].clone()
    }

    /// Where each cell is now, unless it has been edited or deleted.
    ///
    /// Old formats store no ids and some editors make new ones, so a cell whose id
    /// is gone is found by its source, if as many cells have that as before.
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

    /// Whether both have the same code in the same places.
    pub fn has_code_of(&self, other: &Self) -> bool {
        self.by_hash == other.by_hash
    }
}
