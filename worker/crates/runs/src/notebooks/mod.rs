//! Reads and edits notebook files, plans their runs, and saves the runs' outputs into them.

mod assignments;
mod file;
mod parameters;
mod plan;
mod save;
mod snapshot;
mod unsent;

use std::sync::Arc;
use std::time::Duration;

use base::Result;
pub use file::{NotebookFiles, find_cell};
use model::{Run, RunId};
pub use parameters::Parameters;
pub use plan::{NotebookRequest, Plan, Selection, blank_task};
pub use save::SaveTime;
use serde::Serialize;
pub use unsent::Unsent;

use self::snapshot::Snapshot;
use crate::{Progress, Runs};

/// How often to check for new output. A cell's start or end wakes the saving task, but more output
/// in the same cell does not.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// One cell of a run, as it was when the run began.
#[derive(Clone, Debug, Serialize)]
pub struct RunCell {
    pub id: String,
    /// The cell's index in the notebook. The cell of injected parameters has none.
    pub index: Option<usize>,
    pub source_hash: String,
    pub saved: SaveState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveState {
    /// The cell has not run, or no save has succeeded since it did.
    Pending,
    Saved,
    /// The cell was edited or deleted, so its outputs are only in the run's journal.
    SourceMismatch,
    /// The cell holds the outputs of a newer run.
    Superseded,
    /// The cell of injected parameters, when it was not written into the notebook file.
    NotInNotebook,
}

impl Runs {
    /// The run's cells in the order in which they execute; none if it is not a notebook run.
    pub fn notebook_cells(&self, run: &Run) -> Result<Vec<RunCell>> {
        let Some(notebook) = run.notebook() else { return Ok(Vec::new()) };
        let saved = notebook.saved.clone().unwrap_or_default();
        let marks = Snapshot::load(&self.store.output(run))?.marks;
        let cells = marks.into_iter().zip(&notebook.indexes).enumerate();
        let cells = cells.map(|(place, (mark, index))| RunCell {
            saved: match place {
                _ if mark.twin.is_none() => SaveState::NotInNotebook,
                _ if place >= saved.cells => SaveState::Pending,
                _ if saved.mismatched.contains(&place) => SaveState::SourceMismatch,
                _ if saved.superseded.contains(&place) => SaveState::Superseded,
                _ => SaveState::Saved,
            },
            id: mark.id,
            index: *index,
            source_hash: mark.source_hash,
        });
        Ok(cells.collect())
    }

    /// Saves a notebook run's pending outputs, so that no caller is told of the run's end before
    /// the file has them. A failure is stored in the run's record.
    pub async fn with_notebook_saved(&self, mut progress: Progress) -> Progress {
        if progress.run.notebook().is_some() {
            let when = if progress.run.is_complete() { SaveTime::Now } else { SaveTime::WhenDue };
            match self.save_notebook(&progress.run.id, when).await {
                Ok(run) if run.is_complete() => (progress.run, progress.error) = (run, None),
                Ok(run) => {
                    if let (Some(known), Some(saved)) =
                        (progress.run.notebook_mut(), run.notebook())
                    {
                        known.clone_from(saved);
                    }
                }
                Err(error) => tracing::warn!(exception = %error, "cannot save a notebook"),
            }
        }
        progress
    }

    /// The background task that saves a run's outputs into its notebook, until all are saved.
    ///
    /// It needs only the store, into which the session's background task copies the output. The
    /// time of the next save is stored too, so several processes save no more often than one would.
    pub(crate) async fn keep_saving(self: &Arc<Self>, run_id: &RunId) -> Result<()> {
        let mut changes = self.store.changes(self.get(run_id)?.session_id()?);
        while self
            .save_notebook(run_id, SaveTime::WhenDue)
            .await?
            .notebook()
            .is_some_and(|it| it.unsaved)
        {
            changes.within(LOOK_EVERY).await;
        }
        Ok(())
    }
}
