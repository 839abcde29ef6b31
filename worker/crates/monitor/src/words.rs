//! Describes a run in a few lines of plain text, for a webhook notice, an MCP task's status or
//! `colab-mcp wait`.
//!
//! Much of the text comes from the user's program, so each line is cut short and has its secrets
//! masked and its control codes removed.

use std::path::Path;
use std::time::Duration;

use base::secret::scrub;
use base::time;
use model::{Alert, Run, RunKind, Status};

const LONGEST_LINE: usize = 300;
const MOST_METRICS: usize = 3;
const MOST_ALERTS: usize = 3;

/// Describes the run's status, its progress and main metrics, where its results are, and the last
/// few of `alerts`.
pub fn describe(run: &Run, alerts: &[Alert]) -> String {
    let mut lines = vec![headline(run)];
    lines.extend(score(run));
    lines.extend(results(run).map(|path| format!("Results: {}", path.display())));
    for alert in &alerts[alerts.len().saturating_sub(MOST_ALERTS)..] {
        lines.push(format!("Alert {}: {}", alert.kind, alert.message));
    }
    let lines: Vec<String> = lines.iter().map(|line| one_line(line)).collect();
    lines.join("\n")
}

/// Makes any text one short line, with its secrets masked.
pub fn one_line(text: &str) -> String {
    let is_invisible = |letter: char| {
        // These ranges hold line separators, and the marks that reorder or hide text.
        letter.is_control()
            || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    // Mask twice: applying the control codes may break a secret apart, or join its pieces into one.
    let text = scrub(&notebook::terminal::render(&scrub(text))).replace(is_invisible, " ");
    cut(text.trim(), LONGEST_LINE)
}

/// Truncates `text` to `longest` characters, and appends `…` if anything was dropped.
pub(crate) fn cut(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn headline(run: &Run) -> String {
    let state = &run.state;
    let kind = if run.chunked().is_some() { "loop" } else { run.kind.name() };
    let mut line = format!("{kind} {}", run.id);
    if let Some(label) = &run.label {
        line += &format!(" \"{}\"", cut(&one_line(label), 60));
    }
    line += match state.status {
        Status::Queued => " is queued",
        Status::Running => " is running",
        Status::Succeeded => " succeeded",
        Status::Failed => " failed",
        Status::Cancelled => " was cancelled",
        Status::Lost => " was lost",
        Status::Unknown => " is in an unknown state",
    };
    if let Some(started_at) = state.started_at.map(time::from_millis) {
        let until = state.ended_at().map_or_else(time::now, time::from_millis);
        line += &format!(" after {}", span(time::between(started_at, until)));
    }
    if let Some(exception) = &state.exception {
        line += &format!(": {}: {}", exception.ename, exception.evalue);
    } else if let Some(message) = &state.message {
        line += &format!(": {message}");
    } else if let Some(code) = state.exit_code().filter(|code| *code != 0) {
        line += &format!(": exit code {code}");
    }
    line
}

/// How far the run has got and its main metrics, such as `step 40 of 100, loss 0.31, 2 min left`.
fn score(run: &Run) -> Option<String> {
    let is_going = !run.state.has_ended();
    let mut parts = Vec::new();
    match &run.kind {
        RunKind::Notebook { .. } => {
            parts.push(format!("{} of {} cells done", run.state.cells_done, run.cells()));
        }
        RunKind::Chunked { plan, .. } => {
            parts.push(format!("{} of {} iterations done", plan.completed(run), plan.iterations));
        }
        RunKind::Transfer { transfer, .. } if is_going && transfer.progress.total_bytes > 0 => {
            let progress = &transfer.progress;
            parts.push(format!("{} of {} bytes", progress.staged_bytes, progress.total_bytes));
        }
        _ => {}
    }
    if let Some(summary) = &run.summary {
        if let Some(steps) = &summary.steps {
            let total = steps.total.map(|total| format!(" of {total}")).unwrap_or_default();
            parts.push(format!("step {}{total}", steps.step));
        }
        for metric in summary.metrics.iter().take(MOST_METRICS) {
            parts.push(format!("{} {}", metric.name, metric.value));
        }
        if is_going && let Some(left) = summary.steps.as_ref().and_then(|it| it.seconds_left) {
            parts.push(format!("{} left", span(Duration::from_secs(left))));
        }
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Where on this machine a complete run has left its results.
fn results(run: &Run) -> Option<&Path> {
    match &run.kind {
        _ if !run.is_complete() => None,
        RunKind::Job { job, .. } => job.has_results().then(|| Path::new(&job.output_dir)),
        RunKind::Notebook { notebook, .. } => Some(&notebook.path),
        RunKind::Transfer { transfer, .. } if !transfer.is_push && !transfer.is_dry_run() => {
            (run.state.status == Status::Succeeded).then(|| Path::new(&transfer.local_path))
        }
        _ => None,
    }
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}
