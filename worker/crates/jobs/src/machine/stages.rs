//! A job's stage transitions that depend only on the stored [`Facts`] and the time.

use std::time::Duration;

use base::Backoff;
use base::time::{Timestamp, between};
use model::job::{Attempt, Cancel, Halt, Job, Outcome, RetryState, Stage, StoppedFor};
use model::{Cause, FailedTry, RunId, SessionId, Status};

use super::restarts::{failed_at_once, was_refused_checkpoint};
use super::{Facts, Process, StartFailure};

/// The back-off between requests for a runtime while the provider refuses them.
const STOCK_PAUSES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
/// How long a program has to end once it is told to, and again once it is killed.
pub(super) const GRACE: Duration = Duration::from_secs(30);

/// Gives a queued job its next attempt. Store it with the session, in one transaction.
pub fn admit(job: &mut Job, session_id: &SessionId) {
    job.attempts.push(Attempt::new(session_id.clone()));
    enter(job, Stage::Starting);
}

/// Moves the job through every change of stage that needs no action.
pub fn advance(job: &mut Job, facts: &Facts, now: Timestamp) {
    note(job, facts, now);
    loop {
        let stage = job.stage;
        match stage {
            Stage::Queued => queued(job, now),
            Stage::Starting | Stage::Preparing => starting(job, facts, now),
            Stage::Running => running(job, facts, now),
            Stage::Saving => saving(job, facts),
            Stage::Releasing if facts.runtime.is_released => released(job, facts, now),
            Stage::Releasing | Stage::Ended => {}
        }
        if job.stage == stage {
            return;
        }
    }
}

/// The total time for which the job has held runtimes.
pub fn time_used(job: &Job, now: Timestamp) -> Duration {
    job.attempts.iter().map(|attempt| attempt.time(now)).sum()
}

/// When the job stops retrying its current stage. `None` if the stage is not failing, or must not
/// give up.
pub fn give_up_at(job: &Job) -> Option<Timestamp> {
    let can = job.stage <= Stage::Saving && job.attempt().is_some_and(|it| it.began_at.is_some());
    let retry = job.retry.as_ref().filter(|_| can)?;
    match job.cancel {
        Some(Cancel::Forced) => Some(retry.first_at),
        _ => (!retry.is_excused).then(|| later(retry.first_at, job.limits.hold)),
    }
}

/// When the job reaches `max_hours`. `None` if it has no runtime or is already stopping.
pub fn deadline(job: &Job) -> Option<Timestamp> {
    let can_stop = job.stage <= Stage::Running && job.halt.is_none();
    let began_at = job.attempt().filter(|_| can_stop)?.began_at?;
    Some(later(began_at, job.limits.max_time.saturating_sub(time_used(job, began_at))))
}

fn note(job: &mut Job, facts: &Facts, now: Timestamp) {
    job.detail.clone_from(&facts.detail);
    let holds_slot = job.holds_slot();
    let Some(attempt) = job.attempts.last_mut().filter(|_| holds_slot) else { return };
    if let Some((hardware, rate)) = &facts.runtime.delivered {
        (attempt.hardware, attempt.units_per_hour) = (Some(hardware.clone()), *rate);
        attempt.began_at.get_or_insert(now);
    }
    if let Some(process) = facts.process.as_ref().filter(|it| it.seen_at.is_some()) {
        attempt.run_id = Some(process.id.clone());
    }
}

fn queued(job: &mut Job, now: Timestamp) {
    let waited =
        |it: &&RetryState| it.count > 1 && between(it.first_at, it.retry_at) > job.limits.max_time;
    if let Some(refused) = job.refused.as_ref().filter(waited) {
        let message = format!("no runtime came within `max_hours`: {}", refused.message);
        job.outcome = Some(outcome(Status::Failed, Cause::NoRuntime, message));
    }
    job.outcome = called_off(job, now).or(job.outcome.take());
    if job.outcome.is_some() {
        enter(job, Stage::Ended);
    }
}

/// Handles the stages before the program is launched, in which there is nothing to save.
fn starting(job: &mut Job, facts: &Facts, now: Timestamp) {
    let runtime = &facts.runtime;
    match (&runtime.failure, &runtime.loss) {
        (Some(StartFailure::Refused(message)), _) if job.is_foreground => {
            job.outcome = Some(outcome(Status::Failed, Cause::NoRuntime, message.clone()));
        }
        (Some(StartFailure::Refused(message)), _) => {
            back_off(&mut job.refused, message, false, STOCK_PAUSES, now);
        }
        (Some(StartFailure::Final { cause, message, run_id }), _) => {
            job.outcome = Some(outcome(Status::Failed, cause.clone(), message.clone()));
            job.attempts.last_mut().into_iter().for_each(|it| it.run_id.clone_from(run_id));
        }
        (_, Some((cause, message))) => lose(job, cause, message, last_contact(job, facts)),
        (Some(StartFailure::Lost(message)), _) => {
            lose(job, &Cause::RuntimeLost, message, last_contact(job, facts))
        }
        _ if runtime.is_stopping => job.outcome = Some(stopped()),
        _ if let Some(outcome) = called_off(job, now) => job.outcome = Some(outcome),
        _ if let Some(why) = given_up(job) => {
            job.outcome = Some(outcome(Status::Failed, Cause::StartFailed, why));
        }
        _ if runtime.is_ready && job.stage == Stage::Starting => {
            job.refused = None;
            return enter(job, Stage::Preparing);
        }
        _ => return,
    }
    enter(job, Stage::Releasing);
}

pub(super) fn fail_setup(job: &mut Job, message: String, run_id: Option<RunId>) {
    job.outcome = Some(outcome(Status::Failed, Cause::SetupFailed, message));
    if let Some(attempt) = job.attempts.last_mut() {
        attempt.run_id = run_id;
    }
    enter(job, Stage::Releasing);
}

fn running(job: &mut Job, facts: &Facts, now: Timestamp) {
    let Some(process) = &facts.process else { return starting(job, facts, now) };
    let state = &process.state;
    // Stopping a session that the job does not own kills the program, or marks it lost or
    // cancelled.
    let was_signalled = state.ending.as_ref().is_some_and(|ending| ending.signalled);
    let is_cut = was_signalled || !matches!(state.status, Status::Succeeded | Status::Failed);
    if job.session.is_some() && is_cut && facts.runtime.is_stopping && facts.runtime.loss.is_none()
    {
        job.outcome = Some(stopped());
        enter(job, Stage::Releasing);
    } else if state.status == Status::Lost || (!state.has_ended() && facts.runtime.loss.is_some()) {
        let own = state.cause().cloned().zip(state.message.clone());
        let (cause, message) =
            own.or(facts.runtime.loss.clone()).unwrap_or((Cause::RuntimeLost, String::new()));
        lose(job, &cause, &message, last_contact(job, facts));
        // If only the program's supervising process (keeper) died, the files are still on the
        // runtime. Save them unless a restart follows.
        let can_save = cause == Cause::ProcessStateLost && facts.runtime.loss.is_none();
        let is_last = job.outcome.is_some();
        enter(job, if can_save && is_last { Stage::Saving } else { Stage::Releasing });
    } else if state.cause() == Some(&Cause::Walltime) {
        // The program was stopped for a walltime, so it has not finished, whatever its exit code.
        job.outcome = called_off(job, now).map(|it| Outcome { exit_code: state.exit_code(), ..it });
        if job.outcome.is_none() {
            let message = state.message.as_deref().unwrap_or_default();
            lose(job, &Cause::Walltime, message, last_contact(job, facts));
        }
        enter(job, Stage::Saving);
    } else if state.has_ended() {
        job.outcome = Some(ending(job, process, now));
        if let Some(attempt) = job.attempts.last_mut() {
            attempt.failed_at_once = failed_at_once(state);
        }
        enter(job, Stage::Saving);
    } else if job
        .halt
        .as_ref()
        .and_then(|it| it.killed_at)
        .is_some_and(|at| now >= later(at, GRACE))
    {
        // A process stuck in the OS kernel survives a kill, but its runtime must still be released.
        job.outcome = called_off(job, now);
        enter(job, Stage::Saving);
    } else if facts.runtime.is_stopping {
        job.outcome = Some(stopped());
        enter(job, Stage::Releasing);
    } else if let Some(why) = job.halt.as_ref().and(given_up(job)) {
        job.outcome = called_off(job, now);
        job.results.warnings.push(format!("Its runtime was released unsaved: {why}."));
        enter(job, Stage::Releasing);
    } else if job.halt.is_none() && called_off(job, now).is_some() {
        job.halt = Some(Halt::default());
        job.retry = None;
    } else if job.halt.is_none() && process.seen_at.is_some() {
        job.retry = None;
    }
}

fn ending(job: &Job, process: &Process, now: Timestamp) -> Outcome {
    let state = &process.state;
    let (status, exit_code) = (state.status, state.exit_code());
    // A program that saves and exits cleanly when it is told to stop has not finished.
    match called_off(job, now).filter(|_| state.ending.as_ref().is_some_and(|it| it.signalled)) {
        Some(outcome) => Outcome { exit_code, ..outcome },
        None => Outcome {
            status,
            exit_code,
            cause: state.cause().cloned(),
            message: state.message.clone().or_else(|| {
                let exception = state.exception.as_ref()?;
                Some(format!("a cell raised {}: {}", exception.ename, exception.evalue))
            }),
        },
    }
}

fn saving(job: &mut Job, facts: &Facts) {
    if job.outcome.is_none() {
        // The program was stopped for a walltime. The next attempt finds its files on the disk, so
        // a failure to copy them is no reason to keep the runtime.
        if facts.runtime.is_stopping && facts.runtime.loss.is_none() {
            job.outcome = Some(stopped());
        }
        if job.outcome.is_some() || job.retry.is_some() || facts.runtime.loss.is_some() {
            enter(job, Stage::Releasing);
        }
        return;
    }
    let ending = job.outcome.as_ref().map(|it| (it.status, it.exit_code));
    // A runtime that is being reclaimed kills its programs first. That is not a program failure.
    let was_killed = matches!(ending, Some((Status::Failed, Some(..0))));
    let loss = facts.runtime.loss.as_ref().filter(|_| was_killed || !job.results.fetched);
    let why = match (loss, given_up(job)) {
        (Some((cause, message)), _)
            if was_killed || matches!(ending, Some((Status::Succeeded, _))) =>
        {
            job.outcome = None;
            lose(job, cause, message, last_contact(job, facts));
            return enter(job, Stage::Releasing);
        }
        (Some((_, message)), _) => message.clone(),
        (None, Some(why)) => why,
        (None, None) if facts.runtime.is_stopping => "its session was stopped".to_owned(),
        (None, None) => return,
    };
    let message = format!("its results were not all brought home: {why}");
    match &mut job.outcome {
        Some(ending) if ending.status == Status::Succeeded => {
            *ending = Outcome {
                exit_code: Some(0),
                ..outcome(Status::Failed, Cause::ResultsNotDelivered, message)
            };
        }
        _ => job.results.warnings.push(format!("Note that {message}.")),
    }
    enter(job, Stage::Releasing);
}

fn released(job: &mut Job, facts: &Facts, now: Timestamp) {
    // If this machine slept past `max_hours` before the launch, the runtime may have been lost long
    // ago, and only the release noticed. Count that as a loss instead.
    let is_late = job.outcome.as_ref().is_some_and(|it| it.cause == Some(Cause::MaxHours));
    if let Some((cause, message)) =
        facts.runtime.loss.as_ref().filter(|_| is_late && facts.process.is_none())
    {
        job.outcome = None;
        lose(job, cause, message, last_contact(job, facts));
    }
    job.attempts.pop_if(|attempt| attempt.began_at.is_none() && attempt.loss.is_none());
    if let Some(attempt) = job.attempts.last_mut() {
        attempt.ended_at.get_or_insert(now);
    }
    enter(job, if job.outcome.is_some() { Stage::Ended } else { Stage::Queued });
}

/// The last time that the runtime was known to be alive. A lost attempt ends at this time, since
/// later time may not have been billed and must not count towards `max_hours`.
pub(super) fn last_contact(job: &Job, facts: &Facts) -> Timestamp {
    let seen_at = facts.process.as_ref().and_then(|process| process.seen_at);
    let began_at = job.attempts.last().and_then(|attempt| attempt.began_at);
    seen_at.max(facts.runtime.pinged_at).max(began_at).unwrap_or_default()
}

pub(super) fn lose(job: &mut Job, cause: &Cause, message: &str, at: Timestamp) {
    if let Some(attempt) = job.attempts.last_mut() {
        (attempt.loss, attempt.ended_at) =
            (Some(cause.to_string()), attempt.began_at.and(Some(at)));
    }
    job.refused = None;
    job.results.fetched = false;
    let counted = job.attempts.iter().filter(|attempt| !was_refused_checkpoint(attempt));
    let (restarts, most) = (counted.count().saturating_sub(1), job.limits.max_restarts);
    if job.session.is_some() || job.is_foreground {
        // It has no other runtime to start again on.
        job.outcome = Some(match cause {
            Cause::SessionStopped => stopped(),
            _ => outcome(Status::Lost, cause.clone(), message.to_owned()),
        });
    } else if restarts >= most && job.cancel.is_none() && job.stopped_for.is_none() {
        let message = format!("`max_restarts` ({most}) is used up, and {message}");
        job.outcome = Some(outcome(Status::Lost, cause.clone(), message));
    }
}

/// The outcome of a job that was cancelled, is stopped for an alert or has reached `max_hours`, or
/// else `None`.
fn called_off(job: &Job, now: Timestamp) -> Option<Outcome> {
    if job.cancel.is_some() {
        return Some(outcome(Status::Cancelled, Cause::Cancelled, "it was cancelled".to_owned()));
    }
    if let Some(StoppedFor { kind, message }) = &job.stopped_for {
        return Some(outcome(Status::Failed, Cause::from_word(&kind.to_string()), message.clone()));
    }
    let hours = job.limits.max_time.as_secs_f64() / 3600.0;
    let message =
        || format!("it held runtimes for `max_hours` ({hours}); resume_from goes on from here");
    (time_used(job, now) >= job.limits.max_time)
        .then(|| outcome(Status::Failed, Cause::MaxHours, message()))
}

/// The failure's message, if the stage should give up. Only a try that failed after the limit
/// counts, so a machine that slept through the limit tries once more.
fn given_up(job: &Job) -> Option<String> {
    let (limit, retry) = (give_up_at(job)?, job.retry.as_ref()?);
    (retry.tried_at >= limit).then(|| retry.message.clone())
}

fn stopped() -> Outcome {
    outcome(Status::Cancelled, Cause::SessionStopped, "its session was stopped".to_owned())
}

fn outcome(status: Status, cause: Cause, message: String) -> Outcome {
    Outcome { status, cause: Some(cause), message: Some(message), exit_code: None }
}

pub(super) fn enter(job: &mut Job, stage: Stage) {
    (job.stage, job.retry, job.halt, job.detail) = (stage, None, None, None);
}

/// Records one more failure, and lengthens the pause before the next try.
///
/// Time in which this machine slept or was offline moves `first_at` later, which delays giving up.
pub(super) fn back_off(
    retry: &mut Option<RetryState>,
    message: &str,
    is_excused: bool,
    pauses: Backoff,
    now: Timestamp,
) {
    let (mut first_at, mut count) = (now, 0);
    if let Some(earlier) = retry.take() {
        let RetryState { tried_at, retry_at, .. } = earlier;
        let last = FailedTry { at: tried_at, retry_at, is_excused: earlier.is_excused };
        first_at = later(earlier.first_at, last.time_not_counted(now, is_excused));
        count = if last.has_slept_since(now) { 0 } else { earlier.count };
    }
    // Seed the jitter with the time, so that the state machine stays deterministic.
    let retry_at = later(now, pauses.seeded_pause(count, now.as_nanosecond() as u64));
    let (message, count) = (message.to_owned(), count + 1);
    *retry = Some(RetryState { message, first_at, count, tried_at: now, retry_at, is_excused });
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
