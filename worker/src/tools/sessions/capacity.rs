use base::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Show the hardware that the account may ask for, its balance and hourly spend, Slurm's
/// partitions, and the runtimes that colab_start can `attach` to.
#[derive(Deserialize, JsonSchema)]
pub struct Capacity {
    /// The provider to ask. Default: the first that colab_health lists.
    provider: Option<String>,
}

/// The hardware and runtimes that a provider offers to an account.
#[derive(Serialize)]
pub struct AccountCapacity {
    provider: String,
    account: String,
    #[serde(flatten)]
    capacity: providers::Capacity,
    attachable: Vec<Attachable>,
}

/// A live runtime that no session uses.
#[derive(Serialize)]
struct Attachable {
    endpoint: String,
    accelerator: String,
    high_memory: bool,
}

impl Tool for Capacity {
    const NAME: &str = "colab_capacity";
    const EFFECT: Effect = Effect::Reads;
    type Output = AccountCapacity;

    async fn call(self, call: &Call) -> Result<Reply<AccountCapacity>> {
        let (name, provider) = call.provider(self.provider.as_deref())?;
        let (capacity, survey) =
            tokio::try_join!(provider.capacity(), call.sessions.reconcile(&name))?;
        let attachable = survey.orphans.into_iter().map(|runtime| Attachable {
            endpoint: runtime.endpoint,
            accelerator: runtime.hardware.accelerator.model().to_owned(),
            high_memory: runtime.hardware.high_memory,
        });
        Ok(Reply::new(AccountCapacity {
            provider: name,
            account: survey.owner.label,
            capacity,
            attachable: attachable.collect(),
        }))
    }
}
