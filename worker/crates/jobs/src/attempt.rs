//! The actions that give a job a runtime, run its program there, and give the runtime back.

use std::path::Path;
use std::time::Duration;

use agent_client::operations::{JobProgram, MakeFolder};
use base::roots::Roots;
use base::{Code, Error, Result, time};
use model::job::{Job, Stage};
use model::{Run, Session, SessionSpec, Start};
use runs::{Pace, Signal, Submission, Task, Watch};
use sessions::{SessionFiles, StopRequest};
use store::{Durability, Store, Tables};
use sync::{Digests, Direction, Filter, Meter, Mode, Report, Request};

use crate::checkpoints::Program;
use crate::data::Destination;
use crate::driver::{Driver, change_job};
use crate::environment::{SENDING_DATA, StepError, StepResult};
use crate::machine::{Action, ActionResult};
use crate::restore::Cleared;
use crate::{Foreground, command, folder};

/// How often a queued job rechecks for a free runtime slot. The process driving an older queued job
/// may die, which lets this job go first but changes nothing in the store.
const LOOK_FOR_A_SLOT: Duration = Duration::from_secs(10);

impl Driver {
    pub(crate) async fn perform(&self, action: Action, job: Job) -> ActionResult {
        let error = match self.attempt(action, &job).await {
            Ok(outcome) => return outcome,
            Err(error) => error,
        };
        tracing::debug!(job = %self.id, ?action, exception = %error, "a job's step failed");
        let message = base::secret::scrub(error.message());
        if error.code() == Code::TransferCancelled {
            return ActionResult::Cancelled(message);
        }
        let Ok(Some(session)) = self.session(&job) else { return ActionResult::Failed(message) };
        // Ask the provider, as only its list of runtimes tells a lost runtime from a lost network.
        match self.jobs.sessions.look_up(&session).await {
            Err(_) => ActionResult::Excused(message),
            Ok(_) if made_progress(&error) => ActionResult::Progressed(message),
            Ok(_) => ActionResult::Failed(message),
        }
    }

    /// Performs one action. An `Err` is a failure that the loss of the runtime might explain.
    async fn attempt(&self, action: Action, job: &Job) -> Result<ActionResult> {
        let session = || self.session(job)?.ok_or_else(|| Error::internal("it has no attempt"));
        match action {
            Action::Admit => match self.finish_intake().await? {
                true => self.admit().await?,
                false => return Ok(ActionResult::Failed("its files were not copied".to_owned())),
            },
            Action::Start => drop(self.jobs.lifecycle.until_ready_or_ended(&session()?.id).await?),
            Action::Prepare => match self.prepare(job, &session()?).await {
                Ok(()) => {}
                Err(StepError::Passing(error)) => return Err(error),
                Err(StepError::Final(result)) => return Ok(result),
            },
            Action::Launch => self.launch(job, &session()?).await?,
            Action::Checkpoint => {
                if let Some(why) = self.take_checkpoint(&session()?).await? {
                    return Ok(ActionResult::Failed(base::secret::scrub(&why)));
                }
            }
            Action::Terminate => {
                // Snapshot the checkpoint first: only while the program runs can we see whether its
                // files are complete.
                let _ = self.freeze(&session()?, Program::Running).await;
                if let Some(mut watch) = self.watch(job)? {
                    self.jobs.runs.ask_to_stop(&mut watch).await?;
                }
            }
            // A cell can only be interrupted, so it is the kernel that is killed.
            Action::Kill if job.notebook.is_some() && job.is_foreground => {
                self.end_kernel(&session()?).await?
            }
            Action::Kill if job.notebook.is_some() => self.kill_processes(&session()?).await?,
            Action::Kill => self.kill(job).await?,
            Action::Save => self.save(job, &session()?).await?,
            Action::Release => {
                // If the runtime was lost, the `Save` action never ran, so copy what we already
                // have to `output_dir`. Any failure becomes a warning when the job ends.
                let _ = (self.deliver_new_checkpoint(), self.deliver_logs());
                if job.session.is_some() {
                    self.leave(job, &session()?).await?;
                } else {
                    let request = StopRequest::forced("its job was done with it");
                    self.jobs.lifecycle.stop(&session()?, request).await?;
                }
            }
        }
        Ok(ActionResult::Done)
    }

    /// Waits for a free runtime slot, then stores a new attempt together with its session.
    async fn admit(&self) -> Result<()> {
        let (sessions, plan) = (&self.jobs.sessions, &self.plan);
        if let Some(session) = &self.job()?.session {
            return self
                .jobs
                .change_job(&self.id, |job| crate::machine::admit(job, session))
                .map(drop);
        }
        let mut changes = sessions.store.changes(Store::ANY);
        loop {
            if sessions.store.read(|tables| self.has_slot(tables))? {
                // Do not request a runtime that this process lacks the secrets or sign-in to use.
                self.jobs.settings.secrets_named(&plan.spec.secrets)?;
                sessions.check_owner(&plan.provider, &plan.owner).await?;
                let run = self.jobs.runs.get(&self.id)?;
                let (provider, owner) = (plan.provider.clone(), plan.owner.clone());
                // The job enforces `max_time` itself. The session gets the remaining time only so
                // that its status can show an expiry.
                let job = self.job()?;
                let left = job
                    .limits
                    .max_time
                    .saturating_sub(crate::machine::time_used(&job, time::now()));
                let spec = SessionSpec { max_time: Some(left), ..plan.spec.clone() };
                let new = Session::new(run.session, provider, owner, run.project, spec);
                let start = Start { is_reported: true, ..Start::default() };
                let session = Session { job: Some(self.id.clone()), start, ..new };
                let admitted = sessions.store.write(Durability::Synced, |tables| {
                    if !self.has_slot(tables)? {
                        return Ok(false);
                    }
                    tables.insert(&session)?;
                    change_job(tables, &self.id, |job| crate::machine::admit(job, &session.id))
                        .map(|_| true)
                })?;
                if admitted {
                    return Ok(());
                }
            }
            changes.within(LOOK_FOR_A_SLOT).await;
        }
    }

    /// Whether a runtime slot remains for this job once every older, ready job has taken one.
    fn has_slot(&self, tables: &Tables) -> Result<bool> {
        if self.plan.foreground.is_some() {
            return Ok(true);
        }
        let free = self.jobs.settings.max_runtimes.saturating_sub(tables.job_runtimes()?);
        if free == 0 {
            return Ok(false);
        }
        let is_ready = |run: &&Run| {
            let wants = |job: &Job| {
                let is_due = job.refused.as_ref().is_none_or(|it| it.retry_at <= time::now());
                let is_between = job.stage == Stage::Releasing && job.outcome.is_none();
                let is_next = (job.stage == Stage::Queued || is_between) && job.session.is_none();
                is_next && job.retry.is_none() && is_due
            };
            run.job().is_some_and(wants) && self.jobs.is_driven(&run.id)
        };
        let open = tables.open_jobs()?;
        Ok(open.iter().take_while(|run| run.id != self.id).filter(is_ready).count() < free)
    }

    async fn prepare(&self, job: &Job, session: &Session) -> StepResult {
        if self.plan.is_in_place() {
            return Ok(());
        }
        let has_source = job.attempt().is_some_and(|attempt| attempt.has_source);
        // With no set to restore, a second clearing would take the source's own files for good.
        let cleared = match job.is_foreground || (has_source && job.checkpoint.is_none()) {
            true => Cleared::default(),
            false => self.clear_checkpoints(job, session).await?,
        };
        if !has_source {
            self.send_source(job, session, &cleared).await?;
        }
        self.note_step((!job.data.is_empty()).then_some(SENDING_DATA))?;
        // A build could take a folder of data for one of the project's packages, so the data waits
        // in the store until the install has ended.
        let may_build = job.declared.is_some() || !self.plan.project.packages.is_empty();
        let first_stop = if may_build { Destination::Store } else { Destination::JobFolder };
        tokio::try_join!(self.install(job, session), self.send_data(job, session, first_stop))?;
        if may_build {
            self.send_data(job, session, Destination::JobFolder).await?;
        }
        self.run_setup(session).await?;
        self.note_step(None)?;
        if let Some(set) = &cleared.set {
            // The set-up commands may have written files that match `checkpoints`. Delete them, so
            // that they do not mix with the checkpoint being restored.
            if !self.plan.project.setup.is_empty() && !self.plan.usual_checkpoints {
                self.clear_checkpoints(&self.job()?, session).await?;
            }
            self.restore(session, set).await?;
        }
        self.start_kernel(session).await?;
        Ok(self.mark_baseline(job, session).await?)
    }

    async fn send_source(&self, job: &Job, session: &Session, cleared: &Cleared) -> Result<()> {
        if job.session.is_some() {
            self.ask(session, &MakeFolder { path: self.plan.workdir() }).await?;
        }
        if self.plan.has_source {
            let not_places = self.withheld_from_source(session, cleared);
            let filter = Filter { not_places, ..Filter::default() };
            let sent = self.push(session, &self.folder.source(), filter).await?;
            if job.is_foreground {
                folder::write(&self.folder.sent(), &sent)?;
            }
        }
        let project = &self.plan.project;
        if job.declared.is_some() || !project.packages.is_empty() || !project.setup.is_empty() {
            self.change_attempt(|attempt| attempt.has_source = true)?;
        }
        Ok(())
    }

    /// Records the time after which changed files count as results. On a disk that outlives its
    /// runtime the first attempt's time is reused, so that earlier attempts' files still count.
    async fn mark_baseline(&self, job: &Job, session: &Session) -> Result<()> {
        if self.plan.area.is_some() {
            return self.mark_own_baseline(session).await;
        }
        let sessions = &self.jobs.sessions;
        let first_to_run = job.attempts.iter().find(|attempt| attempt.run_id.is_some());
        match first_to_run.filter(|_| !session.loses_disk()) {
            Some(first) => {
                let baseline =
                    sessions.get(&first.session_id)?.allocation().and_then(|it| it.baseline);
                sessions.store.update_allocation(&session.id, Durability::Synced, |it| {
                    it.baseline = baseline
                })?;
                Ok(())
            }
            None => self.jobs.transfers.mark_baseline(session).await,
        }
    }

    pub(crate) async fn push(
        &self,
        session: &Session,
        folder: &Path,
        filter: Filter,
    ) -> Result<Digests> {
        let may_be_empty = !filter.not_places.is_empty();
        match self.transfer(session, Direction::Push, folder, &self.plan.workdir(), filter).await {
            Err(error) if error.code() == Code::EmptySelection && may_be_empty => {
                Ok(Digests::new())
            }
            outcome => outcome.map(|report| report.digests()),
        }
    }

    /// Copies files between the runtime and one of the job's private local folders. Fails if any
    /// file is not copied.
    pub(crate) async fn transfer(
        &self,
        session: &Session,
        direction: Direction,
        local: &Path,
        remote: &str,
        filter: Filter,
    ) -> Result<Report> {
        let report = self.copy(session, direction, local, remote, filter).await?;
        match report.left.iter().find(|(_, why)| why.is_failure() || why.is_conflict()) {
            Some((path, why)) => {
                let message = format!("{path:?} cannot be moved: {}", serde_json::json!(why));
                Err(Error::new(Code::TransferIncomplete, message))
            }
            None => Ok(report),
        }
    }

    /// Like [`Self::transfer`], but a file that was not copied is only listed in the report.
    pub(crate) async fn copy(
        &self,
        session: &Session,
        direction: Direction,
        local: &Path,
        remote: &str,
        filter: Filter,
    ) -> Result<Report> {
        let request = self.copy_request(session, direction, local, remote, filter)?;
        Ok(self.jobs.transfers.transfer(session, &request, &Meter::default()).await?.report)
    }

    pub(crate) fn copy_request(
        &self,
        session: &Session,
        direction: Direction,
        local: &Path,
        remote: &str,
        filter: Filter,
    ) -> Result<Request> {
        let kind = (direction, Mode::Copy);
        let whole = self.jobs.transfers.transfer_request(
            session,
            kind,
            local,
            remote,
            Roots::anywhere(),
        )?;
        // Copy empty folders only for the source: a program could mistake an empty checkpoint
        // folder for its newest save.
        let (empty_folders, state) = (local == self.folder.source(), self.folder.sync_state());
        Ok(Request { filter, state, overwrite: true, empty_folders, ..whole })
    }

    async fn launch(&self, job: &Job, session: &Session) -> Result<()> {
        let ends_at = session.traits().ends_at;
        let stop_at = job.attempt().and_then(|attempt| crate::machine::stop_at(attempt, ends_at));
        let stop_in = stop_at.map(|at| time::until(at).as_secs_f64());
        let argv = match job.declared.as_ref().and_then(|declared| declared.script.as_ref()) {
            Some(script) => command::without_uv_run(&self.plan.argv, script),
            None => self.plan.argv.clone(),
        };
        let task = match &self.plan.foreground {
            Some(Foreground::Script(source)) => {
                Task::Script { argv, source: source.clone(), environment: Default::default() }
            }
            _ => Task::Process { argv, environment: self.variables(job, session) },
        };
        let submission = self.as_part_of_job(Submission {
            job_program: Some(JobProgram { stop_in }),
            request_id: Some(self.request_id(job)),
            label: Some(format!("attempt {} of job {}", job.attempts.len(), self.id)),
            venv: self.environment(job),
            ..Submission::new(task)
        })?;
        let mut watch = match &self.plan.project.notebook {
            Some(notebook) => self.start_notebook(job, session, notebook, submission)?,
            None => self.jobs.runs.start(session, submission, Pace::Steady)?,
        };
        watch.until(|now| now.is_confirmed()).await;
        let run = watch.run();
        match run.state.never_started() {
            true => Err(Error::new(Code::NotSubmitted, run.state.message.unwrap_or_default())),
            false => Ok(()),
        }
    }

    pub(crate) async fn kill(&self, job: &Job) -> Result<()> {
        match self.watch(job)? {
            Some(mut watch) => self.jobs.runs.signal(&mut watch, Signal::Kill).await.map(drop),
            None => Ok(()),
        }
    }

    pub(crate) fn watch(&self, job: &Job) -> Result<Option<Watch>> {
        Ok(self.process(job)?.map(|run| self.jobs.runs.watch(run, Pace::Steady)))
    }
}

fn made_progress(error: &Error) -> bool {
    error.code() == Code::TransferFailed
        && error.detail("chunks_completed").is_some_and(|count| *count != 0)
}
