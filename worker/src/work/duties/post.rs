//! Which process does the duty of a session or a job.
//!
//! It is the holder of the `duty` lock. A server that is fit for it also holds
//! the shared `claims` lock, and every other process gives way to that.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Result, time};
use providers::Owner;
use tokio::time::{Instant, sleep};

use super::Role;
use crate::work::Work;

/// A newcomer has most often come to take over, so at first it looks at the locks this often.
const EAGER: Duration = Duration::from_millis(100);
const EAGER_FOR: Duration = Duration::from_secs(5);
/// After that, how soon the duty of a process that died is taken over.
const BEAT_MILLISECONDS: i64 = 2000;
/// How long an unfit process stands back, so that a fit one can step in.
const STAND_BACK: Duration = Duration::from_millis(2500);

/// A duty, and what a process needs to be fit for it.
pub(in crate::work) struct Post<'a> {
    pub id: &'a str,
    pub provider: &'a str,
    pub owner: &'a Owner,
    pub secrets: &'a [String],
}

impl Work {
    /// Competes for the post for ever, and runs `duty` whenever it holds it.
    pub(in crate::work) async fn compete<F: Future<Output = Result<Infallible>>>(
        self: &Arc<Self>,
        post: &Post<'_>,
        role: Role,
        duty: impl Fn() -> F,
    ) -> Result<Infallible> {
        loop {
            let fit = self.is_fit(post).await;
            let claim = match fit && role == Role::Server {
                // The others take it alone for an instant, to see whether anyone claims.
                true => {
                    Some(seek(|| FileLock::try_shared(&self.lock_of(post.id, "claims"))).await?)
                }
                false => None,
            };
            tokio::select! {
                outranked = self.take_turn(post.id, claim.is_some(), &duty) => outranked?,
                () = self.fitness_changes(post, fit) => {}
            }
            tracing::debug!(session = post.id, "left the session's duty");
            if !fit {
                sleep(STAND_BACK).await;
            }
        }
    }

    /// Whether any process is doing the duty of this session or job.
    pub fn is_tended(&self, id: &str) -> Result<bool> {
        Ok(FileLock::is_held(&self.lock_of(id, "duty")))
    }

    /// Waits for the duty, and does it until another process has the better claim.
    async fn take_turn<F: Future<Output = Result<Infallible>>>(
        &self,
        id: &str,
        has_claim: bool,
        duty: impl Fn() -> F,
    ) -> Result<()> {
        let (claims, lock) = (self.lock_of(id, "claims"), self.lock_of(id, "duty"));
        let is_outranked =
            || Ok::<_, base::Error>(!has_claim && FileLock::try_exclusive(&claims)?.is_none());
        let _held =
            seek(|| if is_outranked()? { Ok(None) } else { FileLock::try_exclusive(&lock) })
                .await?;
        tracing::debug!(session = id, "took the session's duty");
        tokio::select! {
            failed = duty() => failed.map(drop),
            outranked = seek(|| Ok(is_outranked()?.then_some(()))), if !has_claim => outranked,
        }
    }

    async fn is_fit(&self, post: &Post<'_>) -> bool {
        let checked = self.sessions.check_owner(post.provider, post.owner).await;
        // Nobody would do better without a network.
        checked.map_or_else(|error| providers::was_not_reached(&error), |()| true)
            && self.settings.secrets_named(post.secrets).is_ok()
    }

    /// Returns when it is time to compete afresh. An unfit process does so every
    /// round, which gives a fit one its chance.
    async fn fitness_changes(&self, post: &Post<'_>, fit: bool) {
        loop {
            sleep(self.settings.keepalive_interval).await;
            if !fit || !self.is_fit(post).await {
                return;
            }
        }
    }

    /// Deletes the lock files of a post that is over.
    pub(in crate::work) fn remove_post(&self, id: &str) {
        ["duty", "claims"]
            .into_iter()
            .for_each(|name| drop(std::fs::remove_file(self.lock_of(id, name))));
    }
}

/// Polls a lock. All do so on the same beat, so that many duties cost one wake-up.
async fn seek<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        let to_the_beat =
            BEAT_MILLISECONDS - time::now().as_millisecond().rem_euclid(BEAT_MILLISECONDS);
        let is_eager = began.elapsed() < EAGER_FOR;
        sleep(if is_eager { EAGER } else { Duration::from_millis(to_the_beat as u64) }).await;
    }
}
