//! What transfers do for their session's lifecycle.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, files};
use model::Session;
use sessions::SessionFiles;
use sync::Direction;

use crate::Transfers;

#[async_trait]
impl SessionFiles for Transfers {
    async fn mark_end_of_setup(&self, session: &Session) -> Result<()> {
        self.mark_baseline(session).await
    }

    async fn run_exports(self: Arc<Self>, id: &str) -> Result<Infallible> {
        self.keep_exporting(id).await
    }

    async fn finish_pulls(self: Arc<Self>, id: &str) -> Result<bool> {
        let had_any = self.finish_exports(id).await? || self.is_moving(id, Direction::Pull)?;
        self.pulls_finished(id).await?;
        Ok(had_any)
    }

    async fn wait_for_pulls(&self, id: &str) -> Result<()> {
        self.pulls_finished(id).await
    }

    async fn save_for_stop(&self, id: &str) -> Result<()> {
        self.save_unsaved(id).await
    }

    async fn save_early(&self, session: &Session) -> Result<()> {
        self.save_ahead(session).await
    }

    async fn record_unsaved(&self, session: &Session) -> Result<()> {
        self.list_unsaved(session).await
    }

    fn cancel_exports(&self, id: &str) -> Result<()> {
        self.give_up_exports(id)
    }

    fn is_pushing(&self, id: &str) -> Result<bool> {
        self.is_moving(id, Direction::Push)
    }

    fn is_transferring(&self, id: &str) -> Result<bool> {
        Ok(self.is_moving(id, Direction::Pull)? || self.is_moving(id, Direction::Push)?)
    }

    fn forget(&self, id: &str) {
        for path in [
            self.receipts_of(id),
            self.transfer_lock(id, Direction::Push),
            self.transfer_lock(id, Direction::Pull),
            self.settings.lock_of(id, "downloads"),
        ] {
            let _ = files::remove(&path);
        }
    }
}
