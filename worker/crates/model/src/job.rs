//! A job: a run that gets its own runtimes, one attempt after another.

use std::path::PathBuf;
use std::time::Duration;

use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AlertKind, FileSummary, RunId, SessionId, Status};

/// The stored state of a job. Its command and settings are in a separate private file, because they
/// include the values of environment variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub limits: Limits,
    pub output_dir: String,
    pub resumed_from: Option<RunId>,
    /// The display name of the account on which the job's runtimes are allocated.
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
    /// What the job is waiting for in its current stage.
    pub detail: Option<String>,
    /// Set while the current stage's action is failing: the last error, and when to retry.
    #[serde(rename = "setback")]
    pub retry: Option<RetryState>,
    /// Set while the provider refuses to give a runtime: the last refusal, and when to ask again.
    pub refused: Option<RetryState>,
    /// The attempts so far, without those that the provider refused. Only the last can hold a
    /// runtime.
    pub attempts: Vec<Attempt>,
    pub cancel: Option<Cancel>,
    /// The kinds of alert on which the job saves its work and stops.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop_on: Vec<AlertKind>,
    /// Set once an alert, or a long time with no sign of life, has called for the job to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_for: Option<StoppedFor>,
    /// Set once the job has begun to stop its program: when it was asked to stop, and when killed.
    pub halt: Option<Halt>,
    /// The last good checkpoint, which is stored on this machine.
    pub checkpoint: Option<Checkpoint>,
    /// The checkpoint before `checkpoint`, as a fallback if a restart fails on the newest.
    pub previous_checkpoint: Option<Checkpoint>,
    /// The job gave no `checkpoints`, so default patterns such as `*.pt` select them.
    pub usual_checkpoints: bool,
    pub checkpoint_due: Option<Timestamp>,
    /// When the runtime was last searched for a checkpoint, with a result that can be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_searched_at: Option<Timestamp>,
    /// Why the last try to take a checkpoint failed, if it did.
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
    /// How long to keep the runtime and retry when the job's results cannot be downloaded.
    pub hold: Duration,
    /// How long the job may show no sign of life on a billed runtime before it is stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet: Option<Duration>,
    /// `STALL_MINUTES` as the job's submitter had it set, which its attempts' alerts go by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoppedFor {
    pub kind: AlertKind,
    pub message: String,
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
    /// When the attempt's preparation finished and its program was started.
    pub launched_at: Option<Timestamp>,
    /// The id of the checkpoint that was restored for this attempt.
    pub restored: Option<String>,
    /// The program failed so soon after its start that the restored checkpoint may be to blame.
    #[serde(default)]
    pub failed_at_once: bool,
    /// The current preparation step, such as "installing packages".
    #[serde(default)]
    pub step: Option<String>,
    /// The source has been uploaded. Sending it again would undo changes made by set-up commands.
    #[serde(default)]
    pub has_source: bool,
    #[serde(default)]
    pub is_installed: bool,
    /// For a job on an existing session: when its set-up ended, like
    /// [`crate::Allocation::baseline`].
    #[serde(default)]
    pub baseline: Option<i64>,
    /// For a job on an existing session: it has finished cleaning up its processes there.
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
    /// When the checkpoint was downloaded to this machine.
    pub taken_at: Timestamp,
    /// The file or the numbered folder that the program saved last, and when it did.
    pub newest: Option<String>,
    pub saved_at: Option<Timestamp>,
    /// The program did not signal that the save was complete; that was inferred from its files.
    #[serde(default)]
    pub is_guess: bool,
}

/// The state of a job's results other than its checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// All the results are on this machine, though perhaps not yet in `output_dir`.
    pub fetched: bool,
    /// The downloaded results have also been copied to `output_dir`.
    pub delivered: bool,
    /// The files that the program wrote and that stayed on its runtime.
    pub left: Option<FileSummary>,
    /// The latest transfer that was started to download the job's results.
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

/// The files that declare a project's dependencies, and the facts needed to install from them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declaration {
    pub kind: DeclarationKind,
    /// The paths of the dependency files, relative to the source folder.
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
    /// The project's existing `.venv` was used instead of installing its declared dependencies.
    pub uses_venv: bool,
}

/// The git state of a job's source folder when the job was submitted.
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
    /// The folder's path on the runtime, relative to the job's working directory.
    pub path: String,
    pub local: PathBuf,
}

impl Job {
    /// Whether anything has come home to `output_dir`.
    pub fn has_results(&self) -> bool {
        self.checkpoint.is_some() || self.results.artifact_files > 0 || self.notebook.is_some()
    }

    /// Whether every file that the job's program wrote has been saved on this machine.
    pub fn has_all_home(&self) -> bool {
        // Ignore a last attempt whose set-up failed: its `run_id` is that of the set-up command,
        // and the program never ran.
        let cause = self.outcome.as_ref().and_then(|outcome| outcome.cause.as_ref());
        let failed_setups = usize::from(cause == Some(&crate::Cause::SetupFailed));
        let attempts = &self.attempts[..self.attempts.len().saturating_sub(failed_setups)];
        let Results { fetched, delivered, left, .. } = &self.results;
        attempts.iter().all(|attempt| attempt.run_id.is_none())
            || (*fetched && *delivered && left.is_none())
    }

    /// The current attempt, unless the job is queued or has ended.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| self.holds_slot())
    }

    /// The running time since the last checkpoint or the launch, which losing the runtime would
    /// undo.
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
