//! What transfers do for their session's lifecycle.

use std::sync::Arc;

use async_trait::async_trait;
use base::{Result, files};
use model::{Session, SessionId};
use sessions::SessionFiles;
use store::Durability;
use sync::Direction;

use crate::Transfers;
use crate::record::{self, transfer_of};

#[async_trait]
impl SessionFiles for Transfers {
    async fn mark_end_of_setup(&self, session: &Session) -> Result<()> {
        self.mark_baseline(session).await
    }

    async fn finish_pulls(self: Arc<Self>, id: &SessionId) -> Result<bool> {
        let mut had_any = self.finish_exports(id).await? || self.is_moving(id, Direction::Pull)?;
        for run in self.store.read(|tables| tables.open_transfers_of(id))? {
            if !transfer_of(&run)?.is_push && run.as_export().is_none() {
                had_any = true;
                self.see_through(&run.id).await?;
            }
        }
        self.pulls_finished(id).await?;
        Ok(had_any)
    }

    async fn wait_for_pulls(&self, id: &SessionId) -> Result<()> {
        self.pulls_finished(id).await
    }

    async fn save_for_stop(&self, id: &SessionId) -> Result<()> {
        self.save_unsaved(id).await
    }

    async fn save_early(&self, session: &Session) -> Result<()> {
        self.save_ahead(session).await
    }

    async fn record_unsaved(&self, session: &Session) -> Result<()> {
        self.list_unsaved(session).await
    }

    fn cancel_transfers(&self, id: &SessionId) -> Result<()> {
        self.migrate_legacy_exports()?;
        for run in self.store.read(|tables| tables.open_transfers_of(id))? {
            self.store.write(Durability::Synced, |tables| record::end_for_stop(tables, &run))?;
            let _ = files::remove(&self.driver_lock(&run.id));
        }
        Ok(())
    }

    fn is_pushing(&self, id: &SessionId) -> Result<bool> {
        self.is_moving(id, Direction::Push)
    }

    fn is_transferring(&self, id: &SessionId) -> Result<bool> {
        // A sync or a download counts also while it waits for a process to take it over.
        let open = self.store.read(|tables| tables.open_transfers_of(id))?;
        let has_open = open.iter().any(|run| run.as_export().is_none());
        Ok(has_open
            || self.is_moving(id, Direction::Pull)?
            || self.is_moving(id, Direction::Push)?)
    }

    fn forget(&self, id: &SessionId) {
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
