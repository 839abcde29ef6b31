//! Keeps one future running in this process for each background task in the store.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base::process::return_memory;
use base::{Result, locked};
use store::{Changes, Store};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Role, Scheduler, Task, unless_suspended};

const TICK: Duration = Duration::from_secs(1);
/// How long work must have been pending before a detached keepalive process is started for it.
const DETACH_AFTER: Duration = Duration::from_secs(2);
/// How often freed memory is returned to the OS. The allocator would otherwise keep its peak.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(10);

/// Runs the background tasks from [`TaskRunner::start`] until it is stopped or dropped.
#[derive(Default)]
pub struct TaskRunner(Mutex<Option<Running>>);

struct Running {
    scheduler: Arc<Scheduler>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl TaskRunner {
    pub fn start(&self, scheduler: &Arc<Scheduler>, role: Role) {
        locked(&self.0).get_or_insert_with(|| {
            let stop = CancellationToken::new();
            let (running, stopped) = (scheduler.clone(), stop.clone());
            let task = tokio::spawn(async move {
                while unless_suspended(running.run_tasks(role, &stopped)).await.is_none() {}
            });
            Running { scheduler: scheduler.clone(), stop, task: AbortOnDropHandle::new(task) }
        });
    }

    /// Stops the tasks, and returns once they have released all their locks.
    pub async fn stop(&self) {
        let Some(running) = locked(&self.0).take() else { return };
        running.stop.cancel();
        let _ = running.task.await;
    }

    /// Leaves any pending work to a detached keepalive process. Call it just before exiting.
    pub fn hand_over(&self) {
        if let Some(running) = locked(&self.0).as_ref() {
            running.scheduler.ensure_detached(Duration::ZERO);
        }
    }
}

impl Scheduler {
    async fn run_tasks(&self, role: Role, stop: &CancellationToken) {
        let (mut running, mut running_keys) = (JoinSet::new(), HashSet::new());
        let (mut last_error, mut changes) = (None, None::<Changes>);
        let mut returned_at = Instant::now();
        loop {
            match self.tasks() {
                Ok(tasks) => {
                    last_error = None;
                    for task in tasks {
                        if running_keys.insert(task.key.clone()) {
                            running.spawn(run_once(task, role));
                        }
                    }
                }
                Err(error) if last_error.as_ref() != Some(&error) => {
                    tracing::warn!(exception = %error, "cannot read the background tasks");
                    last_error = Some(error);
                }
                Err(_) => {}
            }
            self.tick();
            // The last task has ended and polling stops, so return freed memory to the OS now.
            if running.is_empty() && changes.is_some() {
                return_memory();
            }
            let subscribe = || self.store.changes(Store::TASKS);
            changes = (!running.is_empty()).then(|| changes.unwrap_or_else(subscribe));
            let changed = async {
                let Some(changes) = &mut changes else { return self.woken.notified().await };
                loop {
                    if returned_at.elapsed() > RETURN_MEMORY_EVERY {
                        return_memory();
                        returned_at = Instant::now();
                    }
                    if role == Role::Server {
                        self.ensure_detached(DETACH_AFTER);
                    }
                    if timeout(TICK, changes.next()).await.is_ok() {
                        return;
                    }
                    self.tick();
                }
            };
            tokio::select! {
                () = stop.cancelled() => return running.shutdown().await,
                () = changed => {}
                Some(finished) = running.join_next() => match finished {
                    Ok(key) => drop(running_keys.remove(&key)),
                    // A task panicked, and we cannot tell which. Start every task again: their
                    // locks make duplicates harmless.
                    Err(_) => {
                        running_keys.clear();
                        sleep(TICK).await;
                    }
                },
            }
        }
    }

    fn tasks(&self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        if self.store.exists() {
            for source in self.sources() {
                tasks.extend(source.clone().tasks()?);
            }
        }
        Ok(tasks)
    }

    fn tick(&self) {
        for source in self.sources() {
            source.clone().tick();
        }
    }
}

/// Runs the task and returns its key, so that the runner can restart it if it is still needed.
async fn run_once(task: Task, role: Role) -> String {
    if let Err(error) = (task.start)(role).await {
        tracing::warn!(exception = %error, "a background task failed, and will be started again");
        sleep(2 * TICK).await;
    }
    sleep(TICK / 4).await;
    task.key
}
