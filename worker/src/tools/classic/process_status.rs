use base::Result;
use runs::Pace;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render;
use crate::render::Reply;
use crate::render::process::Observed;
use crate::tools::shared::arguments::Process;
use crate::tools::{Call, Effect, Tool};

/// Show whether a process is running, exited or lost. To wait for it prefer colab_run_status.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessStatus {
    #[serde(flatten)]
    process: Process,
}

impl Tool for ProcessStatus {
    const NAME: &str = "colab_process_status";
    const EFFECT: Effect = Effect::Reads;
    type Output = Observed;

    async fn call(self, call: &Call) -> Result<Reply<Observed>> {
        let progress = call.look(self.process.find(call)?, Pace::Steady).await.progress();
        let transcript = call.runs.transcript(&progress.run)?;
        render::process::observed(&progress, &transcript).map(Reply::new)
    }
}
