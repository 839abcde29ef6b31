use std::time::Duration;

use base::Result;
use runs::Pace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use store::Status;

use super::arguments::Process;
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::{self, add};

/// Send a signal to a process and all its descendants. It counts as exited only once they have all
/// gone; those that outlast it are killed. Does nothing if it has exited.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessSignal {
    #[serde(flatten)]
    process: Process,
    /// The signal.
    #[schemars(extend("default" = "TERM"))]
    signal: Signal,
    /// Seconds to wait for the exit.
    #[schemars(range(min = 0, max = 21600), extend("default" = 10))]
    timeout: f64,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Signal {
    Term,
    Kill,
    Int,
}

impl Tool for ProcessSignal {
    const NAME: &str = "colab_process_signal";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let (work, run) = (&call.work, self.process.find(call)?);
        call.provider(Some(&work.sessions.get(&run.session_id)?.provider))?;
        let mut watch = work.runs.watch(run, Pace::Steady);
        let signal = json!(self.signal);
        let sent =
            call.bounded(work.runs.signal(&mut watch, signal.as_str().unwrap_or_default())).await;
        let was_running = match sent {
            Ok(status) => matches!(status, Status::Queued | Status::Running),
            // A runtime that has gone is news about the process, not a failure of the call.
            Err(error) => {
                watch.look().await;
                watch.run().complete.then_some(false).ok_or(error)?
            }
        };
        let timeout = call.elapsed() + Duration::from_secs_f64(self.timeout);
        let mut waiter = watch.clone();
        call.wait_on(&watch, timeout, waiter.until(|now| now.run.state.has_ended())).await;

        let progress = watch.progress();
        let status = view::process::status(&progress);
        let mut reply = json!({
            "process_id": progress.run.id,
            "signal": signal,
            "previous_status": if was_running { "running" } else { status },
            "status": status,
        });
        let next = (status == "running").then(|| {
            format!(
                "If it does not end: colab_process_signal process_id={} signal=KILL",
                progress.run.id
            )
        });
        add(&mut reply, json!({"exit_code": progress.run.state.exit_code, "next": next}));
        add(&mut reply, view::process::loss(&progress));
        Ok(Reply::new(reply))
    }
}
