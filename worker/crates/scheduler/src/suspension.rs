//! Ctrl+Z. A suspended process keeps its locks, so the others would have to kill it to keep its
//! runtimes alive, save their results or release them. It therefore hands its work over first.

use std::sync::{Arc, LazyLock};

use tokio::sync::watch;

use crate::Scheduler;

/// True from Ctrl+Z until the process is continued.
static IS_SUSPENDING: LazyLock<watch::Sender<bool>> = LazyLock::new(Default::default);

/// Runs work that another process can take over. Ctrl+Z drops it, and gives `None` once this
/// process has been continued.
pub async fn unless_suspended<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut is_suspending = IS_SUSPENDING.subscribe();
    // The work is dropped at the end of this, with any lock that it holds.
    tokio::select! {
        biased;
        _ = is_suspending.wait_for(|is_suspending| *is_suspending) => {}
        outcome = work => return Some(outcome),
    }
    let _ = is_suspending.wait_for(|is_suspending| !is_suspending).await;
    None
}

/// Makes Ctrl+Z safe for the rest of this process's life.
#[cfg(unix)]
pub fn hand_over_when_suspended(scheduler: Arc<Scheduler>) {
    use std::io::Write;
    use std::time::Duration;

    use base::process::{Unsuspendable, try_suspend};
    use futures_util::FutureExt;
    use tokio::signal::unix::{SignalKind, signal};
    use tokio::time::sleep;

    const LOOK_EVERY: Duration = Duration::from_millis(10);
    const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
    const CANNOT: &str = "not suspending: with COLAB_MCP_DETACH=off, nothing would take over";
    const NOT_YET: &str = "suspending as soon as the transfer or request under way has ended";

    let listen = |number| signal(SignalKind::from_raw(number));
    let (Ok(mut continued), Ok(mut asked)) = (listen(libc::SIGCONT), listen(libc::SIGTSTP)) else {
        return;
    };
    let say = |text: &str| drop(writeln!(std::io::stderr(), "\ncolab-mcp: {text}"));
    // Deliberately detached: it lasts as long as the process.
    tokio::spawn(async move {
        while asked.recv().await.is_some() {
            if !scheduler.settings.detach
                && scheduler.has_pending_work(Duration::ZERO).unwrap_or(true)
            {
                say(CANNOT);
                continue;
            }
            let suspend = async {
                while Unsuspendable::any_exists() {
                    sleep(LOOK_EVERY).await;
                }
                scheduler.ensure_detached(Duration::ZERO);
                while !try_suspend() {
                    sleep(LOOK_EVERY).await;
                }
            };
            let explain = async {
                sleep(EXPLAIN_AFTER).await;
                say(NOT_YET);
                std::future::pending().await
            };
            // Discard any SIGCONT from before this Ctrl+Z, which would cancel the suspension.
            let _ = continued.recv().now_or_never();
            IS_SUSPENDING.send_replace(true);
            tokio::select! {
                biased;
                // The shell has already continued the job, as it can if the job has other
                // processes.
                _ = continued.recv() => {}
                () = suspend => {}
                () = explain => {}
            }
            IS_SUSPENDING.send_replace(false);
            // A second Ctrl+Z during the wait was for the same suspension.
            let _ = asked.recv().now_or_never();
        }
    });
}

/// Does nothing, as Windows has no Ctrl+Z suspension.
#[cfg(not(unix))]
pub fn hand_over_when_suspended(_scheduler: Arc<Scheduler>) {}
