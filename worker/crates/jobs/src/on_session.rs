//! A job on a session that the caller already has. The job works in a folder of its own there, and
//! leaves the session, its files and its other work as they are.

use agent_client::CallError;
use agent_client::operations::ReadDiskClock;
use base::{Code, Error, Result};
use model::job::{Cancel, Job};
use model::{Ownership, Phase, Run, Session, SessionId};
use runs::{Submission, Task};

use crate::Jobs;
use crate::driver::Driver;
use crate::machine::Runtime;

/// The folder, relative to `/content`, that holds all of a job's files on an existing session.
pub fn area_for(id: &str) -> String {
    format!("job-{id}")
}

/// A copy of the session in which only files changed since the job's own set-up count as unsaved.
/// This copy is never stored.
pub fn as_seen_by(job: &Job, mut session: Session) -> Session {
    if let Some(allocation) = session.allocation_mut() {
        allocation.baseline = job.attempt().and_then(|attempt| attempt.baseline);
    }
    if session.ownership.holds_earlier_work() {
        session.ownership = Ownership::Allocated;
    }
    session
}

/// The state machine's view of a session that the job runs on but does not own.
pub fn runtime(job: &Job, session: &Session) -> Runtime {
    let has_left = job.attempt().is_some_and(|attempt| attempt.has_left);
    Runtime {
        // `Saving` counts as ready, as a stop that cannot save the session's files is called off.
        is_ready: matches!(session.phase(), Phase::Ready | Phase::Saving),
        is_stopping: session.phase() >= Phase::Stopping,
        is_released: has_left || session.phase() == Phase::Ended,
        ..Runtime::of(session, None)
    }
}

impl Jobs {
    /// The oldest job that runs on this session without owning it.
    pub fn job_on(&self, session: &SessionId) -> Result<Option<Run>> {
        let is_on = |run: &Run| run.job().is_some_and(|it| it.session.as_ref() == Some(session));
        Ok(self.store.read(|tables| tables.open_jobs())?.into_iter().find(is_on))
    }
}

pub fn check_usable(session: &Session, has_secrets: bool) -> Result<()> {
    if let Some(job) = &session.job {
        let message =
            format!("session `{}` belongs to job {job}, which will release it", session.name);
        return Err(Error::invalid(message).with("argument", "session"));
    }
    if has_secrets && session.traits().is_untrusted {
        let message = "secrets are never sent to a server whose URL was only given as an argument";
        return Err(Error::new(Code::SecretNotAvailable, message)
            .with_hint("Name the server in COLAB_MCP_JUPYTER_URL."));
    }
    Ok(())
}

impl Driver {
    /// Records when the job's set-up ended, so that files changed later count as its results. The
    /// session's own baseline time must not move, or its stop would overlook files of earlier work.
    pub(crate) async fn mark_own_baseline(&self, session: &Session) -> Result<()> {
        let clock = self.jobs.sessions.agent(&session.id).call(&ReadDiskClock {}).await;
        let at = clock.map_err(CallError::into_cause)?.at;
        self.change_attempt(|attempt| attempt.baseline = Some(at))
    }

    /// Cleans up after the job on the caller's session, instead of releasing the runtime.
    pub(crate) async fn leave(&self, job: &Job, session: &Session) -> Result<()> {
        let is_gone = model::usable(session.clone()).is_err() || session.phase() >= Phase::Stopping;
        if !is_gone && let Err(error) = self.clear_away(job, session).await {
            if job.cancel != Some(Cancel::Forced) {
                return Err(error);
            }
            self.warn([format!("Its program may still be running: {}.", error.message())])?;
        }
        self.change_attempt(|attempt| attempt.has_left = true)
    }

    /// Ends the job's processes, and deletes its folders unless they hold the only copy of a file.
    /// Otherwise stopping the session would download the same results a second time.
    async fn clear_away(&self, job: &Job, session: &Session) -> Result<()> {
        self.end_kernel(session).await?;
        self.kill_processes(session).await?;
        let Some(area) = self.plan.area.as_ref().filter(|_| job.has_all_home()) else {
            return Ok(());
        };
        let argv = ["rm", "-rf", "--", area.as_str()].map(str::to_owned).into();
        let task = Task::Process { argv, environment: Default::default() };
        let submission = Submission { cwd: Some("/content".to_owned()), ..Submission::new(task) };
        self.start_once(job, session, "removing the job's folder", submission)?.complete().await;
        Ok(())
    }
}
