use base::Result;
use runs::notebooks::blank_task;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::render::Reply;
use crate::tools::shared::arguments::{NewRun, Target};
use crate::tools::shared::notebook::{NotebookOutcome, Waits, whole};
use crate::tools::shared::outputs::{WithOutputs, with_outputs};
use crate::tools::{Call, Effect, Tool};

/// Run a whole notebook on the default kernel, and save a copy. Prefer colab_notebook_run.
#[derive(Deserialize, JsonSchema)]
pub struct ExecuteNotebook {
    /// Path of the local .ipynb to run.
    source: String,
    /// Path of the executed copy; replaced if it exists.
    output: String,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    waits: Waits,
    #[serde(flatten)]
    run: NewRun,
}

impl Tool for ExecuteNotebook {
    const NAME: &str = "colab_execute_notebook";
    const EFFECT: Effect = Effect::Destroys;
    type Output = WithOutputs<NotebookOutcome>;

    async fn call(self, call: &Call) -> Result<Reply<WithOutputs<NotebookOutcome>>> {
        let launch = self.waits.launch(call, &self.source, &self.output)?;
        let request = self.run.submission(call, blank_task())?;
        let (run, reply) = launch.run(call, &self.target, request, Value::Null, whole).await?;
        with_outputs(call, reply, &run, 0, None)
    }
}
