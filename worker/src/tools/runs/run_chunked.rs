use std::time::Duration;

use agent_client::DEFAULT_KERNEL;
use base::lock::FileLock;
use base::{Code, Error, Result};
use model::Run;
use model::chunked::Chunked;
use runs::{Pace, Submission, Task, Watch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with_macros::skip_serializing_none;
use sha2::{Digest, Sha256};

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::{NewRun, Target, Wait, refuse};
use crate::tools::shared::downloads::with_downloads;
use crate::tools::shared::launch::launch;
use crate::tools::shared::outputs::{WithOutputs, with_outputs};
use crate::tools::{Call, Effect, Tool};

const BATCH_SIZE: u64 = 10;

/// Run loop_code for each i in range(n_iterations), in batches. Repeating the call resumes after
/// the last finished batch, even on a new runtime. Only the position is saved, so your code must
/// save its results. Pass only checkpoint_name to read progress.
#[derive(Deserialize, JsonSchema)]
pub struct RunChunked {
    /// Python to run once per kernel, before the loop.
    setup_code: Option<String>,
    /// The Python loop body; `i` is the iteration.
    loop_code: Option<String>,
    /// Total number of iterations.
    #[schemars(range(min = 1))]
    n_iterations: Option<u64>,
    /// Iterations per batch. A failed batch reruns whole.
    #[schemars(range(min = 1), extend("default" = BATCH_SIZE))]
    batch_size: u64,
    /// Name for the loop's saved progress. Default: a hash of its code and n_iterations.
    #[schemars(length(min = 1, max = 200))]
    checkpoint_name: Option<String>,
    /// Kernel name, as in colab_execute.
    #[schemars(length(min = 1, max = 4096))]
    kernel: Option<String>,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    wait: Wait,
    #[serde(flatten)]
    run: NewRun,
}

/// A loop's run, or only its progress if the call gave no code.
#[derive(Serialize)]
#[serde(untagged)]
pub enum LoopResult {
    Ran(Box<WithOutputs<LoopRun>>),
    Read(Box<Checkpoint>),
}

/// The loop's run, which this call either started or found from an earlier call.
#[derive(Serialize)]
pub struct LoopRun {
    #[serde(flatten)]
    outcome: render::run::Outcome,
    #[serde(flatten)]
    notes: Notes,
}

/// A loop's saved progress, with its last run if it has one.
#[derive(Serialize)]
pub struct Checkpoint {
    checkpoint_name: String,
    exists: bool,
    #[serde(flatten)]
    notes: Notes,
    #[serde(flatten)]
    run: Option<render::run::History>,
}

/// Anything about a loop that the caller might not expect.
#[skip_serializing_none]
#[derive(Default, Serialize)]
struct Notes {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    already_finished: bool,
    checkpoint_note: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    kernel_restarted: bool,
}

impl Tool for RunChunked {
    const NAME: &str = "colab_run_chunked";
    const EFFECT: Effect = Effect::Destroys;
    type Output = LoopResult;

    async fn call(self, call: &Call) -> Result<Reply<LoopResult>> {
        let setup = self.setup_code.unwrap_or_default();
        let (body, iterations) = match (self.loop_code, self.n_iterations, &self.checkpoint_name) {
            (Some(body), Some(iterations), _) if !body.trim().is_empty() => (body, iterations),
            (None, None, Some(name)) if setup.is_empty() => {
                let why = "needs `loop_code`; `checkpoint_name` alone only reads progress";
                refuse("batch_size", self.batch_size != BATCH_SIZE, why)?;
                refuse("kernel", self.kernel.is_some_and(|name| name != DEFAULT_KERNEL), why)?;
                self.run.refuse(why)?;
                return read(call, name, self.wait.timeout).await;
            }
            _ => {
                let message = "give `loop_code` and `n_iterations`, or `checkpoint_name` alone";
                return Err(Error::invalid(message));
            }
        };
        let key = short_hash(&json!([setup, body, iterations]).to_string());
        let name = self.checkpoint_name.unwrap_or_else(|| format!("loop-{key}"));
        let plan = Chunked { name, key, iterations, batch_size: self.batch_size, first: 0 };
        let kernel = self.kernel.unwrap_or_else(|| DEFAULT_KERNEL.to_owned());
        let task = Task::Chunked { kernel, cells: [setup, body], plan: plan.clone() };
        let submission = Submission {
            identity: Some(json!({"checkpoint": plan.name, "loop": plan.key})),
            ..self.run.submission(call, task)?
        };
        submission.check_size()?;

        let (watch, notes) = take_up(call, &self.target, submission, &plan).await?;
        let mut waiter = watch.clone();
        let describe = || render::chunked::progress_line(&watch.run()).unwrap_or("queued".into());
        let timeout = call.timeout(self.wait.timeout);
        call.wait_or_alert_with(&watch, timeout, describe, waiter.complete()).await;

        let progress = with_downloads(call, watch.progress(), timeout).await?;
        let result = LoopRun { outcome: render::run::outcome(&progress), notes };
        let reply = with_outputs(call, result, &progress.run, 0, None)?;
        Ok(reply.map(|ran| LoopResult::Ran(Box::new(ran))))
    }
}

/// Returns the loop's run if it is still going or has finished. Otherwise starts a new run from the
/// last completed batch.
async fn take_up(
    call: &Call,
    target: &Target,
    mut submission: Submission,
    plan: &Chunked,
) -> Result<(Watch, Notes)> {
    // Without the lock, two servers could both find the loop stopped and both resume it.
    let lock = call.settings.lock_path(&format!("{}.checkpoint", short_hash(&plan.name)));
    let _turn = FileLock::exclusive(&lock).await?;
    let (last, mut notes) = last_run(call, &plan.name).await?;
    if let Some(last) = last {
        let run = last.run();
        let earlier = run.chunked().unwrap_or(plan);
        let (completed, is_going) = (earlier.completed(&run), !run.state.has_ended());
        // A loop that never finished a batch has no checkpoint to lose, so its code may change.
        if earlier.key != plan.key && (is_going || completed > 0) {
            return Err(conflict(&run, earlier));
        }
        if is_going {
            if earlier.batch_size != plan.batch_size {
                let size = earlier.batch_size;
                let note = format!("It is already running, and keeps its batch_size of {size}.");
                notes.checkpoint_note = Some(note);
            }
            return Ok((last, notes));
        }
        if earlier.key == plan.key && earlier.is_finished(&run) {
            let note = "Nothing ran. To run it all again, give another checkpoint_name.";
            (notes.already_finished, notes.checkpoint_note) = (true, Some(note.to_owned()));
            return Ok((last, notes));
        }
        if let Task::Chunked { plan, .. } = &mut submission.task {
            plan.first = completed;
        }
    }
    let start = || launch(call, target, submission.clone(), Duration::ZERO, Pace::Steady, |_| true);
    match start().await {
        // `KernelRestarted` tells a caller to rerun its set-up code. This run includes
        // `setup_code`, so just retry.
        Err(error) if error.code() == Code::KernelRestarted => {
            notes.kernel_restarted = true;
            Ok((start().await?, notes))
        }
        started => Ok((started?, notes)),
    }
}

/// Finds this project's last run of the named loop. If the loop's last run is in another project
/// folder, returns a note instead, as the caller may be in the wrong folder.
async fn last_run(call: &Call, name: &str) -> Result<(Option<Watch>, Notes)> {
    let sessions = &call.sessions;
    Ok(match call.runs.last_of_loop(name)? {
        Some(run) if run.project == sessions.project => {
            (Some(call.look(run, Pace::Steady).await), Notes::default())
        }
        Some(Run { id, project, .. }) => {
            let note = format!("The checkpoint of this name in {project} (run {id}) is separate.");
            (None, Notes { checkpoint_note: Some(note), ..Notes::default() })
        }
        None => (None, Notes::default()),
    })
}

/// Reports a loop's progress. With a `timeout`, first waits that long for the loop to end.
async fn read(call: &Call, name: &str, timeout: Option<f64>) -> Result<Reply<LoopResult>> {
    let (last, notes) = last_run(call, name).await?;
    if let Some(last) = last.as_ref().filter(|_| timeout.is_some()) {
        call.wait_or_alert(last, call.timeout(timeout), last.clone().complete()).await;
    }
    Ok(Reply::new(LoopResult::Read(Box::new(Checkpoint {
        checkpoint_name: name.to_owned(),
        exists: last.is_some(),
        notes,
        run: last.map(|last| render::run::history(&last.progress())),
    }))))
}

fn conflict(run: &Run, earlier: &Chunked) -> Error {
    let message = format!(
        "checkpoint `{}` belongs to a loop with other code or another count, at {} of {}",
        earlier.name,
        earlier.completed(run),
        earlier.iterations,
    );
    Error::new(Code::CheckpointConflict, message).with("run_id", &run.id)
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}
