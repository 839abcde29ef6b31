//! Chooses a job's next action, and records the action's result.

use std::time::Duration;

use base::Backoff;
use base::time::{Timestamp, between};
use model::job::{Cancel, Halt, Job, Stage};
use model::{Cause, RunId};

use super::Facts;
use super::restarts::{fall_back, falls_back, stop_at};
use super::stages::{
    GRACE, back_off, deadline, enter, fail_setup, give_up_at, last_contact, later, lose,
};

/// The pauses before an action that failed is tried again.
const PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// How soon to retry a checkpoint that was still being written, or could not be downloaded.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// How soon to retry a checkpoint that failed twice for the same reason, which may last for hours.
const LOOK_AGAIN_LATER: Duration = Duration::from_secs(20);
/// The shortest pause between the looks at a program that has only just started.
const SHORTEST_EARLY_PAUSE: Duration = Duration::from_secs(3);
/// Before a walltime, a checkpoint is taken this long before the program is asked to stop, in case
/// that kills it, and again `BEFORE_THE_END` of the runtime, in case it ignores the request.
const BEFORE_THE_STOP: Duration = Duration::from_secs(10);
const BEFORE_THE_END: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Wait for a free slot, then [`super::admit`].
    Admit,
    /// Wait until the attempt's session is ready or has ended, starting it if necessary.
    Start,
    /// Send the source and the data, install, run the set-up, and send the last good checkpoint.
    Prepare,
    /// Start the program, with a `request_id` unique to the attempt so that it starts only once.
    Launch,
    /// Download the newest complete checkpoint. This fails while the program is writing one.
    Checkpoint,
    Terminate,
    Kill,
    /// Download the last checkpoint, the artifacts and the log.
    Save,
    Release,
}

#[derive(Clone, Debug)]
pub enum ActionResult {
    Done,
    Failed(String),
    /// The action failed, but the provider is unreachable too. The runtime could not be released
    /// anyway, so the time until the next try does not count towards giving up.
    Excused(String),
    /// The action failed after it had made progress, so the time until giving up starts again.
    Progressed(String),
    /// The job cannot be prepared, and another try would fail alike.
    SetupFailed {
        message: String,
        run_id: Option<RunId>,
    },
    /// A preparation command was lost, because its runtime or its supervising process (keeper)
    /// died.
    Lost {
        cause: Cause,
        message: String,
    },
    /// A caller cancelled the action's transfer, so its next try is the last before giving up.
    Cancelled(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Next {
    /// The action that should be running now. The caller drops any other.
    pub action: Option<Action>,
    /// When to call [`next`] again, if nothing has changed by then.
    pub wake_at: Option<Timestamp>,
}

/// Chooses the job's next action. Call [`super::advance`] with the same facts first.
pub fn next(job: &Job, facts: &Facts, now: Timestamp) -> Next {
    let retry_at = job.retry.as_ref().map(|it| it.retry_at);
    let is_confirmed = facts.process.as_ref().is_some_and(|it| it.seen_at.is_some());
    let (action, due) = match job.stage {
        Stage::Queued => {
            (Some(Action::Admit), retry_at.max(job.refused.as_ref().map(|it| it.retry_at)))
        }
        Stage::Starting => (Some(Action::Start), retry_at),
        Stage::Preparing => (Some(Action::Prepare), retry_at),
        Stage::Running if !is_confirmed && job.halt.is_none() => (Some(Action::Launch), retry_at),
        Stage::Running => match &job.halt {
            None => (job.checkpoint_due.map(|_| Action::Checkpoint), job.checkpoint_due),
            Some(Halt { killed_at: Some(at), .. }) => (None, Some(later(*at, GRACE))),
            Some(_) if job.cancel == Some(Cancel::Forced) => (Some(Action::Kill), retry_at),
            Some(halt) => match halt.terminated_at {
                Some(at) => (Some(Action::Kill), retry_at.max(Some(later(at, GRACE)))),
                None => (Some(Action::Terminate), retry_at),
            },
        },
        Stage::Saving => (Some(Action::Save), retry_at),
        Stage::Releasing => (Some(Action::Release), retry_at),
        Stage::Ended => (None, None),
    };
    let pending = due.filter(|due| *due > now);
    let wake_at = pending.into_iter().chain(deadline(job)).min();
    Next { action: action.filter(|_| pending.is_none()), wake_at }
}

/// Records an action's result. The job must still be in the stage that chose the action.
pub fn record(job: &mut Job, facts: &Facts, action: Action, outcome: ActionResult, now: Timestamp) {
    if action == Action::Checkpoint {
        let is_telling = match &outcome {
            ActionResult::Done => true,
            // One failure may be chance, as when this machine has only just woken.
            ActionResult::Failed(message) => job.checkpoint_warning.as_ref() == Some(message),
            _ => false,
        };
        if is_telling {
            job.checkpoint_searched_at = Some(now);
        }
    }
    match (action, outcome) {
        (
            Action::Checkpoint,
            ActionResult::Failed(message)
            | ActionResult::Excused(message)
            | ActionResult::Progressed(message),
        ) => looked(job, facts, Some(message), now),
        (_, ActionResult::SetupFailed { message, run_id }) => fail_setup(job, message, run_id),
        (_, ActionResult::Lost { cause, message }) => {
            lose(job, &cause, &message, last_contact(job, facts));
            enter(job, Stage::Releasing);
        }
        (_, ActionResult::Failed(message)) => {
            back_off(&mut job.retry, &message, false, PAUSES, now)
        }
        (_, ActionResult::Excused(message)) => {
            back_off(&mut job.retry, &message, true, PAUSES, now)
        }
        (_, ActionResult::Progressed(message)) => {
            back_off(&mut job.retry, &message, true, PAUSES, now);
            if let Some(retry) = &mut job.retry {
                retry.first_at = now;
            }
        }
        (_, ActionResult::Cancelled(message)) => {
            // The cancelled try may have outlasted the hold. Unless it was the last try, start the
            // hold again, or the cancel would destroy the files at once.
            let due_at = job.retry.as_ref().map(|retry| retry.retry_at);
            let was_last = give_up_at(job).is_some_and(|limit| due_at >= Some(limit));
            if !was_last {
                job.retry = None;
            }
            back_off(&mut job.retry, &message, false, PAUSES, now);
            if let Some(last_try) = give_up_at(job)
                && let Some(retry) = &mut job.retry
            {
                retry.retry_at = retry.retry_at.max(last_try);
            }
        }
        (Action::Checkpoint, ActionResult::Done) => looked(job, facts, None, now),
        (Action::Save, ActionResult::Done) => {
            job.checkpoint_warning = None;
            if falls_back(job) {
                fall_back(job);
            }
            enter(job, Stage::Releasing);
        }
        (Action::Prepare, ActionResult::Done) => {
            if let Some(attempt) = job.attempts.last_mut() {
                attempt.launched_at = Some(now);
                attempt.restored = job.checkpoint.as_ref().map(|it| it.id.clone());
            }
            enter(job, Stage::Running);
            looked(job, facts, None, now);
        }
        (Action::Terminate | Action::Kill, ActionResult::Done) => {
            let halt = job.halt.get_or_insert_default();
            halt.terminated_at.get_or_insert(now);
            (halt.killed_at, job.retry) = ((action == Action::Kill).then_some(now), None);
        }
        // The other actions change the session or the process, which `advance` sees in `Facts`.
        (_, ActionResult::Done) => job.retry = None,
    }
}

fn looked(job: &mut Job, facts: &Facts, warning: Option<String>, now: Timestamp) {
    let ends_at = facts.runtime.ends_at;
    let stop_at = job.attempts.last().and_then(|attempt| stop_at(attempt, ends_at));
    let last_chance = [(stop_at, BEFORE_THE_STOP), (ends_at, BEFORE_THE_END)]
        .into_iter()
        .filter_map(|(at, before)| at?.checked_sub(before).ok())
        .filter(|at| *at > now)
        .min();
    let pause = match &warning {
        None => Duration::MAX,
        Some(_) if warning == job.checkpoint_warning => LOOK_AGAIN_LATER,
        Some(_) => LOOK_AGAIN,
    };
    let launched_at = job.attempts.last().and_then(|attempt| attempt.launched_at);
    let age = launched_at.map_or(Duration::MAX, |at| between(at, now));
    job.checkpoint_due = job.limits.checkpoint_every.map(|every| {
        let due = later(now, interval_at(age, every).min(pause));
        last_chance.map_or(due, |at| at.min(due))
    });
    job.checkpoint_warning = warning;
}

/// The time until the next checkpoint of a program that has run for `age`. It grows to `every`, so
/// that the first save and the first metrics come home soon, while their owner may still be watching.
fn interval_at(age: Duration, every: Duration) -> Duration {
    // A caller who asks for rare checkpoints gets few early ones.
    let shortest = SHORTEST_EARLY_PAUSE.max(every / 20);
    (age / 4).max(shortest).min(every)
}
