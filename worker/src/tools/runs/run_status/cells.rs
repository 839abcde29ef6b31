//! The state of each of a run's cells, a window at a time.

use base::Result;
use model::Status;
use runs::{CellSummary, Progress};
use serde_json::{Value, json};

use crate::render;
use crate::render::{Room, add, shrink};
use crate::tools::Call;

/// Bytes reserved for the reply's fields around the list of cells.
const FRAMING: usize = 200;
const LARGEST_EXCEPTION: Room = Room::Wire(300);

/// Lists the cells from `skip` on. By default the list is centred on the failed or running cell.
pub fn show(call: &Call, progress: &Progress, skip: Option<usize>, room: Room) -> Result<Value> {
    let (run, state) = (&progress.run, &progress.run.state);
    let transcript = call.runs.transcript(run)?;
    let summaries = tokio::task::block_in_place(|| transcript.cells(run.cells()))?;
    let names = call.runs.notebook_cells(run)?;
    let row = |place: usize| {
        let mut row = json!({});
        let named = names.get(place);
        let (id, index) = (named.map(|it| &it.id), render::run::cell_index(run, place));
        add(&mut row, json!({"id": id, "index": index}));
        add(&mut row, outcome(progress, place, summaries[place].as_ref()));
        let has_begun = place < state.started_cells();
        add(&mut row, json!({"saved": named.filter(|_| has_begun).map(|it| &it.saved)}));
        row
    };

    let news = state.failed_cell.or(state.current_cell()).unwrap_or(0);
    let start = skip.unwrap_or(news).min(run.cells());
    let (mut window, mut room) = (start..start, room.less(FRAMING));
    for step in 0.. {
        let (before, after) = (skip.is_none() && window.start > 0, window.end < run.cells());
        let wider = match (before, after) {
            (true, _) if step % 2 == 1 || !after => window.start - 1..window.end,
            (_, true) => window.start..window.end + 1,
            _ => break,
        };
        let size = room.size(&row(if wider.end > window.end { window.end } else { wider.start }));
        if size >= room.bytes() && !window.is_empty() {
            break;
        }
        (window, room) = (wider, room.less(size + 1));
    }
    let later = (window.end < run.cells()).then_some(window.end);
    let other = later.or((window.start > 0 && skip.is_none()).then_some(0));
    Ok(json!({
        "cell_count": run.cells(),
        "cell_offset": window.start,
        "cells": window.map(row).collect::<Value>(),
        "more_cells": other.map(|at| format!("colab_run_status run_id={} cell_offset={at}", run.id)),
    }))
}

fn outcome(progress: &Progress, place: usize, summary: Option<&CellSummary>) -> Value {
    let state = &progress.run.state;
    let status = match summary.map(|it| it.status) {
        Some(status) if status != Status::Running => json!(status),
        _ if state.failed_cell == Some(place) => json!(Status::Failed),
        // The cell has no summary because the journal was pruned or is not downloaded yet.
        _ if place < state.cells_done && state.status == Status::Succeeded => json!(state.status),
        None if place < state.cells_done => json!("finished"),
        Some(_) => json!(state.status),
        None if place < state.started_cells() => json!(state.status),
        None if state.has_ended() => json!("not_run"),
        None => json!(Status::Queued),
    };
    let mut outcome = json!({"status": status});
    let Some(cell) = summary else { return outcome };
    let ended_at = cell.ended_at.or(state.ended_at()).unwrap_or(base::time::now().as_millisecond());
    let mut exception = json!(cell.exception);
    shrink(&mut exception, LARGEST_EXCEPTION);
    let more = json!({
        "execution_count": cell.execution_count,
        "duration_seconds": cell.started_at.map(|at| (ended_at - at).max(0) as f64 / 1000.0),
        "output_bytes": Some(cell.text.end - cell.text.start).filter(|bytes| *bytes > 0),
        "exception": exception,
    });
    add(&mut outcome, more);
    outcome
}
