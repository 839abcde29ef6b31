//! What is stored of a notebook's run, and of a paused notebook.

use std::path::PathBuf;

use base::Error;
use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cursor, RunId, SessionId, SessionSpec};

/// The stored state of a notebook's run. A cell's *place* is its position in the run's queue. Large
/// data, such as the cells' ids and hashes, is in a file beside the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NotebookRun {
    /// The run has, or will have, outputs that are not in the notebook file yet.
    pub unsaved: bool,
    /// The file that takes the outputs.
    pub path: PathBuf,
    /// The notebook that was run, if `path` is a copy of it.
    pub source: Option<PathBuf>,
    pub kernel: String,
    /// For each place, the cell's index when the run began. Injected parameters have none.
    pub indexes: Vec<Option<usize>>,
    pub failed_cell_id: Option<String>,
    /// The last save that worked.
    pub saved: Option<Saved>,
    pub save_error: Option<Error>,
    /// Failed saves in a row since the run's end.
    pub failures: u32,
    pub next_save_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// How much of the journal this save covered.
    pub cursor: Cursor,
    /// How many of the run's cells had started.
    pub cells: usize,
    /// The places whose cells had been edited or deleted.
    pub mismatched: Vec<usize>,
    /// The places whose cells held a newer run's outputs.
    pub superseded: Vec<usize>,
}

/// A session that was stopped so as to be started again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    /// The session's name.
    pub name: String,
    pub session_id: SessionId,
    pub notebook_path: PathBuf,
    /// What to ask for on resuming.
    #[serde(rename = "wish")]
    pub spec: SessionSpec,
    /// The runs that were unfinished when the pause was requested.
    pub open_runs: Vec<RunId>,
    /// The session that a resume has begun.
    pub resumed_as: Option<SessionId>,
    /// The `request_id` under which that resume runs the notebook.
    #[serde(default)]
    pub request_id: Option<String>,
    /// The resume has succeeded, and this is kept only so that a repeat joins its run.
    pub is_over: bool,
}
