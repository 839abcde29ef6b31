use std::collections::HashSet;
use std::path::PathBuf;

use base::{Code, Error, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use model::{Number, Run, RunId, Status};
use monitor::{Curve, Panel, Statistics};
use runs::{Pace, RunFilter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Pairs, Reply, Room, Shortened};
use crate::tools::shared::arguments::{find_run, refuse};
use crate::tools::{Call, Effect, Tool};

/// With no id, this many of the latest runs are searched for one that has metrics.
const SEARCHED: u32 = 200;
/// Without `names`, a reply has at most this many series for each run, and this many in all.
const MOST_NAMES: usize = 12;
const MOST_SERIES: usize = 50;
const OTHER_NAMES: Room = Room::Wire(600);
/// The bytes of the reply that are reserved for the path of the CSV file.
const CSV_BYTES: usize = 300;
const MOST_PANELS: usize = 9;
/// Without `names`, the picture has only this many series, the most informative ones.
const USUAL_PANELS: usize = 6;
const NO_METRICS: &str = "No metrics were found in its output, nor in TensorBoard or Lightning CSV \
    files. A line such as `step 10 loss 0.3` would be read.";

/// Summarise and plot a run's metrics, or compare several runs. Metrics are read from printed
/// output and TensorBoard or Lightning logs, with no change to the program; CPU, memory, GPU and
/// disk use are series too. Works during a run and after its runtime is gone.
#[derive(Deserialize, JsonSchema)]
pub struct RunMetrics {
    /// A run_id or process_id. Default: the latest run that has metrics.
    run_id: Option<String>,
    /// Ids of runs to compare.
    #[schemars(length(max = 20))]
    #[serde(default)]
    run_ids: Vec<String>,
    /// The series to show, such as loss or gpu_percent. Default: the main ones.
    #[schemars(length(max = 50))]
    #[serde(default)]
    names: Vec<String>,
    /// Include a picture of the curves.
    #[schemars(extend("default" = true))]
    plot: bool,
    /// A local file to which every point is saved as CSV.
    save_csv: Option<PathBuf>,
}

/// The result of `colab_run_metrics`.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Comparison {
    pub runs: Vec<MeasuredRun>,
    /// The names of the series that are not shown, which a caller can request with `names`.
    pub other_names: Option<Shortened<Vec<String>>>,
    pub csv: Option<SavedCsv>,
    #[serde(skip)]
    pub picture: Option<Vec<u8>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct MeasuredRun {
    pub run_id: RunId,
    pub label: Option<String>,
    pub status: Status,
    /// How many times a job restarted. Steps redone since a checkpoint appear twice in its series.
    restarts: Option<usize>,
    pub metrics: Pairs<String, Series>,
    pub note: Option<&'static str>,
    #[serde(flatten)]
    pub caveats: render::run::Caveats,
}

/// One series of one run. `min` and `max` are of its finite values.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Series {
    pub count: u64,
    pub first: Number,
    pub last: Number,
    #[serialize_always]
    pub min: Option<Number>,
    #[serialize_always]
    pub max: Option<Number>,
    pub last_step: i64,
    not_finite: Option<u64>,
    #[serde(skip)]
    pub curve: Curve,
}

#[derive(Serialize)]
pub struct SavedCsv {
    pub path: PathBuf,
    pub rows: u64,
}

impl Tool for RunMetrics {
    const NAME: &str = "colab_run_metrics";
    const EFFECT: Effect = Effect::Adds;
    type Output = Comparison;

    async fn call(self, call: &Call) -> Result<Reply<Comparison>> {
        let csv_path = self.save_csv.as_deref().map(|it| call.settings.roots().check(it));
        let csv_path = csv_path.transpose()?;
        let runs = self.runs(call)?;
        let too_many = format!("and `run_ids` together ask for more than {MOST_SERIES} series");
        refuse("names", self.names.len() * runs.len() > MOST_SERIES, &too_many)?;
        let watches = call.look_at(runs, Pace::Steady).await;
        let comparison = tokio::task::block_in_place(|| {
            let seen: Vec<_> = watches.iter().map(runs::Watch::progress).collect();
            self.compare(call, &seen, csv_path)
        })?;
        let images =
            comparison.picture.iter().map(|png| ("image/png", BASE64_STANDARD.encode(png)));
        let images = images.collect();
        Ok(Reply::new(comparison).with_images(images))
    }
}

impl RunMetrics {
    fn runs(&self, call: &Call) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for id in distinct(self.run_id.iter().chain(&self.run_ids).cloned()) {
            let run = find_run(call, &id, None)?;
            if run.transfer().is_some() {
                return Err(Error::invalid(format!(
                    "run `{id}` is a transfer, which has no metrics"
                )));
            }
            runs.push(run);
        }
        if runs.is_empty() {
            runs.push(latest_with_metrics(call)?);
        }
        Ok(runs)
    }

    fn compare(
        &self,
        call: &Call,
        seen: &[runs::Progress],
        csv_path: Option<PathBuf>,
    ) -> Result<Comparison> {
        let mut all = Vec::new();
        for progress in seen {
            all.push(monitor::RunMetrics::read(&call.runs, progress.run.clone())?);
        }
        let metric_names = distinct(all.iter().flat_map(|it| it.metric_names()));
        let resource_names = all.iter().flat_map(|it| it.resource_names());
        let known = distinct(metric_names.iter().cloned().chain(resource_names));
        let mut names = self.shown_names(&known, all.len())?;

        let mut runs = Vec::new();
        for (metrics, progress) in all.iter().zip(seen) {
            runs.push(measured(metrics, progress, &names)?);
        }
        let mut csv = None;
        if let Some(path) = csv_path {
            let saved = if self.names.is_empty() { &known } else { &names };
            csv = Some(SavedCsv { rows: monitor::save_csv(&path, &all, saved)?, path });
        }
        fit(&mut runs, &mut names);
        let panels = if self.names.is_empty() { USUAL_PANELS } else { MOST_PANELS };
        let picture =
            if self.plot { picture(&runs, &names[..names.len().min(panels)])? } else { None };
        let others: Vec<String> = known.into_iter().filter(|name| !names.contains(name)).collect();
        let other_names = (!others.is_empty()).then(|| Shortened::new(others, OTHER_NAMES));
        Ok(Comparison { runs, other_names, csv, picture })
    }

    fn shown_names(&self, known: &[String], runs: usize) -> Result<Vec<String>> {
        if let Some(name) = self.names.iter().find(|name| !known.contains(name)) {
            let known = Shortened::new(known.to_vec(), Room::Wire(3000));
            let error = Error::invalid(format!("no series is named `{name}`"));
            return Err(error.with("names", known).with_hint("Choose from `names`."));
        }
        if !self.names.is_empty() {
            return Ok(distinct(self.names.iter().cloned()));
        }
        Ok(known.iter().take(MOST_NAMES.min(MOST_SERIES / runs)).cloned().collect())
    }
}

fn latest_with_metrics(call: &Call) -> Result<Run> {
    let everything = RunFilter { session: None, status: None, since: None };
    for run in call.runs.list(&everything, 0, SEARCHED)? {
        if run.project != call.sessions.project {
            break;
        }
        let run = call.runs.watch(run, Pace::Unwatched).progress().run;
        if run.summary.as_ref().is_some_and(|summary| !summary.metrics.is_empty()) {
            return Ok(run);
        }
    }
    Err(Error::new(Code::RunNotFound, "none of this project's latest runs has reported a metric")
        .with_hint("Give a `run_id`; colab_run_status with no id lists the runs."))
}

fn measured(
    metrics: &monitor::RunMetrics,
    progress: &runs::Progress,
    names: &[String],
) -> Result<MeasuredRun> {
    let run = &progress.run;
    let mut series = Vec::new();
    for (name, curve) in names.iter().zip(metrics.curves(names)?) {
        series.extend(curve.map(|curve| (name.clone(), Series::of(curve))));
    }
    let has_none = metrics.metric_names().is_empty() && run.pruned_at().is_none();
    Ok(MeasuredRun {
        run_id: run.id.clone(),
        label: run.label.clone(),
        status: render::run::status(progress),
        restarts: run.job().map(|job| job.attempts.len().saturating_sub(1)).filter(|it| *it > 0),
        metrics: Pairs(series),
        note: has_none.then_some(NO_METRICS),
        caveats: render::run::caveats(progress).without_stacks(),
    })
}

impl Series {
    fn of(curve: Curve) -> Self {
        let Statistics { count, first, last, range, last_step, not_finite } = curve.statistics;
        Self {
            count,
            first: Number(first),
            last: Number(last),
            min: range.map(|(least, _)| Number(least)),
            max: range.map(|(_, greatest)| Number(greatest)),
            last_step,
            not_finite: (not_finite > 0).then_some(not_finite),
            curve,
        }
    }
}

/// Shrinks a comparison to fit in a reply without dropping a run: first it removes the notes and
/// alert messages, and then series from the end of `names`.
fn fit(runs: &mut [MeasuredRun], names: &mut Vec<String>) {
    let room = Room::WHOLE_REPLY.less(OTHER_NAMES.bytes() + CSV_BYTES);
    let fits = |runs: &[MeasuredRun]| room.size_of(&runs) <= room.bytes();
    if !fits(runs) {
        for run in runs.iter_mut() {
            run.note = None;
            run.caveats.alerts.iter_mut().for_each(|alert| alert.message.clear());
        }
    }
    while !fits(runs) && names.len() > 1 {
        let last = names.pop();
        for run in runs.iter_mut() {
            run.metrics.0.retain(|(name, _)| Some(name) != last.as_ref());
        }
    }
}

/// Draws one panel for each of `names`. `None` if no run has a point in any of those series.
fn picture(runs: &[MeasuredRun], names: &[String]) -> Result<Option<Vec<u8>>> {
    let mut panels = Vec::new();
    for name in names {
        let mut curves = Vec::new();
        for (place, run) in runs.iter().enumerate() {
            let found = run.metrics.0.iter().find(|(known, _)| known == name);
            curves.extend(found.map(|(_, series)| (place, &series.curve)));
        }
        if !curves.is_empty() {
            panels.push(Panel { name, curves });
        }
    }
    if panels.is_empty() {
        return Ok(None);
    }
    let labels: Vec<String> = runs.iter().map(|run| label(run, runs)).collect();
    monitor::draw(&panels, &labels).map(Some)
}

/// A run's name in the legend: its label, or its id if the label is missing or not unique.
fn label(run: &MeasuredRun, runs: &[MeasuredRun]) -> String {
    let is_shared = runs.iter().filter(|other| other.label == run.label).count() > 1;
    run.label.clone().filter(|_| !is_shared).unwrap_or_else(|| run.run_id.to_string())
}

/// The names in their order, without repeats.
fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}
