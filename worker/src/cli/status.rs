//! `colab-mcp status`: sessions, runs and burn rate as tables.

use std::io::Write;
use std::sync::Arc;

use base::Result;
use serde_json::{Value, json};

use super::call::{call_tool, outcome};
use super::release;
use super::terminal::inert;
use crate::work::Work;

const WIDEST_CELL: usize = 32;

pub async fn run(work: Arc<Work>) -> Result<()> {
    // In this order, so that the burn rate leaves out what the listing finds gone.
    let mut listed = outcome(call_tool(&work, "colab_sessions", json!({})).await)?;
    let mut overview = outcome(call_tool(&work, "colab_run_status", json!({})).await)?;
    for run in overview["runs"].as_array_mut().into_iter().flatten() {
        let begun = run["created_at"].as_str().and_then(|time| time.get(5..16));
        run["created_at"] = begun.map(|time| time.replace('T', " ")).into();
        run["duration_seconds"] =
            run["duration_seconds"].as_f64().map(|it| it.round() as u64).into();
        run["last"] = run.get("message").unwrap_or(&run["last_line"]).clone();
    }
    let mut notes = String::new();
    for session in listed.as_array_mut().into_iter().flatten() {
        session["expiry"] = release::expiry(&session["expires"]).into();
        if let Some(why) = session["held"]["message"].as_str() {
            notes += &format!("The stop of {} is held: {why}.\n", session["name"]);
        }
    }
    for run in overview["runs"].as_array().into_iter().flatten() {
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
        table(&sessions, &listed).unwrap_or_else(|| "No sessions.\n".to_owned()),
        table(&runs, &overview["runs"]).unwrap_or_else(|| "No runs.\n".to_owned()),
        if work.has_detached()? { "running" } else { "not running" },
    );
    Ok(())
}

fn table(columns: &[(&str, &str)], items: &Value) -> Option<String> {
    let items = items.as_array().filter(|items| !items.is_empty())?;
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

/// Labels and output are anyone's text, so nothing in them may steer the terminal.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars().map(|it| if it.is_control() { ' ' } else { it }).take(WIDEST_CELL).collect()
}
