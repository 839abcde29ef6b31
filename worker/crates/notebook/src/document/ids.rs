//! Gives every cell a unique id, even if the file has none or repeats them.
//!
//! Writing ids into a notebook that has none would change every cell, so such cells are matched to
//! an earlier read instead: by their source, or else by their position.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use similar::algorithms::{Capture, diff_slices_deadline};
use similar::{Algorithm, DiffOp};

use super::{Cell, source_hash};

/// The time limit for diffing cells. Past it, cells with the same source are told apart only by
/// their order.
const PATIENCE: Duration = Duration::from_millis(200);

/// A cell's id and source hash from an earlier read, used to recognise the cell again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownCell {
    id: String,
    source_hash: String,
}

/// The ids that a document has assigned, including those of cells that have been deleted.
#[derive(Clone, Debug)]
pub(super) struct Ids(HashSet<String>);

impl Ids {
    pub fn assign(cells: &mut [Cell], known: &[KnownCell]) -> Self {
        let mut ids = unique_ids(cells);
        let mut taken = Self(ids.iter().flatten().cloned().collect());
        if !known.is_empty() {
            let hashes: Vec<String> = cells.iter().map(Cell::source_hash).collect();
            taken.recall_by_neighbours(&hashes, &mut ids, known);
            taken.recall_by_source(&hashes, &mut ids, known);
            taken.recall_by_place(&mut ids, known);
        }
        // If the file repeats an id, the first cell that has it keeps it.
        for (cell, id) in cells.iter().zip(&mut ids).filter(|(_, id)| id.is_none()) {
            *id = stored_id(cell).and_then(|id| taken.take(&id));
        }
        taken.0.extend(known.iter().map(|gone| gone.id.clone()));
        let mut twins = HashMap::new();
        for (cell, id) in cells.iter_mut().zip(ids) {
            cell.id = id.unwrap_or_else(|| taken.derived(cell, &mut twins));
        }
        taken
    }

    pub fn fresh(&mut self) -> String {
        self.first_free(|| format!("{:08x}", fastrand::u32(..)))
    }

    /// Derives an id from the cell's source, so that every reader of a file gives the cell the same
    /// id.
    fn derived(&mut self, cell: &Cell, twins: &mut HashMap<String, u64>) -> String {
        let hash = cell.source_hash();
        let tried = twins.entry(hash.clone()).or_default();
        self.first_free(|| {
            *tried += 1;
            source_hash(&format!("{hash}{tried}"))[..8].to_owned()
        })
    }

    fn first_free(&mut self, mut next: impl FnMut() -> String) -> String {
        loop {
            // An id that parses as a number could be mistaken for a cell index.
            let candidate = Some(next()).filter(|id| id.parse::<f64>().is_err());
            if let Some(id) = candidate.and_then(|id| self.take(&id)) {
                return id;
            }
        }
    }

    fn take(&mut self, id: &str) -> Option<String> {
        (is_valid(id) && self.0.insert(id.to_owned())).then(|| id.to_owned())
    }

    /// Restores the ids of cells that a diff finds unchanged. A cell thus keeps its id when another
    /// with the same source is added, removed or edited.
    fn recall_by_neighbours(
        &mut self,
        hashes: &[String],
        ids: &mut [Option<String>],
        known: &[KnownCell],
    ) {
        let before: Vec<String> = known.iter().map(|cell| cell.source_hash.clone()).collect();
        let (mut diff, deadline) = (Capture::new(), Some(Instant::now() + PATIENCE));
        let Ok(()) = diff_slices_deadline(Algorithm::Myers, &mut diff, &before, hashes, deadline);
        for step in diff.ops().iter().filter(|step| matches!(step, DiffOp::Equal { .. })) {
            let pairs = ids[step.new_range()].iter_mut().zip(&known[step.old_range()]);
            pairs.filter(|(id, _)| id.is_none()).for_each(|(id, it)| *id = self.take(&it.id));
        }
    }

    fn recall_by_source(
        &mut self,
        hashes: &[String],
        ids: &mut [Option<String>],
        known: &[KnownCell],
    ) {
        let mut by_source: HashMap<&str, VecDeque<&str>> = HashMap::new();
        for cell in known.iter().filter(|cell| !self.0.contains(&cell.id)) {
            by_source.entry(&cell.source_hash).or_default().push_back(&cell.id);
        }
        for (hash, id) in hashes.iter().zip(ids).filter(|(_, id)| id.is_none()) {
            let same = by_source.get_mut(hash.as_str());
            *id = same.and_then(VecDeque::pop_front).and_then(|id| self.take(id));
        }
    }

    /// Where new cells stand in the place of the same number of vanished cells, treats them as
    /// edits and gives them the vanished cells' ids.
    fn recall_by_place(&mut self, ids: &mut [Option<String>], known: &[KnownCell]) {
        let after: HashMap<&str, usize> = known.iter().map(|it| &*it.id).zip(1..).collect();
        let mut start = Some(0);
        for run in ids.chunk_by_mut(|a, b| a.is_none() && b.is_none()) {
            if let Some(id) = &run[0] {
                start = after.get(id.as_str()).copied();
            } else if let Some(start) = start {
                let gone = known[start..].iter().take_while(|cell| !self.0.contains(&cell.id));
                if gone.count() == run.len() {
                    run.iter_mut()
                        .zip(&known[start..])
                        .for_each(|(id, it)| *id = self.take(&it.id));
                }
            }
        }
    }
}

pub(super) fn known(cells: &[Cell]) -> Vec<KnownCell> {
    if unique_ids(cells).iter().all(Option::is_some) {
        return Vec::new();
    }
    let known = |cell: &Cell| KnownCell { id: cell.id.clone(), source_hash: cell.source_hash() };
    cells.iter().map(known).collect()
}

/// Each cell's id in the file, if no other cell has it too.
fn unique_ids(cells: &[Cell]) -> Vec<Option<String>> {
    let stored: Vec<_> = cells.iter().map(stored_id).collect();
    let mut holders = HashMap::new();
    stored.iter().flatten().for_each(|id| *holders.entry(id).or_insert(0) += 1);
    stored.iter().map(|id| id.clone().filter(|id| holders[id] == 1)).collect()
}

/// The cell's id in the file: its `id` member, or else `metadata.id`, where Colab keeps it.
fn stored_id(cell: &Cell) -> Option<String> {
    let at = |path: &[&str]| cell.piece.string(path).filter(|id| is_valid(id));
    at(&["id"]).or_else(|| at(&["metadata", "id"]))
}

fn is_valid(id: &str) -> bool {
    (1..=64).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}
