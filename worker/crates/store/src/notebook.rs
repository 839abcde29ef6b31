//! The queries about notebook runs and paused notebooks.

use base::Result;
use model::notebook::Pause;
use model::{Run, RunId};

use crate::Tables;

impl Tables<'_> {
    pub fn unsaved_notebooks(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE record ->> '$.notebook.unsaved'", [])
    }

    /// The runs that started after `run_id` and save their outputs into the same notebook file.
    pub fn later_notebook_runs(&self, run_id: &RunId) -> Result<Vec<Run>> {
        let filter = "WHERE rowid > (SELECT rowid FROM runs WHERE id = ?1)
            AND record ->> '$.notebook.path' =
                (SELECT record ->> '$.notebook.path' FROM runs WHERE id = ?1)";
        self.select(filter, [&**run_id])
    }

    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.select_readable("ORDER BY id", [])
    }
}
