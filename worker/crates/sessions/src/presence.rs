//! Checks whether a runtime still exists. Only the provider's list of the owning account's runtimes
//! can prove that it is gone.

use std::time::Duration;

use agent_client::Presence;
use async_trait::async_trait;
use base::{Code, Error, Result, time};
use model::{Owner, Phase, Session, SessionId, SessionState, usable};
use providers::Listing;
use store::Durability;

use crate::Sessions;

const ASK_WITHIN: Duration = Duration::from_secs(15);
/// How long a new runtime may take to appear in its provider's list.
const LISTED_WITHIN: Duration = Duration::from_secs(10);

impl Sessions {
    /// Asks the provider, and returns the session with a fresh token or marked gone.
    pub async fn look_up(&self, session: &Session) -> Result<Session> {
        let listing = self.provider(&session.provider)?.list().await?;
        self.compare(session, &listing)
    }

    /// Updates the session from its provider's listing. `session` must have been read before the
    /// listing was requested, or a runtime that was allocated in between would seem gone.
    pub fn compare(&self, session: &Session, listing: &Listing) -> Result<Session> {
        let Some(endpoint) = session.endpoint() else { return Ok(session.clone()) };
        let listed = listing.runtimes.iter().find(|runtime| runtime.endpoint == endpoint);
        if listed.is_none() {
            same_owner(&session.account, &listing.owner)
                .map_err(|e| e.with("session", &session.name))?;
        }
        let loss = self.provider(&session.provider)?.preemption().and_then(|it| it.loss(endpoint));
        let known = session.runtime();
        self.update(&session.id, Durability::Lazy, |session| {
            // If the session got a new address after it was read, the listing may be stale.
            let has_moved = session.ownership.is_borrowed() && session.runtime() != known;
            let may_be_unlisted = is_new(session) && loss.is_none();
            let Some(allocation) = session.allocation_mut() else { return };
            match listed {
                Some(_) if has_moved => {}
                Some(runtime) => {
                    allocation.runtime = runtime.clone();
                    allocation.gone = None;
                    session.account = listing.owner.clone();
                }
                None if may_be_unlisted => {}
                None => allocation.mark_gone(loss),
            }
        })
    }

    /// Fails if the provider is taking the runtime back, which may be why work
    /// on it has just ended. The error is final once the runtime is gone.
    pub async fn check_not_revoked(&self, id: &SessionId) -> Result<()> {
        let session = self.get(id)?;
        if session.phase() >= Phase::Stopping {
            return Err(Error::new(Code::AssignmentGone, "its session was stopped"));
        }
        let Some(endpoint) = session.endpoint() else { return Ok(()) };
        let provider = self.provider(&session.provider)?;
        let Some(preemption) = provider.preemption() else { return Ok(()) };
        // If the provider does not answer, assume no revocation, so that the result is not blocked.
        let asked = tokio::time::timeout(ASK_WITHIN, preemption.is_revoking(endpoint)).await;
        if !matches!(asked, Ok(Ok(true))) {
            return Ok(());
        }
        usable(self.look_up(&session).await?)?;
        Err(Error::new(Code::NotSubmitted, "the provider is taking the runtime back"))
    }

    /// Fails unless this process is signed in as `owner`.
    pub async fn check_owner(&self, provider: &str, owner: &Owner) -> Result<()> {
        same_owner(owner, &self.provider(provider)?.owner().await?)
    }

    /// Whether this process can do the background task of a session or a job with this owner.
    pub async fn can_act_for(&self, provider: &str, owner: &Owner) -> bool {
        match self.check_owner(provider, owner).await {
            Ok(()) => true,
            // If the provider is unreachable, go on, as no other process would do better.
            Err(error) => providers::was_not_reached(&error),
        }
    }
}

#[async_trait]
impl Presence for Sessions {
    async fn look_up(&self, session: &Session) -> Result<Session> {
        Sessions::look_up(self, session).await
    }
}

/// Whether the error means that the session's machine and its files are gone, so no retry can help.
pub fn runtime_is_gone(error: &Error) -> bool {
    matches!(error.code(), Code::AssignmentGone | Code::RuntimeReplaced)
}

/// Whether the session's runtime may be too new to appear in the provider's listing.
fn is_new(session: &Session) -> bool {
    let SessionState::Connecting(allocation) = &session.state else { return false };
    allocation.allocated_at.is_none_or(|at| time::since(at) < LISTED_WITHIN)
}

pub(crate) fn same_owner(owner: &Owner, current: &Owner) -> Result<()> {
    if owner.id == current.id {
        return Ok(());
    }
    let (owner, current) = (&owner.label, &current.label);
    let message = format!("the runtime belongs to {owner}, but this server acts as {current}");
    Err(Error::new(Code::AccountMismatch, message))
}
