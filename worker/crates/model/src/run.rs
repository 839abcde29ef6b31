//! A run, and the state that its keeper reports.

use base::Error;
use base::time::{self, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, LegacyExports, RunId, SessionId, Transfer};

/// An execution with a history. Runs are never deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub kind: Kind,
    /// The session whose runtime runs it. A job's is empty, and a transfer's is
    /// [`Transfer::SESSION_KEY`].
    pub session_id: SessionId,
    pub session: String,
    /// The folder that the server ran in.
    pub project: String,
    pub hardware: String,
    pub units_per_hour: Option<f64>,
    /// Cleared if the run is proven never to have started, so that the id can be used again.
    pub request_id: Option<String>,
    /// A hash of the work, to tell a repeat from a reused `request_id`.
    pub digest: String,
    pub label: Option<String>,
    pub argv: Vec<String>,
    /// The names of the environment variables. Their values are never stored.
    pub environment_keys: Vec<String>,
    pub cells: usize,
    pub output_limit: u64,
    pub created_at: Timestamp,
    /// When the runtime last reported on the run. Unset until it has confirmed the run.
    pub observed_at: Option<Timestamp>,
    pub state: State,
    /// Why the work was turned away before it could start.
    pub refusal: Option<Error>,
    /// The link that a person must open before a cell can have their credentials.
    pub consent_url: Option<String>,
    /// The run has ended, and no more of its output will be copied home.
    pub complete: bool,
    /// The runtime went before the last of the output had been copied.
    pub output_cut: bool,
    /// Where the last read of each stream ended.
    pub read_to: Streams<Option<u64>>,
    #[serde(default, rename = "exports", skip_serializing_if = "Option::is_none")]
    pub legacy_exports: Option<LegacyExports>,
    #[serde(default)]
    pub notebook: Option<crate::notebook::NotebookRun>,
    #[serde(default)]
    pub chunked: Option<crate::chunked::Chunked>,
    #[serde(default)]
    pub job: Option<Box<crate::job::Job>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Box<Transfer>>,
    /// The id of the parent: the job for an attempt or a set-up step, the run for an export, or the
    /// session for any other transfer. A run that has a parent is left out of lists.
    #[serde(default)]
    pub part_of: Option<String>,
    /// When the run's output was pruned because of its age or to free space.
    #[serde(default)]
    pub pruned_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cell,
    Notebook,
    Chunked,
    Process,
    Job,
    Transfer,
    /// Added by a newer worker.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Lost,
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The keeper's own record of the run, as last copied. Times are the runtime's,
/// in milliseconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct State {
    pub revision: u64,
    pub status: Status,
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    /// What ended it, when that was not its own code, as a word and a sentence.
    pub cause: Option<Cause>,
    pub message: Option<String>,
    /// The run that holds the kernel while this one is queued, and its label or first line.
    pub active_run_id: Option<RunId>,
    pub active_run_label: Option<String>,
    /// The cells that the kernel has acknowledged, and those that it has finished, however.
    pub cells_started: usize,
    pub cells_done: usize,
    /// Of a chunked loop: where its last finished batch ended, and whether set-up was run.
    pub iterations_done: Option<u64>,
    pub setup_ran: bool,
    /// Set if the runtime's memory was low when it last spoke of the run.
    pub memory_warning: Option<String>,
    pub failed_cell: Option<usize>,
    pub exception: Option<Exception>,
    /// The `!commands` that did not exit with 0: the first and last few, and how many in all.
    pub failed_commands: Vec<FailedCommand>,
    pub failed_command_count: u64,
    /// What its cells passed to `files.download()`, and how many more were past the limit.
    pub downloads: Vec<crate::Download>,
    pub downloads_left_out: u64,
    pub request: Option<CredentialRequest>,
    pub cwd: Option<String>,
    pub pid: Option<u32>,
    pub exit_code: Option<i32>,
    /// The process ended in answer to a signal of ours, even if it then exited with 0.
    pub signalled: bool,
    pub total_bytes: Streams<u64>,
    /// The streams that have a gap, because of the output limit or a short disk.
    pub truncated: Vec<String>,
    /// Output that was not kept.
    pub dropped_bytes: u64,
    /// The keeper may hold newer output than the journal has, which it appends when asked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_end: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    pub ename: String,
    pub evalue: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCommand {
    pub command: String,
    /// Negative for the signal that ended it.
    pub exit_code: i32,
    /// Its cell's place in the run.
    pub cell: usize,
}

/// A cell's request for the user's credentials, which only a worker can answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CredentialRequest {
    pub id: i64,
    pub kind: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Streams<T> {
    pub stdout: T,
    pub stderr: T,
}

impl Run {
    /// A queued run with a new id, no session and no work.
    pub fn new(kind: Kind, project: &str) -> Self {
        Self {
            id: RunId::random(),
            kind,
            session_id: "".into(),
            session: String::new(),
            project: project.to_owned(),
            hardware: String::new(),
            units_per_hour: None,
            request_id: None,
            digest: String::new(),
            label: None,
            argv: Vec::new(),
            environment_keys: Vec::new(),
            cells: 0,
            output_limit: 0,
            created_at: time::now(),
            observed_at: None,
            state: State::default(),
            refusal: None,
            consent_url: None,
            complete: false,
            output_cut: false,
            read_to: Streams::default(),
            legacy_exports: None,
            notebook: None,
            chunked: None,
            job: None,
            transfer: None,
            part_of: None,
            pruned_at: None,
        }
    }

    /// Whether a worker carries out the run instead of a runtime. If so, the stored record is
    /// authoritative.
    pub fn is_driven_here(&self) -> bool {
        self.job.is_some() || self.transfer.is_some()
    }
}

impl State {
    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    /// How many cells have started. A keeper records a cell's start only if the cell runs for a
    /// while.
    pub fn started_cells(&self) -> usize {
        self.cells_started.max(self.cells_done)
    }

    /// The position in the run of the cell that is executing.
    pub fn current_cell(&self) -> Option<usize> {
        (self.status == Status::Running).then_some(self.cells_done)
    }

    pub fn never_started(&self) -> bool {
        self.cause == Some(Cause::NeverStarted)
    }

    /// Ends a run on the runtime's behalf, when it cannot do so itself.
    pub fn end(&mut self, status: Status, cause: Cause, message: String) {
        self.status = status;
        self.ended_at = Some(time::now().as_millisecond());
        self.cause = Some(cause);
        self.message = Some(message);
    }
}
