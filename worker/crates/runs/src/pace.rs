//! How soon the watchers of a run need its output.

use std::time::Duration;

use agent_client::operations::Poll;

/// How soon a watcher needs new output. The end of a run is always reported at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pace {
    /// The watcher needs each line at once.
    Eager,
    /// Output that contains one of these strings (cues) is needed at once. The poll stays open
    /// while other output is gathered, so a cue in a busy log needs no new request.
    Cued(Vec<String>),
    Steady,
    /// The watcher needs only the end of the run.
    Unwatched,
}

/// The pace of each watcher of one run.
#[derive(Debug, Default)]
pub(crate) struct Watchers(Vec<Pace>);

impl Watchers {
    /// Whether a poll that is under way will return as soon as these watchers need it to.
    pub(crate) fn are_served_by(&self, poll: &Poll) -> bool {
        poll.linger <= self.linger().as_secs_f64()
            && (poll.wait == 0.0 || self.cues().all(|cue| poll.cues.contains(cue)))
    }

    pub(crate) fn add(&mut self, pace: Pace) {
        self.0.push(pace);
    }

    pub(crate) fn remove(&mut self, pace: &Pace) {
        self.0.iter().position(|it| it == pace).map(|index| self.0.swap_remove(index));
    }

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
