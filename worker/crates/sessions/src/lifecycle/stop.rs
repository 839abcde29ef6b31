//! Stops a session: downloads its logs and results, then has its runtime released.

use std::sync::Arc;
use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use model::{Hold, Keep, Phase, Session, SessionId, Stop};
use store::Durability;

use super::Lifecycle;

/// How long a forced stop spends copying logs.
const FORCED_COPY: Duration = Duration::from_secs(3);
/// How long it waits for the list of the files that it will destroy. A new process must first
/// connect to the runtime, which takes a dozen round trips.
const FORCED_LISTING: Duration = Duration::from_secs(8);
/// How much longer a forced stop waits for files that are being transferred.
const FORCED_EXPORT: Duration = Duration::from_secs(10);
/// How often an automatic stop that failed to save the files is retried.
const RETRY_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct StopRequest {
    pub reason: &'static str,
    /// Release the runtime even if the logs or the results cannot be downloaded.
    pub force: bool,
    pub keep: Keep,
    /// End only our own work, and leave an attached runtime running.
    pub spare_runtime: bool,
}

impl StopRequest {
    pub fn new(reason: &'static str) -> Self {
        Self { reason, force: false, keep: Keep::AllIfSmall, spare_runtime: false }
    }

    pub fn exported() -> Self {
        Self::new("its results had been exported")
    }

    /// A forced stop that saves no files, for a runtime whose files are already saved or gone.
    pub fn forced(reason: &'static str) -> Self {
        Self { force: true, keep: Keep::NoneLeft, ..Self::new(reason) }
    }
}

impl Lifecycle {
    /// Stops the session and returns its final record. The request is stored first, so the stop
    /// goes on even if the future is dropped or this process dies.
    pub async fn stop(
        self: &Arc<Self>,
        session: &Session,
        request: StopRequest,
    ) -> Result<Session> {
        let record = async {
            self.sessions.update(&session.id, Durability::Synced, |session| {
                if session.phase() <= Phase::Ready {
                    session.ownership.set_spared(request.spare_runtime);
                    session.save_dir = Some(self.settings.save_dir.clone());
                }
                session.begin_stop(request.reason, request.force, request.keep);
            })
        };
        let must_release = request.force && !request.spare_runtime;
        let stored = if must_release { store::impatiently(record).await } else { record.await };
        let outcome = match stored {
            Ok(_) => self.until_ready_or_ended(&session.id).await,
            failed => failed,
        };
        let outcome = self.sessions.release_if_unrecorded(outcome, session, must_release).await?;
        // Write notebooks only after the release: their outputs are already on this machine, so the
        // runtime need not be billed meanwhile.
        if let Err(error) = self.runs.save_notebooks(&session.id).await {
            tracing::warn!(exception = %error, "cannot save a stopped session's notebooks yet");
        }
        if outcome.phase() != Phase::Ready {
            return Ok(outcome);
        }
        let mut why = match outcome.held_stop() {
            Some(held) => held.why.clone(),
            // Another caller used the session again, which cleared the reason for postponing the
            // stop.
            None => Error::new(Code::UnsavedFiles, "the session is in use again"),
        };
        if let Some(hold) = outcome.hold() {
            why = why.with("held_until", hold.until);
            // Ensure that a detached process retries the stop, in case no client stays open.
            self.scheduler.ensure_detached(Duration::ZERO);
        }
        Err(match outcome.rescue.saved {
            Some(saved) => why.with("saved", saved),
            None => why,
        })
    }

    /// Takes the session from `Saving` to `Stopping`, or back to `Ready`. It stays in `Saving` if a
    /// caller names other files to keep meanwhile.
    pub(super) async fn save(self: &Arc<Self>, id: &SessionId) -> Result<()> {
        let before = self.sessions.get(id)?;
        let Some(stop) = before.stop() else { return Ok(()) };
        let began_at = time::now();
        let keeps_the_same = |now: &Stop| now.keep == stop.keep;
        // Check the network before saving as well as after: if it returns midway, the save has
        // still failed for lack of it.
        let was_online = !stop.is_last_try || self.is_online(&before).await;
        let saved = tokio::select! {
            saved = self.save_everything(&before, stop) => saved,
            forced = self.until_forced(&before) => forced,
            changed = self.sessions.until(id, |it| !it.stop().is_some_and(keeps_the_same)) => return changed,
        };
        let is_unattended = stop.keep == Keep::WhatFits;
        let is_excused =
            saved.is_err() && is_unattended && !(was_online && self.is_online(&before).await);
        let decide = |session: &mut Session| {
            let Some(now) = session.stop().filter(|now| keeps_the_same(now)) else { return };
            match saved {
                Err(why) if !now.is_forced && (is_excused || !now.is_last_try) => {
                    let hold = self.next_hold(now, &why, began_at, is_excused);
                    session.hold_stop(why, hold);
                }
                saved => {
                    if let Err(why) = saved {
                        session.rescue.problem = Some(base::secret::scrub(why.message()));
                    }
                    session.begin_release();
                }
            }
        };
        match self.sessions.update(id, Durability::Synced, decide)?.phase() {
            Phase::Ready | Phase::Saving => Ok(()),
            _ => self.files.cancel_transfers(id),
        }
    }

    async fn save_everything(self: &Arc<Self>, session: &Session, stop: &Stop) -> Result<()> {
        let id = &session.id;
        let logs_and_exports = async {
            self.sessions.check_can_leave(id).await?;
            // Copying the logs shows which processes have ended, making their exports due. More may
            // end while files are downloaded, so repeat until there is nothing to download.
            loop {
                self.runs.copy_logs(id).await?;
                if !self.files.clone().finish_pulls(id).await? {
                    return Ok(());
                }
            }
        };
        let outcome: Result<()> = logs_and_exports.await;
        if self.is_forced(id)? {
            self.list_destroyed(session).await;
            return outcome;
        }
        // After a failure, a caller can fix the cause and retry. An unattended stop has no caller,
        // so it goes on to save what it can.
        if outcome.is_ok() || stop.keep == Keep::WhatFits {
            let brought = self.files.clone().save_for_stop(id).await;
            // Runs may have printed more while the files moved, so copy the logs again.
            let moved_files = self.sessions.get(id)?.rescue.saved != session.rescue.saved;
            let logs = if moved_files { self.runs.copy_logs(id).await } else { Ok(()) };
            return brought.and(outcome).and(logs);
        }
        outcome
    }

    fn is_forced(&self, id: &SessionId) -> Result<bool> {
        Ok(self.sessions.get(id)?.stop().is_some_and(|stop| stop.is_forced))
    }

    /// Returns once the stop has been forced and its few seconds of grace have passed.
    async fn until_forced(&self, session: &Session) -> Result<()> {
        while !self.is_forced(&session.id)? {
            tokio::time::sleep(FORCED_COPY / 10).await;
        }
        tokio::join!(tokio::time::sleep(FORCED_COPY), self.list_destroyed(session));
        let _ = tokio::time::timeout(FORCED_EXPORT, self.files.wait_for_pulls(&session.id)).await;
        Ok(())
    }

    async fn list_destroyed(&self, session: &Session) {
        if !session.has_files_at_stake() {
            return;
        }
        if !matches!(
            tokio::time::timeout(FORCED_LISTING, self.files.record_unsaved(session)).await,
            Ok(Ok(()))
        ) {
            let problem = "the runtime did not list its unsaved files in time".to_owned();
            let note = |it: &mut Session| it.rescue.problem = Some(problem);
            let _ = self.sessions.update(&session.id, Durability::Lazy, note);
        }
    }

    /// Whether the provider is reachable. If it is not, the runtime could not be released either.
    async fn is_online(&self, session: &Session) -> bool {
        self.sessions.look_up(session).await.is_ok()
    }

    /// The hold that follows a failed try, which began at `began_at`.
    fn next_hold(&self, stop: &Stop, why: &Error, began_at: Timestamp, is_excused: bool) -> Hold {
        let earlier_hold = stop.earlier_try.as_ref().and_then(|held| held.hold.as_ref());
        let (trigger, until) = (stop.trigger, time::from_now(self.settings.hold));
        if stop.keep != Keep::WhatFits {
            // A caller asked for this stop. Any earlier deadline is for `max_hours`, and stays.
            return earlier_hold.cloned().unwrap_or(Hold::for_caller(trigger, until));
        }
        let soon = time::from_now(RETRY_EVERY.min(self.settings.keepalive_interval));
        let now = time::now();
        // A try with a network may copy for an hour, which must not be mistaken for a sleep.
        let absent_until = if is_excused { now } else { began_at };
        let earlier = earlier_hold.filter(|hold| hold.is_last);
        // Do not retry early if the files exceeded the size limit or a caller cancelled the
        // transfer.
        let is_cause = |code: Code| why.detail("cause") == Some(&code.as_str().into());
        let may_pass = !is_cause(Code::UnsavedFiles) && !is_cause(Code::TransferCancelled);
        Hold {
            trigger,
            until: earlier.map_or(until, |hold| hold.delayed_end(absent_until, is_excused)),
            is_last: true,
            retry_at: (may_pass || is_excused).then_some(soon),
            tried_at: Some(now),
            is_excused,
        }
    }
}
