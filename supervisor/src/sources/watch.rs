//! Notices edits, for `serve --watch`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{INPUTS, is_source, scan};

/// How long edits must pause before the sources are rescanned, as editors write in bursts.
const QUIET: Duration = Duration::from_millis(200);

pub struct Watch {
    pub root: PathBuf,
    fingerprints: watch::Receiver<String>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(root: PathBuf) -> Self {
        let (sender, fingerprints) = watch::channel(String::new());
        let watched = root.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = run(watched, sender).await {
                warn!(exception = %error, "cannot watch the sources");
            }
        });
        Self { root, fingerprints, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits for the sources' next fingerprint: one at the start, then one after each burst of
    /// edits. Cancel-safe.
    pub async fn next_change(&mut self) -> String {
        if self.fingerprints.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.fingerprints.borrow_and_update().clone()
    }
}

async fn run(
    root: PathBuf,
    fingerprints: watch::Sender<String>,
) -> Result<(), Box<dyn std::error::Error>> {
    let edited = Arc::new(Notify::new());
    let _watcher = spawn_blocking({
        let (root, edited) = (root.clone(), edited.clone());
        move || watcher(&root, edited)
    })
    .await??;
    loop {
        let root = root.clone();
        match spawn_blocking(move || scan(&root)).await? {
            Ok(scan) => drop(fingerprints.send_replace(scan.fingerprint)),
            Err(error) => warn!(exception = %error, "cannot read the sources"),
        }
        edited.notified().await;
        while timeout(QUIET, edited.notified()).await.is_ok() {}
    }
}

fn watcher(root: &Path, edited: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let prefix = root.to_owned();
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let is_edit = |event: notify::Event| {
            let mut paths = event.paths.iter().filter_map(|path| path.strip_prefix(&prefix).ok());
            event.need_rescan() || (!event.kind.is_access() && paths.any(is_source))
        };
        if event.map_or(true, is_edit) {
            edited.notify_one();
        }
    })?;
    // Do not watch the whole checkout, since a build writes thousands of files under `target`.
    watcher.watch(root, RecursiveMode::NonRecursive)?;
    for folder in INPUTS.map(|input| root.join(input)).iter().filter(|path| path.is_dir()) {
        watcher.watch(folder, RecursiveMode::Recursive)?;
    }
    Ok(watcher)
}
