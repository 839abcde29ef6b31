//! A session's states, and the transitions between them.
//!
//! Several processes change a session, so a transition that comes too late does nothing.

use base::Error;
use base::time::{self, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Allocation, Hold, Keep, Ownership, Runtime, Session, Trigger};

/// A session's state. From `Saving` on, `allocation` is `None` if it never got a runtime.
#[derive(Clone, Debug)]
pub enum SessionState {
    Allocating,
    /// The runtime is allocated, but not yet marked with the session's id (its fingerprint).
    Connecting(Allocation),
    SettingUp(Allocation),
    Ready {
        allocation: Allocation,
        held: Option<HeldStop>,
    },
    /// The session is stopping, and its logs and files are being downloaded. If that fails, it
    /// returns to `Ready`.
    Saving {
        allocation: Option<Allocation>,
        stop: Stop,
    },
    /// The runtime is being released.
    Stopping {
        allocation: Option<Allocation>,
        stop: Stop,
    },
    Ended {
        allocation: Option<Allocation>,
        stop: Stop,
        at: Timestamp,
        /// The runtime was still there when the session ended.
        was_active: bool,
    },
}

/// The name of a [`SessionState`]. Phases compare in the order in which they come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Allocating,
    Connecting,
    SettingUp,
    Ready,
    Saving,
    Stopping,
    Ended,
}

/// The details of a session's stop, whether it is in progress or finished.
#[derive(Clone, Debug)]
pub struct Stop {
    /// Completes the sentence "The session ended because ...".
    pub reason: String,
    pub trigger: Trigger,
    pub keep: Keep,
    /// The runtime is released even if its logs and files cannot all be downloaded.
    pub is_forced: bool,
    /// An automatic stop has already been postponed once, so this try releases the runtime even if
    /// files are left behind.
    pub is_last_try: bool,
    /// The earlier, postponed try at this stop. Its deadline still applies if this try fails too.
    pub earlier_try: Option<HeldStop>,
    /// Set if the session is stopped because its start failed.
    pub start_failure: Option<Error>,
}

/// A stop that was postponed (held) because it could not download all logs and files.
#[derive(Clone, Debug)]
pub struct HeldStop {
    pub why: Error,
    /// When the stop is retried. Unset if an earlier version postponed it, as those never retried.
    pub hold: Option<Hold>,
}

impl Session {
    pub fn phase(&self) -> Phase {
        match self.state {
            SessionState::Allocating => Phase::Allocating,
            SessionState::Connecting(_) => Phase::Connecting,
            SessionState::SettingUp(_) => Phase::SettingUp,
            SessionState::Ready { .. } => Phase::Ready,
            SessionState::Saving { .. } => Phase::Saving,
            SessionState::Stopping { .. } => Phase::Stopping,
            SessionState::Ended { .. } => Phase::Ended,
        }
    }

    pub fn allocation(&self) -> Option<&Allocation> {
        match &self.state {
            SessionState::Allocating => None,
            SessionState::Connecting(allocation)
            | SessionState::SettingUp(allocation)
            | SessionState::Ready { allocation, .. } => Some(allocation),
            SessionState::Saving { allocation, .. }
            | SessionState::Stopping { allocation, .. }
            | SessionState::Ended { allocation, .. } => allocation.as_ref(),
        }
    }

    pub fn allocation_mut(&mut self) -> Option<&mut Allocation> {
        match &mut self.state {
            SessionState::Allocating => None,
            SessionState::Connecting(allocation)
            | SessionState::SettingUp(allocation)
            | SessionState::Ready { allocation, .. } => Some(allocation),
            SessionState::Saving { allocation, .. }
            | SessionState::Stopping { allocation, .. }
            | SessionState::Ended { allocation, .. } => allocation.as_mut(),
        }
    }

    /// The stop that is under way, or that ended the session.
    pub fn stop(&self) -> Option<&Stop> {
        match &self.state {
            SessionState::Saving { stop, .. }
            | SessionState::Stopping { stop, .. }
            | SessionState::Ended { stop, .. } => Some(stop),
            _ => None,
        }
    }

    /// The last stop that was postponed for failing to save everything, even while it is retried.
    pub fn held_stop(&self) -> Option<&HeldStop> {
        match &self.state {
            SessionState::Ready { held, .. } => held.as_ref(),
            _ => self.stop()?.earlier_try.as_ref(),
        }
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.held_stop()?.hold.as_ref()
    }

    pub fn start_failure(&self) -> Option<&Error> {
        self.stop()?.start_failure.as_ref()
    }

    pub fn end_reason(&self) -> Option<&str> {
        Some(&self.stop()?.reason)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        match self.state {
            SessionState::Ended { at, .. } => Some(at),
            _ => None,
        }
    }

    /// Whether the session has ended, and its runtime was still there at the time.
    pub fn ended_while_active(&self) -> bool {
        matches!(self.state, SessionState::Ended { was_active: true, .. })
    }

    /// Whether the session's machine has yet to be marked with the session's id (its fingerprint).
    pub fn is_unclaimed(&self) -> bool {
        self.phase() == Phase::Connecting
    }

    /// Takes the runtime that the provider has handed over. If a stop has begun meanwhile, that
    /// stop releases it.
    pub fn receive_runtime(&mut self, runtime: Runtime, units_per_hour: Option<f64>) {
        if runtime.traits.borrowed {
            self.ownership = Ownership::Borrowed;
        }
        let received = Allocation::new(runtime, units_per_hour);
        match &mut self.state {
            SessionState::Allocating => {
                self.enter(SessionState::Connecting(received), "connecting to the runtime")
            }
            SessionState::Connecting(allocation)
            | SessionState::SettingUp(allocation)
            | SessionState::Ready { allocation, .. } => *allocation = received,
            SessionState::Saving { allocation, .. }
            | SessionState::Stopping { allocation, .. }
            | SessionState::Ended { allocation, .. } => *allocation = Some(received),
        }
    }

    pub fn begin_setup(&mut self) {
        if let SessionState::Connecting(allocation) = &self.state {
            self.enter(SessionState::SettingUp(allocation.clone()), "setting up");
        }
    }

    pub fn become_ready(&mut self) {
        if let SessionState::SettingUp(allocation) = &self.state {
            self.enter(SessionState::Ready { allocation: allocation.clone(), held: None }, "ready");
            self.used_at = time::now();
            self.start.ready_at = Some(self.used_at);
        }
    }

    /// Begins to stop a session that failed to start.
    pub fn fail_start(&mut self, error: Error) {
        if self.phase() < Phase::Ready {
            // We did not allocate an attached runtime, so our failure is no reason to end it.
            self.ownership.set_spared(true);
            let stop = Stop::new("its start failed", true, Keep::NoneLeft);
            self.begin_saving(Stop { start_failure: Some(error), ..stop });
        }
    }

    /// Begins a stop. If one is already under way it keeps its choice of files, unless `keep` names
    /// files explicitly.
    pub fn begin_stop(&mut self, reason: &str, force: bool, keep: Keep) {
        match &mut self.state {
            SessionState::Saving { stop, .. } => {
                stop.is_forced |= force;
                if matches!(keep, Keep::Matching(_)) {
                    stop.keep = keep;
                }
            }
            SessionState::Stopping { .. } | SessionState::Ended { .. } => {}
            _ => {
                // Keep an overdue `max_hours` deadline, so that asking for another stop cannot
                // postpone the release again.
                let is_overdue = self.deadline().is_some_and(|at| at <= time::now());
                let is_for_max_hours =
                    self.hold().is_some_and(|hold| hold.trigger == Trigger::MaxHours);
                let earlier_try =
                    self.held_stop().filter(|_| is_overdue && is_for_max_hours).cloned();
                self.begin_saving(Stop { earlier_try, ..Stop::new(reason, force, keep) });
            }
        }
    }

    /// Begins to stop the session because it reached the limit that `trigger` names.
    pub fn expire(&mut self, trigger: Trigger) {
        if self.stop().is_some() {
            return;
        }
        let reason = match trigger {
            Trigger::Idle => "it was idle",
            Trigger::MaxHours => "it reached `max_hours`",
            Trigger::Request => "its stop was held, and nobody answered",
        };
        self.begin_saving(Stop {
            trigger,
            is_last_try: self.hold().is_some_and(|hold| hold.has_run_out(time::now())),
            earlier_try: self.held_stop().cloned(),
            ..Stop::new(reason, false, Keep::WhatFits)
        });
    }

    fn begin_saving(&mut self, mut stop: Stop) {
        if self.phase() < Phase::Ready {
            // Leave an attached runtime running if it never became ready, as we have not checked it
            // for its owner's unsaved files.
            if !stop.is_forced {
                self.ownership.set_spared(true);
            }
            // Stopping an unfinished start is always forced, as there is no ready state to return to.
            stop.is_forced = true;
        }
        let allocation = self.allocation().cloned();
        self.enter(SessionState::Saving { allocation, stop }, "bringing logs and results home");
    }

    /// Postpones a stop that could not save everything: the session is `Ready` until `hold` ends.
    pub fn hold_stop(&mut self, why: Error, hold: Hold) {
        if let SessionState::Saving { allocation: Some(allocation), .. } = &self.state {
            let held = Some(HeldStop { why, hold: Some(hold) });
            self.state = SessionState::Ready { allocation: allocation.clone(), held };
        } else {
            // With no runtime there is nothing to keep, so finish the stop.
            self.begin_release();
        }
    }

    pub fn begin_release(&mut self) {
        if let SessionState::Saving { allocation, stop } = self.state.clone() {
            self.enter(SessionState::Stopping { allocation, stop }, "releasing the runtime");
        }
    }

    /// Ends a session whose runtime has been released, and drops the server's token.
    pub fn end(&mut self, was_active: bool) {
        if let SessionState::Stopping { mut allocation, stop } = self.state.clone() {
            if let Some(allocation) = &mut allocation {
                allocation.runtime.server.access.forget();
            }
            self.enter(
                SessionState::Ended { allocation, stop, at: time::now(), was_active },
                "stopped",
            );
        }
    }

    fn enter(&mut self, state: SessionState, step: &str) {
        self.state = state;
        step.clone_into(&mut self.step);
    }
}

impl Stop {
    fn new(reason: &str, is_forced: bool, keep: Keep) -> Self {
        Self {
            reason: reason.to_owned(),
            trigger: Trigger::Request,
            keep,
            is_forced,
            is_last_try: false,
            earlier_try: None,
            start_failure: None,
        }
    }
}
