//! What transfers do for their session's lifecycle.

use std::sync::Arc;

use agent_client::CallError;
use agent_client::operations::ReadDiskClock;
use async_trait::async_trait;
use base::{Code, Error, Result, files};
use model::{Keep, Purpose, Session, SessionId};
use sessions::{SessionFiles, runtime_is_gone};
use store::Durability;
use sync::Direction;

use crate::Transfers;
use crate::record::{self, transfer_of};
use crate::rescue::Wanted;
use crate::transfers::TRY_LOCK_EVERY;

#[async_trait]
impl SessionFiles for Transfers {
    async fn mark_baseline(&self, session: &Session) -> Result<()> {
        let reply = self.sessions.agent(&session.id).call(&ReadDiskClock {}).await;
        let at = reply.map_err(CallError::into_cause)?.at;
        self.store
            .update_allocation(&session.id, Durability::Synced, |it| it.baseline = Some(at))
            .map(drop)
    }

    async fn finish_pulls(self: Arc<Self>, id: &SessionId) -> Result<bool> {
        let had_exports = self.finish_exports(id).await?;
        // The stop was already saving unsaved files when its process died. `save_for_stop` joins
        // that transfer, so do not wait for it here.
        if self.rescue_for_stop(&self.sessions.get(id)?)?.is_some() {
            return Ok(had_exports);
        }
        let mut had_any = had_exports || self.is_moving(id, Direction::Pull)?;
        for run in self.store.read(|tables| tables.open_transfers_of(id))? {
            if !transfer_of(&run)?.is_push && run.as_export().is_none() {
                had_any = true;
                self.see_through(&run.id).await?;
            }
        }
        self.wait_for_pulls(id).await?;
        Ok(had_any)
    }

    async fn wait_for_pulls(&self, id: &SessionId) -> Result<()> {
        while self.is_moving(id, Direction::Pull)? {
            tokio::time::sleep(TRY_LOCK_EVERY).await;
        }
        Ok(())
    }

    async fn save_for_stop(self: Arc<Self>, id: &SessionId) -> Result<()> {
        let session = self.sessions.get(id)?;
        let Some(stop) = session.stop() else { return Ok(()) };
        let was_asked_for = matches!(&stop.keep, Keep::Matching(globs) if !globs.is_empty());
        if session.is_replaced() && session.loses_disk() && !session.is_gone() {
            let problem = "its files were not looked at, as its machine had been replaced";
            return self.change_rescue(id, |rescue| rescue.problem = Some(problem.to_owned()));
        }
        if !session.has_files_at_stake() && !was_asked_for {
            return Ok(());
        }
        match self.survey_and_save(&session, stop).await {
            Err(error) if runtime_is_gone(&error) => Ok(()),
            Err(error) if error.code() == Code::UnsavedFiles => Err(error),
            Err(error) if error.code() == Code::DriveNotFlushed => Err(error),
            // An empty `keep` discards all files, so failing to list them need not block the stop.
            Err(error) if stop.keep == Keep::Matching(Vec::new()) => {
                let problem = format!("its files could not be listed: {}", error.message());
                self.change_rescue(id, |rescue| rescue.problem = Some(problem))
            }
            Err(error) => {
                let message = format!("its files could not be saved: {}", error.message());
                Err(Error::new(Code::UnsavedFiles, message).with("cause", error.code()))
            }
            Ok(()) => Ok(()),
        }
    }

    async fn save_early(self: Arc<Self>, session: &Session) -> Result<()> {
        let (survey, most_bytes) = (self.survey(session).await?, Some(self.settings.rescue_bytes));
        let rescued = self
            .rescue_session(session, survey, Wanted::Model, most_bytes, Purpose::EarlySave)
            .await?;
        let bytes = rescued.saved.values().map(|(size, _)| size).sum();
        self.change_rescue(&session.id, |rescue| rescue.bytes_ahead = bytes)?;
        rescued.interruption.map_or(Ok(()), Err)
    }

    async fn record_unsaved(&self, session: &Session) -> Result<()> {
        let survey = self.survey(session).await?;
        self.note_remaining(session, &survey)?;
        if survey.has_drive {
            let problem = "Drive was not flushed, so its latest writes may be lost".to_owned();
            self.change_rescue(&session.id, |rescue| rescue.problem = Some(problem))?;
        }
        Ok(())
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
        // A transfer other than an export counts also while it waits for a process to take it over.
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
