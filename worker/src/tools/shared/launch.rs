//! Starting work for a tool, so that it runs once however often the call is repeated.

use std::time::Duration;

use base::Result;
use model::Lease;
use runs::{Pace, Progress, Submission, Watch};

use super::arguments::{LeaseToken, Target};
use crate::tools::Call;
use crate::tools::call::LOOK_WITHIN;

/// Starts a run, or finds the earlier run with the same `request_id`, and waits until it completes,
/// `done` is true, it raises an alert or the timeout passes. An error means that nothing ran.
pub async fn launch(
    call: &Call,
    target: &Target,
    submission: Submission,
    timeout: Duration,
    pace: Pace,
    done: fn(&Progress) -> bool,
) -> Result<Watch> {
    let start = || call.runs.start(&call.ready(target.name())?, submission.clone(), pace.clone());
    launch_with(call, target, &submission, start, timeout, pace.clone(), done).await
}

/// Like [`launch`], but also checks the caller's lease token or issues a new lease. A call that
/// finds an earlier run starts nothing, and so returns no lease.
pub async fn launch_leased(
    call: &Call,
    target: &Target,
    token: &LeaseToken,
    submission: Submission,
    timeout: Duration,
    pace: Pace,
    done: fn(&Progress) -> bool,
) -> Result<(Watch, Option<Lease>)> {
    let mut lease = None;
    let start = || {
        let session = call.ready(target.name())?;
        lease = Some(token.on(&session)?);
        call.runs.start(&session, submission.clone(), pace.clone())
    };
    let watch = launch_with(call, target, &submission, start, timeout, pace.clone(), done).await?;
    Ok((watch, lease))
}

/// Like [`launch`], but the run is started by `start`, which is called only if `request` does not
/// repeat an earlier run.
pub async fn launch_with(
    call: &Call,
    target: &Target,
    request: &Submission,
    mut start: impl FnMut() -> Result<Watch>,
    timeout: Duration,
    pace: Pace,
    done: fn(&Progress) -> bool,
) -> Result<Watch> {
    let runs = &call.runs;
    loop {
        let earlier = runs.repeated(request, target.name())?;
        let is_repeat = earlier.is_some();
        let mut watch = match earlier {
            Some(earlier) => call.look(earlier, pace.clone()).await,
            None => start()?,
        };
        let mut waiter = watch.clone();
        call.wait_or_alert(&watch, timeout, waiter.until(|now| now.run.is_complete() || done(now)))
            .await;
        // However short the timeout, wait briefly for the runtime to accept the run, so that this
        // call reports it if the runtime refuses.
        let answered = waiter.until(|now| now.is_confirmed() || now.error.is_some());
        call.wait_on(&watch, LOOK_WITHIN, answered).await;

        if !watch.progress().is_confirmed() {
            // Refresh once more, so that the reply says `unknown` and gives the reason.
            watch.look().await;
        }

        let run = watch.run();
        if !run.state.never_started() {
            if !done(&watch.progress()) {
                call.fetch_end(&watch).await;
            }
            return Ok(watch);
        }
        // The run never started. If it was an earlier call's run, that call died before sending it,
        // so loop and start a new run.
        if !is_repeat {
            return Err(run
                .why_never_started()
                .with("session", run.session)
                .with("request_submission", "not_submitted"));
        }
    }
}
