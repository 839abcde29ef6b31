//! One session's duty: keep it alive, bring its output and results home, finish what was cut short.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result, time};
use runtime::UNANSWERED_FOR;
use store::{Phase, Run};
use sync::Direction;
use tokio::time::{Instant, sleep};

use super::Role;
use super::post::Post;
use crate::work::Work;
use crate::work::session::Mandate;

const TICK: Duration = Duration::from_millis(250);
const RETRY_LIFECYCLE: Duration = Duration::from_secs(10);
/// A runtime that is reclaimed takes a push's stage with it.
const PING_WHILE_PUSHING: Duration = Duration::from_secs(15);
/// A cell that ends sooner than this needs no help to keep its runtime.
const LASTING_WORK: Duration = Duration::from_secs(2);

impl Work {
    /// Competes for the session's duty until the session ends.
    pub(super) async fn tend(self: &Arc<Self>, id: &str, role: Role) -> Result<()> {
        let session = self.sessions.get(id)?;
        let post = Post { id, provider: &session.provider, owner: &session.owner, secrets: &[] };
        tokio::select! {
            failed = self.compete(&post, role, || Box::pin(self.do_duty(id))) => failed.map(drop),
            ended = self.until(id, |it| it.phase == Phase::Ended) => {
                ended.and_then(|()| self.remove_locks(id))
            }
        }
    }

    fn remove_locks(&self, id: &str) -> Result<()> {
        self.remove_post(id);
        let mut files =
            [Direction::Push, Direction::Pull].map(|it| self.transfer_lock(id, it)).to_vec();
        files.push(self.lock_of(id, "downloads"));
        // The lifecycle lock still guards any request that has had no answer.
        let intents = self.sessions.store.read(|tables| tables.intents())?;
        if intents.iter().all(|intent| intent.session_id != id) {
            files.push(self.lock_of(id, "lifecycle"));
        }
        files.into_iter().for_each(|file| drop(std::fs::remove_file(file)));
        Ok(())
    }

    async fn do_duty(self: &Arc<Self>, id: &str) -> Result<Infallible> {
        tokio::select! {
            failed = self.keep_pinging(id) => failed,
            failed = self.keep_active(id) => failed,
            failed = self.follow_runs(id) => failed,
            failed = self.enforce_limits(id) => failed,
            failed = self.watch_background(id) => failed,
            failed = self.save_before_loss(id) => failed,
            failed = self.keep_exporting(id) => failed,
            failed = self.keep_moving(id) => failed,
        }
    }

    /// The schedule is in the store, so a change of holder neither skips nor repeats a ping.
    async fn keep_pinging(&self, id: &str) -> Result<Infallible> {
        let interval = self.settings.keepalive_interval;
        loop {
            let mut session = self.sessions.get(id)?;
            let since = time::distance(session.keepalive.tried_at.unwrap_or(session.created_at));
            let is_pushing = self.is_moving(id, Direction::Push)?;
            let due = if is_pushing { interval.min(PING_WHILE_PUSHING) } else { interval };
            let has_runtime = session.runtime.is_some() && session.gone_at.is_none();
            if !has_runtime {
                self.until(id, |it| it.runtime.is_some() && it.gone_at.is_none()).await?;
                continue;
            } else if since < due {
                sleep((due - since).min(PING_WHILE_PUSHING)).await;
                continue;
            }
            // After a gap, as when no server was running, it may well be gone.
            if since > 2 * interval && session.phase == Phase::Ready {
                session = self.sessions.look_up(&session).await.unwrap_or(session);
            }
            if session.gone_at.is_none() {
                self.sessions.ping(&session).await?;
            }
        }
    }

    async fn keep_active(&self, id: &str) -> Result<Infallible> {
        let lasting = LASTING_WORK.min(self.settings.keepalive_interval);
        loop {
            let open = self.sessions.store.read(|tables| tables.open_runs(id))?;
            let is_lasting =
                |run: &Run| !run.state.has_ended() && time::distance(run.created_at) > lasting;
            let session = self.sessions.get(id)?;
            let is_busy = open.iter().any(is_lasting) || session.background.is_some();
            if !is_busy && !self.is_transferring(id)? {
                sleep(lasting / 2).await;
                continue;
            }
            let next = Instant::now() + self.settings.keepalive_interval;
            if let Err(error) = self.agents.of(&session.id).show_activity().await {
                tracing::warn!(session = session.name, exception = %error, "cannot show activity");
            }
            tokio::time::sleep_until(next).await;
        }
    }

    /// Has every open run copied home.
    async fn follow_runs(&self, id: &str) -> Result<Infallible> {
        let mut changes = self.sessions.store.changes(id);
        loop {
            for run in self.sessions.store.read(|tables| tables.open_runs(id))? {
                self.runs.follow(run);
            }
            changes.next().await;
        }
    }

    /// Finishes a start or a stop that nobody is working on.
    async fn keep_moving(self: &Arc<Self>, id: &str) -> Result<Infallible> {
        loop {
            self.until(id, |it| it.phase != Phase::Ready).await?;
            let mut pause = TICK;
            if let Some(_lock) = self.sessions.try_lifecycle(id)? {
                if self.is_abandoned(id)? {
                    self.give_up(id, Error::new(Code::AllocationUnknown, "nobody asked again"))?;
                }
                if let Err(error) = self.carry_on(id, Mandate::Resumed).await {
                    tracing::warn!(exception = %error, "cannot finish a start or stop yet");
                    pause = RETRY_LIFECYCLE.min(self.settings.keepalive_interval);
                }
            }
            sleep(pause).await;
        }
    }

    /// Whether it is still without a runtime, with no request that could yet bring one.
    fn is_abandoned(&self, id: &str) -> Result<bool> {
        let session = self.sessions.get(id)?;
        let intents = self.sessions.store.read(|tables| tables.intents())?;
        Ok(session.phase == Phase::Allocating
            && time::since(session.created_at) > UNANSWERED_FOR
            && intents.iter().all(|intent| intent.session_id != id))
    }
}
