use base::Result;
use base::settings::KeepAlive;
use base::time::Timestamp;
use scheduler::LeaderLock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::Target;
use crate::tools::{Call, Effect, Tool};

/// Show whether the automatic pings that keep a session's runtime allocated are working. They
/// cannot stop Colab from reclaiming a runtime that has no work.
#[derive(Deserialize, JsonSchema)]
pub struct Keepalive {
    #[serde(flatten)]
    target: Target,
    /// Send a keep-alive ping now.
    #[schemars(extend("default" = true))]
    refresh: bool,
}

/// The health of a session's keep-alive.
#[derive(Serialize)]
pub struct KeepaliveReport {
    session: String,
    status: render::session::KeepAliveStatus,
    /// Whether this call's keep-alive ping succeeded. Null if it sent none.
    refresh_succeeded: Option<bool>,
    last_keepalive_at: Option<Timestamp>,
    last_error: Option<String>,
    consecutive_failures: u32,
    interval_seconds: f64,
    background_task_running: bool,
    detached_keepalive_running: bool,
    executes_while_working: bool,
    guarantees_runtime_persistence: bool,
}

impl Tool for Keepalive {
    const NAME: &str = "colab_keepalive";
    const EFFECT: Effect = Effect::Adds;
    type Output = KeepaliveReport;

    async fn call(self, call: &Call) -> Result<Reply<KeepaliveReport>> {
        let (services, settings) = (call, &call.settings);
        let mut session = call.tracked(self.target.name())?;
        let pinged = self.refresh && session.runtime().is_some();
        if pinged {
            session = services.sessions.ping(&session).await?;
        }
        let health = &session.keepalive;
        Ok(Reply::new(KeepaliveReport {
            session: session.name.clone(),
            status: render::session::keepalive_status(&session),
            refresh_succeeded: pinged.then_some(health.failures == 0),
            last_keepalive_at: health.succeeded_at,
            last_error: health.error.clone(),
            consecutive_failures: health.failures,
            interval_seconds: settings.keepalive_interval.as_secs_f64(),
            background_task_running: !session.is_gone()
                && LeaderLock::of(settings, &session.id).is_held(),
            detached_keepalive_running: services.scheduler.has_detached()?,
            executes_while_working: settings.keepalive == KeepAlive::Execute,
            guarantees_runtime_persistence: false,
        }))
    }
}
