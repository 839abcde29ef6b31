//! A job's stage, attempts and results.

use std::path::Path;

use base::time;
use model::Run;
use model::job::{Checkpoint, Job, Stage};
use serde_json::{Value, json};

use super::{release, units};
use crate::render::add;

/// Only this many of a job's latest attempts are shown.
const MOST_ATTEMPTS: usize = 10;

/// The reply fields of a job, or null for any other kind of run.
pub fn details(run: &Run) -> Value {
    let Some(job) = run.job() else { return Value::Null };
    let attempts =
        job.attempts.iter().enumerate().skip(job.attempts.len().saturating_sub(MOST_ATTEMPTS));
    let attempts = attempts.map(|(index, attempt)| {
        let mut view = json!({"attempt": index + 1});
        let more = json!({
            "hardware": attempt.hardware,
            "process_id": attempt.run_id,
            "began_at": attempt.began_at,
            "ended_at": attempt.ended_at,
            "lost": attempt.loss,
        });
        add(&mut view, more);
        view
    });
    let artifacts = Some(&job.results).filter(|results| results.artifact_files > 0);
    let mut view = brief(run);
    let more = json!({
        "attempts": attempts.collect::<Value>(),
        "install": install(job),
        "git": job.git,
        "data": Some(&job.data).filter(|data| !data.is_empty()),
        "executed_notebook": job.notebook.as_ref().map(|it| Path::new(&job.output_dir).join(it)),
        "resumed_from": job.resumed_from,
        "checkpoint": job.checkpoint.as_ref().map(checkpoint),
        "work_at_risk_seconds": job.work_at_risk(time::now()).map(|time| time.as_secs()),
        "checkpoint_warning": checkpoint_warning(job),
        "artifacts": artifacts.map(|it| json!({"files": it.artifact_files, "bytes": it.artifact_bytes})),
        "transfer_run_id": job.results.transfer_run_id.as_ref().filter(|_| run.pruned_at().is_none()),
        "left_on_runtime": release::summary(job.results.left.as_ref()),
        "warnings": Some(&job.results.warnings).filter(|warnings| !warnings.is_empty()),
    });
    add(&mut view, more);
    view
}

/// A short summary of a job for use in lists, or null for any other kind of run.
pub fn brief(run: &Run) -> Value {
    let Some(job) = run.job() else { return Value::Null };
    let is_open = job.stage != Stage::Ended;
    let hours = |attempt: &model::job::Attempt| attempt.time(time::now()).as_secs_f64() / 3600.0;
    let spent: f64 =
        job.attempts.iter().filter_map(|it| Some(hours(it) * it.units_per_hour?)).sum();
    let has_results =
        job.checkpoint.is_some() || job.results.artifact_files > 0 || job.notebook.is_some();
    let held_until = jobs::machine::give_up_at(job).filter(|_| job.stage == Stage::Saving);
    let expires = match held_until {
        Some(at) => Some(release::expires(at, "hold")),
        None => jobs::machine::deadline(job).map(|at| release::expires(at, "max_hours")),
    };
    let mut view = json!({});
    let more = json!({
        "stage": is_open.then_some(job.stage),
        "waiting": waiting(job).filter(|_| is_open),
        "held_until": held_until,
        "expires": expires,
        "attempt": Some(job.attempts.len()).filter(|count| *count > 0),
        "last_checkpoint_at": job.checkpoint.as_ref().map(|checkpoint| checkpoint.taken_at),
        "estimated_units": (spent > 0.0).then(|| units(spent)),
        "output_dir": (is_open || has_results).then_some(&job.output_dir),
    });
    add(&mut view, more);
    view
}

fn checkpoint(checkpoint: &Checkpoint) -> Value {
    let mut view = json!({"files": checkpoint.files, "bytes": checkpoint.bytes});
    add(&mut view, json!({"newest": checkpoint.newest, "saved_at": checkpoint.saved_at}));
    view
}

/// What the job's environment is made from, if it has one of its own.
fn install(job: &Job) -> Value {
    let installed = job.installed.as_ref();
    if job.declared.is_none() && installed.is_none() {
        return Value::Null;
    }
    let from = match installed.is_some_and(|it| it.uses_venv) {
        true => Some(".venv".to_owned()),
        false => job.declared.as_ref().map(|declared| declared.files.join(", ")),
    };
    let mut view = json!({});
    let more = json!({
        "from": from,
        "python": installed.map(|it| &it.python),
        "reused": installed.and_then(|it| it.reused),
    });
    add(&mut view, more);
    view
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

/// What keeps a job from going on, if anything does.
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
