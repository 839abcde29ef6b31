//! How far a loop that runs in batches has come.

use model::Run;
use serde_json::{Value, json};

/// The reply fields of a chunked run, or null for any other kind of run.
pub fn details(run: &Run) -> Value {
    let Some(chunked) = run.chunked() else { return Value::Null };
    let (completed, is_finished) = (chunked.completed(run), chunked.is_finished(run));
    let can_continue = run.state.has_ended() && !is_finished;
    let resume = if run.is_output_cut() {
        "The runtime went, and a batch counts only once its end has been copied home. Repeat \
        colab_run_chunked on a new runtime: it runs again from"
    } else {
        "Repeat colab_run_chunked to go on from"
    };
    // The same `request_id` would only ever return this run.
    let anew = if run.request_id.is_some() { " Give a new request_id, or none." } else { "" };
    json!({
        "checkpoint_name": chunked.name,
        "completed": completed,
        "remaining": if is_finished { 0 } else { chunked.iterations - completed },
        "progress_pct": (1000.0 * completed as f64 / chunked.iterations as f64).floor() / 10.0,
        "resumed_from": Some(chunked.first).filter(|first| *first > 0),
        "setup_ran": run.state.setup_ran,
        "can_continue": can_continue,
        "resume": can_continue.then(|| format!("{resume} i = {completed}.{anew}")),
    })
}

pub fn progress_line(run: &Run) -> Option<String> {
    let chunked = run.chunked().filter(|_| run.state.started_at.is_some())?;
    Some(format!("{} of {} iterations", chunked.completed(run), chunked.iterations))
}
