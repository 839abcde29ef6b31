//! Advances a session through its stored phases, from whichever it is in.
//!
//! A request to start or stop only changes the stored record. Whichever process holds the session's
//! lifecycle lock does the work, so the work survives the death of any one process.

use std::sync::Arc;
use std::time::Duration;

use agent_client::operations::MakeFolder;
use base::{Code, Error, Result};
use model::{Phase, Session, SessionId};
use scheduler::unless_suspended;
use store::Durability;

use super::Lifecycle;

/// How often to retry a session's lifecycle lock while another task or process holds it.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Who is driving a session to its next phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initiator {
    /// A caller is asking now, so a runtime may be allocated.
    Caller,
    /// A background task is finishing what a dead process began. It never requests a new runtime.
    BackgroundTask,
}

impl Lifecycle {
    /// Waits until the session is ready or ended, doing the work if nobody is.
    /// Dropping the future ends only the wait.
    pub async fn until_ready_or_ended(self: &Arc<Self>, id: &SessionId) -> Result<Session> {
        let mut changes = self.store.changes(id);
        loop {
            let session = self.sessions.get(id)?;
            if matches!(session.phase(), Phase::Ready | Phase::Ended) {
                return Ok(session);
            }
            let Some(lock) = self.sessions.try_lifecycle(id)? else {
                changes.within(LOOK_EVERY).await;
                continue;
            };
            let (lifecycle, id) = (self.clone(), id.clone());
            // Deliberately detached: the task ends by itself, and must finish even if the caller is
            // dropped.
            let task = tokio::spawn(async move {
                let carry_on = async {
                    let _lock = lock;
                    lifecycle.carry_on(&id, Initiator::Caller).await
                };
                unless_suspended(carry_on).await.unwrap_or(Ok(()))
            });
            task.await.map_err(Error::internal)??;
        }
    }

    /// Advances the session until it is ready or ended. The caller holds the lifecycle lock. After
    /// an error the session is still tracked, in a phase that can be tried again.
    pub(super) async fn carry_on(
        self: &Arc<Self>,
        id: &SessionId,
        initiator: Initiator,
    ) -> Result<()> {
        loop {
            let session = self.sessions.get(id)?;
            let step = async {
                match session.phase() {
                    Phase::Allocating => self.sessions.allocate(session.clone()).await,
                    Phase::Connecting => self.sessions.agent(&session.id).make_contact().await,
                    _ => self.set_up(&session).await,
                }
            };
            let outcome = match session.phase() {
                Phase::Ready | Phase::Ended => return Ok(()),
                Phase::Allocating
                    if initiator == Initiator::BackgroundTask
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
                    stopped = self.sessions.until(id, |it| it.phase() > Phase::Ready) => stopped,
                },
            };
            match outcome {
                Ok(()) => {}
                // Do not fail the session, so that a repeated start reuses the same allocation key.
                Err(error) if error.code() == Code::AllocationUnknown => return Err(error),
                // A locked database says nothing about the session, so do not fail it.
                Err(error) if error.code() == Code::StoreLocked => return Err(error),
                // Keep the place in the provider's queue, even if this process cannot reach it.
                Err(error) if self.may_be_queued(&session, &error)? => return Err(error),
                // Another process may have the sign-in or the secrets that this one lacks.
                Err(error) if initiator == Initiator::BackgroundTask && is_ours(&error) => {
                    return Err(error);
                }
                // Leave a job's session to be retried by the job, which has its own time limit.
                Err(error) if session.job.is_some() && self.may_recover(&session, &error).await => {
                    return Err(error);
                }
                Err(error) => self.give_up(id, error)?,
            }
        }
    }

    /// Whether a failed start is worth retrying: this machine's disk was full, or the session has
    /// its runtime and only this process's settings or network were at fault.
    async fn may_recover(&self, session: &Session, error: &Error) -> bool {
        let is_unanswered = providers::was_not_reached(error)
            || matches!(error.code(), Code::NotSubmitted | Code::OutcomeUnknown);
        match session.phase() {
            _ if error.is_disk_full() => true,
            Phase::SettingUp => is_ours(error) || is_unanswered,
            Phase::Connecting => {
                is_ours(error) || (is_unanswered && self.sessions.look_up(session).await.is_err())
            }
            _ => false,
        }
    }

    fn may_be_queued(&self, session: &Session, error: &Error) -> Result<bool> {
        if !providers::was_not_reached(error) && error.code() != Code::AccountMismatch {
            return Ok(false);
        }
        let intents = self.store.read(|tables| tables.intents())?;
        let has_asked = intents.iter().any(|intent| intent.session_id == session.id);
        Ok(self.sessions.provider(&session.provider)?.queue().is_some()
            && (has_asked || session.runtime().is_some()))
    }

    pub(super) fn give_up(&self, id: &SessionId, error: Error) -> Result<()> {
        self.sessions.update(id, Durability::Synced, |session| session.fail_start(error)).map(drop)
    }

    /// Takes the session from `SettingUp` to `Ready`.
    async fn set_up(&self, session: &Session) -> Result<()> {
        let spec = &session.spec;
        if let Some(workdir) = &spec.workdir {
            let make = MakeFolder { path: workdir.clone() };
            self.sessions.agent(&session.id).call(&make).await?;
        }
        self.runs.run_setup(session).await?;
        let has_setup = !spec.packages.is_empty() || !spec.setup.is_empty();
        if has_setup && session.ownership.is_ours() && session.loses_disk() && session.job.is_none()
        {
            self.files.mark_baseline(session).await?;
        }
        let session =
            self.sessions.update(&session.id, Durability::Synced, Session::become_ready)?;
        tracing::info!(session = session.name, endpoint = session.endpoint(), "session ready");
        Ok(())
    }

    async fn finish_stop(&self, session: &Session) -> Result<()> {
        let was_active = self.sessions.release(&session.id).await?;
        let why = Error::new(Code::AssignmentGone, "its session was stopped");
        self.runs.end_runs(&session.id, &why)?;
        let options = self.sessions.options_without_token(session);
        let session = self.sessions.update(&session.id, Durability::Synced, |session| {
            session.end(was_active);
            session.spec.options = options;
        })?;
        tracing::info!(session = session.name, reason = session.end_reason(), "session ended");
        self.files.forget(&session.id);
        self.scheduler.wake();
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
