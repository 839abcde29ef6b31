//! Operations that start runs, follow them and signal them.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{Cursor, JournalFile, RunId, State, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Starts a process unless the run's id is taken, and then polls it, so that short work costs one
/// round trip. The secrets that come with it are added to its environment.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SubmitProcess {
    pub work: Process,
    /// The first poll, which also gives the run's id.
    pub poll: Poll,
    /// Earlier runs whose journals have been copied, and can be deleted.
    pub copied_runs: Vec<RunId>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Process {
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Python source in base64, to run as the file that `argv[0]` names.
    pub script: Option<String>,
    /// A virtual environment under `/content` to activate. Its Python runs any `script`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub venv: Option<String>,
    pub cwd: String,
    pub output_limit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobProgram>,
}

/// Marks a process as a job's program. Whatever it leaves running is ended with it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobProgram {
    /// In how many seconds the runtime is to ask it to stop, whether or not we are there.
    pub stop_in: Option<f64>,
}

/// Queues cells on a kernel, and is otherwise like [`SubmitProcess`].
#[derive(Debug, Serialize, JsonSchema)]
pub struct SubmitCells {
    pub work: Cells,
    pub poll: Poll,
    pub copied_runs: Vec<RunId>,
}

/// The agent stores this for the kernel's keeper, which may be of an older version. So unlike other
/// arguments, it may only gain fields.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Cells {
    pub kernel: String,
    pub cells: Vec<String>,
    pub stop_on_error: bool,
    /// The cells whose exception is expected, and so is no failure.
    pub may_raise: Vec<usize>,
    /// If set, the two cells are the set-up and the body of this loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#loop: Option<Loop>,
    /// The name by which runs that queue behind this one refer to it.
    pub title: String,
    pub cwd: String,
    pub output_limit: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Loop {
    /// Identifies the loop, so that a kernel runs its set-up only once.
    pub key: String,
    pub first: u64,
    pub iterations: u64,
    pub batch_size: u64,
}

/// Asks for a run's state and the next page of its journal. The agent answers when the run ends,
/// when a page is full, or when `wait` or `linger` is over.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Poll {
    pub run: RunId,
    pub cursor: Cursor,
    /// The revision of the state that the worker has.
    pub revision: u64,
    /// The agent works this out as it reads a state, so it changes without a new revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_run_id: Option<RunId>,
    /// Seconds to wait if nothing changes.
    pub wait: f64,
    /// Seconds to collect changes for, if there are any.
    pub linger: f64,
    /// New output that contains one of these is sent at once.
    pub cues: Vec<String>,
    /// The most bytes in the page.
    pub budget: u64,
    /// If the run does not exist, takes its id, so that a request still on its way cannot start it.
    pub fence: bool,
    /// Whether the keeper should first append the output that it holds past the limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub end: bool,
}

impl Poll {
    pub fn at_once(self) -> Self {
        Self { wait: 0.0, linger: 0.0, ..self }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.wait)
    }
}

/// The bytes that come with it are the parts of the journal's files, one after another.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Page {
    pub state: State,
    /// The sizes of the files on the runtime. They are final if the state has ended.
    pub sizes: Cursor,
    /// The lengths of their parts in this page.
    pub lengths: Cursor,
    /// The journal takes much of the runtime's free disk.
    #[serde(default)]
    pub wants_room: bool,
    /// The bytes travelled compressed. The client inflates them.
    #[serde(default)]
    pub deflated: bool,
}

/// Reads a large piece of one of a journal's files, for catching up.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadJournal {
    pub run: RunId,
    pub file: JournalFile,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct JournalPiece {
    /// The bytes travelled compressed. The client inflates them.
    pub deflated: bool,
}

/// Frees the runtime's copy of a journal up to `copied`, or else all of it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FreeJournal {
    pub run: RunId,
    pub copied: Option<Cursor>,
}

/// Signals a process and all its descendants. Any signal interrupts a cell.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SendSignal {
    pub run: RunId,
    /// Names the order on the runtime's disk, so that it is carried out once.
    pub id: String,
    pub signal: Signal,
    /// An exit within so many seconds counts as the answer to the signal.
    pub grace: f64,
    /// Sends `TERM` to the program alone, and spares its workers and wrappers until it has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub program_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Signal {
    Term,
    Kill,
    Int,
}

/// The status that the run had when the signal arrived.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct StatusBefore {
    pub status: Status,
}

/// Answers a cell's request for the user's credentials.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AnswerRequest {
    pub run: RunId,
    pub request: i64,
    /// Why they were not granted.
    pub failure: Option<String>,
}
