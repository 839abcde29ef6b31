use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error};
use runs::Progress;
use serde_json::{Value, json};
use store::{Kind, Run, Status};

use super::{add, units};
use crate::reply::{Room, shrink};

/// A run that was sent and never confirmed cannot be called queued.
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
    run.state.ended_at.map(time::from_millis)
}

/// How long it ran, or has run so far.
pub fn duration(run: &Run) -> Option<Duration> {
    Some(time::between(started_at(run)?, ended_at(run).unwrap_or_else(time::now)))
}

/// A command line can be 100,000 characters long.
pub fn argv(run: &Run) -> Value {
    let mut argv = json!(run.argv);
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
        "exit_code": state.exit_code,
        "exception": state.exception,
        "failed_cell": state.failed_cell.filter(|_| run.kind == Kind::Notebook),
        "cause": state.cause,
        "message": state.message,
        "consent_url": run.consent_url,
        "duration_seconds": duration(run).map(time::seconds),
    });
    add(&mut view, more);
    for details in [super::notebook::details, super::chunked::details, super::job::details] {
        add(&mut view, details(run));
    }
    add(&mut view, caveats(progress));
    view
}

/// What limits our knowledge of the run, if anything does.
pub fn caveats(progress: &Progress) -> Value {
    let run = &progress.run;
    let is_partial =
        run.output_cut || run.state.dropped_bytes > 0 || !run.state.truncated.is_empty();
    let is_stale = progress.error.is_some() || run.output_cut;
    json!({
        "output_complete": (run.state.has_ended() && (is_partial || !run.complete)).then_some(false),
        "dropped_bytes": Some(run.state.dropped_bytes).filter(|bytes| *bytes > 0),
        "connection_error": progress.error.as_ref().map(connection_error),
        "last_observed_at": run.observed_at.filter(|_| is_stale),
    })
}

fn connection_error(error: &Error) -> String {
    match error.code() {
        // Its code and its hint are about a request to start work, which this was not.
        Code::NotSubmitted => format!("{}. The work goes on if the runtime does.", error.message()),
        _ => format!("{error}. {}", error.hint()),
    }
}

/// The outcome, with what the run was and what it cost.
pub fn history(progress: &Progress) -> Value {
    let run = &progress.run;
    let hours = duration(run).map(|duration| duration.as_secs_f64() / 3600.0);
    let mut view = outcome(progress);
    let more = json!({
        "kind": run.kind,
        "argv": (run.kind == Kind::Process).then(|| argv(run)),
        "cells_done": (run.kind == Kind::Notebook).then_some(run.state.cells_done),
        "cells": (run.kind == Kind::Notebook).then_some(run.cells),
        "exports": super::transfer::export_states(run),
        "hardware": run.hardware,
        "created_at": run.created_at,
        "ended_at": ended_at(run),
        "estimated_units": hours.zip(run.units_per_hour.filter(|rate| *rate > 0.0)).map(|(hours, rate)| units(hours * rate)),
    });
    add(&mut view, more);
    view
}
