//! `colab-mcp status`: sessions, runs and burn rate as tables.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use base::Result;
use serde_json::{Value, json};

use super::call::{call_tool, outcome};
use super::release;
use super::terminal::inert;
use crate::render;
use crate::services::Services;

const WIDEST_CELL: usize = 32;
const OVERDUE: &str = "Overdue: no process has pinged that runtime for a while, so its provider may \
    take it back. A server or a keepalive pings it, unless that process has been stopped.\n";
const STALLED: &str = "Stalled: that job's program has ended or lost its runtime, and no process has \
    carried the job on. Run `colab-mcp job follow` with the sign-in and secrets that it needs.\n";

#[derive(clap::Args)]
pub struct Args {
    /// List every run, not only the latest
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args, services: Arc<Services>) -> Result<()> {
    // List the sessions first, so that the later steps know which runtimes are gone.
    let listed = outcome(call_tool(&services, "colab_sessions", json!({})).await)?;
    let stalled = services.jobs.catch_up_with_jobs().await?;
    let (overview, mut run_rows) = list_runs(&services, args.all).await?;
    for run in &mut run_rows {
        let begun = run["created_at"].as_str().and_then(|time| time.get(5..16));
        run["created_at"] = begun.map(|time| time.replace('T', " ")).into();
        run["duration_seconds"] =
            run["duration_seconds"].as_f64().map(|it| it.round() as u64).into();
        run["last"] = run.get("message").unwrap_or(&run["last_line"]).clone();
        if stalled.iter().any(|id| run["run_id"] == **id) {
            run["status"] = "stalled".into();
        } else if run["stage"] == "saving" || run["stage"] == "releasing" {
            run["status"] = run["stage"].clone();
        }
    }
    let unreadable = services.sessions.unreadable()?;
    let mut session_rows = list_sessions(&services, &listed)?;
    let unreadable_sessions = unreadable.iter().filter(|it| it.is_session());
    session_rows.extend(unreadable_sessions.map(render::unreadable::session));

    let mut notes = String::new();
    let (shown, total) = (run_rows.len() as u64, overview["total_runs"].as_u64().unwrap_or(0));
    if shown < total {
        notes += &format!("Showing {shown} of {total} runs; `colab-mcp status --all` lists all.\n");
    }
    if session_rows.iter().any(|it| it["keepalive_status"] == "overdue") {
        notes += OVERDUE;
    }
    if !stalled.is_empty() {
        notes += STALLED;
    }
    for error in unreadable.iter().map(|record| record.error()) {
        notes += &format!("Note: {}. {}\n", error.message(), error.hint());
    }
    for session in &mut session_rows {
        session["expiry"] = release::expiry(&session["expires"]).into();
        if let Some(why) = session["held"]["message"].as_str() {
            notes += &format!("The stop of {} is held: {why}.\n", session["name"]);
        }
    }
    for run in &run_rows {
        let exports = run["exports"].as_array().into_iter().flatten();
        for why in exports.filter_map(|export| export["error"].as_str()) {
            notes += &format!("An export of run {} is not home: {why}.\n", run["run_id"]);
        }
    }
    for ended in overview["released"].as_array().into_iter().flatten() {
        let reason = ended["reason"].as_str().unwrap_or_default();
        notes += &format!("Session {} was released because {reason}.\n", ended["name"]);
        notes.extend(release::outcome(ended).iter().map(|line| format!("  {line}\n")));
    }
    let notes = inert(&notes);
    let burn_rate = match overview["burn_rate"].as_f64() {
        Some(rate) if overview["burn_rate_excludes"].is_array() => {
            format!("more than {rate} compute units an hour, as a runtime's price is unknown")
        }
        Some(rate) => format!("about {rate} compute units an hour"),
        None => "unknown; `colab-mcp call capacity` shows the account's".to_owned(),
    };
    let sessions = [
        ("SESSION", "name"),
        ("PROVIDER", "provider"),
        ("ACCELERATOR", "accelerator"),
        ("STATUS", "status"),
        ("LISTED", "active"),
        ("KEEP-ALIVE", "keepalive_status"),
        ("UNITS/H", "units_per_hour"),
        ("EXPIRES (UTC)", "expiry"),
    ];
    let runs = [
        ("RUN", "run_id"),
        ("SESSION", "session"),
        ("STATUS", "status"),
        ("BEGUN (UTC)", "created_at"),
        ("SECONDS", "duration_seconds"),
        ("LABEL", "label"),
        ("LAST", "last"),
    ];
    let _ = writeln!(
        std::io::stdout(),
        "{}\n{}\n{notes}Burn rate: {burn_rate}.\nDetached keepalive: {}.",
        table(&sessions, &session_rows).unwrap_or_else(|| "No sessions.\n".to_owned()),
        table(&runs, &run_rows).unwrap_or_else(|| "No runs.\n".to_owned()),
        if services.scheduler.has_detached()? { "running" } else { "not running" },
    );
    Ok(())
}

/// Reads the sessions from the store, since the tool's reply omits any that do not fit.
fn list_sessions(services: &Services, listed: &Value) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for session in services.sessions.tracked()? {
        let mut row = render::session::full(services, &session)?;
        let found = listed.as_array().into_iter().flatten().find(|it| it["name"] == session.name);
        row["active"] = found.map_or(Value::Null, |it| it["active"].clone());
        rows.push(row);
    }
    Ok(rows)
}

/// Returns the overview's first page, and the runs on that page or, with `all`, on every page.
async fn list_runs(services: &Arc<Services>, all: bool) -> Result<(Value, Vec<Value>)> {
    let page_at = async |offset: usize| {
        outcome(call_tool(services, "colab_run_status", json!({"offset": offset})).await)
    };
    let items = |page: &Value, name: &str| page[name].as_array().cloned().unwrap_or_default();
    let overview = page_at(0).await?;
    let mut rows = items(&overview, "runs");
    if !all {
        rows.extend(items(&overview, "older_failures"));
        return Ok((overview, rows));
    }
    let mut has_more = overview.get("next").is_some();
    while has_more {
        let page = page_at(rows.len()).await?;
        let runs = items(&page, "runs");
        has_more = page.get("next").is_some() && !runs.is_empty();
        rows.extend(runs);
    }
    // A run that starts between two pages shifts the list, so another may appear twice.
    let mut seen = HashSet::new();
    rows.retain(|run| seen.insert(run["run_id"].to_string()));
    Ok((overview, rows))
}

fn table(columns: &[(&str, &str)], items: &[Value]) -> Option<String> {
    if items.is_empty() {
        return None;
    }
    let mut rows = vec![columns.iter().map(|(title, _)| (*title).to_owned()).collect::<Vec<_>>()];
    rows.extend(items.iter().map(|item| columns.iter().map(|(_, key)| cell(&item[key])).collect()));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..columns.len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    Some(rows.iter().map(line).collect())
}

/// Formats a table cell. Labels and output are untrusted, so control characters are replaced.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(WIDEST_CELL).collect()
}
