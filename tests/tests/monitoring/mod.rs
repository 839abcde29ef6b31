//! Metrics, resource samples and alerts, from programs that know nothing of us.

mod alerts;
mod libraries;
mod metrics;

use std::fs;

use colab_mcp_tests::{Client, Value, World, json, text};

/// A row of the CSV file that `colab_run_metrics` saves.
#[derive(Debug, PartialEq)]
struct Row {
    attempt: u32,
    name: String,
    step: i64,
    value: f64,
}

/// Every point of a run, as `save_csv` gives them.
#[track_caller]
fn points(world: &World, client: &Client, run: &str) -> Vec<Row> {
    let arguments = json!({"run_id": run, "plot": false, "save_csv": "points.csv"});
    let saved = client.call("colab_run_metrics", arguments)["csv"]["rows"].clone();
    let table = fs::read_to_string(world.work().join("points.csv")).unwrap();
    let mut lines = table.lines();
    assert_eq!(lines.next(), Some("run_id,attempt,name,step,value"));
    let mut rows = Vec::new();
    for line in lines {
        let [id, attempt, name, step, value] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("not five cells: {line}");
        };
        assert_eq!(id, run);
        let (attempt, step) = (attempt.parse().unwrap(), step.parse().unwrap());
        rows.push(Row { attempt, name: name.to_owned(), step, value: value.parse().unwrap() });
    }
    assert_eq!(saved, rows.len());
    rows
}

/// The steps and values of one series.
fn series(rows: &[Row], name: &str) -> Vec<(i64, f64)> {
    rows.iter().filter(|row| row.name == name).map(|row| (row.step, row.value)).collect()
}

/// The kinds of the alerts in a reply or in a row of a list.
fn kinds(reply: &Value) -> Vec<String> {
    reply["alerts"].as_array().into_iter().flatten().map(|alert| text(&alert["kind"])).collect()
}

/// The overview's row for a run.
#[track_caller]
fn row_of(client: &Client, run: &str) -> Value {
    let overview = client.call("colab_run_status", json!({}));
    let row = overview["runs"].as_array().unwrap().iter().find(|row| row["run_id"] == run);
    row.unwrap_or_else(|| panic!("{run} is not in {overview}")).clone()
}
