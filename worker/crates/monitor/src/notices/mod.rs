//! Posts runs' alerts and ends to `COLAB_MCP_NOTIFY_URL`, each at most once.
//!
//! A run's stored record says which notice is due. Any process may claim the notice in that record,
//! post it, and store the outcome. If the claiming process dies, the notice is dropped, as its POST
//! may have arrived.

mod webhook;

use std::sync::Arc;
use std::time::Duration;

use base::{Backoff, Error, Result, Secret, Settings, time};
use model::{Notice, Notices, Run, RunId};
use runs::Runs;
use scheduler::{Role, Task, TaskSource};
use store::{Durability, Store};
use tokio::time::timeout;

use self::webhook::{Failure, POST_WITHIN};

const RETRIES: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PAUSES: Backoff = Backoff::new(Duration::from_secs(2), LONGEST_PAUSE);
/// A notice that has been claimed for this long is dropped: the process posting it must have died.
const CLAIM_LASTS: Duration = POST_WITHIN.saturating_mul(2);
/// How long a server or a command leaves a notice for the detached keepalive process to post. They
/// may exit mid-POST, as `colab-mcp wait` does when its run ends, whereas the keepalive stays.
const LEAVE_TO_KEEPALIVE: Duration = Duration::from_secs(30);
/// How long a process delays its exit to post notices, if no detached keepalive will post them.
const STAY_AT_EXIT: Duration = Duration::from_secs(3);
/// A notice older than this is dropped, so that setting the URL again does not post stale news.
const OLDEST_NEWS: Duration = Duration::from_secs(24 * 3600);

pub struct Notifier {
    settings: Arc<Settings>,
    store: Arc<Store>,
    runs: Arc<Runs>,
    url: Secret,
}

impl TaskSource for Notifier {
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>> {
        // The other features' tasks must start even if this write fails.
        if let Err(error) = self.adopt_live_runs() {
            tracing::warn!(exception = %error, "cannot mark the live runs for notices");
        }
        let mut tasks = Vec::new();
        for Run { id, .. } in self.store.read(|tables| tables.runs_owing_notices())? {
            let notifier = self.clone();
            tasks.push(Task::new(format!("notices {id}"), async move |role| {
                let is_left = role == Role::Server && notifier.settings.detach;
                let delay = if is_left { LEAVE_TO_KEEPALIVE } else { Duration::ZERO };
                notifier.post_all(&id, delay).await
            }));
        }
        Ok(tasks)
    }

    fn has_pending_work(&self, _age: Duration) -> Result<bool> {
        Ok(!self.store.read(|tables| tables.runs_owing_notices())?.is_empty())
    }
}

impl Notifier {
    /// Returns `None` if no URL is set.
    pub fn new(settings: Arc<Settings>, store: Arc<Store>, runs: Arc<Runs>) -> Option<Arc<Self>> {
        let url = settings.notify_url.clone()?;
        Some(Arc::new(Self { settings, store, runs, url }))
    }

    /// Posts the notices that are due, for a few seconds at most, unless the detached keepalive
    /// process will. Call it just before a process that ran background tasks exits.
    pub async fn finish(self: &Arc<Self>) {
        if self.settings.detach || !self.store.exists() {
            return;
        }
        let post = async {
            for run in self.store.read(|tables| tables.runs_owing_notices())? {
                self.post_all(&run.id, Duration::ZERO).await?;
            }
            Ok::<(), Error>(())
        };
        if let Ok(Err(error)) = timeout(STAY_AT_EXIT, post).await {
            tracing::warn!(exception = %error, "cannot post the last notices");
        }
    }

    /// Enables notices for unfinished runs that were started by a process with no notification URL.
    fn adopt_live_runs(&self) -> Result<()> {
        for run in self.runs.live()? {
            if run.needs_notices(&self.settings) && self.runs.get(&run.id).is_ok() {
                let enable = |run: &mut Run| run.enable_notices(&self.settings);
                self.store.write(Durability::Lazy, |tables| tables.update(&run.id, enable))?;
            }
        }
        Ok(())
    }

    /// Posts the run's due notices until none is left. Other processes get `delay` to claim each
    /// one first.
    async fn post_all(self: &Arc<Self>, id: &RunId, delay: Duration) -> Result<()> {
        loop {
            let run = self.runs.get(id)?;
            let (Some(notice), Some(seen)) = (run.next_notice(), run.notices.clone()) else {
                return Ok(());
            };
            let pause = seen.retry_at.map(time::until).unwrap_or_default().min(LONGEST_PAUSE);
            let patience = if seen.is_being_posted { CLAIM_LASTS } else { pause + delay };
            if let Ok(changed) = timeout(patience, self.changed_from(id, &seen)).await {
                changed?;
            } else if seen.is_being_posted || age(&run, notice) > OLDEST_NEWS {
                self.replace(id, &seen, seen.after(notice))?;
            } else {
                // Spawned, so that stopping the background tasks cannot interrupt a claimed POST.
                let notifier = self.clone();
                let post = tokio::spawn(async move { notifier.post(run, notice, seen).await });
                post.await.map_err(Error::internal)??;
            }
        }
    }

    async fn changed_from(&self, id: &RunId, seen: &Notices) -> Result<()> {
        let mut changes = self.store.changes(Store::ANY);
        while self.runs.get(id)?.notices.as_ref() == Some(seen) {
            changes.next().await;
        }
        Ok(())
    }

    /// Claims the notice, posts it and records the outcome, unless another process was first.
    async fn post(&self, run: Run, notice: Notice, seen: Notices) -> Result<()> {
        let run = self.runs.with_stored_summary(run)?;
        let claim = Notices { is_being_posted: true, ..seen.clone() };
        if !self.replace(&run.id, &seen, claim.clone())? {
            return Ok(());
        }
        let mut outcome = seen.after(notice);
        match webhook::post(&self.url, &run, notice).await {
            Ok(()) => {}
            Err(Failure { why, retry_after: Some(asked) }) if seen.failures < RETRIES => {
                tracing::info!(run = %run.id, exception = why, "a notice will be posted again");
                let pause = PAUSES.pause(seen.failures).max(asked).min(LONGEST_PAUSE);
                let retry_at = Some(time::from_now(pause));
                outcome = Notices { failures: seen.failures + 1, retry_at, ..seen };
            }
            Err(Failure { why, .. }) => {
                tracing::warn!(run = %run.id, exception = why, "a notice was given up");
            }
        }
        self.replace(&run.id, &claim, outcome).map(drop)
    }

    /// Stores `new` only if the run's `notices` still equal `old`. Returns whether it was stored.
    fn replace(&self, id: &RunId, old: &Notices, new: Notices) -> Result<bool> {
        self.store.write(Durability::Synced, |tables| {
            let mut is_replaced = false;
            tables.update(id, |run: &mut Run| {
                if run.notices.as_ref() == Some(old) {
                    (run.notices, is_replaced) = (Some(new), true);
                }
            })?;
            Ok(is_replaced)
        })
    }
}

/// How long ago the notice's event happened.
fn age(run: &Run, notice: Notice) -> Duration {
    let at = match notice {
        Notice::Alert(index) => Some(run.alerts[index].at),
        Notice::End => run.state.ended_at().map(time::from_millis),
    };
    at.map(time::since).unwrap_or_default()
}
