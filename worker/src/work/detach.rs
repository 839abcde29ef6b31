//! `colab-mcp keepalive`: the duties, for when no client is attached.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Error, Result, files, time};
use store::Phase;

use super::{Duties, Role, Work};

const LOCK: &str = "keepalive";
const LOG: &str = "keepalive.log";
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Servers try the lock to see whether it is held, so one refusal proves nothing.
const LOCK_PATIENCE: Duration = Duration::from_millis(300);

/// Does the duties that no server does, until nothing is pending.
/// Returns false at once if another such process is running.
pub async fn keep_alive(work: &Arc<Work>) -> Result<bool> {
    let path = work.settings.lock_path(LOCK);
    let duties = Duties::default();
    loop {
        let Ok(lock) = tokio::time::timeout(LOCK_PATIENCE, FileLock::exclusive(&path)).await else {
            return Ok(false);
        };
        let lock = lock?;
        duties.take_up(work, Role::Detached);
        while work.is_pending(Duration::ZERO)? {
            work.wake_duties();
            tokio::time::sleep(LOOK_EVERY).await;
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

    pub fn has_detached(&self) -> Result<bool> {
        let path = self.settings.lock_path(LOCK);
        Ok(path.exists() && FileLock::try_shared(&path)?.is_none())
    }

    /// Whether any work, release or unanswered request has needed looking after for `age`.
    fn is_pending(&self, age: Duration) -> Result<bool> {
        if !self.sessions.store.exists() {
            return Ok(false);
        }
        let is_old = |at| time::since(at) >= age;
        self.sessions.store.read(|tables| {
            for session in tables.sessions()? {
                let pending = match session.phase {
                    Phase::Allocating => false,
                    Phase::Ready if session.wish.idle_limit.is_some() => true,
                    Phase::Ready => {
                        tables.open_runs(&session.id)?.iter().any(|it| is_old(it.created_at))
                    }
                    // A stop is quick, so it is left behind only by a process that exits.
                    Phase::Stopping => age.is_zero(),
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
        let path = self.settings.state_dir.join(LOG);
        let log = files::open_private(&path)?;
        let spawned = log.set_len(0).and_then(|()| {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("keepalive").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
            base::process::detach(&mut command).spawn()
        });
        let mut child =
            spawned.map_err(|cause| Error::io("start a keepalive with", &path, cause))?;
        tracing::info!(pid = child.id(), "started a detached keepalive");
        std::thread::spawn(move || child.wait());
        Ok(())
    }
}
