//! The progress of a `colab_run_chunked` loop, as replies show it.

use model::Run;
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

/// The fields that only a chunked run has.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Details {
    checkpoint_name: String,
    completed: u64,
    remaining: u64,
    progress_pct: f64,
    resumed_from: Option<u64>,
    setup_ran: bool,
    can_continue: bool,
    /// How to continue the loop.
    resume: Option<String>,
}

pub fn details(run: &Run) -> Option<Details> {
    let chunked = run.chunked()?;
    let (completed, is_finished) = (chunked.completed(run), chunked.is_finished(run));
    let can_continue = run.state.has_ended() && !is_finished;
    let resume = if run.is_output_cut() {
        "The runtime went, and a batch counts only once its end has been copied home. Repeat \
        colab_run_chunked on a new runtime: it runs again from"
    } else {
        "Repeat colab_run_chunked to go on from"
    };
    // A call with the same `request_id` would return this ended run instead of resuming the loop.
    let anew = if run.request_id.is_some() { " Give a new request_id, or none." } else { "" };
    Some(Details {
        checkpoint_name: chunked.name.clone(),
        completed,
        remaining: if is_finished { 0 } else { chunked.iterations - completed },
        progress_pct: (1000.0 * completed as f64 / chunked.iterations as f64).floor() / 10.0,
        resumed_from: Some(chunked.first).filter(|first| *first > 0),
        setup_ran: run.state.setup_ran,
        can_continue,
        resume: can_continue.then(|| format!("{resume} i = {completed}.{anew}")),
    })
}

pub fn progress_line(run: &Run) -> Option<String> {
    let chunked = run.chunked().filter(|_| run.state.started_at.is_some())?;
    Some(format!("{} of {} iterations", chunked.completed(run), chunked.iterations))
}
