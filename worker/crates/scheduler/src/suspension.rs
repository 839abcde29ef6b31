//! Hands background work to another process before Ctrl+Z suspends this one. A suspended process
//! keeps its locks, so other processes would otherwise have to kill it in order to keep its
//! runtimes alive, save their results or release them.

use std::sync::{Arc, LazyLock};

use tokio::sync::watch;

use crate::Scheduler;

/// True from Ctrl+Z until the process is continued.
static IS_SUSPENDING: LazyLock<watch::Sender<bool>> = LazyLock::new(Default::default);

/// Runs `work`, which another process must be able to take over. On Ctrl+Z, `work` is dropped, and
/// this returns `None` once the process has been continued.
pub async fn unless_suspended<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut is_suspending = IS_SUSPENDING.subscribe();
    // `work` is dropped when this `select!` ends, which releases any lock that it holds.
    tokio::select! {
        biased;
        _ = is_suspending.wait_for(|is_suspending| *is_suspending) => {}
        outcome = work => return Some(outcome),
    }
    let _ = is_suspending.wait_for(|is_suspending| !is_suspending).await;
    None
}

/// Installs a Ctrl+Z handler that hands over the background work before suspending this process.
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
    // The task is deliberately never joined: it lasts as long as the process.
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
                // The shell has already resumed us (`fg` or `bg`), which it can do once another
                // process in the same shell job has stopped.
                _ = continued.recv() => {}
                () = suspend => {}
                () = explain => {}
            }
            IS_SUSPENDING.send_replace(false);
            // Discard a second Ctrl+Z pressed during the wait, as it asked for the same suspension.
            let _ = asked.recv().now_or_never();
        }
    });
}

/// Does nothing, as Windows has no Ctrl+Z suspension.
#[cfg(not(unix))]
pub fn hand_over_when_suspended(_scheduler: Arc<Scheduler>) {}
