//! How long a runtime is kept while its files cannot be saved.
//!
//! Time in which this machine slept or was offline delays the end of a hold, but never starts it
//! again. Otherwise a laptop that wakes now and then would keep a runtime for ever. Sessions and
//! jobs share that rule, in [`FailedTry`].

use std::time::Duration;

use base::time::{Timestamp, between};
use serde::{Deserialize, Serialize};

use crate::Trigger;

/// A try that comes this long after it was due means that this machine slept.
const LONGEST_GAP: Duration = Duration::from_secs(3600);
/// The most that one sleep or network outage of this machine counts towards a hold.
const COST_OF_AN_ABSENCE: Duration = Duration::from_secs(300);

/// The latest try that failed during a hold.
pub struct FailedTry {
    pub at: Timestamp,
    /// When the next try was due.
    pub retry_at: Timestamp,
    /// The provider was unreachable too, so the runtime could not have been released.
    pub is_excused: bool,
}

impl FailedTry {
    pub fn has_slept_since(&self, now: Timestamp) -> bool {
        between(self.retry_at, now) >= LONGEST_GAP
    }

    /// How much of the time from this try until `now` does not count towards the hold.
    pub fn time_not_counted(&self, now: Timestamp, is_offline: bool) -> Duration {
        let gap = between(self.at, now);
        if self.is_excused {
            gap
        } else if is_offline || self.has_slept_since(now) {
            gap.saturating_sub(COST_OF_AN_ABSENCE)
        } else {
            Duration::ZERO
        }
    }
}

/// The time for which a runtime is kept because stopping it could not save all its files. The stop
/// is tried again unless a caller acts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub trigger: Trigger,
    pub until: Timestamp,
    /// The retry at `until` releases the runtime, even if files are still unsaved.
    pub is_last: bool,
    /// When to retry before `until`. Set if the cause may go away by itself.
    pub retry_at: Option<Timestamp>,
    /// When the latest unattended try failed.
    #[serde(default)]
    pub tried_at: Option<Timestamp>,
    /// The provider was unreachable at that try.
    #[serde(default)]
    pub is_excused: bool,
}

impl Hold {
    /// The hold after a stop that a caller asked for. If nobody answers, an unattended stop follows.
    pub fn for_caller(trigger: Trigger, until: Timestamp) -> Self {
        Self { trigger, until, is_last: false, retry_at: None, tried_at: None, is_excused: false }
    }

    /// When the stop is tried again. Offline, even a hold that has run out waits for `retry_at`, or
    /// the tries would follow each other without a pause.
    pub fn next_try(&self) -> Timestamp {
        match self.retry_at {
            Some(at) if self.is_excused => at,
            Some(at) => at.min(self.until),
            None => self.until,
        }
    }

    /// `until`, delayed by any time that this machine has been asleep or offline since the last try.
    pub fn delayed_end(&self, now: Timestamp, is_offline: bool) -> Timestamp {
        let Some(at) = self.tried_at else { return self.until };
        let last = FailedTry { at, retry_at: self.next_try(), is_excused: self.is_excused };
        self.until.checked_add(last.time_not_counted(now, is_offline)).unwrap_or(Timestamp::MAX)
    }

    /// Whether a try that begins `now` releases the runtime even if it leaves files behind.
    pub fn has_run_out(&self, now: Timestamp) -> bool {
        self.is_last && self.delayed_end(now, false) <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// How many tries fail during a hold of 30 minutes. `tries` gives the minutes before each one
    /// and whether this machine is offline then, and is repeated.
    fn tries_until_release(tries: &[(u32, bool)]) -> Option<usize> {
        let mut now = Timestamp::UNIX_EPOCH;
        let mut hold = Hold::for_caller(Trigger::Idle, now + 30 * MINUTE);
        (hold.is_last, hold.tried_at, hold.retry_at) = (true, Some(now), Some(now + MINUTE));
        for (index, &(minutes, is_offline)) in tries.iter().cycle().take(1000).enumerate() {
            now += minutes * MINUTE;
            if hold.has_run_out(now) && !is_offline {
                return Some(index + 1);
            }
            hold.until = hold.delayed_end(now, is_offline);
            (hold.tried_at, hold.retry_at) = (Some(now), Some(now + MINUTE));
            hold.is_excused = is_offline;
            assert!(!is_offline || hold.next_try() > now, "it would try without a pause");
        }
        None
    }

    #[test]
    fn an_absence_delays_the_end_of_a_hold_and_never_starts_it_again() {
        assert_eq!(tries_until_release(&[(1, false)]), Some(30));
        assert_eq!(tries_until_release(&[(1, true), (1, false)]), Some(60));
        assert_eq!(tries_until_release(&[(40, true), (1, false)]), Some(12));
        assert_eq!(tries_until_release(&[(480, false)]), Some(6));
        assert_eq!(tries_until_release(&[(1, true)]), None);
    }
}
