//! `colab-mcp keepalive`: the duties, for when no client is attached.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Error, Result, files, time};
use store::{Phase, Store};

use super::{Duties, Role};
use crate::work::Work;
use crate::work::suspension::unless_suspended;

const LOG: &str = "keepalive.log";
const LONGEST_LOG: u64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// About ten minutes' worth.
const STORE_FAILURES: u32 = 1200;
/// Servers try the lock to see whether it is held, so one refusal proves nothing.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);

/// Does the duties that no server does, until nothing is pending.
/// Returns false at once if another such process is running.
pub async fn keep_alive(work: &Arc<Work>) -> Result<bool> {
    loop {
        // In a terminal it can be suspended, and must then make way for a detached one.
        if let Some(outcome) = unless_suspended(keep_alive_under_lock(work)).await {
            return outcome;
        }
    }
}

async fn keep_alive_under_lock(work: &Arc<Work>) -> Result<bool> {
    let path = work.detached_lock();
    let duties = Duties::default();
    loop {
        let Ok(lock) = tokio::time::timeout(LOCK_PATIENCE, FileLock::exclusive(&path)).await else {
            return Ok(false);
        };
        let lock = lock?;
        duties.take_up(work, Role::Detached);
        // Or the Python colab-mcp's processes would pass for no work. The duties log a failure.
        let _ = work.import().await;
        let (mut failures, mut changes) = (0, work.sessions.store.changes(Store::ANY));
        loop {
            // With no client attached, nobody would start another if this one gave up.
            match work.is_pending(Duration::ZERO) {
                Ok(false) => break,
                Ok(true) => failures = 0,
                Err(_) if failures < STORE_FAILURES => failures += 1,
                Err(error) => return Err(error),
            }
            work.wake_duties();
            tokio::time::sleep(LOOK_EVERY).await;
            if failures == 0 {
                changes.next().await;
            }
        }
        duties.lay_down().await;
        drop(lock);
        // Someone may have started work and, seeing our lock, left it to us.
        if !work.is_pending(Duration::ZERO)? {
            return Ok(true);
        }
    }
}

impl Work {
    /// Starts a detached `keepalive` if something has been pending for `age` and none runs.
    pub fn ensure_detached(&self, age: Duration) {
        let ensure = || {
            if self.settings.detach && !self.has_detached()? && self.is_pending(age)? {
                self.spawn_detached()?;
            }
            Ok::<(), Error>(())
        };
        if let Err(error) = ensure() {
            tracing::warn!(exception = %error, "cannot start a detached keepalive");
        }
    }

    /// One for each way of signing in and each set of secrets, as a process can look
    /// after only what it has the means for.
    fn detached_lock(&self) -> PathBuf {
        let (settings, mut hash) = (&self.settings, DefaultHasher::new());
        (&settings.colab_url, &settings.credentials, settings.auth as u8).hash(&mut hash);
        (&settings.slurm.host, &settings.slurm.folder).hash(&mut hash);
        settings
            .secrets
            .iter()
            .filter(|(_, value)| value.is_some())
            .for_each(|(name, _)| name.hash(&mut hash));
        settings.lock_path(&format!("keepalive-{:016x}", hash.finish()))
    }

    pub fn has_detached(&self) -> Result<bool> {
        let path = self.detached_lock();
        Ok(path.exists() && FileLock::try_shared(&path)?.is_none())
    }

    /// Whether any work, export, release or unanswered request has needed looking after for `age`.
    pub(in crate::work) fn is_pending(&self, age: Duration) -> Result<bool> {
        if !self.sessions.store.exists() {
            return Ok(false);
        }
        let is_old = |at| time::distance(at) >= age;
        self.sessions.store.read(|tables| {
            let is_unsaved = |run: &store::Run| is_old(run.created_at);
            let is_readable = |id: &String| tables.get::<store::Run>(id).is_ok();
            if tables.open_job_ids()?.iter().any(is_readable)
                || tables.unsaved_notebooks()?.iter().any(is_unsaved)
            {
                return Ok(true);
            }
            for session in tables.sessions()? {
                let pending = match session.phase {
                    Phase::Allocating => false,
                    Phase::Ready if session.job.is_none() && session.expiry(false).is_some() => {
                        true
                    }
                    Phase::Ready
                        if tables
                            .exporting_runs(&session.id)?
                            .iter()
                            .any(|it| is_old(it.created_at)) =>
                    {
                        true
                    }
                    Phase::Ready => {
                        tables.open_runs(&session.id)?.iter().any(|it| is_old(it.created_at))
                    }
                    // A stop is quick, so it is left behind only by a process that exits.
                    Phase::Saving | Phase::Stopping => age.is_zero(),
                    _ => is_old(session.created_at),
                };
                if pending {
                    return Ok(true);
                }
            }
            Ok(tables.intents()?.iter().any(|intent| is_old(intent.asked_at)))
        })
    }

    fn spawn_detached(&self) -> Result<()> {
        // A full disk may have no room for the log, and the work matters more.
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
