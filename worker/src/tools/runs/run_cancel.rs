use base::Result;
use model::RunKind;
use model::job::Cancel;
use runs::{Pace, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::{NamedRun, Wait};
use crate::tools::shared::signal::signal_and_wait;
use crate::tools::{Call, Effect, Tool};

/// Cancel a run: interrupt or unqueue a cell (variables stay), end a process with all its
/// descendants, stop a transfer, or stop a job, which saves its work and releases its runtime.
/// Waits for the run to end.
#[derive(Deserialize, JsonSchema)]
pub struct RunCancel {
    #[serde(flatten)]
    run: NamedRun,
    /// Kill work that will not stop. For a cell this kills the kernel, so its variables are lost.
    #[serde(default)]
    force: bool,
    #[serde(flatten)]
    wait: Wait,
}

/// A run after it was asked to end.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Cancelled {
    #[serde(flatten)]
    run: render::run::History,
    next: Option<String>,
}

impl Tool for RunCancel {
    const NAME: &str = "colab_run_cancel";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Cancelled;

    async fn call(self, call: &Call) -> Result<Reply<Cancelled>> {
        let run = self.run.find(call)?;
        let signal = match run.kind {
            _ if self.force => Signal::Kill,
            RunKind::Process { .. } => Signal::Term,
            _ => Signal::Int,
        };
        let timeout = call.timeout(self.wait.timeout);
        let mut watch = call.runs.watch(run.clone(), Pace::Steady);
        if run.job().is_some() {
            call.jobs
                .cancel_job(&run.id, if self.force { Cancel::Forced } else { Cancel::Gentle })?;
            call.wait_on(&watch, timeout, watch.clone().complete()).await;
        } else if run.transfer().is_some() {
            let cancelled = call.transfers.cancel_transfer(&run.id);
            call.wait_on(&watch, timeout, cancelled).await.transpose()?;
            watch.look().await;
        } else {
            signal_and_wait(call, &mut watch, signal, timeout).await?;
        }

        let progress = call.runs.with_notebook_saved(watch.progress()).await;
        let next =
            format!("If it does not end: colab_run_cancel run_id={} force=true", progress.run.id);
        let next = (!progress.run.state.has_ended()).then_some(next);
        Ok(Reply::new(Cancelled { run: render::run::history(&progress), next }))
    }
}
