use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::render::{Reply, add};
use crate::tools::{Call, Effect, Tool};

/// Show the hardware that the account may ask for, its balance and burn rate, Slurm's partitions,
/// and the runtimes that colab_start can `attach` to.
#[derive(Deserialize, JsonSchema)]
pub struct Capacity {
    /// The provider to ask. Default: the first that colab_health lists.
    provider: Option<String>,
}

impl Tool for Capacity {
    const NAME: &str = "colab_capacity";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let (name, provider) = call.provider(self.provider.as_deref())?;
        let (capacity, survey) =
            tokio::try_join!(provider.capacity(), call.sessions.reconcile(&name))?;
        let attachable = survey.orphans.iter().map(|runtime| {
            json!({
                "endpoint": runtime.endpoint,
                "accelerator": runtime.hardware.accelerator.model(),
                "high_memory": runtime.hardware.high_memory,
            })
        });
        let mut reply = json!({"provider": name, "account": survey.owner.label});
        add(&mut reply, json!(capacity));
        reply["attachable"] = attachable.collect::<Value>();
        Ok(Reply::new(reply))
    }
}
