//! How a connection reads and changes the record of its session.

use std::sync::Arc;

use async_trait::async_trait;
use base::Result;
use model::{Allocation, Session, SessionId};
use store::{Durability, Store};

/// Asks a session's provider whether its runtime still exists.
#[async_trait]
pub trait Presence: Send + Sync {
    /// Returns the session with a fresh token, or marked as gone.
    async fn look_up(&self, session: &Session) -> Result<Session>;
}

#[derive(Clone)]
pub struct SessionRecords {
    pub store: Arc<Store>,
    pub presence: Arc<dyn Presence>,
}

impl SessionRecords {
    pub(crate) fn get(&self, id: &SessionId) -> Result<Session> {
        self.store.session(id)
    }

    pub(crate) fn update_allocation(
        &self,
        id: &SessionId,
        change: impl FnOnce(&mut Allocation),
    ) -> Result<Session> {
        self.store.update_allocation(id, Durability::Lazy, change)
    }

    pub(crate) async fn look_up(&self, session: &Session) -> Result<Session> {
        self.presence.look_up(session).await
    }
}
