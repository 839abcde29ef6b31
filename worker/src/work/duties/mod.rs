//! Background duties: what must go on while no call is being made.
//!
//! Every process that could do them competes for each one's lock, so one does
//! it and another takes over when that one dies.

mod catch_up;
mod detach;
mod expiry;
pub(super) mod post;
mod prune;
mod tend;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base::{Result, locked};
use store::{Changes, Store};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::detach::keep_alive;
use super::Work;
use super::suspension::unless_suspended;

const TICK: Duration = Duration::from_secs(1);
/// Shorter work ends before a detached process would be of any use.
const DETACH_AFTER: Duration = Duration::from_secs(2);
/// Or the allocator would keep, for a whole session, as much as its busiest moment took.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(10);
const FIRST_CHECK: Duration = Duration::from_millis(500);
const SLOWEST_CHECK: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    /// `colab-mcp keepalive`, which gives way to any server.
    Detached,
}

#[derive(Default)]
pub struct Duties(Mutex<Option<Running>>);

struct Running {
    work: Arc<Work>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Duties {
    pub fn take_up(&self, work: &Arc<Work>, role: Role) {
        locked(&self.0).get_or_insert_with(|| {
            let stop = CancellationToken::new();
            let (overseer, stopped) = (work.clone(), stop.clone());
            let task = tokio::spawn(async move {
                let oversee = || overseer.clone().oversee(role, stopped.clone());
                while unless_suspended(oversee()).await.is_none() {}
            });
            Running { work: work.clone(), stop, task: AbortOnDropHandle::new(task) }
        });
    }

    /// Returns once every lock has been released.
    pub async fn lay_down(&self) {
        let Some(running) = locked(&self.0).take() else { return };
        running.stop.cancel();
        let _ = running.task.await;
    }

    /// For a process that is about to exit: leaves what is pending to a detached one.
    pub fn hand_over(&self) {
        if let Some(running) = locked(&self.0).as_ref() {
            running.work.ensure_detached(Duration::ZERO);
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Duty {
    Session(String),
    Notebook(String),
    Job(String),
    Intent { key: String, session_id: String },
}

impl Work {
    /// Keeps one task going for each duty in the store.
    async fn oversee(self: Arc<Self>, role: Role, stop: CancellationToken) {
        let _importing = AbortOnDropHandle::new(tokio::spawn(self.clone().keep_importing()));
        let (mut tasks, mut begun) = (JoinSet::new(), HashSet::new());
        let (mut last_error, mut changes) = (None, None::<Changes>);
        let mut returned_at = Instant::now();
        loop {
            let duties = self.duties();
            if let Some(error) = duties.as_ref().err().filter(|it| last_error.as_ref() != Some(*it))
            {
                tracing::warn!(exception = %error, "cannot read the duties");
            }
            last_error = duties.as_ref().err().cloned();
            for duty in duties.into_iter().flatten().filter(|duty| begun.insert(duty.clone())) {
                tasks.spawn(self.clone().perform(duty, role));
            }
            self.prune_if_due();
            // With no duty, nothing polls, so nothing would return the last one's memory later.
            if tasks.is_empty() && changes.is_some() {
                sync::return_memory();
            }
            let subscribe = || self.sessions.store.changes(Store::DUTIES);
            changes = (!tasks.is_empty()).then(|| changes.unwrap_or_else(subscribe));
            let news = async {
                let Some(changes) = &mut changes else { return self.news.notified().await };
                loop {
                    if returned_at.elapsed() > RETURN_MEMORY_EVERY {
                        sync::return_memory();
                        returned_at = Instant::now();
                    }
                    if role == Role::Server {
                        self.ensure_detached(DETACH_AFTER);
                    }
                    if tokio::time::timeout(TICK, changes.next()).await.is_ok() {
                        return;
                    }
                    self.prune_if_due();
                }
            };
            tokio::select! {
                () = stop.cancelled() => return tasks.shutdown().await,
                () = news => {}
                Some(finished) = tasks.join_next() => match finished {
                    Ok(duty) => drop(begun.remove(&duty)),
                    // Which one panicked is unknown. Locks make a second task harmless.
                    Err(_) => {
                        begun.clear();
                        tokio::time::sleep(TICK).await;
                    }
                },
            }
        }
    }

    fn duties(&self) -> Result<Vec<Duty>> {
        if !self.sessions.store.exists() {
            return Ok(Vec::new());
        }
        let (mut duties, sessions) = self.sessions.store.read(|tables| {
            let intents = tables.intents()?.into_iter();
            let intents = intents.map(|it| Duty::Intent { key: it.key, session_id: it.session_id });
            let notebooks =
                tables.unsaved_notebooks()?.into_iter().map(|run| Duty::Notebook(run.id));
            let jobs = tables.open_jobs()?.into_iter().map(|run| Duty::Job(run.id));
            Ok((intents.chain(notebooks).chain(jobs).collect::<Vec<_>>(), tables.sessions()?))
        })?;
        self.agents.keep_only(&sessions);
        duties.extend(sessions.into_iter().map(|session| Duty::Session(session.id)));
        Ok(duties)
    }

    async fn perform(self: Arc<Self>, duty: Duty, role: Role) -> Duty {
        let outcome = match &duty {
            Duty::Session(id) => self.tend(id, role).await,
            Duty::Job(id) => self.tend_job(id, role).await,
            Duty::Notebook(id) => self.keep_saving(id).await,
            Duty::Intent { key, session_id } => self.follow_up(key, session_id).await,
        };
        if let Err(error) = outcome {
            tracing::warn!(exception = %error, "a duty failed, and will be taken up again");
            tokio::time::sleep(2 * TICK).await;
        }
        // One that is still in the store is begun again, but not at once.
        tokio::time::sleep(TICK / 4).await;
        duty
    }

    /// Checks on a request for a runtime until its outcome is known.
    async fn follow_up(&self, key: &str, session_id: &str) -> Result<()> {
        let mut pause = FIRST_CHECK;
        while self.sessions.store.read(|tables| tables.get::<store::Intent>(key))?.is_some() {
            if let Some(lock) = self.sessions.try_lifecycle(session_id)? {
                if let Err(error) = self.sessions.settle(key).await {
                    tracing::warn!(exception = %error, "cannot check on an unanswered request");
                }
                drop(lock);
                pause = (pause * 3 / 2).min(SLOWEST_CHECK);
            }
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }
}
