//! A job: a run that gets its own runtimes, one attempt after another.

use std::path::PathBuf;
use std::time::Duration;

use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{FileSummary, RunId, SessionId, Status};

/// The stored state of a job. Its command and settings are in a separate private file, because they
/// include the values of environment variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub limits: Limits,
    pub output_dir: String,
    pub resumed_from: Option<RunId>,
    /// Whose account its runtimes are allocated on.
    #[serde(default)]
    pub account: Option<String>,
    /// The caller's own session that the job runs on. Such a job never allocates or releases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// The job of `colab-mcp run`, which never queues, waits for stock or restarts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_foreground: bool,
    /// What the project's files say that it needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared: Option<Declaration>,
    /// Set once the job has a Python environment of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installed: Option<Installed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<DataFolder>,
    /// The executed notebook's path, absolute or from `output_dir`, if the job runs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notebook: Option<String>,
    pub stage: Stage,
    /// What the stage is waiting for.
    pub detail: Option<String>,
    /// Why the stage's work keeps failing.
    #[serde(rename = "setback")]
    pub retry: Option<RetryState>,
    /// The provider's refusals since the last runtime.
    pub refused: Option<RetryState>,
    /// The attempts so far, without those that the provider refused. Only the last can hold a
    /// runtime.
    pub attempts: Vec<Attempt>,
    pub cancel: Option<Cancel>,
    /// How the program is being made to stop.
    pub halt: Option<Halt>,
    /// The last good checkpoint, which is stored on this machine.
    pub checkpoint: Option<Checkpoint>,
    /// The one before it, in case a restart fails on the last.
    pub previous_checkpoint: Option<Checkpoint>,
    /// The job names no checkpoints, so files with the usual names are taken.
    pub usual_checkpoints: bool,
    pub checkpoint_due: Option<Timestamp>,
    /// Why the newest files have not become the checkpoint.
    pub checkpoint_warning: Option<String>,
    pub results: Results,
    /// How the job will end once its runtime is released.
    #[serde(rename = "verdict")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The time between checkpoints. Unset if the job has no checkpoints.
    pub checkpoint_every: Option<Duration>,
    pub max_restarts: usize,
    /// The limit on the total time of all the job's runtimes. The same limit applies separately to
    /// each wait for a runtime to become available.
    pub max_time: Duration,
    /// How long a runtime is kept for results that cannot be brought home.
    pub hold: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Queued,
    Starting,
    Preparing,
    Running,
    Saving,
    Releasing,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryState {
    pub message: String,
    pub first_at: Timestamp,
    pub count: u32,
    pub tried_at: Timestamp,
    pub retry_at: Timestamp,
    /// The last failure was not caused by the runtime or the results, so it does not count towards
    /// giving up.
    pub is_excused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub session_id: SessionId,
    pub hardware: Option<String>,
    pub units_per_hour: Option<f64>,
    /// When the attempt got its runtime. Only the time from here counts towards `max_time`.
    pub began_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The run of the job's program, or of the set-up command that failed.
    pub run_id: Option<RunId>,
    /// Why the attempt's runtime was lost, if it was.
    pub loss: Option<String>,
    /// Whether the checkpoint files that the previous attempt left on a shared disk have been
    /// checked and saved.
    #[serde(default)]
    pub salvaged: bool,
    /// When its files were in place and its program was started.
    pub launched_at: Option<Timestamp>,
    /// The id of the checkpoint that it was given.
    pub restored: Option<String>,
    /// Its program failed so soon that the checkpoint may be to blame.
    #[serde(default)]
    pub failed_at_once: bool,
    /// What the preparation is doing.
    #[serde(default)]
    pub step: Option<String>,
    /// The source has arrived. Sending it again would undo what the set-up has changed in it.
    #[serde(default)]
    pub has_source: bool,
    #[serde(default)]
    pub is_installed: bool,
    /// On the caller's session: when the job's set-up ended, like [`crate::Session::baseline`].
    #[serde(default)]
    pub baseline: Option<i64>,
    /// On the caller's session: the job has ended all that it started there.
    #[serde(default)]
    pub has_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancel {
    Gentle,
    /// Kills the program with no grace period, and tries only once to save its results.
    Forced,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub terminated_at: Option<Timestamp>,
    pub killed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// A hash of the paths and contents of the checkpoint's files.
    pub id: String,
    pub files: usize,
    pub bytes: u64,
    /// When it came home.
    pub taken_at: Timestamp,
    /// The file or the numbered folder that the program saved last, and when it did.
    pub newest: Option<String>,
    pub saved_at: Option<Timestamp>,
    /// The program did not vouch for it, so only the look of its files shows that it is whole.
    #[serde(default)]
    pub is_guess: bool,
}

/// The state of a job's results other than its checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// All the results are on this machine, though perhaps not yet in `output_dir`.
    pub fetched: bool,
    /// What has been fetched is in `output_dir` too.
    pub delivered: bool,
    /// The files that the program wrote and that stayed on its runtime.
    pub left: Option<FileSummary>,
    /// The latest transfer that was started to fetch them.
    pub transfer_run_id: Option<RunId>,
    /// How many patterns of `artifacts` matched nothing that the program wrote.
    pub unmatched_patterns: usize,
    pub artifact_files: usize,
    pub artifact_bytes: u64,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub cause: Option<crate::Cause>,
    pub message: Option<String>,
    pub exit_code: Option<i32>,
}

/// The files in which a project says what it needs, and what was learnt in choosing them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    pub kind: DeclarationKind,
    /// Paths from the top of the source.
    pub files: Vec<String>,
    /// The one of `files` that is a script with a PEP 723 block.
    pub script: Option<String>,
    /// Whether the project itself is installed too.
    pub is_package: bool,
    pub requires_python: Option<String>,
    /// The extras and groups that the job's `uv run` asks for, as uv's options.
    pub options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeclarationKind {
    #[default]
    Unlocked,
    UvLock,
    Pylock,
    ScriptLock,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Installed {
    /// Python's version.
    pub python: String,
    /// Whether an earlier job had installed the packages. Unset if there were none to install.
    pub reused: Option<bool>,
    /// The project's own `.venv` was taken in place of what it declares.
    pub uses_venv: bool,
}

/// The source's repository when the job was submitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitState {
    pub commit: String,
    pub dirty: bool,
    /// The file that holds the difference from the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFolder {
    /// Where it appears, from the job's folder.
    pub path: String,
    pub local: PathBuf,
}

impl Job {
    /// Whether the runtime's disk holds no file that the program wrote and that is not at home.
    pub fn has_all_home(&self) -> bool {
        // The run of a last attempt whose set-up failed is that set-up's, not the program's.
        let cause = self.outcome.as_ref().and_then(|outcome| outcome.cause.as_ref());
        let failed_setups = usize::from(cause == Some(&crate::Cause::SetupFailed));
        let attempts = &self.attempts[..self.attempts.len().saturating_sub(failed_setups)];
        let Results { fetched, delivered, left, .. } = &self.results;
        attempts.iter().all(|attempt| attempt.run_id.is_none())
            || (*fetched && *delivered && left.is_none())
    }

    /// The attempt that may hold a runtime.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| self.holds_slot())
    }

    /// How much of the running program's work the loss of its runtime would undo.
    pub fn work_at_risk(&self, now: Timestamp) -> Option<Duration> {
        let attempt = self.attempt().filter(|_| self.stage == Stage::Running)?;
        let saved_at = self.checkpoint.as_ref().map(|it| it.saved_at.unwrap_or(it.taken_at));
        let since = attempt.launched_at.or(attempt.began_at).max(saved_at)?;
        Some(base::time::between(since, now))
    }

    pub fn holds_slot(&self) -> bool {
        Stage::Queued < self.stage && self.stage < Stage::Ended
    }
}

impl Attempt {
    pub fn new(session_id: SessionId) -> Self {
        Self {
            session_id,
            hardware: None,
            units_per_hour: None,
            began_at: None,
            ended_at: None,
            run_id: None,
            loss: None,
            salvaged: false,
            launched_at: None,
            restored: None,
            failed_at_once: false,
            step: None,
            has_source: false,
            is_installed: false,
            baseline: None,
            has_left: false,
        }
    }

    pub fn time(&self, now: Timestamp) -> Duration {
        let between = |began| base::time::between(began, self.ended_at.unwrap_or(now));
        self.began_at.map(between).unwrap_or_default()
    }
}
