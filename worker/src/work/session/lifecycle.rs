//! Carries a session through its stored phases, from wherever it stands.
//!
//! A start or a stop is only a change to the record. The work is done by
//! whoever holds the session's lifecycle lock, so it survives any one process.

use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result, files, time};
use store::{Durability, Keep, Phase, Session};

use crate::work::Work;
use crate::work::suspension::unless_suspended;

/// How often to see whether whoever was changing a session has let go of it.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mandate {
    /// A caller is asking now, so a runtime may be allocated.
    Asked,
    /// Finishing what a dead process began, which never starts a new bill.
    Resumed,
}

impl Work {
    /// Waits until the session is ready or ended, doing the work if nobody is.
    /// Dropping the future ends only the wait.
    pub async fn settled(self: &Arc<Self>, id: &str) -> Result<Session> {
        let mut changes = self.sessions.store.changes(id);
        loop {
            let session = self.sessions.get(id)?;
            if matches!(session.phase, Phase::Ready | Phase::Ended) {
                return Ok(session);
            }
            let Some(lock) = self.sessions.try_lifecycle(id)? else {
                changes.within(LOOK_EVERY).await;
                continue;
            };
            let (work, id) = (self.clone(), id.to_owned());
            // Deliberately detached: it ends by itself, and must outlast the caller.
            let task = tokio::spawn(async move {
                let carry_on = async {
                    let _lock = lock;
                    work.carry_on(&id, Mandate::Asked).await
                };
                unless_suspended(carry_on).await.unwrap_or(Ok(()))
            });
            task.await.map_err(Error::internal)??;
        }
    }

    /// The caller holds the lifecycle lock. After an error the session is still
    /// tracked, in a phase that can be tried again.
    pub(in crate::work) async fn carry_on(
        self: &Arc<Self>,
        id: &str,
        mandate: Mandate,
    ) -> Result<()> {
        loop {
            let session = self.sessions.get(id)?;
            let step = async {
                match session.phase {
                    Phase::Allocating => self.sessions.allocate(session.clone()).await,
                    Phase::Connecting => self.agents.of(&session.id).make_contact().await,
                    _ => self.set_up(&session).await,
                }
            };
            let outcome = match session.phase {
                Phase::Ready | Phase::Ended => return Ok(()),
                Phase::Allocating
                    if mandate == Mandate::Resumed
                        && !self.sessions.is_queued(&session).await? =>
                {
                    return Ok(());
                }
                Phase::Saving => {
                    Box::pin(self.save(id)).await?;
                    continue;
                }
                Phase::Stopping => return self.finish_stop(&session).await,
                _ => tokio::select! {
                    outcome = step => outcome,
                    stopped = self.until(id, |it| it.phase > Phase::Ready) => stopped,
                },
            };
            match outcome {
                Ok(()) => {}
                // Kept, so that a repeat asks under the same key.
                Err(error) if error.code() == Code::AllocationUnknown => return Err(error),
                // A place in a queue is not given up because this process cannot reach it.
                Err(error) if self.may_be_queued(&session, &error)? => return Err(error),
                // Another process may have the sign-in or the secrets that this one lacks.
                Err(error) if mandate == Mandate::Resumed && is_ours(&error) => return Err(error),
                // A job tries again, and has limits of its own.
                Err(error) if session.job.is_some() && self.may_recover(&session, &error).await => {
                    return Err(error);
                }
                Err(error) => self.give_up(id, error)?,
            }
        }
    }

    /// Whether a start failed only for this machine's disk or, once it has its runtime, for this
    /// process's settings or network.
    async fn may_recover(&self, session: &Session, error: &Error) -> bool {
        let is_unheard = providers::was_not_reached(error)
            || matches!(error.code(), Code::NotSubmitted | Code::OutcomeUnknown);
        match session.phase {
            _ if error.is_disk_full() => true,
            Phase::SettingUp => is_ours(error) || is_unheard,
            Phase::Connecting => {
                is_ours(error) || (is_unheard && self.sessions.look_up(session).await.is_err())
            }
            _ => false,
        }
    }

    fn may_be_queued(&self, session: &Session, error: &Error) -> Result<bool> {
        if !providers::was_not_reached(error) && error.code() != Code::AccountMismatch {
            return Ok(false);
        }
        let intents = self.sessions.store.read(|tables| tables.intents())?;
        let has_asked = intents.iter().any(|intent| intent.session_id == session.id);
        Ok(self.sessions.provider(&session.provider)?.has_queue()
            && (has_asked || session.runtime.is_some()))
    }

    pub(in crate::work) fn give_up(&self, id: &str, error: Error) -> Result<()> {
        let give_up = |session: &mut Session| {
            if session.phase < Phase::Ready {
                // We did not allocate an attached runtime, so our failure is no reason to end it.
                session.spare_runtime = session.wish.attach.is_some();
                session.failure = Some(error);
                session.begin_stop("its start failed", true, Keep::NoneLeft);
            }
        };
        self.sessions.update(id, Durability::Synced, give_up).map(drop)
    }

    /// Waits until the stored session is as `reached` wants it.
    pub(in crate::work) async fn until(
        &self,
        id: &str,
        reached: impl Fn(&Session) -> bool,
    ) -> Result<()> {
        let mut changes = self.sessions.store.changes(id);
        while !reached(&self.sessions.get(id)?) {
            changes.next().await;
        }
        Ok(())
    }

    async fn finish_stop(&self, session: &Session) -> Result<()> {
        let was_active = self.sessions.release(&session.id, &self.agents).await?;
        let why = Error::new(Code::AssignmentGone, "its session was stopped");
        for run in self.sessions.store.read(|tables| tables.open_runs(&session.id))? {
            self.runs.close(run, &why)?;
        }
        let session = self.sessions.update(&session.id, Durability::Synced, |session| {
            session.advance(Phase::Ended, "stopped");
            session.ended_at = Some(time::now());
            session.was_active = was_active;
            session.forget_tokens();
        })?;
        tracing::info!(session = session.name, reason = session.end_reason, "session ended");
        let _ = files::remove(&self.receipts_of(&session.id));
        self.wake_duties();
        Ok(())
    }
}

/// Whether the fault lies with this process's settings, and not with the session.
fn is_ours(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::SecretNotAvailable
            | Code::NotSignedIn
            | Code::SignInRevoked
            | Code::SignInFailed
            | Code::AccountMismatch
    )
}
