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
use model::job::{Checkpoint, Outcome};
use model::{Cause, RunId, Status};
use serde::{Deserialize, Serialize};
use sync::Filter;
use sync::local::{self, Delivery, Snapshot};

use crate::Jobs;
use crate::driver::Driver;
use crate::folder::{self, Folder};

/// The lock that is held while a job's folder is being filled.
pub const SUBMITTING: &str = "submitting";
/// What a job is waiting for meanwhile.
pub const WAITING: &str = "for its files to be copied";

/// What is still to be copied. Deleting its file stops the copying.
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

/// What was copied.
pub struct Copied {
    pub snapshot: Option<Snapshot>,
    pub checkpoint: Option<Checkpoint>,
}

impl Jobs {
    /// Blocks until the job's intake has been copied. Hold its [`SUBMITTING`] lock.
    pub(crate) fn copy_intake(&self, id: &RunId) -> Result<Copied> {
        let folder = Folder::of(&self.settings, id);
        let intake: Intake = folder::read(&folder.intake())?;
        let mut copied = Copied { snapshot: None, checkpoint: None };
        if let Some((source, filter)) = &intake.source {
            let part = folder.partial_source();
            files::remove(&part)?;
            let is_wanted = || folder.intake().exists();
            copied.snapshot =
                Some(local::snapshot(source, filter, &intake.roots, &part, &is_wanted)?);
            files::remove(&folder.source())?;
            files::rename(&part, &folder.source()).map_err(|it| Error::io("move", &part, it))?;
        }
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
            Ok(Copied { snapshot, checkpoint }) => {
                job.checkpoint = checkpoint;
                job.results.warnings.extend(snapshot.iter().flat_map(warnings));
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

fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let mut warnings = Vec::from_iter(sync::skipped_note(&snapshot.skipped));
    if let [(path, why), others @ ..] = &snapshot.left[..] {
        let (why, others) = (serde_json::json!(why), others.len());
        warnings.push(format!("Of the source, {path:?} ({why}) and {others} more were left out."));
    }
    warnings
}
