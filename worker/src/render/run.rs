//! A run of any kind, alone or as a row in a list.

use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use model::{Run, Status};
use runs::{Progress, Transcript};
use serde_json::{Value, json};

use super::units;
use crate::render::{Room, add, scrub, shrink};

/// The size limit for one run in a list.
pub const LARGEST_ROW: Room = Room::Wire(900);

/// The status to show. A run that was sent but never confirmed is not shown as queued.
pub fn status(progress: &Progress) -> Status {
    match progress.error {
        Some(_) if !progress.is_confirmed() => Status::Unknown,
        _ => progress.run.state.status,
    }
}

pub fn started_at(run: &Run) -> Option<Timestamp> {
    run.state.started_at.map(time::from_millis)
}

pub fn ended_at(run: &Run) -> Option<Timestamp> {
    run.state.ended_at().map(time::from_millis)
}

/// How long it ran, or has run so far.
pub fn duration(run: &Run) -> Option<Duration> {
    Some(time::between(started_at(run)?, ended_at(run).unwrap_or_else(time::now)))
}

/// The command line, shortened because it can be 100,000 characters long. Null if it has none.
pub fn argv(run: &Run) -> Value {
    let mut argv = json!(run.command().map(|command| &command.argv));
    shrink(&mut argv, Room::Wire(1200));
    argv
}

/// The id, the status, and whatever explains it.
pub fn outcome(progress: &Progress) -> Value {
    let (run, state) = (&progress.run, &progress.run.state);
    let mut view = json!({"run_id": run.id, "status": status(progress), "session": run.session});
    let more = json!({
        "label": run.label,
        "active_run_id": state.active_run_id.as_ref().filter(|_| state.status == Status::Queued),
        "active_run_label": state.active_run_label.as_ref().filter(|_| state.status == Status::Queued),
        "exit_code": state.exit_code(),
        "exception": state.exception,
        "cause": run.shown_cause(),
        "message": state.message,
        "consent_url": run.execution().and_then(|execution| execution.consent_url.as_ref()),
        "warning": state.memory_warning,
        "duration_seconds": duration(run).map(time::seconds),
    });
    add(&mut view, more);
    add(&mut view, failed_commands(run));
    add(&mut view, super::download::details(progress));
    add(&mut view, super::transfer::details(run));
    for details in [super::notebook::details, super::chunked::details, super::job::details] {
        add(&mut view, details(run));
    }
    add(&mut view, caveats(progress));
    view
}

/// The `!commands` that failed. As in Jupyter, they do not fail their cell.
fn failed_commands(run: &Run) -> Value {
    let (failures, count) = (&run.state.failed_commands, run.state.failed_command_count);
    if failures.is_empty() {
        return Value::Null;
    }
    let mut rows = Vec::new();
    for failure in failures {
        let mut row = json!({"command": failure.command, "exit_code": failure.exit_code});
        if run.notebook().is_some() {
            add(&mut row, json!({"cell": cell_index(run, failure.cell)}));
        }
        rows.push(row);
    }
    json!({"failed_command_count": count, "failed_commands": rows})
}

/// Warnings that what we know of the run may be incomplete or out of date.
pub fn caveats(progress: &Progress) -> Value {
    let run = &progress.run;
    let is_partial = run.is_output_cut()
        || run.state.dropped_bytes > 0
        || !run.state.truncated.is_empty()
        || run.pruned_at().is_some();
    let is_stale = progress.error.is_some() || run.is_output_cut();
    json!({
        "output_complete": (run.state.has_ended() && (is_partial || !run.is_complete())).then_some(false),
        "output_pruned": run.pruned_at().map(|at| format!(
            "Its output was deleted at {at}, under COLAB_MCP_KEEP_OUTPUT_DAYS or COLAB_MCP_KEEP_OUTPUT_GB."
        )),
        "dropped_bytes": Some(run.state.dropped_bytes).filter(|bytes| *bytes > 0),
        "connection_error": progress.error.as_ref().map(connection_error),
        "last_observed_at": run.observed_at().filter(|_| is_stale),
    })
}

fn connection_error(error: &Error) -> String {
    match error.code() {
        // This error's code and hint are about starting work, which this call did not do.
        Code::NotSubmitted => format!("{}. The work goes on if the runtime does.", error.message()),
        _ => format!("{error}. {}", error.hint()),
    }
}

/// The outcome, with what the run was and what it cost.
pub fn history(progress: &Progress) -> Value {
    let run = &progress.run;
    let hours = duration(run).map(|duration| duration.as_secs_f64() / 3600.0);
    let rate = run.execution().and_then(|execution| execution.units_per_hour);
    let is_notebook = run.notebook().is_some();
    let mut view = outcome(progress);
    let mut more = json!({
        "kind": run.kind.name(),
        "argv": argv(run),
        "started_code_cells": is_notebook.then(|| run.state.started_cells()),
        "completed_code_cells": is_notebook.then_some(run.state.cells_done),
        "cells_done": is_notebook.then_some(run.state.cells_done),
        "cells": is_notebook.then_some(run.cells()),
        "exports": super::export::states(progress),
        "hardware": run.hardware,
        "created_at": run.created_at,
        "ended_at": ended_at(run),
        "estimated_units": hours.zip(rate.filter(|rate| *rate > 0.0)).map(|(hours, rate)| units(hours * rate)),
    });
    // Keep the kind's own fields over the general ones: a job's cost covers several runtimes.
    if let Value::Object(more) = &mut more {
        more.retain(|key, _| view.get(key).is_none());
    }
    add(&mut view, more);
    view
}

/// A run in a list.
pub fn row(progress: &Progress, transcript: &Transcript) -> Result<Value> {
    let (mut row, of_job) = (history(progress), super::job::details(&progress.run));
    if let Value::Object(fields) = &mut row {
        // A job that succeeded may have left results behind.
        let is_detail = |key: &str| of_job.get(key).is_some() && !key.contains("warning");
        fields.retain(|key, _| !key.ends_with("_code_cells") && !is_detail(key));
    }
    add(&mut row, super::job::brief(&progress.run));
    add(&mut row, json!({"last_line": transcript.text().last_line()?}));
    Ok(row)
}

/// Shrinks a row to fit `room`: shortens long values, then drops the least important fields.
pub fn fit_row(row: &mut Value, room: Room) {
    /// The fields to keep, most important first. Unlisted fields are dropped before these.
    const KEPT: &[&str] = &[
        "run_id",
        "status",
        "matched",
        "label",
        "exit_code",
        "cause",
        "exception",
        "failed_cell",
        "failed_command_count",
        "matched_line",
        "waiting",
        "save_error",
        "exports",
        "warnings",
        "checkpoint_warning",
        "last_line",
        "failed_commands",
        "output_pruned",
        "connection_error",
        "progress_pct",
        "output_dir",
        "output_path",
        "downloads",
        "expires",
        "duration_seconds",
        "project",
        "estimated_units",
        "hardware",
        "ended_at",
        "created_at",
        "argv",
        "session",
        "kind",
        "message",
    ];
    let rank = |key: &str| KEPT.iter().position(|kept| *kept == key).unwrap_or(KEPT.len());
    if room.size(row) <= room.bytes() {
        return;
    }
    // Mask secrets before shortening, as a truncated secret would not be recognised.
    scrub(row);
    let longest = room.resized((room.bytes() / 4).max(100));
    for key in [
        "argv",
        "label",
        "exception",
        "message",
        "matched_line",
        "last_line",
        "waiting",
        "save_error",
        "warnings",
        "checkpoint_warning",
        "exports",
    ] {
        row.get_mut(key).map(|value| shrink(value, longest));
    }
    while room.size(row) > room.bytes()
        && let Value::Object(fields) = row
        && let Some(least) = fields.keys().filter(|it| rank(it) > 2).max_by_key(|it| rank(it))
    {
        let least = least.clone();
        fields.shift_remove(&least);
    }
}

/// How many runs have each status.
pub fn counts(counts: impl IntoIterator<Item = (Status, u32)>) -> Value {
    let mut all = json!({});
    for (status, count) in counts {
        let total = &mut all[status.to_string()];
        *total = (total.as_u64().unwrap_or(0) + u64::from(count)).into();
    }
    all
}

/// For each place in a notebook run's queue, the cell's index in the notebook
/// when the run began. Injected parameters have none. Empty for other runs.
pub fn cell_indexes(run: &Run) -> &[Option<usize>] {
    run.notebook().map_or(&[], |notebook| &notebook.indexes)
}

/// The cell index to show to callers. Without a notebook, it is the position in the run's queue.
pub fn cell_index(run: &Run, place: usize) -> Option<usize> {
    cell_indexes(run).get(place).copied().unwrap_or(Some(place))
}
