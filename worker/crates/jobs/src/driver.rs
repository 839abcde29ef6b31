//! A job's background task: carries out what the state machine decides, by way of sessions,
//! transfers and processes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Result, time};
use futures_util::future::{BoxFuture, OptionFuture};
use model::job::{Attempt, Cancel, Halt, Job, Stage};
use model::{Ending, Phase, Run, RunId, RunKind, Session, SessionId, Status};
use runs::{Pace, Progress, Watch};
use scheduler::{LeaderLock, Role, Task, TaskSource};
use store::{Changes, Durability, Tables};

use crate::folder::{Folder, Plan};
use crate::machine::{Action, ActionResult, Facts, Process, Runtime, Symptoms};
use crate::{Jobs, intake, on_session};

/// The longest single sleep. Timers pause while this machine sleeps, so check the clock often.
const LONGEST_NAP: Duration = Duration::from_secs(20);

/// Drives one job, in the process that holds the leader lock of the job's background task.
pub(crate) struct Driver {
    pub jobs: Arc<Jobs>,
    pub id: RunId,
    pub plan: Plan,
    pub folder: Folder,
}

impl TaskSource for Jobs {
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for Run { id, .. } in self.store.read(|tables| tables.open_jobs())? {
            let jobs = self.clone();
            tasks.push(Task::new(format!("job {id}"), async move |role| {
                jobs.compete_for(&id, role).await
            }));
        }
        Ok(tasks)
    }

    fn has_pending_work(&self, _age: Duration) -> Result<bool> {
        self.store.read(|tables| {
            let is_readable = |id: &RunId| tables.get::<Run>(id).is_ok();
            Ok(tables.open_job_ids()?.iter().any(is_readable))
        })
    }
}

impl Jobs {
    /// Competes for the job's background task until the job ends.
    async fn compete_for(self: &Arc<Self>, id: &RunId, role: Role) -> Result<()> {
        let mut watch = self.runs.watch(self.runs.get(id)?, Pace::Unwatched);
        let folder = Folder::of(&self.settings, id);
        let lock = LeaderLock::of(&self.settings, id);
        let compete = async {
            let driver = Driver {
                jobs: self.clone(),
                id: id.clone(),
                plan: folder.plan()?,
                folder: folder.clone(),
            };
            driver.leave_start_to_command().await?;
            let Plan { provider, owner, spec, .. } = &driver.plan;
            let is_able = || async {
                self.sessions.can_act_for(provider, owner).await
                    && self.settings.secrets_named(&spec.secrets).is_ok()
            };
            lock.run_as_leader(role, is_able, || driver.drive()).await
        };
        tokio::select! {
            biased;
            () = watch.complete() => lock.remove(),
            Err(error) = compete => return Err(error),
        }
        Ok(())
    }

    /// Whether any process is running this job's background task.
    pub fn is_driven(&self, id: &RunId) -> bool {
        LeaderLock::of(&self.settings, id).is_held()
    }

    /// Stores the request to cancel, which the job's background task carries out.
    pub fn cancel_job(&self, id: &RunId, how: Cancel) -> Result<()> {
        self.change_job(id, |job| {
            if job.stage != Stage::Ended {
                job.cancel = job.cancel.max(Some(how));
                // Retry at once, as the caller may have fixed the cause of the failure.
                job.retry.iter_mut().for_each(|retry| retry.retry_at = time::now());
            }
        })?;
        self.scheduler.wake();
        self.scheduler.ensure_detached(Duration::ZERO);
        Ok(())
    }

    /// Cancels a job and kills its program at once. Unlike a forced cancel, it gives the results
    /// as many tries as ever.
    pub fn kill_job(&self, id: &RunId) -> Result<()> {
        self.change_job(id, |job| {
            job.cancel.get_or_insert(Cancel::Gentle);
            if job.stage == Stage::Running {
                // As if its time to end had run out long ago.
                let terminated_at = Some(time::Timestamp::UNIX_EPOCH);
                job.halt = Some(Halt { terminated_at, killed_at: None });
            }
        })?;
        Ok(())
    }

    /// Keeps warnings with a job, so that every later status has them.
    pub fn add_warnings(&self, id: &RunId, warnings: &[String]) -> Result<()> {
        let add = |job: &mut Job| {
            for warning in warnings {
                if !job.results.warnings.contains(warning) {
                    job.results.warnings.push(warning.clone());
                }
            }
        };
        self.change_job(id, add).map(drop)
    }

    pub(crate) fn change_job(&self, id: &RunId, change: impl FnOnce(&mut Job)) -> Result<Run> {
        self.store.write(Durability::Synced, |tables| change_job(tables, id, change))
    }
}

impl Driver {
    /// Runs the job's state machine. Dropping the future at any point is as safe as a crash.
    async fn drive(&self) -> Result<Infallible> {
        let store = &self.jobs.store;
        let mut own_changes = store.changes(&self.id);
        let mut session_changes: Option<(SessionId, Changes)> = None;
        let mut process: Option<Watch> = None;
        let mut under_way: Option<(Action, BoxFuture<ActionResult>)> = None;
        loop {
            let run = self.jobs.runs.get(&self.id)?;
            let stored = self.job_in(&run)?;
            let session_id = stored.attempt().map(|attempt| &attempt.session_id);
            if session_id != session_changes.as_ref().map(|(id, _)| id) {
                session_changes = session_id.map(|id| (id.clone(), store.changes(id)));
            }
            let facts = self.facts(&stored, &mut process)?;
            if self.heed_alerts(&run, process.as_ref())? {
                continue;
            }
            let now = time::now();
            let mut job = stored.clone();
            crate::machine::advance(&mut job, &facts, now);
            if job != stored {
                // Advance the freshly read record, as a caller may have cancelled the job
                // meanwhile.
                let run = self.jobs.change_job(&self.id, |job| {
                    crate::machine::advance(job, &facts, now);
                    if job.stage == Stage::Ended {
                        self.warn_of_undelivered(job);
                    }
                })?;
                if run.is_complete() {
                    self.folder.tidy(&run);
                    tracing::info!(job = %self.id, status = ?run.state.status, "job ended");
                }
                continue;
            }
            let next = crate::machine::next(&job, &facts, now);
            if next.action != under_way.as_ref().map(|(action, _)| *action) {
                under_way =
                    next.action.map(|action| (action, Box::pin(self.perform(action, job)) as _));
            }
            let nap = next.wake_at.map_or(LONGEST_NAP, time::until).min(LONGEST_NAP);
            let finished = tokio::select! {
                Some(outcome) = OptionFuture::from(under_way.as_mut().map(|it| &mut it.1)) => Some(outcome),
                Some(()) = OptionFuture::from(session_changes.as_mut().map(|it| it.1.next())) => None,
                Some(()) = OptionFuture::from(process.as_mut().map(Watch::changed)) => None,
                () = own_changes.next() => None,
                () = tokio::time::sleep(nap) => None,
            };
            if let Some(outcome) = finished
                && let Some((action, _)) = under_way.take()
            {
                let record = |job: &mut Job| {
                    crate::machine::record(job, &facts, action, outcome, time::now())
                };
                self.jobs.change_job(&self.id, record)?;
            }
        }
    }

    fn warn_of_undelivered(&self, job: &mut Job) {
        for folder in self.folder.undelivered(job) {
            let place = folder.display();
            let warning = format!("Results that did not reach `output_dir` are in {place}.");
            job.results.warnings.push(warning);
        }
    }

    /// The install or set-up command that the job is running, if there is one.
    fn setup_step(&self, job: &Job, session: &Session) -> Result<Option<Run>> {
        if job.stage != Stage::Preparing {
            return Ok(None);
        }
        let prefix = self.request_id(job);
        let is_step = |run: &Run| run.request_id.as_ref().is_some_and(|id| id.starts_with(&prefix));
        Ok(self.jobs.runs.open_in(&session.id)?.into_iter().rfind(is_step))
    }

    /// Stores the job's new alerts, and whether one stops it. Returns whether anything changed.
    fn heed_alerts(&self, run: &Run, command: Option<&Watch>) -> Result<bool> {
        let job = self.job_in(run)?;
        let (Some(command), Some(session)) = (command, self.session(&job)?) else {
            return Ok(false);
        };
        let Progress { run: watched, quiet_for, .. } = command.progress();
        let may_be_reclaimed = session.loses_disk() || session.traits().ends_at.is_some();
        let symptoms = Symptoms {
            // Read from the store, as the state machine may see the command's end before this watch.
            alerts: self.jobs.runs.get(&watched.id)?.alerts,
            quiet_for,
            is_billed: session.ownership.is_ours() && self.jobs.sessions.is_billed(&session),
            can_be_lost: may_be_reclaimed && !job.is_foreground,
        };
        let now = time::now();
        let heed = |run: &mut Run| {
            if let RunKind::Job { job, .. } = &mut run.kind {
                crate::machine::heed(job, &mut run.alerts, &symptoms, now);
            }
        };
        let mut changed = run.clone();
        heed(&mut changed);
        if changed.alerts == run.alerts && changed.job() == run.job() {
            return Ok(false);
        }
        self.jobs.store.write(Durability::Synced, |tables| tables.update(&self.id, heed))?;
        Ok(true)
    }

    /// Gathers the state machine's inputs, and keeps `watch` pointed at the attempt's process or,
    /// before that, at the set-up step that is running.
    fn facts(&self, job: &Job, watch: &mut Option<Watch>) -> Result<Facts> {
        let Some(session) = self.session(job)? else {
            *watch = None;
            let detail = self.folder.intake().exists().then(|| intake::WAITING.into());
            return Ok(Facts { detail, ..Facts::default() });
        };
        let process = self.process(job)?;
        let watched = match &process {
            Some(process) => Some(process.clone()),
            None => self.setup_step(job, &session)?,
        };
        if watched.as_ref().map(|run| run.id.clone()) != watch.as_ref().map(|it| it.run().id) {
            // Copy the log at a slow pace, since no line of it is urgent.
            *watch = watched.map(|run| self.jobs.runs.watch(run, Pace::Cued(Vec::new())));
        }
        let setup = session.start_failure().and_then(|it| it.detail("run_id")?.as_str());
        let setup = setup.map(|id| self.jobs.runs.get(&id.into())).transpose()?;
        let detail = match watch.as_ref().and_then(|watch| watch.progress().error) {
            Some(_) => Some("its runtime does not answer, and has not been found gone".to_owned()),
            None if job.stage == Stage::Preparing => job.attempt().and_then(|it| it.step.clone()),
            None => (session.phase() < Phase::Ready).then(|| session.step.clone()),
        };
        let runtime = match job.session {
            Some(_) => on_session::runtime(job, &session),
            None => Runtime::of(&session, setup.as_ref()),
        };
        Ok(Facts { runtime, process: process.as_ref().map(Process::of), detail })
    }

    pub(crate) fn job(&self) -> Result<Job> {
        self.job_in(&self.jobs.runs.get(&self.id)?)
    }

    fn job_in(&self, run: &Run) -> Result<Job> {
        run.job().cloned().ok_or_else(|| Error::internal(format!("run {} is no job", self.id)))
    }

    pub(crate) fn session(&self, job: &Job) -> Result<Option<Session>> {
        let Some(attempt) = job.attempt() else { return Ok(None) };
        let session = self.jobs.sessions.get(&attempt.session_id)?;
        Ok(Some(if self.plan.area.is_some() {
            on_session::as_seen_by(job, session)
        } else {
            session
        }))
    }

    pub(crate) fn change_attempt(&self, change: impl FnOnce(&mut Attempt)) -> Result<()> {
        let change = |job: &mut Job| {
            if let Some(attempt) = job.attempts.last_mut() {
                change(attempt);
            }
        };
        self.jobs.change_job(&self.id, change).map(drop)
    }

    pub(crate) fn process(&self, job: &Job) -> Result<Option<Run>> {
        self.jobs.store.read(|tables| tables.run_by_request(&self.request_id(job)))
    }

    /// The `request_id` of the attempt's process. With it, a worker that takes the job over joins
    /// that process instead of starting another.
    pub(crate) fn request_id(&self, job: &Job) -> String {
        // Several jobs may share the caller's session, and each has only one attempt.
        match job.attempt().filter(|_| job.session.is_none()) {
            Some(attempt) => format!("job:{}", attempt.session_id),
            None => format!("job:{}", self.id),
        }
    }
}

/// Changes a job, and updates its run's general fields, such as status and hardware, to match.
pub(crate) fn change_job(
    tables: &Tables,
    id: &RunId,
    change: impl FnOnce(&mut Job),
) -> Result<Run> {
    tables.update(id, |run: &mut Run| {
        if run.is_complete() {
            return;
        }
        let RunKind::Job { job, .. } = &mut run.kind else { return };
        change(job);
        let (state, now) = (&mut run.state, time::now().as_millisecond());
        if let Some(hardware) = job.attempts.iter().rev().find_map(|it| it.hardware.as_ref()) {
            run.hardware.clone_from(hardware);
        }
        if job.attempts.iter().any(|attempt| attempt.run_id.is_some()) {
            state.status = Status::Running;
            state.started_at.get_or_insert(now);
        }
        if let Some(outcome) = job.outcome.clone().filter(|_| job.stage == Stage::Ended) {
            state.status = outcome.status;
            state.message = outcome.message;
            state.ending =
                Some(Ending { exit_code: outcome.exit_code, ..Ending::now(outcome.cause) });
            run.mark_complete();
            run.summary = tables.stored_summary_of(run).unwrap_or_default();
        }
    })
}
