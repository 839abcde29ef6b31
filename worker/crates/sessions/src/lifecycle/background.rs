//! A session's background task: keeps it alive, downloads its output and results, and finishes an
//! interrupted start or stop.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base::{Backoff, Code, Error, Result, time};
use model::{Intent, Phase, Run, Session, SessionId};
use scheduler::{LeaderLock, Role, Task, TaskSource};
use tokio::time::{Instant, sleep};

use super::Lifecycle;
use super::phases::Initiator;
use crate::allocate::UNANSWERED_FOR;

const TICK: Duration = Duration::from_millis(250);
const RETRY_LIFECYCLE: Duration = Duration::from_secs(10);
/// The ping interval during an upload, whose partial files are lost if the runtime is reclaimed.
const PING_WHILE_PUSHING: Duration = Duration::from_secs(15);
/// Only runs that last longer than this are signalled to the provider as activity.
const LASTING_WORK: Duration = Duration::from_secs(2);
/// The pauses between checks on whether an unanswered allocation request created a runtime.
const CHECK_PAUSES: Backoff =
    Backoff::new(Duration::from_millis(500), Duration::from_secs(20)).growing_by(1.5);

impl TaskSource for Lifecycle {
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>> {
        let (intents, sessions) =
            self.store.read(|tables| Ok((tables.intents()?, tables.sessions()?)))?;
        self.sessions.disconnect_all_but(&sessions);
        let mut tasks = Vec::new();
        for Intent { key, session_id, .. } in intents {
            let lifecycle = self.clone();
            tasks.push(Task::new(format!("intent {key}"), async move |_| {
                lifecycle.follow_up(&key, &session_id).await
            }));
        }
        for Session { id, .. } in sessions {
            let lifecycle = self.clone();
            tasks.push(Task::new(format!("session {id}"), async move |role| {
                lifecycle.compete_for(&id, role).await
            }));
        }
        Ok(tasks)
    }

    fn has_pending_work(&self, age: Duration) -> Result<bool> {
        let is_old = |at| time::distance(at) >= age;
        let any_is_old = |runs: Vec<Run>| runs.iter().any(|run| is_old(run.created_at));
        self.store.read(|tables| {
            for session in tables.sessions()? {
                let is_pending = match session.phase() {
                    Phase::Allocating => false,
                    Phase::Ready => {
                        (session.job.is_none() && session.expiry(false).is_some())
                            || any_is_old(tables.open_runs(&session.id)?)
                    }
                    // Stopping is quick, so it counts as pending only when `age` is zero, as it is
                    // when a process is about to exit or be suspended.
                    Phase::Saving | Phase::Stopping => age.is_zero(),
                    _ => is_old(session.created_at),
                };
                if is_pending {
                    return Ok(true);
                }
            }
            Ok(tables.intents()?.iter().any(|intent| is_old(intent.asked_at)))
        })
    }
}

impl Lifecycle {
    /// Competes for the session's background task until the session ends.
    async fn compete_for(self: &Arc<Self>, id: &SessionId, role: Role) -> Result<()> {
        let session = self.sessions.get(id)?;
        let lock = LeaderLock::of(&self.settings, id);
        let is_able = || self.sessions.can_act_for(&session.provider, &session.account);
        tokio::select! {
            Err(error) = lock.run_as_leader(role, is_able, || Box::pin(self.look_after(id))) => {
                return Err(error);
            }
            ended = self.sessions.until(id, |it| it.phase() == Phase::Ended) => ended?,
        }
        lock.remove();
        self.files.forget(id);
        // Delete the lifecycle lock file only if no unanswered allocation request still needs it.
        let intents = self.store.read(|tables| tables.intents())?;
        if intents.iter().all(|intent| intent.session_id != *id) {
            let _ = std::fs::remove_file(self.settings.lock_of(id, "lifecycle"));
        }
        Ok(())
    }

    /// Checks on a request for a runtime until its outcome is known.
    async fn follow_up(&self, key: &str, session_id: &SessionId) -> Result<()> {
        let (mut checks, mut pause) = (0, CHECK_PAUSES.pause(0));
        while self.store.read(|tables| tables.get::<Intent>(key))?.is_some() {
            if let Some(lock) = self.sessions.try_lifecycle(session_id)? {
                if let Err(error) = self.sessions.resolve_intent(key).await {
                    tracing::warn!(exception = %error, "cannot check on an unanswered request");
                }
                drop(lock);
                pause = CHECK_PAUSES.pause(checks);
                checks += 1;
            }
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }

    async fn look_after(self: &Arc<Self>, id: &SessionId) -> Result<Infallible> {
        // A job enforces its own limits, and saves its own files.
        let is_for_job = self.sessions.get(id)?.job.is_some();
        tokio::select! {
            failed = self.keep_pinging(id) => failed,
            failed = self.keep_active(id) => failed,
            failed = self.runs.follow_runs(id) => failed,
            failed = self.enforce_limits(id), if !is_for_job => failed,
            failed = self.watch_background(id), if !is_for_job => failed,
            failed = self.save_before_loss(id), if !is_for_job => failed,
            failed = self.keep_moving(id) => failed,
        }
    }

    /// Sends keep-alive pings for ever. The last ping's time is in the store, so a process that
    /// takes over this task neither skips nor repeats a ping.
    async fn keep_pinging(&self, id: &SessionId) -> Result<Infallible> {
        let interval = self.settings.keepalive_interval;
        loop {
            let mut session = self.sessions.get(id)?;
            let since = time::distance(session.keepalive.tried_at.unwrap_or(session.created_at));
            let is_pushing = self.files.is_pushing(id)?;
            let due = if is_pushing { interval.min(PING_WHILE_PUSHING) } else { interval };
            let has_runtime = session.runtime().is_some() && !session.is_gone();
            if !has_runtime {
                self.sessions.until(id, |it| it.runtime().is_some() && !it.is_gone()).await?;
                continue;
            } else if since < due {
                sleep((due - since).min(PING_WHILE_PUSHING)).await;
                continue;
            }
            // After a gap in pings, as when no server was running, check that the runtime exists.
            if since > 2 * interval && session.phase() == Phase::Ready {
                session = self.sessions.look_up(&session).await.unwrap_or(session);
            }
            if !session.is_gone() {
                self.sessions.ping(&session).await?;
            }
        }
    }

    async fn keep_active(&self, id: &SessionId) -> Result<Infallible> {
        let lasting = LASTING_WORK.min(self.settings.keepalive_interval);
        loop {
            let open = self.store.read(|tables| tables.open_runs(id))?;
            let is_lasting =
                |run: &Run| !run.state.has_ended() && time::distance(run.created_at) > lasting;
            let session = self.sessions.get(id)?;
            let is_busy = open.iter().any(is_lasting) || session.busy_program().is_some();
            if !is_busy && !self.files.is_transferring(id)? {
                sleep(lasting / 2).await;
                continue;
            }
            let next = Instant::now() + self.settings.keepalive_interval;
            if let Err(error) = self.sessions.show_activity(&session).await {
                tracing::warn!(session = session.name, exception = %error, "cannot show activity");
            }
            tokio::time::sleep_until(next).await;
        }
    }

    /// Finishes starting or stopping the session whenever no other process is doing so.
    async fn keep_moving(self: &Arc<Self>, id: &SessionId) -> Result<Infallible> {
        loop {
            self.sessions.until(id, |it| it.phase() != Phase::Ready).await?;
            let mut pause = TICK;
            if let Some(_lock) = self.sessions.try_lifecycle(id)? {
                if self.is_abandoned(id)? {
                    self.give_up(id, Error::new(Code::AllocationUnknown, "nobody asked again"))?;
                }
                if let Err(error) = self.carry_on(id, Initiator::BackgroundTask).await {
                    tracing::warn!(exception = %error, "cannot finish a start or stop yet");
                    pause = RETRY_LIFECYCLE.min(self.settings.keepalive_interval);
                }
            }
            sleep(pause).await;
        }
    }

    /// Whether the session has no runtime, and no pending request that could still provide one.
    fn is_abandoned(&self, id: &SessionId) -> Result<bool> {
        let session = self.sessions.get(id)?;
        let intents = self.store.read(|tables| tables.intents())?;
        Ok(session.phase() == Phase::Allocating
            && time::since(session.created_at) > UNANSWERED_FOR
            && intents.iter().all(|intent| intent.session_id != *id))
    }
}
