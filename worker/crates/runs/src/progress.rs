//! What is known of a run at one moment.

use std::time::Duration;

use base::Error;
use model::{Cursor, Run};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Progress {
    pub run: Run,
    /// The run's exports, oldest first. Only [`crate::Watch::progress`] fills this in.
    pub exports: Vec<Run>,
    /// Why the runtime cannot be reached right now. The follower keeps retrying.
    pub error: Option<Error>,
    /// How much output the runtime last said it had.
    pub available: Cursor,
    /// For how long the run had shown no sign of life when its runtime last sampled it.
    pub quiet_for: Duration,
    pub(crate) answered_at: Option<Instant>,
}

impl Progress {
    /// Whether it is known that the runtime either has the run or never will.
    pub fn is_confirmed(&self) -> bool {
        self.run.is_driven_here() || self.run.observed_at().is_some() || self.run.is_complete()
    }
}
