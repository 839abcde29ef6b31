//! A run of any kind, alone or as a row in a list.

use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use model::{Cause, Exception, Run, RunId, Status};
use runs::{Progress, Transcript};
use serde::Serialize;
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use super::{
    Pairs, Room, Shortened, chunked, download, export, health, job, notebook, scrub, shrink,
    transfer, units,
};

/// The size limit for one run in a list.
pub const LARGEST_ROW: Room = Room::Wire(900);

/// A run's id, its status, and whatever explains that status.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Outcome {
    pub run_id: RunId,
    pub status: Status,
    pub session: String,
    pub label: Option<String>,
    /// The run that this run is queued behind.
    active_run_id: Option<RunId>,
    active_run_label: Option<String>,
    exit_code: Option<i32>,
    exception: Option<Exception>,
    cause: Option<Cause>,
    pub message: Option<String>,
    consent_url: Option<String>,
    warning: Option<String>,
    pub duration_seconds: Option<f64>,
    #[serde(flatten)]
    pub score: health::Score,
    failed_command_count: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed_commands: Vec<FailedCommand>,
    #[serde(flatten)]
    downloads: Option<download::Details>,
    transfer: Option<transfer::Details>,
    #[serde(flatten)]
    notebook: Option<notebook::Details>,
    #[serde(flatten)]
    chunked: Option<chunked::Details>,
    #[serde(flatten)]
    pub job: Option<job::Details>,
    #[serde(flatten)]
    pub caveats: Caveats,
}

/// A `!command` shell line in a cell that failed. As in Jupyter, the cell itself does not fail.
#[skip_serializing_none]
#[derive(Serialize)]
struct FailedCommand {
    command: String,
    exit_code: i32,
    cell: Option<usize>,
}

/// A run's alerts, and warnings that what we know of it may be incomplete or out of date.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Caveats {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alerts: Vec<health::Alert>,
    /// `false` if the run has ended but some of its output is missing here; otherwise omitted.
    output_complete: Option<bool>,
    pub output_pruned: Option<String>,
    dropped_bytes: Option<u64>,
    connection_error: Option<String>,
    last_observed_at: Option<Timestamp>,
}

impl Caveats {
    /// Names where the alerts' stacks are in place of them, for a reply that has little room or is asked for many times.
    pub fn without_stacks(mut self) -> Self {
        for alert in &mut self.alerts {
            if let Some(stacks) = &mut alert.stacks {
                "colab_run_status with this run's id shows them".clone_into(stacks);
            }
        }
        self
    }
}

/// A run's outcome, plus its kind, hardware, times, use of resources and estimated cost.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct History {
    #[serde(flatten)]
    pub outcome: Outcome,
    kind: String,
    argv: Option<Shortened<Vec<String>>>,
    started_code_cells: Option<usize>,
    completed_code_cells: Option<usize>,
    cells_done: Option<usize>,
    cells: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exports: Vec<export::State>,
    hardware: String,
    pub created_at: Timestamp,
    ended_at: Option<Timestamp>,
    estimated_units: Option<f64>,
    #[serde(flatten)]
    activity: health::Activity,
}

/// A run in a list.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub history: History,
    #[serde(flatten)]
    pub job: Option<job::Brief>,
    /// Left out if the run's metrics say more, unless it failed.
    pub last_line: Option<String>,
    /// The run's project folder. Given only if it differs from the caller's.
    pub project: Option<String>,
}

/// The status to show. A run that was sent to its runtime, but not confirmed because of an error,
/// is `unknown` and not `queued`.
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

/// How long the run took, or has taken so far.
pub fn duration(run: &Run) -> Option<Duration> {
    Some(time::between(started_at(run)?, ended_at(run).unwrap_or_else(time::now)))
}

/// The command line, shortened because it can be 100,000 characters long.
pub fn argv(run: &Run) -> Option<Shortened<Vec<String>>> {
    run.command().map(|command| Shortened::new(command.argv.clone(), Room::Wire(1200)))
}

pub fn outcome(progress: &Progress) -> Outcome {
    let (run, state) = (&progress.run, &progress.run.state);
    let is_queued = state.status == Status::Queued;
    let failed_commands = state.failed_commands.iter().map(|failure| FailedCommand {
        command: failure.command.clone(),
        exit_code: failure.exit_code,
        cell: run.notebook().and_then(|_| cell_index(run, failure.cell)),
    });
    Outcome {
        run_id: run.id.clone(),
        status: status(progress),
        session: run.session.clone(),
        label: run.label.clone(),
        active_run_id: state.active_run_id.clone().filter(|_| is_queued),
        active_run_label: state.active_run_label.clone().filter(|_| is_queued),
        exit_code: state.exit_code(),
        exception: state.exception.clone(),
        cause: run.shown_cause().cloned(),
        message: state.message.clone(),
        consent_url: run.execution().and_then(|execution| execution.consent_url.clone()),
        warning: state.memory_warning.clone(),
        duration_seconds: duration(run).map(time::seconds),
        score: health::score(run),
        failed_command_count: (!state.failed_commands.is_empty())
            .then_some(state.failed_command_count),
        failed_commands: failed_commands.collect(),
        downloads: download::details(progress),
        transfer: transfer::details(run),
        notebook: notebook::details(run),
        chunked: chunked::details(run),
        job: job::details(run),
        caveats: caveats(progress),
    }
}

pub fn caveats(progress: &Progress) -> Caveats {
    let run = &progress.run;
    let is_partial = run.is_output_cut()
        || run.state.dropped_bytes > 0
        || !run.state.truncated.is_empty()
        || run.pruned_at().is_some();
    let is_stale = progress.error.is_some() || run.is_output_cut();
    Caveats {
        alerts: health::alerts(run),
        output_complete: (run.state.has_ended() && (is_partial || !run.is_complete())).then_some(false),
        output_pruned: run.pruned_at().map(|at| format!(
            "Its output was deleted at {at}, under COLAB_MCP_KEEP_OUTPUT_DAYS or COLAB_MCP_KEEP_OUTPUT_GB."
        )),
        dropped_bytes: Some(run.state.dropped_bytes).filter(|bytes| *bytes > 0),
        connection_error: progress.error.as_ref().map(connection_error),
        last_observed_at: run.observed_at().filter(|_| is_stale),
    }
}

fn connection_error(error: &Error) -> String {
    match error.code() {
        // `NotSubmitted`'s code and hint say that work was not started, which would mislead about a
        // run that exists, so show only the message.
        Code::NotSubmitted => format!("{}. The work goes on if the runtime does.", error.message()),
        _ => format!("{error}. {}", error.hint()),
    }
}

pub fn history(progress: &Progress) -> History {
    let run = &progress.run;
    let hours = duration(run).map(|duration| duration.as_secs_f64() / 3600.0);
    let rate = run.execution().and_then(|execution| execution.units_per_hour);
    let is_notebook = run.notebook().is_some();
    History {
        outcome: outcome(progress),
        kind: run.kind.name().to_owned(),
        argv: argv(run),
        started_code_cells: is_notebook.then(|| run.state.started_cells()),
        completed_code_cells: is_notebook.then_some(run.state.cells_done),
        cells_done: is_notebook.then_some(run.state.cells_done),
        cells: is_notebook.then_some(run.cells()),
        exports: export::states(progress),
        hardware: run.hardware.clone(),
        created_at: run.created_at,
        ended_at: ended_at(run),
        estimated_units: hours
            .zip(rate.filter(|rate| *rate > 0.0))
            .map(|(hours, rate)| units(hours * rate)),
        activity: health::activity(run),
    }
}

pub fn row(progress: &Progress, transcript: &Transcript) -> Result<Row> {
    let mut history = History {
        started_code_cells: None,
        completed_code_cells: None,
        activity: health::Activity::default(),
        ..history(progress)
    };
    history.outcome.caveats = caveats(progress).without_stacks();
    history.outcome.score.keep_only_the_main_metrics();
    let job = history.outcome.job.as_mut().map(job::Details::keep_only_warnings);
    let has_score = history.outcome.score.metrics.is_some();
    let mut last_line = None;
    if !has_score || progress.run.state.status == Status::Failed {
        last_line = transcript.text().last_line()?;
    }
    Ok(Row { history, job, last_line, project: None })
}

/// Fits a row in `room`: shortens long values, then drops the least important fields.
pub fn fit_row<T: Serialize>(row: T, room: Room) -> Shortened<T> {
    Shortened::by(row, |json| shorten_row(json, room))
}

fn shorten_row(row: &mut Value, room: Room) {
    /// The fields to keep, most important first. Unlisted fields are dropped before these.
    const KEPT: &[&str] = &[
        "run_id",
        "status",
        "matched",
        "label",
        "exit_code",
        "cause",
        "alerts",
        "metrics",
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
        "progress",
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
    // Each alert keeps its kind, and the alerts share the room for their messages.
    if let Some(Value::Array(alerts)) = row.get_mut("alerts") {
        let share = longest.resized((longest.bytes() / alerts.len().max(1)).max(60));
        for alert in alerts {
            alert.get_mut("message").map(|message| shrink(message, share));
        }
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
pub fn counts(counts: impl IntoIterator<Item = (Status, u32)>) -> Pairs<Status, u32> {
    let mut totals: Vec<(Status, u32)> = Vec::new();
    for (status, count) in counts {
        match totals.iter_mut().find(|(known, _)| *known == status) {
            Some((_, total)) => *total += count,
            None => totals.push((status, count)),
        }
    }
    Pairs(totals)
}

/// Maps each position in a notebook run's list of cells to that cell's index in the notebook when
/// the run began. An injected parameters cell maps to `None`. Empty for other kinds of run.
pub fn cell_indexes(run: &Run) -> &[Option<usize>] {
    run.notebook().map_or(&[], |notebook| &notebook.indexes)
}

/// The index that callers see for the run's cell at position `place`: its index in the notebook, or
/// `place` itself if the run has no notebook.
pub fn cell_index(run: &Run, place: usize) -> Option<usize> {
    cell_indexes(run).get(place).copied().unwrap_or(Some(place))
}
