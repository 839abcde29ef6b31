//! `colab-mcp keepalive`: a process that runs the background tasks while no client is attached.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Error, Result, files, frozen};
use store::Store;

use crate::{Role, Scheduler, TaskRunner, unless_suspended};

const LOG: &str = "keepalive.log";
const LONGEST_LOG: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How many store failures to tolerate before giving up: about ten minutes' worth.
const STORE_FAILURES: u32 = 1200;
/// How long to keep trying for the keepalive process's lock. Servers take it briefly to test it, so
/// one refusal does not prove that another keepalive is running.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);
/// How long to wait for the lock while some lock holder is stopped: long enough for that process to
/// be killed.
const FROZEN_PATIENCE: Duration = frozen::KILL_AFTER.saturating_mul(2);

/// Runs the background tasks that no server is running, until no work is pending. Returns false if
/// another keepalive process is running.
pub async fn keep_alive(scheduler: &Arc<Scheduler>) -> Result<bool> {
    loop {
        // In a terminal, Ctrl+Z can suspend this process. It then releases its lock, so that a
        // detached keepalive can take over.
        if let Some(outcome) = unless_suspended(keep_alive_under_lock(scheduler)).await {
            return outcome;
        }
    }
}

async fn keep_alive_under_lock(scheduler: &Arc<Scheduler>) -> Result<bool> {
    let path = scheduler.detached_lock();
    let runner = TaskRunner::default();
    loop {
        let patience =
            if frozen::is_any_holder_stopped() { FROZEN_PATIENCE } else { LOCK_PATIENCE };
        let Ok(lock) = tokio::time::timeout(patience, FileLock::exclusive(&path)).await else {
            return Ok(false);
        };
        let lock = lock?;
        runner.start(scheduler, Role::Detached);
        let (mut failures, mut changes) = (0, scheduler.store.changes(Store::ANY));
        loop {
            // Tolerate store errors: with no client attached, nothing would restart this process.
            match scheduler.has_pending_work(Duration::ZERO) {
                Ok(false) => break,
                Ok(true) => failures = 0,
                Err(_) if failures < STORE_FAILURES => failures += 1,
                Err(error) => return Err(error),
            }
            scheduler.wake();
            tokio::time::sleep(LOOK_EVERY).await;
            if failures == 0 {
                changes.next().await;
            }
        }
        runner.stop().await;
        drop(lock);
        // Another process may have stored new work and, seeing our lock, not started a keepalive.
        if !scheduler.has_pending_work(Duration::ZERO)? {
            return Ok(true);
        }
    }
}

impl Scheduler {
    /// Starts a detached `keepalive` process if work has been pending for `age` and no such process
    /// is running.
    pub fn ensure_detached(&self, age: Duration) {
        let ensure = || {
            if !self.settings.detach {
                return Ok(());
            }
            // The existing keepalive may be stopped (frozen). A caller that passes a zero age may
            // exit before it finds out, so it starts another keepalive to check.
            let needs_one =
                !self.has_detached()? || (age.is_zero() && frozen::is_any_holder_stopped());
            if needs_one && self.has_pending_work(age)? {
                self.spawn_detached()?;
            }
            Ok::<(), Error>(())
        };
        if let Err(error) = ensure() {
            tracing::warn!(exception = %error, "cannot start a detached keepalive");
        }
    }

    /// The path of the keepalive process's lock. There is one for each sign-in method and set of
    /// secrets, as a process can only look after the sessions that it has credentials for.
    fn detached_lock(&self) -> PathBuf {
        let (settings, mut hash) = (&self.settings, DefaultHasher::new());
        settings.hash_access(&mut hash);
        // The 2 keeps this name apart from the lock of earlier versions, which do not run
        // transfers.
        settings.lock_path(&format!("keepalive-2-{:016x}", hash.finish()))
    }

    pub fn has_detached(&self) -> Result<bool> {
        let path = self.detached_lock();
        Ok(path.exists() && FileLock::try_shared(&path)?.is_none())
    }

    fn spawn_detached(&self) -> Result<()> {
        // Start without a log if it cannot be opened, as on a full disk.
        let log = self.open_log().map_or_else(|_| Stdio::null(), Stdio::from);
        let spawned = std::env::current_exe().and_then(|program| {
            let mut command = Command::new(program);
            command.arg("keepalive").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
            base::process::detach(&mut command).spawn()
        });
        let mut child = spawned
            .map_err(|cause| Error::io("start a keepalive for", &self.settings.state_dir, cause))?;
        tracing::info!(pid = child.id(), "started a detached keepalive");
        if !base::process::can_outlive_client() {
            tracing::warn!("it will end with this client; run `colab-mcp keepalive` in a terminal");
        }
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    fn open_log(&self) -> Result<File> {
        let path = self.settings.state_dir.join(LOG);
        // Windows cannot shorten a file through a handle that appends.
        let whole = files::open_private(&path)?;
        let open = || {
            if whole.metadata()?.len() > LONGEST_LOG {
                whole.set_len(0)?;
            }
            File::options().append(true).open(&path)
        };
        open().map_err(|cause| Error::io("open", &path, cause))
    }
}
