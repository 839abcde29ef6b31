//! A job: a run that gets its own runtimes, one attempt after another.

use std::time::Duration;

use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{FileSummary, Status};

/// Where a job stands. What it is to run is in a private file of its own, as
/// that holds the values of environment variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub limits: Limits,
    pub output_dir: String,
    pub resumed_from: Option<String>,
    /// Whose account its runtimes are allocated on.
    #[serde(default)]
    pub account: Option<String>,
    pub stage: Stage,
    /// What the stage is waiting for.
    pub detail: Option<String>,
    /// Why the stage's work keeps failing.
    #[serde(rename = "setback")]
    pub retry: Option<RetryState>,
    /// The provider's refusals since the last runtime.
    pub refused: Option<RetryState>,
    /// Only the last can hold a runtime. One that was refused is not kept.
    pub attempts: Vec<Attempt>,
    pub cancel: Option<Cancel>,
    /// How the program is being made to stop.
    pub halt: Option<Halt>,
    /// The last good one, which is at home.
    pub checkpoint: Option<Checkpoint>,
    pub checkpoint_due: Option<Timestamp>,
    /// Why the newest files have not become the checkpoint.
    pub checkpoint_warning: Option<String>,
    pub results: Results,
    /// How it will end once its runtime is released.
    #[serde(rename = "verdict")]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Unset if it has no checkpoints.
    pub checkpoint_every: Option<Duration>,
    pub max_restarts: usize,
    /// For all its runtimes together, and apart from that for one wait for stock.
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
    /// It was no fault of the runtime or of the results, so it does not count.
    pub is_excused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub session_id: String,
    pub hardware: Option<String>,
    pub units_per_hour: Option<f64>,
    /// When it had a runtime, which is the time that counts.
    pub began_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The program's process, or the set-up command that failed.
    pub run_id: Option<String>,
    /// Why its runtime went, if that is how it ended.
    pub loss: Option<String>,
    /// What the attempt before it left on a disk that they share has been looked at.
    pub salvaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancel {
    Gentle,
    /// With no grace for the program, and one try for its results.
    Forced,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub terminated_at: Option<Timestamp>,
    pub killed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// A hash over the set.
    pub id: String,
    pub files: usize,
    pub bytes: u64,
    pub taken_at: Timestamp,
}

/// What is in `output_dir`, beside the checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// All of them are on this machine, if not yet in `output_dir`.
    pub fetched: bool,
    /// What has been fetched is in `output_dir` too.
    pub delivered: bool,
    /// The files that the program wrote and that stayed on its runtime.
    pub left: Option<FileSummary>,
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

impl Job {
    /// The attempt that may hold a runtime.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| self.holds_slot())
    }

    pub fn holds_slot(&self) -> bool {
        Stage::Queued < self.stage && self.stage < Stage::Ended
    }
}

impl Attempt {
    pub fn time(&self, now: Timestamp) -> Duration {
        let between = |began| base::time::between(began, self.ended_at.unwrap_or(now));
        self.began_at.map(between).unwrap_or_default()
    }
}
