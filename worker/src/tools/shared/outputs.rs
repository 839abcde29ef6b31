//! The end of every reply about a run: its outputs, and the call to make next.

use base::Result;
use model::{Run, Status};
use runs::Transcript;
use serde::Serialize;
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use super::failure::{Advice, advice};
use crate::render;
use crate::render::{Reply, Room, Scope, Style, outputs, stable_end};
use crate::tools::Call;

const JOB_EXCERPT_BYTES: usize = 1200;

/// A result about a run, followed by the run's outputs and the call to make next.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct WithOutputs<T> {
    #[serde(flatten)]
    head: Advised<T>,
    outputs: Vec<Value>,
    /// The tool call that shows the full traceback, if its library frames were hidden here.
    whole_traceback: Option<String>,
    /// The size of all the output, if some was left out.
    output_bytes: Option<u64>,
    /// The tool call that shows the output left out of this reply, unless `next` is that call.
    left_out: Option<String>,
    next_offset: Option<u64>,
    next: Option<String>,
    /// For an unfinished job, the command that waits for it with no polling.
    or_in_background_shell: Option<String>,
}

/// The reply's fields that precede the outputs. They are measured first, and the outputs get the
/// remaining space.
#[derive(Serialize)]
struct Advised<T> {
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    advice: Advice,
}

impl<T> WithOutputs<T> {
    pub fn into_result(self) -> T {
        self.head.result
    }
}

pub fn with_outputs<T: Serialize>(
    call: &Call,
    result: T,
    run: &Run,
    from: u64,
    limit: Option<usize>,
) -> Result<Reply<WithOutputs<T>>> {
    outputs_and_next(call, result, (run, &call.runs.transcript(run)?), from, limit, "")
}

/// Like [`with_outputs`], for a transcript that the caller already has. `until` is an argument, as
/// text, to append to the reply's `next` call.
pub fn outputs_and_next<T: Serialize>(
    call: &Call,
    result: T,
    (run, transcript): (&Run, &Transcript),
    from: u64,
    limit: Option<usize>,
    until: &str,
) -> Result<Reply<WithOutputs<T>>> {
    let head = Advised { result, advice: advice(call, run)? };
    let mut room = Room::beside(&head, limit).less_framing(2 * until.len());
    if room.is_default() {
        room = room.resized(room.bytes().min(largest_excerpt(run)));
    }
    let scope = Scope { from, ..Scope::default() };
    let style = Style { cells: render::run::cell_indexes(run), ..Style::default() };
    let (images, outputs) = tokio::task::block_in_place(|| {
        outputs(transcript, &scope, &style, room).map(|it| (it.gallery.images(), it))
    })?;
    let end = stable_end(&transcript.text(), run.is_complete())?;
    let read_from = |at| format!("colab_run_output run_id={} offset={at}", run.id);
    let page = outputs.cut_at.map(read_from);
    let output_bytes = (run.is_complete() && page.is_some()).then_some(end);
    let (left_out, next) = match run.is_complete() {
        true if head.advice.next.is_some() => (page, None),
        true => (None, page),
        false => (page, Some(wait_call(call, run, end) + until)),
    };
    let is_open_job = run.job().is_some() && !run.is_complete() && until.is_empty();
    let reply = WithOutputs {
        head,
        outputs: outputs.list,
        whole_traceback: outputs.folded_at.map(read_from),
        output_bytes,
        left_out,
        next_offset: (!run.is_complete()).then_some(end),
        next,
        or_in_background_shell: is_open_job.then(|| format!("colab-mcp wait {}", run.id)),
    };
    Ok(Reply::within(reply, room).with_images(images))
}

/// The most bytes of a run's log that a reply shows unasked. A job's metrics say more than its long
/// log would, so it gets only the start and the end. A failure's cause may be anywhere.
fn largest_excerpt(run: &Run) -> usize {
    let has_metrics = run.summary.as_ref().is_some_and(|summary| !summary.metrics.is_empty());
    let has_failed = run.state.status == Status::Failed
        && run.job().is_some_and(|job| job.stopped_for.is_none());
    if run.job().is_some() && has_metrics && !has_failed { JOB_EXCERPT_BYTES } else { usize::MAX }
}

/// Builds the text of the tool call that keeps waiting for a run and shows its output from
/// `offset`.
pub fn wait_call(call: &Call, run: &Run, offset: u64) -> String {
    let timeout = call.settings.wait.as_secs_f64();
    format!("colab_run_status run_id={} timeout={timeout} offset={offset}", run.id)
}
