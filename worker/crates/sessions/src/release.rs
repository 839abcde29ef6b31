//! Releases runtimes. A session stays tracked until the provider's listing confirms the release.

use std::sync::Arc;
use std::time::Duration;

use base::{Backoff, Code, Error, Result};
use model::{Owner, Ownership, Phase, Session, SessionId};

use crate::Sessions;
use crate::presence::same_owner;

/// The pauses between checks that a released runtime has left the provider's list, which may lag.
const CONFIRM: Backoff =
    Backoff::new(Duration::from_millis(350), Duration::from_secs(6)).growing_by(3.0);

impl Sessions {
    /// Releases the runtime of a session that is `Stopping`, and returns
    /// whether it was still there. The caller holds the lifecycle lock.
    pub async fn release(self: &Arc<Self>, id: &SessionId) -> Result<bool> {
        // An interrupted allocation may have created a runtime that only the request's key can
        // find.
        let mut was_queued = false;
        let intents = self.store.read(|tables| tables.intents())?;
        for intent in intents.iter().filter(|intent| intent.session_id == *id) {
            // A queued request is certain to produce a runtime, so a failed withdrawal fails the
            // stop.
            match self.withdraw(intent).await {
                Ok(true) => was_queued = true,
                Ok(false) => {}
                Err(error) => return Err(held(&self.get(id)?, &error)),
            }
            if let Err(error) = self.resolve_intent(&intent.key).await {
                tracing::warn!(exception = %error, "an unanswered request stays tracked");
            }
        }
        let session = self.get(id)?;
        debug_assert!(session.phase() >= Phase::Stopping);
        let was_active = self.release_runtime(&session).await;
        Ok(was_active.map_err(|error| held(&session, &error))? || was_queued)
    }

    /// Returns `stored`, the result of recording a stop. If the store was locked or its disk was
    /// full, a forced stop still releases the runtime, and the error says so.
    pub async fn release_if_unrecorded<T>(
        &self,
        stored: Result<T>,
        session: &Session,
        is_forced: bool,
    ) -> Result<T> {
        let Err(failure) = stored else { return stored };
        let (code, remedy) = match failure.code() {
            Code::StoreLocked => (Code::StoreLocked, "Once the store is unlocked,"),
            _ if failure.is_disk_full() => (Code::DiskFull, "Free some space and"),
            _ => return Err(failure),
        };
        // Skip a server that someone else started: we pay nothing for it, and releasing it would
        // delete our only record of how to reach it.
        let endpoint = session.endpoint().filter(|_| is_forced && !session.ownership.is_borrowed());
        let Some(endpoint) = endpoint else { return Err(failure) };
        let released = self.release_endpoint(&session.provider, &session.account, endpoint).await;
        released.map_err(|error| held(session, &error))?;
        let (name, cause) = (&session.name, failure.message());
        let message = format!("`{name}` was released, but that could not be recorded: {cause}");
        Err(Error::new(code, message)
            .with_hint(format!("It bills no more. {remedy} stop it again to end its record."))
            .with("runtime_released", true))
    }

    async fn release_runtime(self: &Arc<Self>, session: &Session) -> Result<bool> {
        let Some(endpoint) = session.endpoint() else { return Ok(false) };
        if session.ownership.outlives_session() {
            self.agent(&session.id).hand_back().await;
        }
        // A borrowed server does not return here, as releasing it only drops our record of it.
        if let Ownership::Attached { is_spared: true } = session.ownership {
            return Ok(!session.is_gone());
        }
        let session = self.look_up(session).await?;
        // Release the runtime even if it is not listed: a listing may lag behind a new runtime.
        self.release_endpoint(&session.provider, &session.account, endpoint).await?;
        Ok(!session.is_gone())
    }

    /// Releases a runtime. Succeeds only once the provider no longer lists it for `owner`.
    pub async fn release_endpoint(
        &self,
        provider: &str,
        owner: &Owner,
        endpoint: &str,
    ) -> Result<()> {
        let provider = self.provider(provider)?;
        let mut answer = Ok(());
        let pauses = std::iter::once(Duration::ZERO).chain(CONFIRM.pauses(3));
        for (round, pause) in pauses.enumerate() {
            tokio::time::sleep(pause).await;
            if round == 0 || answer.is_err() {
                // An error does not prove that the release failed: the answer may have been lost.
                answer = provider.release(endpoint).await;
            }
            let listing = provider.list().await?;
            if listing.runtimes.iter().all(|runtime| runtime.endpoint != endpoint) {
                return same_owner(owner, &listing.owner);
            }
        }
        answer?;
        Err(Error::new(Code::ReleaseFailed, "the provider agreed, but still lists the runtime"))
    }
}

fn held(session: &Session, cause: &Error) -> Error {
    let error = match cause.code() {
        // Pass sign-in errors on: their hints say what to do, and a plain retry would not help.
        Code::AccountMismatch | Code::NotSignedIn | Code::SignInRevoked => cause.clone(),
        code => {
            let message = format!("`{}` was not released: {}", session.name, cause.message());
            Error::new(Code::ReleaseFailed, message).with("cause", code)
        }
    };
    error.with("session", &session.name).with("endpoint", session.endpoint())
}
