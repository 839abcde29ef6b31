use base::Result;
use runs::{Pace, Signal};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render;
use crate::render::{Reply, add};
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
    /// Seconds to wait for the exit.
    #[schemars(range(min = 0, max = 21600), extend("default" = 10))]
    timeout: f64,
}

impl Tool for ProcessSignal {
    const NAME: &str = "colab_process_signal";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let mut watch = call.runs.watch(self.process.find(call)?, Pace::Steady);
        let timeout = call.timeout(Some(self.timeout));
        let was_running = signal_and_wait(call, &mut watch, self.signal, timeout).await?;

        let progress = watch.progress();
        let status = render::process::status(&progress);
        let mut reply = json!({
            "process_id": progress.run.id,
            "signal": self.signal,
            "previous_status": if was_running { "running" } else { status },
            "status": status,
        });
        let next = (status == "running").then(|| {
            format!(
                "If it does not end: colab_process_signal process_id={} signal=KILL",
                progress.run.id
            )
        });
        add(&mut reply, json!({"exit_code": progress.run.state.exit_code(), "next": next}));
        add(&mut reply, render::process::cause(&progress));
        add(&mut reply, render::process::loss(&progress));
        Ok(Reply::new(reply))
    }
}
