//! Ending a run by a signal.

use std::time::Duration;

use base::Result;
use model::Status;
use runs::{Pace, Signal, Watch};

use crate::tools::Call;

/// Signals a run and waits for it to end. Returns whether it was still queued or running.
pub async fn signal_and_wait(
    call: &Call,
    watch: &mut Watch,
    signal: Signal,
    timeout: Duration,
) -> Result<bool> {
    call.provider(Some(&call.sessions.get(watch.run().session_id()?)?.provider))?;
    let was_running = match call.bounded(call.runs.signal_and_expect(watch, signal, timeout)).await
    {
        Ok(status) => matches!(status, Status::Queued | Status::Running),
        // If the runtime is gone, report that in the run's status and do not fail the call.
        Err(error) => {
            call.look(watch.run(), Pace::Steady).await;
            watch.run().is_complete().then_some(false).ok_or(error)?
        }
    };
    let mut waiter = watch.clone();
    call.wait_on(watch, timeout, waiter.until(|now| now.run.state.has_ended())).await;
    Ok(was_running)
}
