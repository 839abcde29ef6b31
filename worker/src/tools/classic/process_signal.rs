use base::Result;
use model::RunId;
use runs::{Pace, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::Reply;
use crate::render::process::{ExitReason, Loss, ProcessStatus};
use crate::tools::shared::arguments::Process;
use crate::tools::shared::signal::signal_and_wait;
use crate::tools::{Call, Effect, Tool};

/// Send a signal to a process and all its descendants. Descendants that outlive it are killed, and
/// it counts as exited once all are gone. Does nothing if it has exited.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessSignal {
    #[serde(flatten)]
    process: Process,
    /// The signal to send.
    #[schemars(extend("default" = "TERM"))]
    signal: Signal,
    /// Seconds to wait for the process to exit.
    #[schemars(range(min = 0, max = 21600), extend("default" = 10))]
    timeout: f64,
}

/// A process before and after a signal.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Signalled {
    process_id: RunId,
    signal: Signal,
    previous_status: ProcessStatus,
    status: ProcessStatus,
    exit_code: Option<i32>,
    next: Option<String>,
    #[serde(flatten)]
    reason: ExitReason,
    #[serde(flatten)]
    loss: Option<Loss>,
}

impl Tool for ProcessSignal {
    const NAME: &str = "colab_process_signal";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Signalled;

    async fn call(self, call: &Call) -> Result<Reply<Signalled>> {
        let mut watch = call.runs.watch(self.process.find(call)?, Pace::Steady);
        let timeout = call.timeout(Some(self.timeout));
        let was_running = signal_and_wait(call, &mut watch, self.signal, timeout).await?;

        let progress = watch.progress();
        let status = render::process::status(&progress);
        let next = (status == ProcessStatus::Running).then(|| {
            format!(
                "If it does not end: colab_process_signal process_id={} signal=KILL",
                progress.run.id
            )
        });
        Ok(Reply::new(Signalled {
            process_id: progress.run.id.clone(),
            signal: self.signal,
            previous_status: if was_running { ProcessStatus::Running } else { status },
            status,
            exit_code: progress.run.state.exit_code(),
            next,
            reason: render::process::exit_reason(&progress),
            loss: render::process::loss(&progress),
        }))
    }
}
