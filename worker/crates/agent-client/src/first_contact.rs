//! Waits for a new runtime to answer.

use std::time::Duration;

use base::{Code, Error, Result};
use model::Session;
use store::Durability;
use tokio::time::Instant;

use crate::Agent;
use crate::envelope::Lane;

/// A new runtime's host name can take most of a minute to resolve.
const REACH_WITHIN: Duration = Duration::from_secs(90);
const REACH_PAUSE: Duration = Duration::from_millis(500);

impl Agent {
    /// Takes the session from `Connecting` to `SettingUp`: the agent installed,
    /// the machine marked as ours, and a kernel starting if cells are expected.
    pub async fn make_contact(&self) -> Result<()> {
        let deadline = Instant::now() + REACH_WITHIN;
        while let Err(error) = self.connection(Lane::Small).await {
            if !is_passing(&error) || Instant::now() >= deadline {
                return Err(error);
            }
            tracing::debug!(exception = %error, "the new runtime does not answer yet");
            tokio::time::sleep(REACH_PAUSE).await;
        }
        self.sessions
            .store
            .update_session(&self.session_id, Durability::Lazy, Session::begin_setup)
            .map(drop)
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::NotSubmitted
            | Code::ProviderUnreachable
            | Code::ProviderReplyInvalid
            | Code::RateLimited
    )
}
