use std::time::Duration;

use base::{Code, Error, Result};
use model::Phase;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render;
use crate::render::Reply;
use crate::render::session::ShownLease;
use crate::tools::call::within_time;
use crate::tools::shared::arguments::Target;
use crate::tools::{Call, Effect, Tool};

/// Confirm that the provider lists the runtime and that it is still the same machine, and get a
/// one-hour `lease_token`. Rarely needed: every call checks the machine by itself.
#[derive(Deserialize, JsonSchema)]
pub struct AllocationProbe {
    #[serde(flatten)]
    target: Target,
    /// How many times to check that the provider lists the runtime.
    #[schemars(range(min = 2, max = 5), extend("default" = 2))]
    observations: u32,
    /// Seconds between checks.
    #[schemars(range(min = 0, max = 5), extend("default" = 0.25))]
    interval: f64,
}

impl Tool for AllocationProbe {
    const NAME: &str = "colab_allocation_probe";
    const EFFECT: Effect = Effect::Reads;
    type Output = ShownLease;

    async fn call(self, call: &Call) -> Result<Reply<ShownLease>> {
        let sessions = &call.sessions;
        let lost = |error: Error| match error.code() {
            Code::AssignmentGone => Error::new(Code::AllocationLeaseLost, error.message()),
            _ => error,
        };
        let session = call.ready(self.target.name()).map_err(lost)?;
        for observation in 0..self.observations {
            if observation > 0 {
                tokio::time::sleep(Duration::from_secs_f64(self.interval)).await;
            }
            let seen = within_time(sessions.look_up(&session)).await?;
            if seen.phase() != Phase::Ready {
                let message = format!("session `{}` was stopped during the probe", seen.name);
                return Err(Error::new(Code::AllocationLeaseChanged, message));
            }
            model::usable(seen).map_err(lost)?;
        }

        let lease = sessions.probe(&session).await.map_err(lost)?;
        let mut reply = render::session::lease(&session, &lease);
        reply.observations = Some(self.observations);
        Ok(Reply::new(reply))
    }
}
