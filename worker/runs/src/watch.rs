//! A caller's view of a run as it goes on.

use std::sync::Arc;
use std::time::Duration;

use base::time::Timestamp;
use base::{Code, Error, Result};
use runtime::Lease;
use store::{Cursor, Run};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::follower::Follower;

/// How soon a watcher wants to hear of output. The end is always told at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Each line matters.
    Eager,
    /// Output that holds one of these matters. While the rest is gathered the
    /// poll stays open, so a cue in a busy log is told without a new request.
    Cued(Vec<String>),
    Steady,
    /// Only the end matters.
    Unwatched,
}

/// The pace of each watcher of one run.
#[derive(Debug, Default)]
pub(crate) struct Watchers(Vec<Pace>);

impl Watchers {
    pub(crate) fn want_output(&self) -> bool {
        self.0.iter().any(|pace| *pace != Pace::Unwatched)
    }

    /// How long the agent may gather output before it answers.
    pub(crate) fn linger(&self) -> Duration {
        let milliseconds = self.0.iter().map(|pace| match pace {
            Pace::Eager => 5,
            Pace::Steady => 250,
            Pace::Cued(_) => 1000,
            Pace::Unwatched => 2000,
        });
        Duration::from_millis(milliseconds.min().unwrap_or(2000))
    }

    pub(crate) fn cues(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|pace| match pace {
            Pace::Cued(cues) => &cues[..],
            Pace::Eager | Pace::Steady | Pace::Unwatched => &[],
        })
    }
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub run: Run,
    /// Why the runtime cannot be heard just now. Copying goes on regardless.
    pub error: Option<Error>,
    /// How much output the runtime last said it had.
    pub available: Cursor,
    pub(crate) heard_at: Option<Instant>,
    /// The lease that this process sent with the run, and when it expires.
    pub(crate) lease: Option<(String, Timestamp)>,
}

impl Progress {
    /// When the lease expires, if it is the one that the runtime took this run under.
    pub fn lease_expiry(&self, lease: &Lease) -> Option<Timestamp> {
        self.lease.as_ref().filter(|(token, _)| *token == lease.token).map(|(_, expiry)| *expiry)
    }

    /// The runtime has the run, or never will.
    pub fn is_confirmed(&self) -> bool {
        self.run.observed_at.is_some() || self.run.complete
    }
}

pub struct Watch {
    follower: Arc<Follower>,
    progress: watch::Receiver<Progress>,
    pace: Pace,
    looked_at: Option<Instant>,
}

impl Watch {
    pub(crate) fn new(follower: Arc<Follower>, pace: Pace) -> Self {
        follower.watchers.send_modify(|watchers| watchers.0.push(pace.clone()));
        Self { progress: follower.progress.subscribe(), follower, pace, looked_at: None }
    }

    pub fn progress(&self) -> Progress {
        let mut progress = self.progress.borrow().clone();
        // What we knew before a look that is still unanswered must not pass for news.
        if self.looked_at > progress.heard_at && !progress.run.complete {
            let silent = || Error::new(Code::NotSubmitted, "the runtime has not answered yet");
            progress.error.get_or_insert_with(silent);
        }
        progress
    }

    pub fn run(&self) -> Run {
        self.progress.borrow().run.clone()
    }

    /// Asks the runtime for the state and the next page now, in one round trip.
    /// A failure shows in [`Progress::error`].
    pub async fn look(&mut self) {
        self.looked_at = Some(Instant::now());
        self.follower.look().await;
    }

    /// Cancel-safe, like every wait here: the run and its copying go on.
    pub async fn until(&mut self, reached: impl FnMut(&Progress) -> bool) {
        // The sender lives as long as the follower that we hold.
        let _ = self.progress.wait_for(reached).await;
    }

    /// Waits until the run has ended and its output is home.
    pub async fn complete(&mut self) {
        self.until(|progress| progress.run.complete).await;
    }

    /// Waits for any news since this last returned.
    pub async fn changed(&mut self) {
        let _ = self.progress.changed().await;
    }

    /// Waits until all that the run has printed so far is home and on disk.
    pub async fn catch_up(&mut self) -> Result<()> {
        self.look().await;
        let wanted = self.progress().available;
        loop {
            let progress = self.progress.borrow_and_update().clone();
            match progress.error {
                _ if progress.run.complete => break,
                Some(error) => return Err(error),
                None if self.follower.output.cursor()?.covers(&wanted) => break,
                None => self.changed().await,
            }
        }
        self.follower.sync().await;
        Ok(())
    }
}

impl Clone for Watch {
    fn clone(&self) -> Self {
        Self::new(self.follower.clone(), self.pace.clone())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.follower.watchers.send_modify(|Watchers(paces)| {
            paces.iter().position(|pace| *pace == self.pace).map(|index| paces.swap_remove(index));
        });
    }
}
