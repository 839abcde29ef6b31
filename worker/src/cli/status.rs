//! `colab-mcp status`: sessions, runs and burn rate as tables.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use base::secret::scrub;
use base::{Error, Result};
use model::RunId;
use model::job::Stage;
use serde::Serialize;
use serde_json::{Value, json};

use super::call::interactively;
use super::release;
use super::table::table;
use super::terminal::inert;
use crate::render;
use crate::render::Shortened;
use crate::render::run::Row;
use crate::render::session::KeepAliveStatus;
use crate::services::Services;
use crate::tools::call_typed;
use crate::tools::runs::run_status::{OverviewPage, RunStatus, StatusResult};
use crate::tools::sessions::list::{Listed, Sessions};

const WIDEST_CELL: usize = 32;
const OVERDUE: &str = "Overdue: no process has pinged that runtime for a while, so its provider may \
    take it back. A server or a keepalive pings it, unless that process has been stopped.\n";
const STALLED: &str = "Stalled: that job's program has ended or lost its runtime, and no process has \
    carried the job on. Run `colab-mcp job follow` with the sign-in and secrets that it needs.\n";

const SESSION_TITLES: [&str; 8] = [
    "SESSION",
    "PROVIDER",
    "ACCELERATOR",
    "STATUS",
    "LISTED",
    "KEEP-ALIVE",
    "UNITS/H",
    "EXPIRES (UTC)",
];
const RUN_TITLES: [&str; 7] =
    ["RUN", "SESSION", "STATUS", "BEGUN (UTC)", "SECONDS", "LABEL", "LAST"];

#[derive(clap::Args)]
pub struct Args {
    /// List every run, not only the latest
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args, services: Arc<Services>) -> Result<()> {
    // List the sessions first: that asks the providers, so the later steps know which runtimes are
    // gone.
    let listed = interactively(&services, |call| call_typed::<Sessions>(json!({}), call)).await?;
    let stalled = services.jobs.catch_up_with_jobs().await?;
    let mut overview = overview_at(&services, 0).await?;
    let runs = list_runs(&services, &mut overview, args.all).await?;
    // Read the sessions again, as `catch_up_with_jobs` may have released some of their runtimes.
    let mut sessions = Vec::new();
    for session in services.sessions.tracked()? {
        sessions.push(render::session::full(&services, &session)?);
    }
    let unreadable = services.sessions.unreadable()?;

    let mut notes = String::new();
    let (shown, total) = (runs.len(), overview.total_runs as usize);
    if shown < total {
        notes += &format!("Showing {shown} of {total} runs; `colab-mcp status --all` lists all.\n");
    }
    if sessions.iter().any(|it| it.keepalive_status == KeepAliveStatus::Overdue) {
        notes += OVERDUE;
    }
    if !stalled.is_empty() {
        notes += STALLED;
    }
    for error in unreadable.iter().map(|record| record.error()) {
        notes += &format!("Note: {}. {}\n", error.message(), error.hint());
    }
    for session in &sessions {
        if let Some(held) = &session.outlook.held {
            notes += &format!("The stop of {} is held: {}.\n", json!(session.name), held.message);
        }
    }
    for run in &runs {
        let id = &run.history.outcome.run_id;
        for alert in &run.history.outcome.caveats.alerts {
            notes += &format!("Run \"{id}\" has a `{}` alert: {}\n", alert.kind, alert.message);
        }
        for why in run.history.exports.iter().filter_map(|export| export.error.as_ref()) {
            notes += &format!("An export of run \"{id}\" is not home: {why}.\n");
        }
    }
    for ended in overview.released.as_deref().into_iter().flatten() {
        let reason = ended.reason.as_deref().unwrap_or_default();
        notes += &format!("Session {} was released because {reason}.\n", json!(ended.name));
        notes.extend(release::outcome(&ended.outcome).iter().map(|line| format!("  {line}\n")));
    }
    let notes = inert(&notes);
    let burn_rate = match overview.spending.burn_rate {
        Some(rate) if !overview.spending.burn_rate_excludes.is_empty() => {
            format!("more than {rate} compute units an hour, as a runtime's price is unknown")
        }
        Some(rate) => format!("about {rate} compute units an hour"),
        None => "unknown; `colab-mcp call capacity` shows the account's".to_owned(),
    };
    let mut session_rows: Vec<_> = sessions.iter().map(|it| session_row(it, &listed)).collect();
    for record in unreadable.iter().filter(|it| it.is_session()) {
        session_rows.push(unreadable_row(&render::unreadable::session(record)));
    }
    let run_rows = runs.iter().map(|run| run_row(run, &stalled)).collect();
    let _ = writeln!(
        std::io::stdout(),
        "{}\n{}\n{notes}Burn rate: {burn_rate}.\nDetached keepalive: {}.",
        table(SESSION_TITLES, session_rows).unwrap_or_else(|| "No sessions.\n".to_owned()),
        table(RUN_TITLES, run_rows).unwrap_or_else(|| "No runs.\n".to_owned()),
        if services.scheduler.has_detached()? { "running" } else { "not running" },
    );
    Ok(())
}

async fn overview_at(services: &Arc<Services>, offset: usize) -> Result<OverviewPage> {
    let arguments = json!({"offset": offset});
    match interactively(services, |call| call_typed::<RunStatus>(arguments, call)).await? {
        StatusResult::Overview(page) => Ok(*page),
        _ => Err(Error::internal("a call that named no run gave no overview")),
    }
}

/// Takes the runs from the overview's first page and, with `all`, adds those on every later page.
async fn list_runs(
    services: &Arc<Services>,
    first: &mut OverviewPage,
    all: bool,
) -> Result<Vec<Shortened<Row>>> {
    let mut rows = std::mem::take(&mut first.runs);
    if !all {
        rows.append(&mut first.older_failures);
        return Ok(rows);
    }
    let mut has_more = first.next.is_some();
    while has_more {
        let page = overview_at(services, rows.len()).await?;
        has_more = page.next.is_some() && !page.runs.is_empty();
        rows.extend(page.runs);
    }
    // A run that starts between two page requests shifts the list, so drop any duplicate rows.
    let mut seen = HashSet::new();
    rows.retain(|run| seen.insert(run.history.outcome.run_id.clone()));
    Ok(rows)
}

fn session_row(session: &render::session::Full, listed: &[Listed]) -> [String; 8] {
    let is_active = listed.iter().find_map(|item| match item {
        Listed::Tracked { session: it, active, .. } if it.name == session.name => *active,
        _ => None,
    });
    [
        cell(&session.name),
        cell(&session.provider),
        cell(&session.accelerator),
        cell(session.status),
        cell(is_active),
        cell(session.keepalive_status),
        cell(session.units_per_hour),
        cell(session.outlook.expires.as_ref().and_then(release::expiry)),
    ]
}

fn unreadable_row(session: &render::unreadable::Session) -> [String; 8] {
    let (name, provider) = (session.name.as_deref(), session.provider.as_deref());
    [name, provider, None, Some(session.status), None, None, None, None].map(cell)
}

fn run_row(row: &Row, stalled: &[RunId]) -> [String; 7] {
    let run = &row.history.outcome;
    let status = match row.job.as_ref().and_then(|job| job.stage) {
        _ if stalled.contains(&run.run_id) => cell("stalled"),
        Some(stage @ (Stage::Saving | Stage::Releasing)) => cell(stage),
        _ => cell(run.status),
    };
    [
        cell(&run.run_id),
        cell(&run.session),
        status,
        row.history.created_at.strftime("%m-%d %H:%M").to_string(),
        cell(run.duration_seconds.map(|seconds| seconds.round() as u64)),
        cell(&run.label),
        cell(
            run.message
                .clone()
                .or_else(|| row.last_line.clone())
                .or_else(|| run.score.line(WIDEST_CELL)),
        ),
    ]
}

/// Formats a table cell. Labels and output are untrusted, so control characters are replaced.
fn cell(value: impl Serialize) -> String {
    let text = match json!(value) {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if yes { "yes" } else { "no" }.to_owned(),
        // Mask secrets before truncating, since half a secret would not be recognised.
        Value::String(text) => scrub(&text),
        other => other.to_string(),
    };
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(WIDEST_CELL).collect()
}
