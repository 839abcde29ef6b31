//! A caller's view of a run as it goes on.

use std::sync::Arc;

use base::{Code, Error, Result};
use model::Run;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::follower::Follower;
use crate::{Pace, Progress, metrics};

pub struct Watch {
    follower: Arc<Follower>,
    progress: watch::Receiver<Progress>,
    pace: Pace,
    looked_at: Option<Instant>,
    /// How many of the run's alerts had been delivered to a caller when this watch began.
    old_alerts: usize,
}

impl Watch {
    pub(crate) fn new(follower: Arc<Follower>, pace: Pace, old_alerts: usize) -> Self {
        follower.watchers.send_modify(|watchers| watchers.add(pace.clone()));
        Self {
            progress: follower.progress.subscribe(),
            follower,
            pace,
            looked_at: None,
            old_alerts,
        }
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.progress.borrow().clone();
        // If our last poll is still unanswered, do not present the older state as current.
        if self.looked_at > progress.answered_at && !progress.run.is_complete() {
            let silent = || Error::new(Code::NotSubmitted, "the runtime has not answered yet");
            progress.error.get_or_insert_with(silent);
        }
        if progress.run.may_have_exports() {
            match self.follower.sessions.store.read(|tables| tables.exports_of(&progress.run)) {
                Ok(exports) => progress.exports = exports,
                Err(error) => progress.error = Some(error),
            }
        }
        if progress.run.job().is_some() && !progress.run.is_complete() {
            let summary = metrics::job_summary(&self.follower.sessions, &progress.run);
            progress.run.summary = summary.ok().flatten().map(Box::new);
        }
        progress
    }

    /// Why the run's runtime cannot be reached just now, if it cannot.
    pub fn error(&self) -> Option<Error> {
        self.progress.borrow().error.clone()
    }

    pub fn run(&self) -> Run {
        self.progress.borrow().run.clone()
    }

    /// Asks the runtime now for the run's state and next page of output, in one round trip. A
    /// failure shows in [`Progress::error`].
    pub async fn look(&mut self) {
        self.looked_at = Some(Instant::now());
        self.follower.look(None).await;
    }

    /// Waits until `reached` is true. Cancel-safe, like every wait here: the run and its copying go
    /// on.
    pub async fn until(&mut self, reached: impl FnMut(&Progress) -> bool) {
        // This cannot fail, as the channel's sender belongs to the follower that we hold.
        let _ = self.progress.wait_for(reached).await;
    }

    /// Waits until the run has ended and its output has been copied to this machine.
    pub async fn complete(&mut self) {
        self.until(|progress| progress.run.is_complete()).await;
    }

    /// Whether the run has an alert that no caller had been given when this watch began.
    pub fn has_new_alert(&self) -> bool {
        self.progress.borrow().run.alerts.len() > self.old_alerts
    }

    /// Waits until [`Self::has_new_alert`].
    pub async fn new_alert(&mut self) {
        let old_alerts = self.old_alerts;
        self.until(|progress| progress.run.alerts.len() > old_alerts).await;
    }

    /// Waits for any change since this method last returned.
    pub async fn changed(&mut self) {
        let _ = self.progress.changed().await;
    }

    /// Waits until all that the run has printed so far is copied to this machine and flushed to
    /// disk.
    pub async fn catch_up(&mut self) -> Result<()> {
        self.copy_to_end(Vec::new()).await?;
        self.follower.sync().await;
        Ok(())
    }

    /// Waits until the run's output so far is copied here, including the newest output that the
    /// runtime buffers past the output limit. With `cues`, that buffered output is fetched only if
    /// it contains one of those strings.
    pub(crate) async fn copy_to_end(&mut self, cues: Vec<String>) -> Result<()> {
        self.looked_at = Some(Instant::now());
        self.follower.look(Some(cues)).await;
        let wanted = self.progress().available;
        loop {
            let progress = self.progress.borrow_and_update().clone();
            match progress.error {
                _ if progress.run.is_complete() => break,
                Some(error) => return Err(error),
                None if self.follower.output.cursor()?.covers(&wanted) => break,
                None => self.changed().await,
            }
        }
        Ok(())
    }
}

impl Clone for Watch {
    fn clone(&self) -> Self {
        Self::new(self.follower.clone(), self.pace.clone(), self.old_alerts)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.follower.watchers.send_modify(|watchers| watchers.remove(&self.pace));
    }
}
