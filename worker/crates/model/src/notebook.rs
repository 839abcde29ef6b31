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
    /// The notebook file that the outputs are written to.
    pub path: PathBuf,
    /// The notebook that was run, if `path` is a copy of it.
    pub source: Option<PathBuf>,
    pub kernel: String,
    /// The notebook index of each queued cell when the run began. `None` for injected parameters.
    pub indexes: Vec<Option<usize>>,
    pub failed_cell_id: Option<String>,
    /// The last successful save of outputs into the notebook file.
    pub saved: Option<Saved>,
    pub save_error: Option<Error>,
    /// Failed saves in a row since the run's end.
    pub failures: u32,
    pub next_save_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// How much of the run's recorded output this save wrote to the notebook.
    pub cursor: Cursor,
    /// How many of the run's cells had started.
    pub cells: usize,
    /// The queue positions of cells that were not saved because they had been edited or deleted.
    pub mismatched: Vec<usize>,
    /// The queue positions of cells that were not saved because they held a newer run's outputs.
    pub superseded: Vec<usize>,
}

/// A paused session: one that was stopped, with the details needed to start it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    /// The session's name.
    pub name: String,
    pub session_id: SessionId,
    pub notebook_path: PathBuf,
    /// The settings for the session that resuming starts.
    #[serde(rename = "wish")]
    pub spec: SessionSpec,
    /// The runs that were unfinished when the pause was requested.
    pub open_runs: Vec<RunId>,
    /// The new session, once resuming has started one.
    pub resumed_as: Option<SessionId>,
    /// The `request_id` of the notebook run that resuming starts.
    #[serde(default)]
    pub request_id: Option<String>,
    /// Resuming has succeeded. The record is kept only so that a repeated call joins the same run.
    pub is_over: bool,
}
