//! Copies into a new job's folder what the job starts from: its source, and an earlier job's
//! checkpoint.
//!
//! The copying can outlast the call that submits the job. The job is then stored, and stays queued
//! until the copying is done. If the copying process dies, the job's background task starts over.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result, files};
use model::job::{Checkpoint, Declaration, GitState, Job, Outcome};
use model::{Cause, RunId, Status};
use serde::{Deserialize, Serialize};
use sync::local::{self, Delivery, Snapshot};
use sync::{Filter, Reason, Skipped};

use crate::driver::Driver;
use crate::folder::{self, Folder};
use crate::{Jobs, data, declared, git, project};

/// The lock that is held while a job's folder is being filled.
pub const SUBMITTING: &str = "submitting";
/// The status detail of a queued job whose files are still being copied.
pub const WAITING: &str = "for its files to be copied";

/// What must be copied into a new job's folder. Deleting `intake.json` cancels the copying.
#[derive(Serialize, Deserialize)]
pub struct Intake {
    pub source: Option<(PathBuf, Filter)>,
    pub inherited: Option<Inherited>,
    pub roots: Roots,
}

#[derive(Serialize, Deserialize)]
pub struct Inherited {
    pub checkpoint: Checkpoint,
    /// The earlier job, and its `output_dir`.
    pub job: RunId,
    pub output_dir: PathBuf,
}

/// The result of filling a new job's folder: what was copied, and what was learnt from the source.
#[derive(Default)]
pub struct Copied {
    snapshot: Option<Snapshot>,
    checkpoint: Option<Checkpoint>,
    declared: Option<Declaration>,
    git: Option<GitState>,
}

impl Copied {
    /// Stores the checkpoint, dependency files and git state in the job. Returns the source
    /// snapshot's report, which is not stored.
    pub fn record_in(self, job: &mut Job) -> Option<Snapshot> {
        (job.checkpoint, job.declared, job.git) = (self.checkpoint, self.declared, self.git);
        self.snapshot
    }
}

impl Jobs {
    /// Copies the source and any inherited checkpoint into the job's folder. It blocks, and the
    /// caller must hold the job's [`SUBMITTING`] lock.
    pub(crate) fn copy_intake(&self, id: &RunId) -> Result<Copied> {
        let folder = Folder::of(&self.settings, id);
        let intake: Intake = folder::read(&folder.intake())?;
        let (plan, mut copied) = (folder.plan()?, Copied::default());
        if let Some((source, filter)) = &intake.source {
            let part = folder.partial_source();
            files::remove(&part)?;
            let is_wanted = || folder.intake().exists();
            let mut snapshot = local::snapshot(source, filter, &intake.roots, &part, &is_wanted)?;
            // `data` folders are uploaded separately, so do not report them as left out.
            let is_sent = |path: &str| plan.project.is_data(path.trim_end_matches('/'));
            snapshot.skipped.retain(|it| it.count > 1 || !it.examples.iter().all(|it| is_sent(it)));
            copied.snapshot = Some(snapshot);
            files::remove(&folder.source())?;
            files::rename(&part, &folder.source()).map_err(|it| Error::io("move", &part, it))?;
        }
        project::check_script(&plan, &folder)?;
        for data in &plan.project.data {
            data::check(data, &intake.roots)?;
        }
        if let Some((source, _)) = &intake.source {
            if plan.project.installs {
                copied.declared = declared::find(&folder.source(), &plan.argv)?;
            }
            let diff = self.store.output_of(id).path("source.diff");
            copied.git = git::record(source, &folder.source(), &diff)?;
        }
        // A `.venv` can only be found on a host whose disk outlives its runtimes.
        let may_use_venv = self.sessions.provider(&plan.provider)?.host().is_some();
        project::check_install(&plan, &folder, copied.declared.as_ref(), may_use_venv)?;
        if let Some(inherited) = intake.inherited {
            self.copy_checkpoint(&inherited, &folder)?;
            copied.checkpoint = Some(inherited.checkpoint);
        }
        Ok(copied)
    }

    fn copy_checkpoint(&self, inherited: &Inherited, folder: &Folder) -> Result<()> {
        let id = &inherited.checkpoint.id;
        let set = folder.read_set(id)?;
        let private = Folder::of(&self.settings, &inherited.job).set(id);
        let is_private = private.exists();
        let from: &Path = if is_private { &private } else { &inherited.output_dir };
        let delivery = Delivery {
            from,
            set: &set.files,
            to: &folder.set(id),
            ours: &[],
            aside: String::new(),
            may_link: is_private,
            hashes: folder.sync_state().join("inherited"),
        };
        delivery.carry_out().map(drop).map_err(|cause| match cause.code() {
            Code::PathNotFound => Error::new(Code::CheckpointMissing, cause.message()),
            _ => cause,
        })
    }

    /// Records the outcome of copying that ended after the job was stored. Warnings and errors go
    /// into the job's record, as they came too late for the reply to its submission.
    pub(crate) fn record_intake(&self, id: &RunId, outcome: Result<Copied>) -> Result<()> {
        let run = self.change_job(id, |job| match outcome {
            Ok(copied) => {
                if let Some(Snapshot { skipped, left, .. }) = copied.record_in(job) {
                    job.results.warnings.extend(left_out_warnings("the source", &skipped, &left));
                }
            }
            Err(error) => {
                let message = format!("{}. {}", error.message(), error.hint());
                job.outcome = Some(Outcome {
                    status: Status::Failed,
                    cause: Some(Cause::from_word(error.code().as_str())),
                    message: Some(base::secret::scrub(&message)),
                    exit_code: None,
                });
            }
        })?;
        let folder = Folder::of(&self.settings, id);
        if run.is_complete() && run.job().is_some_and(|job| job.attempts.is_empty()) {
            // The job was cancelled, and more files may have been copied since its clean-up.
            return files::remove(folder.path());
        }
        files::remove(&folder.intake())
    }

    /// Waits until a stored job no longer needs the folder that it was submitted from.
    pub async fn intake_ended(&self, id: &RunId) {
        while FileLock::is_held(&self.settings.lock_of(id, SUBMITTING)) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Driver {
    /// Waits for the job's files to be copied, and copies them if no other process is doing so.
    /// Returns whether the job may run.
    pub(crate) async fn finish_intake(&self) -> Result<bool> {
        if self.folder.intake().exists() {
            let lock =
                FileLock::exclusive(&self.jobs.settings.lock_of(&self.id, SUBMITTING)).await?;
            let (jobs, id, folder) = (self.jobs.clone(), self.id.clone(), self.folder.clone());
            let finish = move || {
                let mut recorded = Ok(());
                if folder.intake().exists() {
                    recorded = jobs.record_intake(&id, jobs.copy_intake(&id));
                }
                lock.remove();
                recorded
            };
            tokio::task::spawn_blocking(finish).await.map_err(Error::internal)??;
        }
        let job = self.job()?;
        Ok(job.outcome.is_none() && job.cancel.is_none())
    }
}

/// Warnings about the files of `what` that are not sent.
pub fn left_out_warnings(
    what: &str,
    skipped: &[Skipped],
    left: &[(String, Reason)],
) -> Vec<String> {
    let mut warnings = Vec::from_iter(sync::skipped_note(skipped));
    if let [(path, why), others @ ..] = left {
        let (why, others) = (serde_json::json!(why), others.len());
        warnings.push(format!("Of {what}, {path:?} ({why}) and {others} more were left out."));
    }
    warnings
}
