//! Ends a session that has reached a limit: its idle time, `max_hours`, or the deadline of a
//! postponed stop.

use std::convert::Infallible;
use std::time::Duration;

use agent_client::operations::FindBackgroundWork;
use base::Result;
use base::time::{self, Timestamp};
use model::{Expiry, Phase, Run, Session, SessionId, Trigger};
use store::{Durability, Tables};
use tokio::time::{Instant, sleep};

use super::Lifecycle;

/// The longest single sleep. Timers pause while this machine sleeps, so check the clock often.
const LONGEST_NAP: Duration = Duration::from_secs(20);
const SHORTEST_NAP: Duration = Duration::from_millis(250);
/// Files are saved ahead of `max_hours` by this much, or by a twentieth of it if that is less.
const LONGEST_LEAD: Duration = Duration::from_secs(3600);
/// Files are saved once a runtime has been idle for this many keep-alive intervals. Users report
/// that Colab reclaims idle runtimes within 35 minutes, which is sooner than our own default limit.
const IDLE_INTERVALS: u32 = 10;
/// While work runs, files are saved every this many keep-alive intervals, since Colab can end a
/// runtime without notice.
const WORKING_INTERVALS: u32 = 60;

impl Lifecycle {
    /// When we will release the runtime if nobody acts.
    pub fn expiry(&self, session: &Session) -> Result<Option<Expiry>> {
        let is_working = self.store.read(|tables| is_working(tables, session))?;
        Ok(session.expiry(is_working || session.busy_program().is_some()))
    }

    /// Stops the session when it reaches a limit. Part of its background task.
    pub(super) async fn enforce_limits(&self, id: &SessionId) -> Result<Infallible> {
        let mut changes = self.store.changes(id);
        loop {
            let session = self.sessions.get(id)?;
            let is_working = self.store.read(|tables| is_working(tables, &session))?;
            // A set-up that never ends is bound by `max_hours` too.
            let expiry = session.next_stop(is_working);
            match expiry.filter(|_| session.phase() <= Phase::Ready) {
                None => changes.next().await,
                Some(expiry) if expiry.at > time::now() => {
                    changes.within(time::until(expiry.at).min(LONGEST_NAP)).await;
                }
                Some(expiry) => {
                    self.expire(&session, expiry.trigger).await?;
                    sleep(SHORTEST_NAP).await;
                }
            }
        }
    }

    async fn expire(&self, session: &Session, trigger: Trigger) -> Result<()> {
        if trigger == Trigger::Idle {
            if self.files.is_transferring(&session.id)? {
                return Ok(());
            }
            self.look_for_background_work(session).await?;
        }
        // Check again inside the transaction, so that no run can start before the stop is stored.
        self.store.write(Durability::Synced, |tables| {
            let is_working = is_working(tables, session)?;
            tables.update(&session.id, |session: &mut Session| {
                let due = session.next_stop(is_working).filter(|expiry| expiry.at <= time::now());
                if let Some(expiry) = due.filter(|_| session.phase() <= Phase::Ready) {
                    session.expire(expiry.trigger);
                }
            })
        })?;
        Ok(())
    }

    /// While no run is open, checks whether some other program is busy on the runtime. Part of the
    /// session's background task.
    pub(super) async fn watch_background(&self, id: &SessionId) -> Result<Infallible> {
        let mut looked_at = Instant::now();
        loop {
            let session = self.sessions.get(id)?;
            let interval = self.background_interval(&session);
            let quiet_for = time::distance(session.used_at).min(looked_at.elapsed());
            if quiet_for < interval {
                sleep(interval - quiet_for).await;
                continue;
            }
            let has_runs = !self.store.read(|tables| tables.open_runs(id))?.is_empty();
            // With a persistent disk and no idle limit, it does not matter whether a program is
            // busy.
            let matters = session.idle_limit().is_some() || session.loses_disk();
            let is_live = session.phase() == Phase::Ready && !session.is_gone();
            if matters && is_live && !has_runs {
                self.look_for_background_work(&session).await?;
            }
            looked_at = Instant::now();
        }
    }

    fn background_interval(&self, session: &Session) -> Duration {
        let third = session.idle_limit().map_or(Duration::MAX, |limit| limit / 3);
        self.settings.keepalive_interval.min(third).max(SHORTEST_NAP)
    }

    /// Asks whether a program outside our runs is busy on the runtime, and records the answer. No
    /// answer counts as not busy: the idle stop then fails to save, and waits out the hold time.
    async fn look_for_background_work(&self, session: &Session) -> Result<()> {
        let seconds = self.background_interval(session).as_secs_f64();
        let reply = self.sessions.agent(&session.id).call(&FindBackgroundWork { seconds }).await;
        let program = reply.ok().and_then(|found| found.program);
        self.sessions.update(&session.id, Durability::Lazy, |session| {
            if program.is_some() && session.waits_for_work() {
                session.mark_used(self.settings.hold);
            }
            if let Some(allocation) = session.allocation_mut() {
                allocation.busy_program = program;
            }
        })?;
        Ok(())
    }

    /// Saves files before the provider might reclaim the runtime: after it has been idle for a
    /// while, after every hour of work, and shortly before `max_hours`. Part of the session's
    /// background task.
    pub(super) async fn save_before_loss(&self, id: &SessionId) -> Result<Infallible> {
        let (mut changes, mut saved_at) = (self.store.changes(id), None);
        loop {
            let session = self.sessions.get(id)?;
            match self.next_early_save(&session, saved_at)? {
                None => changes.next().await,
                Some(at) if at > time::now() => {
                    changes.within(time::until(at).min(LONGEST_NAP)).await;
                }
                Some(_) => tokio::select! {
                    // Stop waiting once the session is being stopped: the stop saves the files
                    // itself, and reuses those already downloaded.
                    stopping = self.sessions.until(id, |it| it.phase() != Phase::Ready) => stopping?,
                    saved = self.files.clone().save_early(&session) => match saved {
                        Ok(()) => saved_at = Some(time::now()),
                        Err(error) => {
                            tracing::warn!(exception = %error, "cannot save files early");
                            sleep(self.settings.keepalive_interval).await;
                        }
                    },
                },
            }
        }
    }

    fn next_early_save(
        &self,
        session: &Session,
        saved_at: Option<Timestamp>,
    ) -> Result<Option<Timestamp>> {
        let is_in_use = session.phase() == Phase::Ready && session.hold().is_none();
        let is_at_stake = session.loses_disk() && is_in_use;
        let Some(deadline) = session.deadline().filter(|_| is_at_stake && !session.is_lost())
        else {
            return Ok(None);
        };
        let lead = LONGEST_LEAD.min(time::between(session.created_at, deadline) / 20);
        let is_working = self.store.read(|tables| is_working(tables, session))?;
        let idle_for = IDLE_INTERVALS * self.settings.keepalive_interval;
        let when_idle = session.used_at.checked_add(idle_for).ok().filter(|_| !is_working);
        let working_for = WORKING_INTERVALS * self.settings.keepalive_interval;
        let last_save = saved_at.max(session.start.ready_at).unwrap_or(session.created_at);
        let is_busy = is_working || session.busy_program().is_some();
        let when_working = last_save.checked_add(working_for).ok().filter(|_| is_busy);
        let times =
            [when_idle, when_working, deadline.checked_sub(lead).ok()].into_iter().flatten();
        Ok(times.filter(|at| Some(*at) > saved_at).min())
    }
}

/// Whether a run is unfinished, or an export is pending and has not been failing for the whole hold
/// time.
fn is_working(tables: &Tables, session: &Session) -> Result<bool> {
    let transfers = tables.open_transfers_of(&session.id)?;
    let mut exports = transfers.iter().filter_map(Run::as_export);
    // A run that has ended stays open if this machine has no room for its output, so check the
    // state.
    let is_running = tables.open_runs(&session.id)?.iter().any(|run| !run.state.has_ended());
    Ok(is_running || exports.any(|export| export.holds_runtime()))
}
