//! Elects the one process that does the background task of a session or a job.
//!
//! The leader holds the task's exclusive lock. A server that has the sign-in and the secrets for
//! the task also holds a shared lock, its *claim*. A process with no claim gives way to any process
//! that has one.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use base::lock::FileLock;
use base::{Result, Settings, time};
use tokio::time::{Instant, sleep};

use crate::Role;

/// How often the locks are tried at first. A new process usually starts in order to take over from
/// one that is exiting, so it polls quickly.
const FAST_POLL: Duration = Duration::from_millis(100);
const FAST_POLL_FOR: Duration = Duration::from_secs(5);
/// The polling interval after `FAST_POLL_FOR`, and so how soon a dead process's task is taken over.
const SLOW_POLL_MILLISECONDS: i64 = 2000;
/// How long a process that lacks the credentials for a task stays away from its lock, so that a
/// process that has them can take it.
const GIVE_WAY_FOR: Duration = Duration::from_millis(2500);

pub struct LeaderLock {
    id: String,
    lock: PathBuf,
    claims: PathBuf,
    check_every: Duration,
}

impl LeaderLock {
    /// The lock for the background task of the session or job with this `id`.
    pub fn of(settings: &Settings, id: &str) -> Self {
        Self {
            id: id.to_owned(),
            // Workers of different versions run side by side, so these names must not change.
            lock: settings.lock_of(id, "duty"),
            claims: settings.lock_of(id, "claims"),
            check_every: settings.keepalive_interval,
        }
    }

    /// Competes for the lock for ever, and runs `task` while this process holds it. `is_able` says
    /// whether this process has the sign-in and secrets that the task needs.
    pub async fn run_as_leader<A, T>(
        &self,
        role: Role,
        is_able: impl Fn() -> A,
        task: impl Fn() -> T,
    ) -> Result<Infallible>
    where
        A: Future<Output = bool>,
        T: Future<Output = Result<Infallible>>,
    {
        loop {
            let was_able = is_able().await;
            let mut claim = None;
            if was_able && role == Role::Server {
                // Retry, as other processes lock this exclusively for an instant to test for
                // claims.
                claim = Some(poll_until(|| FileLock::try_shared(&self.claims)).await?);
            }
            // A process that lacks the task's credentials releases the lock every `check_every`, so
            // that another process can take over.
            let must_start_over = async {
                sleep(self.check_every).await;
                while was_able && is_able().await {
                    sleep(self.check_every).await;
                }
            };
            tokio::select! {
                outranked = self.lead(claim.is_some(), &task) => outranked?,
                () = must_start_over => {}
            }
            tracing::debug!(session = self.id, "left the background task");
            if !was_able {
                sleep(GIVE_WAY_FOR).await;
            }
        }
    }

    /// Whether any process is doing the task.
    pub fn is_held(&self) -> bool {
        FileLock::is_held(&self.lock)
    }

    /// Deletes the lock files of a task that is over.
    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.lock);
        let _ = std::fs::remove_file(&self.claims);
    }

    /// Waits for the lock and runs the task. Without a claim (the shared lock that marks a server
    /// with the credentials), it returns as soon as another process has one.
    async fn lead<T: Future<Output = Result<Infallible>>>(
        &self,
        has_claim: bool,
        task: impl Fn() -> T,
    ) -> Result<()> {
        let is_outranked =
            || Ok::<_, base::Error>(!has_claim && FileLock::try_exclusive(&self.claims)?.is_none());
        let try_lock =
            || if is_outranked()? { Ok(None) } else { FileLock::try_exclusive(&self.lock) };
        let _held = poll_until(try_lock).await?;
        tracing::debug!(session = self.id, "took the background task");
        tokio::select! {
            failed = task() => failed.map(drop),
            outranked = poll_until(|| Ok(is_outranked()?.then_some(()))), if !has_claim => outranked,
        }
    }
}

/// Calls `look` until it returns a value. All slow polls fall on the same instants, so that many
/// tasks cost one wake-up.
async fn poll_until<T>(mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        let since_last = time::now().as_millisecond().rem_euclid(SLOW_POLL_MILLISECONDS);
        let until_next = Duration::from_millis((SLOW_POLL_MILLISECONDS - since_last) as u64);
        sleep(if began.elapsed() < FAST_POLL_FOR { FAST_POLL } else { until_next }).await;
    }
}
