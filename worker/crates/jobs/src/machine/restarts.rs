//! The two restarts that follow a program's own exit: after the request to stop before a walltime,
//! and after a failure on the newest checkpoint.

use std::time::Duration;

use base::time::{Timestamp, between};
use model::job::{Attempt, Job};
use model::{Cause, State, Status};

/// How long before its runtime's known end a program is asked to stop.
const TIME_TO_SAVE: Duration = Duration::from_secs(90);
/// A failure this soon after a restart may be due to a bad checkpoint. It is this long because a
/// large model takes minutes to load.
const AT_ONCE_MILLISECONDS: i64 = 300_000;
/// The `loss` of an attempt that was abandoned because the program failed on its checkpoint.
const CHECKPOINT_UNUSABLE: &str = "checkpoint_unusable";

/// When to ask the program to stop before its runtime's walltime. However short the walltime, the
/// program keeps at least two thirds of its time.
pub fn stop_at(attempt: &Attempt, ends_at: Option<Timestamp>) -> Option<Timestamp> {
    let (launched_at, ends_at) = attempt.launched_at.zip(ends_at)?;
    ends_at.checked_sub(TIME_TO_SAVE.min(between(launched_at, ends_at) / 3)).ok()
}

/// Whether the job's program already ran in an earlier attempt than the latest.
pub fn is_restart(job: &Job) -> bool {
    job.attempts.iter().rev().skip(1).any(|attempt| attempt.run_id.is_some())
}

/// Whether this attempt failed on its checkpoint, so that the job fell back to the previous one.
pub fn was_refused_checkpoint(attempt: &Attempt) -> bool {
    attempt.loss.as_deref() == Some(CHECKPOINT_UNUSABLE)
}

pub(super) fn failed_at_once(state: &State) -> bool {
    let lasted =
        state.ended_at().zip(state.started_at).map(|(end, start)| end.saturating_sub(start));
    state.status == Status::Failed
        && matches!(state.cause(), None | Some(Cause::Crashed))
        && lasted.is_some_and(|lasted| lasted < AT_ONCE_MILLISECONDS)
}

/// Whether the job should restart from its previous checkpoint, because it failed at once on the
/// newest. Call it after the attempt's last checkpoint has been downloaded.
pub fn falls_back(job: &Job) -> bool {
    let (Some(attempt), Some(checkpoint)) = (job.attempts.last(), &job.checkpoint) else {
        return false;
    };
    // With no previous checkpoint, start from scratch only if the newest may be half written.
    let has_other =
        job.previous_checkpoint.is_some() || (checkpoint.is_guess && job.resumed_from.is_none());
    attempt.failed_at_once
        && attempt.restored.as_ref() == Some(&checkpoint.id)
        && has_other
        && is_restart(job)
        && job.cancel.is_none()
        && !job.attempts.iter().any(was_refused_checkpoint)
}

pub(super) fn fall_back(job: &mut Job) {
    job.checkpoint = job.previous_checkpoint.take();
    (job.outcome, job.results.fetched) = (None, false);
    if let Some(attempt) = job.attempts.last_mut() {
        attempt.loss = Some(CHECKPOINT_UNUSABLE.to_owned());
    }
    let instead = if job.checkpoint.is_some() { "from the one before" } else { "from nothing" };
    job.results.warnings.push(format!(
        "Attempt {} failed at once on the newest checkpoint, so the job was started once more, \
         {instead}. That checkpoint is in `unverified` in `output_dir`.",
        job.attempts.len()
    ));
}
