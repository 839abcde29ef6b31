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
    /// Earlier runs whose output the worker has copied, so that the runtime can delete it.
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
    /// Seconds until the runtime asks the program to stop, even if no worker is connected.
    pub stop_in: Option<f64>,
}

/// Queues cells on a kernel, and is otherwise like [`SubmitProcess`].
#[derive(Debug, Serialize, JsonSchema)]
pub struct SubmitCells {
    pub work: Cells,
    pub poll: Poll,
    pub copied_runs: Vec<RunId>,
}

/// Cells to run on a kernel. The agent stores this for the kernel's supervising process, which may
/// be of an older version. So unlike other arguments, it may only gain fields.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Cells {
    pub kernel: String,
    pub cells: Vec<String>,
    pub stop_on_error: bool,
    /// The indexes of the cells that may raise an exception without failing the run.
    pub may_raise: Vec<usize>,
    /// If set, the two cells are the set-up and the body of this loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#loop: Option<Loop>,
    /// The label for this run that is shown to runs queued behind it.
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

/// Asks for a run's state and the next page of its output. The agent answers when the run ends,
/// when a page is full, or when `wait` or `linger` is over.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Poll {
    pub run: RunId,
    pub cursor: Cursor,
    /// The revision of the run's state that the worker already has.
    pub revision: u64,
    /// The run that the worker last saw occupying this run's kernel. It is sent separately because
    /// it changes without a new state revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_run_id: Option<RunId>,
    /// Seconds to wait if nothing changes.
    pub wait: f64,
    /// The shorter wait, in seconds, that applies once there is new output or a new state.
    pub linger: f64,
    /// New output that contains one of these strings is sent at once.
    pub cues: Vec<String>,
    /// The most bytes of output to return in this page.
    pub budget: u64,
    /// If the run does not exist, uses up its id, so that a delayed submit request cannot start it.
    pub fence: bool,
    /// Whether to first append the newest output that is buffered in memory past the output limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub end: bool,
    /// Samples that show no sign of life need not end the wait, as no alert is near.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quiet_samples_wait: bool,
}

impl Poll {
    pub fn at_once(self) -> Self {
        Self { wait: 0.0, linger: 0.0, ..self }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.wait)
    }
}

/// A run's state and a page of its output. The attached bytes are the new parts of the `samples`,
/// `data`, `events` and `text` files, one after another.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Page {
    pub state: State,
    /// The lengths of the run's output files on the runtime. They no longer grow once the run has
    /// ended.
    pub sizes: Cursor,
    /// How many bytes of each output file come with this page.
    pub lengths: Cursor,
    /// Whether the run's output takes so much of the runtime's free space that copied parts should
    /// be freed.
    #[serde(default)]
    pub wants_room: bool,
    /// Whether the attached bytes were sent compressed. The client decompresses them.
    #[serde(default)]
    pub deflated: bool,
}

/// Reads a large piece of one of a run's output files, to catch up on a backlog.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadJournal {
    pub run: RunId,
    pub file: JournalFile,
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct JournalPiece {
    /// Whether the attached bytes were sent compressed. The client decompresses them.
    pub deflated: bool,
}

/// Frees the runtime's copy of a run's output up to `copied`, or all of it if that is unset.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FreeJournal {
    pub run: RunId,
    pub copied: Option<Cursor>,
}

/// Signals a process and all its descendants. Any signal interrupts a cell.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SendSignal {
    pub run: RunId,
    /// A unique id for this signal, stored on the runtime so that a resend has no effect.
    pub id: String,
    pub signal: Signal,
    /// An exit within this many seconds counts as caused by the signal.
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

/// Asks where each Python process of a run is, by way of py-spy, which is installed if need be.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DumpStacks {
    pub run: RunId,
    /// The most seconds to wait for py-spy's installation, which goes on afterwards.
    pub wait: f64,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Stacks {
    /// The stacks in a few kilobytes, or why they cannot be had. Unset while py-spy is still being
    /// installed.
    pub text: Option<String>,
}

/// Answers a cell's request for the user's credentials.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AnswerRequest {
    pub run: RunId,
    pub request: i64,
    /// Why the credentials were not granted, if they were not.
    pub failure: Option<String>,
}
