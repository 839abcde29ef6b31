//! `colab-mcp metrics`: runs' series as a table with small curves, or as a picture.

use std::path::PathBuf;
use std::process::ExitCode;

use base::{Error, Result, Settings, files};
use model::Number;
use monitor::Curve;
use serde_json::json;

use super::person::{asking, drop_unset, for_a_person, for_the_command_line, print};
use super::table::table;
use super::terminal::inert;
use crate::tools::call_typed;
use crate::tools::runs::run_metrics::{MeasuredRun, RunMetrics};

const TITLES: [&str; 8] = ["NAME", "POINTS", "FIRST", "LAST", "MIN", "MAX", "LAST STEP", "CURVE"];
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CURVE_WIDTH: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The ids of the runs to show or compare [default: the latest run that has metrics]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// A series to show, such as loss; may be repeated [default: the main ones]
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<String>,
    /// Save a picture of the curves, as PNG
    #[arg(long, value_name = "FILE.png", value_parser = png_path)]
    plot: Option<PathBuf>,
    /// Save every point, as CSV
    #[arg(long, value_name = "FILE")]
    save_csv: Option<PathBuf>,
}

fn png_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_png = text.to_ascii_lowercase().ends_with(".png");
    is_png.then(|| files::absolute(text.as_ref())).ok_or("the picture's name must end in .png")
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let Args { runs, names, plot, save_csv } = args;
    let mut arguments =
        json!({"run_ids": runs, "names": names, "plot": plot.is_some(), "save_csv": save_csv});
    drop_unset(&mut arguments);
    let called = call_typed::<RunMetrics>(arguments, asking(&for_a_person(settings))).await;
    let comparison = called.map_err(|error| match error.detail("names") {
        Some(known) => error.clone().with_hint(format!("Choose from {known}.")),
        None => for_the_command_line(error),
    })?;

    let mut parts: Vec<String> = comparison.runs.iter().map(described).collect();
    if let Some(names) = &comparison.other_names {
        parts.push(format!("Other series, for --name: {}", names.join(", ")));
    }
    if let Some(csv) = &comparison.csv {
        parts.push(format!("Saved {} points in {}", csv.rows, csv.path.display()));
    }
    if let Some(path) = plot {
        let png = comparison.picture.ok_or_else(|| Error::invalid("there is no series to draw"))?;
        files::write_whole(&path, &png)?;
        parts.push(format!("Saved the picture in {}", path.display()));
    }
    print(inert(&parts.join("\n")).trim_end())
}

fn described(run: &MeasuredRun) -> String {
    let label = run.label.as_ref().map(|label| format!(" {}", json!(label))).unwrap_or_default();
    let mut text = format!("Run {}{label}: {}\n", run.run_id, run.status);
    let mut rows = Vec::new();
    for (name, series) in &run.metrics.0 {
        let shown = |value: Option<Number>| value.map_or("-".to_owned(), |it| it.to_string());
        rows.push([
            name.replace(char::is_control, " "),
            series.count.to_string(),
            series.first.to_string(),
            series.last.to_string(),
            shown(series.min),
            shown(series.max),
            series.last_step.to_string(),
            sparkline(&series.curve),
        ]);
    }
    text.extend(table(TITLES, rows));
    let notes = run.note.into_iter().chain(run.caveats.output_pruned.as_deref());
    text.extend(notes.map(|note| format!("{note}\n")));
    for alert in &run.caveats.alerts {
        text += &format!("Alert {}: {}\n", alert.kind, alert.message);
    }
    text
}

/// Draws a curve as bars, each the mean of an equal share of its points. A cross after them says
/// that the last value is not finite.
fn sparkline(curve: &Curve) -> String {
    let values: Vec<f64> = curve.lines().into_iter().flatten().map(|(_, value)| value).collect();
    let width = CURVE_WIDTH.min(values.len());
    let mut means = Vec::new();
    for column in 0..width {
        let share = &values[column * values.len() / width..(column + 1) * values.len() / width];
        means.push(share.iter().sum::<f64>() / share.len() as f64);
    }
    let least = means.iter().copied().fold(f64::INFINITY, f64::min);
    let greatest = means.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    // A flat curve divides zero by zero, and the cast makes that the lowest bar.
    let level = |mean: &f64| ((mean - least) / (greatest - least) * 7.0).round() as usize;
    let end = (!curve.statistics.last.is_finite()).then_some('×');
    means.iter().map(|mean| BARS[level(mean).min(7)]).chain(end).collect()
}
