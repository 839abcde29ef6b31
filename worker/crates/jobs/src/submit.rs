//! Submits a job: validates the request, snapshots its source, and stores it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result, Settings, files};
use model::job::{Job, Limits, Results};
use model::{AlertKind, Owner, Run, RunId, Session, SessionSpec};
use runs::notebooks::Parameters;
use runs::{Submission, Task};
use serde::Serialize;
use store::Durability;
use sync::Filter;
use sync::local::Snapshot;
use tokio::task::{JoinHandle, block_in_place};

use crate::folder::{self, Folder, Plan};
use crate::intake::{Copied, Inherited, Intake, SUBMITTING, WAITING};
use crate::project::{self, Notebook, Project};
use crate::{Foreground, Jobs, data, on_session};

/// Two requests that are the same as JSON are the same job. Stored digests depend on this
/// very JSON, so a new key may appear only where it has a value.
#[derive(Default, Serialize)]
pub struct JobRequest {
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub source: Option<PathBuf>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_gitignore: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include_ignored: Vec<String>,
    pub checkpoints: Vec<String>,
    /// `checkpoints` was omitted rather than empty. The request's hash ignores this difference.
    #[serde(skip)]
    pub usual_checkpoints: bool,
    pub artifacts: Vec<String>,
    pub output_dir: Option<PathBuf>,
    pub checkpoint_every: Duration,
    pub resume_from: Option<RunId>,
    pub max_restarts: usize,
    pub max_time: Duration,
    pub provider: String,
    #[serde(rename = "wish")]
    pub spec: SessionSpec,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_install: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<PathBuf>,
    /// A notebook to run in place of `argv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notebook: Option<PathBuf>,
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub parameters: Parameters,
    /// The name of the caller's session to run on, in place of runtimes from `provider`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The kinds of alert that stop the job. An empty list also turns off the default stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_on: Option<Vec<AlertKind>>,
    #[serde(skip)]
    pub foreground: Option<Foreground>,
    #[serde(skip)]
    pub request_id: Option<String>,
    #[serde(skip)]
    pub label: Option<String>,
    #[serde(skip)]
    pub roots: Roots,
}

impl JobRequest {
    /// Builds the submission used to create the job's run record and to detect repeats. It is never
    /// sent to a runtime; each attempt builds its own.
    fn submission(&self, settings: &Settings) -> Result<Submission> {
        let identity = serde_json::to_value(self).map_err(|it| Error::invalid(it.to_string()))?;
        let task = Task::Process { argv: self.argv.clone(), environment: self.environment.clone() };
        Ok(Submission {
            identity: Some(identity),
            request_id: self.request_id.clone(),
            label: self.label.clone(),
            secrets: settings.secrets_named(&self.spec.secrets)?,
            ..Submission::new(task)
        })
    }
}

pub struct Submitted {
    pub run: Run,
    /// The report on the source's snapshot. Unset if the request is a repeat, has no source, or is
    /// still being copied.
    pub snapshot: Option<Snapshot>,
    pub is_copying: bool,
}

/// A job whose files are being copied, and which is not stored yet. Dropping it submits nothing.
pub struct Draft {
    jobs: Arc<Jobs>,
    run: Run,
    submission: Submission,
    /// Held for as long as this draft owns the job's folder.
    lock: Option<FileLock>,
    /// The task that copies the files. Once it has ended, its result is in `outcome`.
    copying: Option<JoinHandle<Result<Copied>>>,
    outcome: Option<Result<Copied>>,
}

impl Draft {
    /// Waits for the copying to end. Cancel-safe.
    pub async fn copied(&mut self) {
        if let Some(copying) = &mut self.copying {
            self.outcome = Some(copying.await.map_err(Error::internal).flatten());
            self.copying = None;
        }
    }

    /// Stores the job. If its files are still being copied, that goes on in the background.
    pub fn submit(mut self) -> Result<Submitted> {
        let (jobs, mut run, mut snapshot) = (self.jobs.clone(), self.run.clone(), None);
        if let Some(copied) = self.outcome.take().transpose()? {
            snapshot = run.job_mut().and_then(|job| copied.record_in(job));
            files::remove(&Folder::of(&jobs.settings, &run.id).intake())?;
        } else if let Some(job) = run.job_mut() {
            job.detail = Some(WAITING.to_owned());
        }
        let is_repeat = jobs.store.write(Durability::Synced, |tables| {
            if let Some(id) = &run.request_id
                && tables.run_by_request(id)?.is_some()
            {
                return Ok(true);
            }
            tables.insert(&run).map(|()| false)
        })?;
        if is_repeat {
            let run = jobs.runs.repeated(&self.submission, None)?.unwrap_or(run);
            return Ok(Submitted { run, snapshot: None, is_copying: false });
        }
        let is_copying = self.copying.is_some();
        match (self.lock.take(), self.copying.take()) {
            (Some(lock), Some(copying)) => {
                let (jobs, id) = (jobs.clone(), run.id.clone());
                // Deliberately detached. If it fails or is cut short, the job's background task
                // starts the copy again.
                tokio::spawn(async move {
                    let outcome = copying.await.map_err(Error::internal).flatten();
                    if let Err(error) = block_in_place(|| jobs.record_intake(&id, outcome)) {
                        tracing::warn!(job = %id, exception = %error, "cannot record a job's copying");
                    }
                    lock.remove();
                });
            }
            (Some(lock), None) => lock.remove(),
            (None, _) => {}
        }
        jobs.scheduler.wake();
        jobs.scheduler.ensure_detached(Duration::ZERO);
        Ok(Submitted { run, snapshot, is_copying })
    }
}

impl Drop for Draft {
    /// Deletes the unsubmitted job's files. The next submission cleans up any that this misses.
    fn drop(&mut self) {
        let Some(lock) = self.lock.take() else { return };
        let folder = Folder::of(&self.jobs.settings, &self.run.id);
        let _ = files::remove(&folder.intake());
        let diff_folder = self.jobs.store.output_of(&self.run.id).path("");
        let delete = move || {
            let _ = files::remove(&diff_folder);
            let _ = block_in_place(|| files::remove(folder.path()));
            lock.remove();
        };
        match self.copying.take() {
            Some(copying) => drop(tokio::spawn(async move {
                let _ = copying.await;
                delete();
            })),
            None => delete(),
        }
    }
}

impl Jobs {
    /// The job that already has this request's `request_id`.
    pub fn repeated_job(&self, request: &JobRequest) -> Result<Option<Run>> {
        self.runs.repeated(&request.submission(&self.settings)?, None)
    }

    /// Checks the request, and begins to copy its files. `session` is the existing session that the
    /// request names, if any.
    pub async fn draft_job(
        self: &Arc<Self>,
        request: JobRequest,
        session: Option<Session>,
    ) -> Result<Draft> {
        let submission = request.submission(&self.settings)?;
        let mut plan = self.plan(&request, session.as_ref()).await?;
        let mut run = submission.record_job(&self.sessions.project)?;
        run.enable_notices(&self.settings);
        run.hardware = plan.spec.hardware.first().map(ToString::to_string).unwrap_or_default();
        if session.is_some() {
            plan.area = Some(on_session::area_for(&run.id));
        } else if !self.sessions.provider(&plan.provider)?.facts().allocates {
            // A borrowed server's root holds its owner's files, which are not ours to replace.
            plan.area = Some(format!("run-{}", &base::random_id()[..6]));
        }
        plan.spec.workdir = Some(plan.workdir());

        let lock = FileLock::try_exclusive(&self.settings.lock_of(&run.id, SUBMITTING))?;
        let mut draft =
            Draft { jobs: self.clone(), run, submission, lock, copying: None, outcome: None };
        let folder = Folder::of(&self.settings, &draft.run.id);
        let mut filled = block_in_place(|| self.fill(&folder, &request, &mut plan, &draft.run))?;
        if plan.foreground.is_some() {
            self.become_command_of(&draft.run.id)?;
        }
        if let Some(session) = session {
            (filled.session, draft.run.session) = (Some(session.id), session.name);
        }
        if let Some(job) = draft.run.job_mut() {
            *job = filled;
        }
        let (jobs, id) = (self.clone(), draft.run.id.clone());
        draft.copying = Some(tokio::task::spawn_blocking(move || {
            jobs.sweep_jobs();
            jobs.copy_intake(&id)
        }));
        Ok(draft)
    }

    async fn plan(&self, request: &JobRequest, session: Option<&Session>) -> Result<Plan> {
        let mut spec = request.spec.clone();
        // Move `packages` and `setup` out of the session spec: the job runs them itself, after it
        // has sent the source.
        let project = Project {
            installs: !request.no_install,
            packages: std::mem::take(&mut spec.packages),
            setup: std::mem::take(&mut spec.setup),
            ..Project::default()
        };
        let (provider, owner) = match session {
            Some(session) => {
                on_session::check_usable(session, !spec.secrets.is_empty())?;
                (session.provider.clone(), session.account.clone())
            }
            None => (request.provider.clone(), self.check_provider(request, &mut spec).await?),
        };
        let places = [&request.checkpoints[..], &request.artifacts[..]].concat();
        Filter { places, ..Filter::default() }.check()?;
        Ok(Plan {
            argv: request.argv.clone(),
            environment: request.environment.clone(),
            checkpoints: request.checkpoints.clone(),
            usual_checkpoints: request.usual_checkpoints,
            artifacts: request.artifacts.clone(),
            has_source: request.source.is_some(),
            provider,
            owner,
            spec,
            roots: request.roots.clone(),
            project,
            area: None,
            foreground: request.foreground.clone(),
        })
    }

    /// Refuses what the provider can never allocate, and pins its options in `spec`. Returns the
    /// account that the runtimes will be allocated on.
    async fn check_provider(&self, request: &JobRequest, spec: &mut SessionSpec) -> Result<Owner> {
        let provider = self.sessions.provider(&request.provider)?;
        if !provider.facts().allocates && request.foreground.is_none() {
            let message = format!("the {} provider cannot allocate a runtime", request.provider);
            return Err(Error::new(Code::NotSupported, message)
                .with_hint("Start a session with colab_start, and name it in `session`."));
        }
        for hardware in &request.spec.hardware {
            let asked = request.spec.request("job", &self.sessions.project, hardware);
            providers::check_request(provider.as_ref(), &asked)?;
            spec.options = provider.pin_options(&asked)?;
        }
        provider.owner().await
    }

    /// Writes the job's plan and its list of files to copy into `folder`. Returns the initial
    /// `Job`.
    fn fill(
        &self,
        folder: &Folder,
        request: &JobRequest,
        plan: &mut Plan,
        run: &Run,
    ) -> Result<Job> {
        let output_dir = match &request.output_dir {
            Some(folder) => request.roots.check(folder)?,
            None => self.transfers.usable_save_dir(&self.settings.save_dir).join(&run.session),
        };
        files::create_private_folder(folder.path())?;
        let earlier = request.resume_from.as_ref();
        let inherited =
            earlier.map(|id| self.inherit(id, folder, plan, &output_dir)).transpose()?;
        self.check_unshared(plan, &output_dir)?;
        if !plan.is_in_place() {
            files::check_writable(&output_dir.join(&run.session))?;
        }
        let source = request.source.as_deref().map(|it| request.roots.check(it)).transpose()?;
        let project = &mut plan.project;
        project.data = data::resolve(&request.data, source.as_deref(), &request.roots)?;
        let mut results = Results::default();
        if let Some(notebook) = &request.notebook {
            let (notebook, source) = ((notebook.as_path(), &request.parameters), source.as_deref());
            let (notebook, warning) =
                self.take_notebook(notebook, source, &output_dir, &request.roots, folder)?;
            project.notebook = Some(notebook);
            results.warnings.extend(warning);
        }
        if let Some(Foreground::Notebook { source, output }) = &request.foreground {
            folder.keep_notebook(source)?;
            let path = output.to_string_lossy().into_owned();
            project.notebook = Some(Notebook { path, parameters: Parameters::default() });
        }
        if let Some(source) = source {
            let filter = self.source_filter(request, &source, &output_dir, project)?;
            project.source = Some((source, filter));
        }
        project::check_checkpoints(plan)?;
        let source = plan.project.source.clone();
        let intake = Intake { source, inherited, roots: request.roots.clone() };
        folder::write(&folder.intake(), &intake)?;
        folder.write_plan(plan)?;
        let limits = Limits {
            checkpoint_every: plan.has_checkpoints().then_some(request.checkpoint_every),
            max_restarts: request.max_restarts,
            max_time: request.max_time,
            hold: self.settings.hold,
            quiet: self.quiet_limit(request, plan)?,
            stall: self.settings.stall,
        };
        let (output_dir, resumed_from) =
            (output_dir.to_string_lossy().into(), request.resume_from.clone());
        Ok(Job {
            limits,
            stop_on: request.stop_on.clone().unwrap_or_default(),
            output_dir,
            resumed_from,
            is_foreground: plan.foreground.is_some(),
            usual_checkpoints: plan.usual_checkpoints,
            account: Some(plan.owner.label.clone()),
            data: plan.project.data.clone(),
            notebook: plan.project.notebook.as_ref().map(|notebook| notebook.path.clone()),
            results,
            ..Job::default()
        })
    }

    /// How long the job may show no sign of life, if its runtime turns out to be billed.
    fn quiet_limit(&self, request: &JobRequest, plan: &Plan) -> Result<Option<Duration>> {
        if request.stop_on.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let provider = self.sessions.provider(&plan.provider)?;
        Ok(self.sessions.default_idle_minutes(&*provider).and_then(base::settings::idle_limit))
    }

    /// Refuses a job that shares another's checkpoint folder, as each would keep displacing the
    /// other's checkpoint.
    fn check_unshared(&self, plan: &Plan, output_dir: &Path) -> Result<()> {
        for other in self.store.read(|tables| tables.open_jobs())? {
            if other.job().is_some_and(|job| Path::new(&job.output_dir) == output_dir)
                && let Ok(theirs) = Folder::of(&self.settings, &other.id).plan()
                && let Some(place) =
                    theirs.checkpoints.iter().find(|it| plan.checkpoints.contains(it))
            {
                let message =
                    format!("job {} is keeping `{place}` in {}", other.id, output_dir.display());
                return Err(Error::new(Code::DestinationExists, message)
                    .with_hint("Give each job an `output_dir` of its own, or leave it out."));
            }
        }
        Ok(())
    }

    /// Builds the filter that selects which of the source folder's files are sent.
    fn source_filter(
        &self,
        request: &JobRequest,
        source: &Path,
        output_dir: &Path,
        project: &Project,
    ) -> Result<Filter> {
        let mut filter = Filter {
            include: request.include.clone(),
            exclude: request.exclude.clone(),
            gitignore: !request.no_gitignore,
            include_ignored: request.include_ignored.clone(),
            not_places: project.not_results(),
            ..Filter::outgoing()
        };
        // Exclude the result folders and our state directory, in case they lie inside the source.
        for ours in [output_dir, &self.settings.save_dir, &self.settings.state_dir] {
            filter = filter.around(source, &Roots::anywhere().check(ours)?);
        }
        filter.check()?;
        filter.check_source(source)?;
        Ok(filter)
    }

    /// Copies the records of an earlier job's last good checkpoint to the new job. The checkpoint's
    /// files are copied later.
    fn inherit(
        &self,
        id: &RunId,
        folder: &Folder,
        plan: &mut Plan,
        output_dir: &Path,
    ) -> Result<Inherited> {
        let Some(earlier) = self.runs.get(id)?.job().cloned() else {
            return Err(Error::invalid(format!(
                "`resume_from` names run `{id}`, which is not a job"
            )));
        };
        let Some(checkpoint) = earlier.checkpoint else {
            return Err(Error::new(
                Code::CheckpointMissing,
                format!("job `{id}` has no checkpoint"),
            )
            .with_hint("Start without resume_from."));
        };
        let theirs = Folder::of(&self.settings, id);
        let set = theirs.read_set(&checkpoint.id)?;
        folder.write_set(&set)?;
        if output_dir == Path::new(&earlier.output_dir) {
            folder.write_delivered(&theirs.delivered())?;
        }
        if plan.checkpoints.is_empty() {
            plan.usual_checkpoints = set.places.is_empty();
            plan.checkpoints = set.places;
        }
        Ok(Inherited { checkpoint, job: id.clone(), output_dir: earlier.output_dir.into() })
    }

    /// Deletes the files left behind by interrupted submissions and by jobs that have ended.
    fn sweep_jobs(&self) {
        for entry in std::fs::read_dir(Folder::all(&self.settings)).into_iter().flatten().flatten()
        {
            let id = RunId::from(entry.file_name().to_string_lossy().into_owned());
            let Ok(Some(lock)) = FileLock::try_exclusive(&self.settings.lock_of(&id, SUBMITTING))
            else {
                continue;
            };
            let folder = Folder::of(&self.settings, &id);
            match self.runs.get(&id) {
                Ok(run) if run.is_complete() && !folder.is_tidy() => folder.tidy(&run),
                Err(error) if error.code() == Code::RunNotFound => {
                    drop(files::remove(folder.path()))
                }
                _ => {}
            }
            lock.remove();
        }
    }
}
