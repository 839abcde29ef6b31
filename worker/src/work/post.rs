//! Which process does a session's duty.
//!
//! It is the holder of the `duty` lock. A server that is signed in as the owner
//! also holds the shared `claims` lock, and every other process gives way to that.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use base::lock::FileLock;
use base::{Code, Result};
use store::Phase;
use sync::Direction;
use tokio::time::sleep;

use super::tend::{TICK, until};
use super::{Role, Work};

impl Work {
    /// Competes for the session's duty until the session ends.
    pub(super) async fn tend(self: &Arc<Self>, id: &str, role: Role) -> Result<()> {
        tokio::select! {
            failed = self.compete(id, role) => failed.map(drop),
            ended = until(|| Ok(self.sessions.get(id)?.phase == Phase::Ended)) => {
                ended.and_then(|()| self.remove_locks(id))
            }
        }
    }

    /// Whether any process is doing the session's duty.
    pub fn is_tended(&self, id: &str) -> Result<bool> {
        Ok(FileLock::try_shared(&self.session_lock(id, "duty"))?.is_none())
    }

    async fn compete(self: &Arc<Self>, id: &str, role: Role) -> Result<Infallible> {
        loop {
            let fit = self.is_fit(id).await?;
            let mut claim = None;
            if fit && role == Role::Server {
                // The others take it alone for an instant, to see whether anyone claims.
                until(|| {
                    claim = FileLock::try_shared(&self.session_lock(id, "claims"))?;
                    Ok(claim.is_some())
                })
                .await?;
            }
            tokio::select! {
                outranked = self.take_turn(id, claim.is_some()) => outranked?,
                changed = self.fitness_changes(id, fit) => changed?,
            }
            tracing::debug!(session = id, "left the session's duty");
            if !fit {
                sleep(2 * TICK).await;
            }
        }
    }

    /// Waits for the duty, and does it until another process has the better claim.
    async fn take_turn(self: &Arc<Self>, id: &str, has_claim: bool) -> Result<()> {
        let claims = self.session_lock(id, "claims");
        let is_outranked = || Ok(!has_claim && FileLock::try_exclusive(&claims)?.is_none());
        let _held = loop {
            if !is_outranked()?
                && let Some(held) = FileLock::try_exclusive(&self.session_lock(id, "duty"))?
            {
                break held;
            }
            sleep(TICK).await;
        };
        tracing::debug!(session = id, "took the session's duty");
        tokio::select! {
            failed = self.do_duty(id) => failed.map(drop),
            outranked = until(is_outranked) => outranked,
        }
    }

    async fn is_fit(&self, id: &str) -> Result<bool> {
        let session = self.sessions.get(id)?;
        let checked = self.sessions.check_owner(&session.provider, &session.owner).await;
        // Nobody would do better without a network.
        Ok(checked.map_or_else(|error| error.code() == Code::ProviderUnreachable, |()| true))
    }

    /// Returns when it is time to compete afresh. An unfit process does so every
    /// round, which gives a fit one its chance.
    async fn fitness_changes(&self, id: &str, fit: bool) -> Result<()> {
        loop {
            sleep(self.settings.keepalive_interval).await;
            if !fit || !self.is_fit(id).await? {
                return Ok(());
            }
        }
    }

    fn remove_locks(&self, id: &str) -> Result<()> {
        let mut files = ["duty", "claims"].map(|name| self.session_lock(id, name)).to_vec();
        files.extend([Direction::Push, Direction::Pull].map(|it| self.transfer_lock(id, it)));
        // The lifecycle lock still guards any request that has had no answer.
        let intents = self.sessions.store.read(|tables| tables.intents())?;
        if intents.iter().all(|intent| intent.session_id != id) {
            files.push(self.session_lock(id, "lifecycle"));
        }
        files.into_iter().for_each(|file| drop(std::fs::remove_file(file)));
        Ok(())
    }

    fn session_lock(&self, id: &str, name: &str) -> PathBuf {
        self.settings.lock_path(&format!("{id}.{name}"))
    }
}
