//! A run: stored work that can outlast a call.

mod row;
mod state;

use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use serde::{Deserialize, Serialize};
pub use state::{CredentialRequest, Ending, Exception, FailedCommand, State, Status, Streams};

use self::row::RunRow;
use crate::chunked::Chunked;
use crate::job::Job;
use crate::notebook::NotebookRun;
use crate::{Alert, Cause, LegacyExports, Notices, RunId, Session, SessionId, Summary, Transfer};

/// A run is kept for ever, except that pruning deletes an old transfer which is not an export.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "RunRow", into = "RunRow")]
pub struct Run {
    pub id: RunId,
    pub kind: RunKind,
    /// The name of its session or, for a job, of its attempts' sessions.
    pub session: String,
    /// The working directory of the MCP server that created the run.
    pub project: String,
    pub hardware: String,
    /// Cleared if the run is proven never to have started, so that the id can be used again.
    pub request_id: Option<String>,
    /// A hash of the request, to tell a true repeat from different work with the same `request_id`.
    pub digest: String,
    pub label: Option<String>,
    pub created_at: Timestamp,
    pub state: State,
    /// The progress and the latest metrics, if the run has printed or been measured at all.
    pub summary: Option<Box<Summary>>,
    /// The run's alerts, oldest first. A job has those of all its attempts.
    pub alerts: Vec<Alert>,
    /// Set if the run's alerts and its end are to be posted to `COLAB_MCP_NOTIFY_URL`.
    pub notices: Option<Notices>,
    /// Set once the run has ended, and no more of its output will be copied to this machine.
    pub completion: Option<Completion>,
}

/// The kinds of run. Those with an [`Execution`] run on a runtime, which reports their state. Jobs
/// and transfers are driven from this machine, so their stored record is authoritative.
#[derive(Clone, Debug)]
pub enum RunKind {
    Cell {
        execution: Execution,
    },
    Notebook {
        execution: Execution,
        notebook: Box<NotebookRun>,
    },
    Chunked {
        execution: Execution,
        plan: Chunked,
    },
    Process {
        execution: Execution,
        command: Command,
        /// The offsets up to which a caller has read stdout and stderr.
        read_to: Streams<Option<u64>>,
    },
    Job {
        command: Command,
        job: Box<Job>,
    },
    Transfer {
        transfer: Box<Transfer>,
        /// For an export, the run whose result it downloads.
        parent: Option<RunId>,
    },
    /// A kind that a newer worker added, or a placeholder for an unreadable record.
    Unknown {
        name: String,
        execution: Execution,
    },
}

/// The part of a run that concerns the runtime which executes it.
#[derive(Clone, Debug)]
pub struct Execution {
    pub session_id: SessionId,
    /// The job that this run is an attempt or set-up step of. Such runs are hidden from run lists.
    pub job: Option<RunId>,
    pub units_per_hour: Option<f64>,
    pub output_limit: u64,
    /// `STALL_MINUTES` as the process that started the run had it set. Any process may raise the
    /// run's alerts, so its own setting must not count.
    pub stall: Option<Duration>,
    /// When the runtime last reported on the run. Unset until it has confirmed the run.
    pub observed_at: Option<Timestamp>,
    /// The error with which the run was rejected before it could start.
    pub refusal: Option<Error>,
    /// The link that a person must open before a cell can have their credentials.
    pub consent_url: Option<String>,
    pub legacy_exports: Option<LegacyExports>,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub argv: Vec<String>,
    /// The names of the environment variables. Their values are never stored.
    pub environment_keys: Vec<String>,
}

/// What became of a complete run's output.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    /// The runtime was lost or released before the last of the output had been copied.
    pub output_cut: bool,
    /// When the output was pruned because of its age or to free space.
    pub pruned_at: Option<Timestamp>,
}

impl RunKind {
    /// The name that is stored and shown.
    pub fn name(&self) -> &str {
        match self {
            Self::Cell { .. } => "cell",
            Self::Notebook { .. } => "notebook",
            Self::Chunked { .. } => "chunked",
            Self::Process { .. } => "process",
            Self::Job { .. } => "job",
            Self::Transfer { .. } => "transfer",
            Self::Unknown { name, .. } => name,
        }
    }
}

impl Execution {
    pub fn new(session: &Session, output_limit: u64) -> Self {
        Self {
            session_id: session.id.clone(),
            job: session.job.clone(),
            units_per_hour: session.units_per_hour(),
            output_limit,
            stall: None,
            observed_at: None,
            refusal: None,
            consent_url: None,
            legacy_exports: None,
        }
    }
}

impl Run {
    /// How the `request_id` of a session's set-up command begins.
    pub const SETUP: &str = "setup:";

    /// A queued run with a new id.
    pub fn new(kind: RunKind, project: &str) -> Self {
        Self {
            id: RunId::random(),
            kind,
            session: String::new(),
            project: project.to_owned(),
            hardware: String::new(),
            request_id: None,
            digest: String::new(),
            label: None,
            created_at: time::now(),
            state: State::default(),
            summary: None,
            alerts: Vec::new(),
            notices: None,
            completion: None,
        }
    }

    pub fn execution(&self) -> Option<&Execution> {
        match &self.kind {
            RunKind::Cell { execution }
            | RunKind::Notebook { execution, .. }
            | RunKind::Chunked { execution, .. }
            | RunKind::Process { execution, .. }
            | RunKind::Unknown { execution, .. } => Some(execution),
            RunKind::Job { .. } | RunKind::Transfer { .. } => None,
        }
    }

    pub fn execution_mut(&mut self) -> Option<&mut Execution> {
        match &mut self.kind {
            RunKind::Cell { execution }
            | RunKind::Notebook { execution, .. }
            | RunKind::Chunked { execution, .. }
            | RunKind::Process { execution, .. }
            | RunKind::Unknown { execution, .. } => Some(execution),
            RunKind::Job { .. } | RunKind::Transfer { .. } => None,
        }
    }

    /// The session whose runtime executes the run. Fails for a job or a transfer.
    pub fn session_id(&self) -> Result<&SessionId> {
        match self.execution() {
            Some(execution) => Ok(&execution.session_id),
            None => Err(Error::internal(format!("no runtime executes run {}", self.id))),
        }
    }

    pub fn executes_on(&self, session_id: &SessionId) -> bool {
        self.execution().is_some_and(|execution| execution.session_id == *session_id)
    }

    /// When a runtime last reported on the run.
    pub fn observed_at(&self) -> Option<Timestamp> {
        self.execution()?.observed_at
    }

    /// The error for a run that is known never to have started.
    pub fn why_never_started(&self) -> Error {
        match self.execution().and_then(|execution| execution.refusal.clone()) {
            Some(refusal) => refusal,
            None => Error::new(
                Code::NotSubmitted,
                self.state.message.as_deref().unwrap_or("it was never sent"),
            ),
        }
    }

    pub fn is_process(&self) -> bool {
        matches!(self.kind, RunKind::Process { .. })
    }

    pub fn command(&self) -> Option<&Command> {
        match &self.kind {
            RunKind::Process { command, .. } | RunKind::Job { command, .. } => Some(command),
            _ => None,
        }
    }

    pub fn notebook(&self) -> Option<&NotebookRun> {
        match &self.kind {
            RunKind::Notebook { notebook, .. } => Some(notebook),
            _ => None,
        }
    }

    pub fn notebook_mut(&mut self) -> Option<&mut NotebookRun> {
        match &mut self.kind {
            RunKind::Notebook { notebook, .. } => Some(notebook),
            _ => None,
        }
    }

    pub fn chunked(&self) -> Option<&Chunked> {
        match &self.kind {
            RunKind::Chunked { plan, .. } => Some(plan),
            _ => None,
        }
    }

    pub fn job(&self) -> Option<&Job> {
        match &self.kind {
            RunKind::Job { job, .. } => Some(job),
            _ => None,
        }
    }

    pub fn job_mut(&mut self) -> Option<&mut Job> {
        match &mut self.kind {
            RunKind::Job { job, .. } => Some(job),
            _ => None,
        }
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        match &self.kind {
            RunKind::Transfer { transfer, .. } => Some(transfer),
            _ => None,
        }
    }

    pub fn transfer_mut(&mut self) -> Option<&mut Transfer> {
        match &mut self.kind {
            RunKind::Transfer { transfer, .. } => Some(transfer),
            _ => None,
        }
    }

    /// How many cells the run gives its kernel.
    pub fn cells(&self) -> usize {
        match &self.kind {
            RunKind::Cell { .. } => 1,
            // A chunked run has two cells: the set-up and the loop's body.
            RunKind::Chunked { .. } => 2,
            RunKind::Notebook { notebook, .. } => notebook.indexes.len(),
            _ => 0,
        }
    }

    /// Whether a worker carries out the run instead of a runtime.
    pub fn is_driven_here(&self) -> bool {
        self.execution().is_none()
    }

    pub fn is_complete(&self) -> bool {
        self.completion.is_some()
    }

    /// The cause to show. Only the placeholder for an unreadable record is complete with no ending.
    pub fn shown_cause(&self) -> Option<&Cause> {
        match &self.state.ending {
            Some(ending) => ending.cause.as_ref(),
            None => self.is_complete().then_some(&Cause::RecordUnreadable),
        }
    }

    /// How many of the run's alerts, from the oldest on, a waiting caller has been given.
    pub fn delivered_alerts(&self) -> usize {
        self.alerts.iter().take_while(|alert| alert.is_delivered).count()
    }

    pub fn is_output_cut(&self) -> bool {
        self.completion.is_some_and(|completion| completion.output_cut)
    }

    pub fn pruned_at(&self) -> Option<Timestamp> {
        self.completion?.pruned_at
    }

    /// Records that the run has ended and that all of its output has been copied to this machine.
    pub fn mark_complete(&mut self) {
        self.completion.get_or_insert_default();
    }
}
