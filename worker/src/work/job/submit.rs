//! Takes a job in: checks all that can be checked, snapshots its source, and stores it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result, Settings, files};
use runs::{Submission, Task};
use serde::Serialize;
use store::job::{Checkpoint, Job, Limits};
use store::{Durability, Run, Session, Wish};
use sync::Filter;
use sync::local::{self, Delivery, Snapshot};

use super::attempt::WORKDIR;
use super::{Folder, Plan};
use crate::work::Work;

/// Two requests that are the same as JSON are the same job. Stored digests depend on this
/// very JSON, so a new key may appear only where it has a value.
#[derive(Serialize)]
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
    pub artifacts: Vec<String>,
    pub output_dir: Option<PathBuf>,
    pub checkpoint_every: Duration,
    pub resume_from: Option<String>,
    pub max_restarts: usize,
    pub max_time: Duration,
    pub provider: String,
    pub wish: Wish,
    #[serde(skip)]
    pub request_id: Option<String>,
    #[serde(skip)]
    pub label: Option<String>,
    #[serde(skip)]
    pub roots: Roots,
}

impl JobRequest {
    /// What the job's own run is recorded from. Each attempt makes another, to send.
    fn submission(&self, settings: &Settings) -> Result<Submission> {
        let identity = serde_json::to_value(self).map_err(|it| Error::invalid(it.to_string()))?;
        let task = Task::Process { argv: self.argv.clone(), environment: self.environment.clone() };
        Ok(Submission {
            identity: Some(identity),
            request_id: self.request_id.clone(),
            label: self.label.clone(),
            secrets: settings.secrets_named(&self.wish.secrets)?,
            ..Submission::new(task)
        })
    }
}

pub struct Submitted {
    pub run: Run,
    /// Unset for a repeat, or with no source.
    pub snapshot: Option<Snapshot>,
}

impl Work {
    /// Dropping the future before it ends submits nothing.
    pub async fn submit_job(self: &Arc<Self>, request: JobRequest) -> Result<Submitted> {
        let submission = request.submission(&self.settings)?;
        if let Some(run) = self.runs.repeated(&submission, None)? {
            return Ok(Submitted { run, snapshot: None });
        }
        let mut plan = self.plan(&request).await?;
        let (provider, owner) = (plan.provider.clone(), plan.owner.clone());
        let nowhere =
            Session::new(String::new(), provider, owner, String::new(), plan.wish.clone());
        let mut run = submission.record_job(&nowhere, &self.sessions.project)?;
        run.hardware = plan.wish.hardware.first().map(ToString::to_string).unwrap_or_default();

        let work = self.clone();
        let (run, snapshot, lock) = tokio::task::spawn_blocking(move || {
            work.sweep_jobs();
            let lock = FileLock::try_exclusive(&work.lock_of(&run.id, "submitting"))?;
            let folder = Folder::of(&work.settings, &run.id);
            match work.fill(&folder, &request, &mut plan, &mut run) {
                Ok(snapshot) => Ok((run, snapshot, lock)),
                Err(error) => {
                    lock.into_iter().for_each(FileLock::remove);
                    files::remove(folder.path()).and(Err(error))
                }
            }
        })
        .await
        .map_err(Error::internal)??;
        let earlier = self.sessions.store.write(Durability::Synced, |tables| {
            match run.request_id.as_ref().map(|id| tables.run_by_request(id)).transpose()?.flatten()
            {
                Some(_) => Ok(true),
                None => tables.insert(&run).map(|()| false),
            }
        });
        lock.into_iter().for_each(FileLock::remove);
        if earlier != Ok(false) {
            files::remove(Folder::of(&self.settings, &run.id).path())?;
            let run = earlier.and_then(|_| self.runs.repeated(&submission, None))?.unwrap_or(run);
            return Ok(Submitted { run, snapshot: None });
        }
        self.wake_duties();
        self.ensure_detached(Duration::ZERO);
        Ok(Submitted { run, snapshot })
    }

    async fn plan(&self, request: &JobRequest) -> Result<Plan> {
        let provider = self.sessions.provider(&request.provider)?;
        if !provider.allocates() {
            let message = format!("the {} provider cannot allocate a runtime", request.provider);
            return Err(Error::new(Code::NotSupported, message)
                .with_hint("Use colab_process_start with export_on_exit, or another provider."));
        }
        let mut wish = Wish { workdir: Some(WORKDIR.to_owned()), ..request.wish.clone() };
        for hardware in &request.wish.hardware {
            let asked = request.wish.request("job", &self.sessions.project, hardware);
            provider.check(&asked)?;
            wish.options = provider.pin_options(&asked)?;
        }
        let places = [&request.checkpoints[..], &request.artifacts[..]].concat();
        Filter { places, ..Filter::default() }.check()?;
        Ok(Plan {
            argv: request.argv.clone(),
            environment: request.environment.clone(),
            checkpoints: request.checkpoints.clone(),
            artifacts: request.artifacts.clone(),
            has_source: request.source.is_some(),
            provider: request.provider.clone(),
            owner: provider.owner().await?,
            wish,
            roots: request.roots.clone(),
        })
    }

    /// Fills the job's folder, and gives the run its job.
    fn fill(
        &self,
        folder: &Folder,
        request: &JobRequest,
        plan: &mut Plan,
        run: &mut Run,
    ) -> Result<Option<Snapshot>> {
        let default = || self.settings.save_dir.join(&run.session);
        let output_dir =
            request.roots.check(&request.output_dir.clone().unwrap_or_else(default))?;
        files::create_private_folder(folder.path())?;
        let earlier = request.resume_from.as_deref();
        let checkpoint =
            earlier.map(|id| self.inherit(id, folder, plan, &output_dir)).transpose()?;
        let has_results = !plan.checkpoints.is_empty() || !plan.artifacts.is_empty();
        if has_results {
            self.check_unshared(plan, &output_dir)?;
            files::check_writable(&output_dir.join(&run.session))?;
        }
        let snapshot = request
            .source
            .as_deref()
            .map(|source| self.snapshot(request, source, &output_dir, folder));
        let snapshot = snapshot.transpose()?;
        folder.write_plan(plan)?;
        let limits = Limits {
            checkpoint_every: (!plan.checkpoints.is_empty()).then_some(request.checkpoint_every),
            max_restarts: request.max_restarts,
            max_time: request.max_time,
            hold: self.settings.job_hold,
        };
        let (output_dir, resumed_from) =
            (output_dir.to_string_lossy().into(), request.resume_from.clone());
        run.job = Some(Box::new(Job {
            limits,
            has_results,
            output_dir,
            resumed_from,
            checkpoint,
            ..Job::default()
        }));
        Ok(snapshot)
    }

    /// Two jobs would each keep moving the other's checkpoint out of the way.
    fn check_unshared(&self, plan: &Plan, output_dir: &Path) -> Result<()> {
        for other in self.sessions.store.read(|tables| tables.open_jobs())? {
            if other.job.is_some_and(|job| Path::new(&job.output_dir) == output_dir)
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

    fn snapshot(
        &self,
        request: &JobRequest,
        source: &Path,
        output_dir: &Path,
        folder: &Folder,
    ) -> Result<Snapshot> {
        let source = request.roots.check(source)?;
        let mut filter = Filter {
            include: request.include.clone(),
            exclude: request.exclude.clone(),
            gitignore: !request.no_gitignore,
            include_ignored: request.include_ignored.clone(),
            ..Filter::outgoing()
        };
        // Results are no part of the source, and nor is the snapshot itself.
        for ours in [output_dir, &self.settings.save_dir, &self.settings.state_dir] {
            filter = filter.around(&source, &Roots::anywhere().check(ours)?);
        }
        local::snapshot(&source, &filter, &request.roots, &folder.source())
    }

    /// Gives the new job a copy of an earlier one's last good checkpoint.
    fn inherit(
        &self,
        id: &str,
        folder: &Folder,
        plan: &mut Plan,
        output_dir: &Path,
    ) -> Result<Checkpoint> {
        let Some(earlier) = self.runs.get(id)?.job else {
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
        let private = Some(theirs.set(&checkpoint.id)).filter(|folder| folder.exists());
        let delivery = Delivery {
            from: private.as_deref().unwrap_or(Path::new(&earlier.output_dir)),
            set: &set.files,
            to: &folder.set(&checkpoint.id),
            ours: &[],
            aside: String::new(),
            may_link: private.is_some(),
            hashes: folder.sync_state().join("inherited"),
        };
        delivery.carry_out().map_err(|cause| match cause.code() {
            Code::PathNotFound => Error::new(Code::CheckpointMissing, cause.message()),
            _ => cause,
        })?;
        folder.write_set(&set)?;
        if output_dir == Path::new(&earlier.output_dir) {
            folder.write_delivered(&theirs.delivered())?;
        }
        if plan.checkpoints.is_empty() {
            plan.checkpoints = set.places;
        }
        Ok(checkpoint)
    }

    /// Deletes what a submission that was cut short left, and what a job that has ended still has.
    fn sweep_jobs(&self) {
        for entry in std::fs::read_dir(Folder::all(&self.settings)).into_iter().flatten().flatten()
        {
            let id = entry.file_name().to_string_lossy().into_owned();
            let Ok(Some(lock)) = FileLock::try_exclusive(&self.lock_of(&id, "submitting")) else {
                continue;
            };
            let folder = Folder::of(&self.settings, &id);
            match self.runs.get(&id) {
                Ok(run) if run.complete && !folder.is_tidy() => folder.tidy(&run),
                Err(error) if error.code() == Code::RunNotFound => {
                    drop(files::remove(folder.path()))
                }
                _ => {}
            }
            lock.remove();
        }
    }
}
