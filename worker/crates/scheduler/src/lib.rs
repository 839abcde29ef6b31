//! Decides which process does which background task.
//!
//! A *background task* is work that must go on between tool calls, such as keeping a runtime alive.
//! Each feature lists its tasks through [`TaskSource`]. Every process that could run a task
//! competes for its lock, so one process runs it and another takes over when that one dies. A lock
//! holder that stays [stopped](base::frozen) is killed by its competitors.

mod detached;
mod leader;
mod runner;
mod suspension;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base::{Result, Settings};
pub use detached::keep_alive;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use leader::LeaderLock;
pub use runner::TaskRunner;
use store::Store;
pub use suspension::{hand_over_when_suspended, unless_suspended};
use tokio::sync::Notify;

/// A feature that has background tasks.
pub trait TaskSource: Send + Sync {
    /// The tasks that should be running now, according to the store.
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>>;

    /// Whether this feature has work that has needed a background process for at least `age`.
    fn has_pending_work(&self, age: Duration) -> Result<bool>;

    /// Called about once a second while any task runs, so it must be cheap.
    fn tick(self: Arc<Self>) {}
}

pub struct Task {
    /// Identifies the task. A process runs at most one task with this key at a time.
    key: String,
    start: Box<dyn FnOnce(Role) -> BoxFuture<'static, Result<()>> + Send>,
}

impl Task {
    pub fn new<F>(key: String, start: impl FnOnce(Role) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { key, start: Box::new(|role| start(role).boxed()) }
    }
}

/// What kind of process runs the tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    /// `colab-mcp keepalive`, which gives way to any server.
    Detached,
}

pub struct Scheduler {
    settings: Arc<Settings>,
    store: Arc<Store>,
    sources: OnceLock<Vec<Arc<dyn TaskSource>>>,
    /// Tells the task runner to read the store again. It does not poll while it has no tasks.
    woken: Notify,
}

impl Scheduler {
    pub fn new(settings: Arc<Settings>, store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { settings, store, sources: OnceLock::new(), woken: Notify::new() })
    }

    /// Registers the features that have tasks. They each hold the scheduler, so they cannot be
    /// passed to `new`. This reference cycle lasts as long as the process.
    pub fn set_sources(&self, sources: Vec<Arc<dyn TaskSource>>) {
        self.sources.get_or_init(|| sources);
    }

    /// Makes the task runner look for new tasks. Call it after storing a record that may need one.
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    fn sources(&self) -> &[Arc<dyn TaskSource>] {
        self.sources.get().map_or(&[], Vec::as_slice)
    }

    fn has_pending_work(&self, age: Duration) -> Result<bool> {
        if !self.store.exists() {
            return Ok(false);
        }
        for source in self.sources() {
            if source.has_pending_work(age)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
