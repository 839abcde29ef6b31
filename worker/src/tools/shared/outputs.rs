//! The end of every reply about a run: its outputs, and the call to make next.

use base::Result;
use model::Run;
use runs::Transcript;
use serde_json::{Value, json};

use super::failure::advice;
use crate::render;
use crate::render::{Reply, Room, Scope, Style, add, outputs, stable_end};
use crate::tools::Call;

/// Completes a reply about a run with its outputs, and with the call to make next.
pub fn with_outputs(
    call: &Call,
    reply: Value,
    run: &Run,
    from: u64,
    limit: Option<usize>,
) -> Result<Reply> {
    outputs_and_next(call, reply, (run, &call.runs.transcript(run)?), from, limit, "")
}

/// Like [`with_outputs`], for a transcript that the caller already has. `until` is appended to
/// `next`.
pub fn outputs_and_next(
    call: &Call,
    mut reply: Value,
    (run, transcript): (&Run, &Transcript),
    from: u64,
    limit: Option<usize>,
    until: &str,
) -> Result<Reply> {
    let advice = advice(call, run)?;
    add(&mut reply, json!({"hint": advice.hint, "next": advice.next}));
    let room = Room::beside(&reply, limit).less_framing(2 * until.len());
    let scope = Scope { from, ..Scope::default() };
    let style = Style { cells: render::run::cell_indexes(run), ..Style::default() };
    let (images, outputs) = tokio::task::block_in_place(|| {
        outputs(transcript, &scope, &style, room).map(|it| (it.gallery.images(), it))
    })?;
    let end = stable_end(&transcript.text(), run.is_complete())?;
    let read_from = |at| format!("colab_run_output run_id={} offset={at}", run.id);
    let page = outputs.cut_at.map(read_from);
    reply["outputs"] = outputs.list.into();
    add(&mut reply, json!({"whole_traceback": outputs.folded_at.map(read_from)}));
    let more = match run.is_complete() {
        true if advice.next.is_some() => {
            json!({"output_bytes": page.as_ref().map(|_| end), "left_out": page})
        }
        true => json!({"output_bytes": page.as_ref().map(|_| end), "next": page}),
        false => {
            json!({"left_out": page, "next_offset": end, "next": wait_call(call, run, end) + until})
        }
    };
    add(&mut reply, more);
    Ok(Reply::within(reply, room).with_images(images))
}

/// Builds the call that keeps waiting for a run and shows its output from `offset`.
pub fn wait_call(call: &Call, run: &Run, offset: u64) -> String {
    let timeout = call.settings.wait.as_secs_f64();
    format!("colab_run_status run_id={} timeout={timeout} offset={offset}", run.id)
}
