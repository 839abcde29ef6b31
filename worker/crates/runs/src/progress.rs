//! What is known of a run at one moment.

use agent_client::Lease;
use base::Error;
use base::time::Timestamp;
use model::{Cursor, Run};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Progress {
    pub run: Run,
    /// The run's exports, oldest first. Only [`crate::Watch::progress`] reads them in.
    pub exports: Vec<Run>,
    /// Why the runtime cannot be reached right now. The follower keeps retrying.
    pub error: Option<Error>,
    /// How much output the runtime last said it had.
    pub available: Cursor,
    pub(crate) answered_at: Option<Instant>,
    /// The lease that this process sent with the run, and when it expires.
    pub(crate) lease: Option<(String, Timestamp)>,
}

impl Progress {
    /// When the lease expires, if it is the one that the runtime took this run under.
    pub fn lease_expiry(&self, lease: &Lease) -> Option<Timestamp> {
        self.lease.as_ref().filter(|(token, _)| *token == lease.token).map(|(_, expiry)| *expiry)
    }

    /// Whether it is known that the runtime either has the run or never will.
    pub fn is_confirmed(&self) -> bool {
        self.run.observed_at.is_some() || self.run.complete
    }
}
