//! Starting work for a tool, so that it runs once however often the call is repeated.

use std::time::Duration;

use base::Result;
use model::Lease;
use runs::{Pace, Progress, Submission, Watch};

use super::arguments::{LeaseToken, Target};
use crate::tools::Call;
use crate::tools::call::LOOK_WITHIN;

/// Starts the work or joins the run that has its `request_id`, and waits until
/// `done` or the timeout. An error means that nothing ran.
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

/// Like [`launch`], under the caller's lease or a new one. A call that joins an earlier run starts
/// nothing, and so has no lease.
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

/// Like [`launch`], but `start` builds the work, and is called only if `request` is not a repeat.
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
        call.wait_on(&watch, timeout, waiter.until(|now| now.run.is_complete() || done(now))).await;
        // However short the timeout, wait for the runtime's answer so that this call reports a
        // refusal.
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
        // For a repeat, the earlier call died before sending anything, so loop and start afresh.
        if !is_repeat {
            return Err(run
                .why_never_started()
                .with("session", run.session)
                .with("request_submission", "not_submitted"));
        }
    }
}
