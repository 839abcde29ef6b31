//! Keep-alive: tells a provider that a runtime is still in use.

use std::sync::Arc;
use std::time::Duration;

use base::settings::KeepAlive;
use base::{Result, time};
use model::{Phase, Session};
use store::Durability;

use crate::Sessions;

/// The ping interval to assume until a ping has recorded the real one.
const USUAL_INTERVAL: Duration = Duration::from_secs(60);
/// Slack for a ping in flight, as a ping is recorded only once it is answered or times out.
const LONGEST_PING: Duration = Duration::from_secs(60);

impl Sessions {
    /// Sends one keep-alive ping, records the result, and returns the updated session.
    pub async fn ping(&self, session: &Session) -> Result<Session> {
        let Some(endpoint) = session.endpoint() else { return Ok(session.clone()) };
        let tried_at = time::now();
        let provider = self.provider(&session.provider)?;
        let outcome = provider.ping(endpoint).await;
        let session = self.update(&session.id, Durability::Lazy, |session| {
            let health = &mut session.keepalive;
            health.tried_at = Some(tried_at);
            health.interval = Some(self.settings.keepalive_interval);
            health.error =
                outcome.as_ref().err().map(|error| base::secret::scrub(&error.to_string()));
            match outcome {
                Ok(()) => (health.succeeded_at, health.failures) = (Some(time::now()), 0),
                Err(_) => health.failures += 1,
            }
        })?;
        if let Some(error) = &session.keepalive.error {
            tracing::warn!(session = session.name, exception = error, "keep-alive failed");
        }
        let loss = provider.preemption().and_then(|it| it.loss(endpoint));
        if session.keepalive.failures < 2 && loss.is_none() {
            return Ok(session);
        }
        Ok(self.look_up(&session).await.unwrap_or(session))
    }

    /// Shows the provider that the user's work is running, where pings alone would not. Never call
    /// it for an idle runtime: we do not fake work.
    pub(crate) async fn show_activity(self: &Arc<Self>, session: &Session) -> Result<()> {
        let provider = self.provider(&session.provider)?;
        if self.settings.keepalive != KeepAlive::Execute || !provider.facts().reclaims_idle {
            return Ok(());
        }
        self.agent(&session.id).execute_status().await
    }
}

/// Whether the last keep-alive ping was tried so long ago that no process can still be sending any.
pub fn is_ping_overdue(session: &Session) -> bool {
    let health = &session.keepalive;
    let Some(last) = health.tried_at.or(session.allocation().and_then(|it| it.allocated_at)) else {
        return false;
    };
    let interval = health.interval.unwrap_or(USUAL_INTERVAL);
    // Only rented runtimes are reclaimed when pings stop, so other runtimes are never overdue.
    session.loses_disk()
        && session.phase() != Phase::Ended
        && time::since(last) > 2 * interval + LONGEST_PING
}
