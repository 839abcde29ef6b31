//! A run's state, as reported by the process that supervises it on the runtime (its keeper).

use base::time;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Cause, RunId};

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

/// The last state received from the process that supervises the run (its keeper). Times are by the
/// runtime's clock, in milliseconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct State {
    pub revision: u64,
    pub status: Status,
    pub started_at: Option<i64>,
    /// A sentence on why the run is waiting, or on what ended it.
    pub message: Option<String>,
    /// The run that holds the kernel while this one is queued, and its label or first line.
    pub active_run_id: Option<RunId>,
    pub active_run_label: Option<String>,
    /// How many cells the kernel has acknowledged, and how many it has finished, successfully or
    /// not.
    pub cells_started: usize,
    pub cells_done: usize,
    /// For a chunked loop: the iterations in finished batches, and whether its set-up code ran.
    pub iterations_done: Option<u64>,
    pub setup_ran: bool,
    /// Set if the runtime's memory was low when it last reported on the run.
    pub memory_warning: Option<String>,
    pub failed_cell: Option<usize>,
    pub exception: Option<Exception>,
    /// The `!commands` that did not exit with 0: the first and last few, and how many in all.
    pub failed_commands: Vec<FailedCommand>,
    pub failed_command_count: u64,
    /// The files that the run's cells passed to `files.download()`, and how many more were dropped
    /// for exceeding the limit.
    pub downloads: Vec<crate::Download>,
    pub downloads_left_out: u64,
    pub request: Option<CredentialRequest>,
    pub cwd: Option<String>,
    pub pid: Option<u32>,
    pub total_bytes: Streams<u64>,
    /// The streams that are missing some output, because of the output limit or low disk space.
    pub truncated: Vec<String>,
    /// How many bytes of output were discarded.
    pub dropped_bytes: u64,
    /// The run's supervisor (keeper) may hold newer output in memory, which it writes to the output
    /// files on request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_end: bool,
    #[serde(flatten, serialize_with = "write_ending", deserialize_with = "read_ending")]
    #[schemars(with = "EndingFields")]
    pub ending: Option<Ending>,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    /// In milliseconds since the epoch.
    pub at: i64,
    /// What ended the run, unless its own code finished or failed.
    pub cause: Option<Cause>,
    pub exit_code: Option<i32>,
    /// The process ended in answer to a signal of ours, even if it then exited with 0.
    pub signalled: bool,
}

impl Ending {
    pub fn now(cause: Option<Cause>) -> Self {
        Self { at: time::now().as_millisecond(), cause, exit_code: None, signalled: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    pub ename: String,
    pub evalue: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedCommand {
    pub command: String,
    /// The command's exit code, or minus the number of the signal that killed it.
    pub exit_code: i32,
    /// The position, within the run, of the cell that ran the command.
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

impl State {
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub fn ended_at(&self) -> Option<i64> {
        Some(self.ending.as_ref()?.at)
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.ending.as_ref()?.cause.as_ref()
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.ending.as_ref()?.exit_code
    }

    /// How many cells have started. `cells_started` alone can lag, as the runtime reports a cell's
    /// start only if the cell runs for a while.
    pub fn started_cells(&self) -> usize {
        self.cells_started.max(self.cells_done)
    }

    /// The position in the run of the cell that is executing.
    pub fn current_cell(&self) -> Option<usize> {
        (self.status == Status::Running).then_some(self.cells_done)
    }

    pub fn never_started(&self) -> bool {
        self.cause() == Some(&Cause::NeverStarted)
    }

    /// Marks the run as ended from this side, when the runtime cannot report its end.
    pub fn end(&mut self, status: Status, cause: Cause, message: String) {
        self.status = status;
        self.ending = Some(Ending::now(Some(cause)));
        self.message = Some(message);
    }
}

// The serialized form of an `Ending`: optional fields, flattened into `State`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct EndingFields {
    ended_at: Option<i64>,
    cause: Option<Cause>,
    exit_code: Option<i32>,
    signalled: bool,
}

fn write_ending<S: Serializer>(ending: &Option<Ending>, serializer: S) -> Result<S::Ok, S::Error> {
    let fields = match ending.clone() {
        Some(Ending { at, cause, exit_code, signalled }) => {
            EndingFields { ended_at: Some(at), cause, exit_code, signalled }
        }
        None => EndingFields::default(),
    };
    fields.serialize(serializer)
}

fn read_ending<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Ending>, D::Error> {
    let EndingFields { ended_at, cause, exit_code, signalled } =
        EndingFields::deserialize(deserializer)?;
    Ok(ended_at.map(|at| Ending { at, cause, exit_code, signalled }))
}
