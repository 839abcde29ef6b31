//! A job's stage, attempts and results.

use std::path::{Path, PathBuf};

use base::time;
use base::time::Timestamp;
use model::job::{Checkpoint, DataFolder, GitState, Job, Stage};
use model::{FileSummary, Run, RunId};
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use super::{Shortened, release, units};

/// Only this many of a job's latest attempts are shown.
const MOST_ATTEMPTS: usize = 10;

/// The fields that only a job has.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Details {
    #[serde(flatten)]
    pub brief: Brief,
    attempts: Option<Vec<Attempt>>,
    pub install: Option<Install>,
    git: Option<GitState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    data: Vec<DataFolder>,
    executed_notebook: Option<PathBuf>,
    resumed_from: Option<RunId>,
    checkpoint: Option<CheckpointSummary>,
    /// How many seconds of work would have to be redone if the runtime were lost now.
    work_at_risk_seconds: Option<u64>,
    checkpoint_warning: Option<String>,
    artifacts: Option<Artifacts>,
    /// The id of the transfer run that downloads the job's artifacts.
    transfer_run_id: Option<RunId>,
    left_on_runtime: Option<Shortened<FileSummary>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The fields of a job that are shown even in a list of runs.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Brief {
    pub stage: Option<Stage>,
    /// What the job is waiting for, if it cannot proceed.
    waiting: Option<String>,
    held_until: Option<Timestamp>,
    expires: Option<release::Expires>,
    attempt: Option<usize>,
    last_checkpoint_at: Option<Timestamp>,
    estimated_units: Option<f64>,
    pub output_dir: Option<String>,
}

/// One try at a job, on one runtime.
#[skip_serializing_none]
#[derive(Serialize)]
struct Attempt {
    attempt: usize,
    hardware: Option<String>,
    process_id: Option<RunId>,
    began_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    /// Why this attempt's runtime was lost, if it was.
    lost: Option<String>,
}

/// A job's Python environment: the files that it was installed from, and whether it was reused.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Install {
    pub from: Option<String>,
    python: Option<String>,
    reused: Option<bool>,
}

/// The checkpoint that a restart would begin from.
#[skip_serializing_none]
#[derive(Serialize)]
struct CheckpointSummary {
    files: usize,
    bytes: u64,
    newest: Option<String>,
    saved_at: Option<Timestamp>,
}

/// The number and total size of the result files that a job downloaded when it ended.
#[derive(Serialize)]
struct Artifacts {
    files: usize,
    bytes: u64,
}

impl Details {
    /// Clears every field except the warnings, which even a list of runs shows, and returns
    /// `brief`.
    pub(super) fn keep_only_warnings(&mut self) -> Brief {
        let Self { brief, checkpoint_warning, warnings, .. } = std::mem::take(self);
        *self = Self { checkpoint_warning, warnings, ..Self::default() };
        brief
    }
}

pub fn details(run: &Run) -> Option<Details> {
    let job = run.job()?;
    let results = &job.results;
    let attempts =
        job.attempts.iter().enumerate().skip(job.attempts.len().saturating_sub(MOST_ATTEMPTS));
    let attempts = attempts.map(|(index, attempt)| Attempt {
        attempt: index + 1,
        hardware: attempt.hardware.clone(),
        process_id: attempt.run_id.clone(),
        began_at: attempt.began_at,
        ended_at: attempt.ended_at,
        lost: attempt.loss.clone(),
    });
    let artifacts = Artifacts { files: results.artifact_files, bytes: results.artifact_bytes };
    Some(Details {
        brief: brief(job),
        attempts: Some(attempts.collect()),
        install: install(job),
        git: job.git.clone(),
        data: job.data.clone(),
        executed_notebook: job.notebook.as_ref().map(|it| Path::new(&job.output_dir).join(it)),
        resumed_from: job.resumed_from.clone(),
        checkpoint: job.checkpoint.as_ref().map(checkpoint),
        work_at_risk_seconds: job.work_at_risk(time::now()).map(|time| time.as_secs()),
        checkpoint_warning: checkpoint_warning(job),
        artifacts: (artifacts.files > 0).then_some(artifacts),
        transfer_run_id: results.transfer_run_id.clone().filter(|_| run.pruned_at().is_none()),
        left_on_runtime: results.left.as_ref().map(release::summary),
        warnings: results.warnings.clone(),
    })
}

fn brief(job: &Job) -> Brief {
    let is_open = job.stage != Stage::Ended;
    let hours = |attempt: &model::job::Attempt| attempt.time(time::now()).as_secs_f64() / 3600.0;
    let spent: f64 =
        job.attempts.iter().filter_map(|it| Some(hours(it) * it.units_per_hour?)).sum();
    let held_until = jobs::machine::give_up_at(job).filter(|_| job.stage == Stage::Saving);
    let expires = match held_until {
        Some(at) => Some(release::expires(at, "hold")),
        None => jobs::machine::deadline(job).map(|at| release::expires(at, "max_hours")),
    };
    Brief {
        stage: is_open.then_some(job.stage),
        waiting: waiting(job).filter(|_| is_open),
        held_until,
        expires,
        attempt: Some(job.attempts.len()).filter(|count| *count > 0),
        last_checkpoint_at: job.checkpoint.as_ref().map(|checkpoint| checkpoint.taken_at),
        estimated_units: (spent > 0.0).then(|| units(spent)),
        output_dir: (is_open || job.has_results()).then(|| job.output_dir.clone()),
    }
}

fn checkpoint(checkpoint: &Checkpoint) -> CheckpointSummary {
    CheckpointSummary {
        files: checkpoint.files,
        bytes: checkpoint.bytes,
        newest: checkpoint.newest.clone(),
        saved_at: checkpoint.saved_at,
    }
}

fn install(job: &Job) -> Option<Install> {
    let installed = job.installed.as_ref();
    if job.declared.is_none() && installed.is_none() {
        return None;
    }
    let from = match installed.is_some_and(|it| it.uses_venv) {
        true => Some(".venv".to_owned()),
        false => job.declared.as_ref().map(|declared| declared.files.join(", ")),
    };
    Some(Install {
        from,
        python: installed.map(|it| it.python.clone()),
        reused: installed.and_then(|it| it.reused),
    })
}

fn checkpoint_warning(job: &Job) -> Option<String> {
    let (every, attempt) = (job.limits.checkpoint_every?, job.attempt()?);
    let has_looked = job.stage == Stage::Running && attempt.time(time::now()) > 2 * every;
    match &job.checkpoint_warning {
        Some(why) => Some(format!("The newest files are not the checkpoint yet: {why}.")),
        None if !has_looked || job.checkpoint.is_some() => None,
        None if job.usual_checkpoints => Some(
            "No file with a checkpoint's usual name has been written yet. If the program resumes \
             from other files, name them in `checkpoints`."
                .to_owned(),
        ),
        None => Some("No file matches `checkpoints` yet.".to_owned()),
    }
}

/// Describes what a job is waiting for, or returns `None` if nothing blocks it.
pub fn waiting(job: &Job) -> Option<String> {
    Some(match (job.stage, &job.retry, &job.refused) {
        (Stage::Saving, Some(retry), _) => {
            format!("its runtime is held, as its results are not all home: {}", retry.message)
        }
        (_, Some(retry), _) => format!("{}; trying again", retry.message),
        (Stage::Queued, _, Some(refused)) => {
            format!("{}; asking again at {}", refused.message, refused.retry_at)
        }
        (Stage::Queued, _, None) if job.detail.is_none() => {
            "for its turn under COLAB_MCP_MAX_RUNTIMES".to_owned()
        }
        _ if job.halt.is_some() => "for the program to stop".to_owned(),
        _ => return job.detail.clone(),
    })
}
