//! How a run is doing: its progress, its latest metrics, what it uses, and its alerts.

use base::time::Timestamp;
use model::{AlertKind, Number, Run};
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use super::Pairs;

/// Only this many of a run's latest alerts are shown.
const MOST_ALERTS: usize = 6;
/// A run in a list shows only this many metrics, the most informative ones.
const METRICS_IN_A_ROW: usize = 3;

/// How far a run has got, and the latest values of its main metrics.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Score {
    pub progress: Option<Steps>,
    pub metrics: Option<Pairs<String, Number>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Steps {
    pub step: i64,
    pub total: Option<i64>,
    pub seconds_left: Option<u64>,
}

/// What a run uses, and when it last printed.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Activity {
    resources: Option<Pairs<String, Use>>,
    last_output_at: Option<Timestamp>,
}

#[derive(Serialize)]
struct Use {
    latest: f64,
    peak: f64,
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Alert {
    pub kind: AlertKind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    at: Timestamp,
    pub stacks: Option<String>,
}

impl Score {
    pub fn keep_only_the_main_metrics(&mut self) {
        if let Some(Pairs(metrics)) = &mut self.metrics {
            metrics.truncate(METRICS_IN_A_ROW);
        }
    }

    /// The first metric, and as many more as fit in `width` characters: `loss 0.31, accuracy 0.92`.
    pub fn line(&self, width: usize) -> Option<String> {
        let Pairs(metrics) = self.metrics.as_ref()?;
        let mut each = metrics.iter().map(|(name, value)| format!("{name} {value}"));
        let mut line = each.next()?;
        for metric in each {
            let longer = format!("{line}, {metric}");
            if longer.chars().count() > width {
                break;
            }
            line = longer;
        }
        Some(line)
    }
}

pub fn score(run: &Run) -> Score {
    let Some(summary) = &run.summary else { return Score::default() };
    let progress = summary.steps.as_ref().map(|steps| Steps {
        step: steps.step,
        total: steps.total,
        seconds_left: steps.seconds_left.filter(|_| !run.state.has_ended()),
    });
    let metrics: Vec<_> = summary.metrics.iter().map(|it| (it.name.clone(), it.value)).collect();
    Score { progress, metrics: (!metrics.is_empty()).then_some(Pairs(metrics)) }
}

pub fn activity(run: &Run) -> Activity {
    let Some(summary) = &run.summary else { return Activity::default() };
    let mut uses = Vec::new();
    for resource in &summary.resources {
        uses.push((resource.name.clone(), Use { latest: resource.latest, peak: resource.peak }));
    }
    Activity {
        resources: (!uses.is_empty()).then_some(Pairs(uses)),
        last_output_at: summary.last_output_at,
    }
}

/// A run's latest alerts. Stacks are long, so only the last alert that has any shows them.
pub fn alerts(run: &Run) -> Vec<Alert> {
    let last_with_stacks = run.alerts.iter().rposition(|alert| alert.stacks.is_some());
    let latest = run.alerts.iter().enumerate().skip(run.alerts.len().saturating_sub(MOST_ALERTS));
    let shown = latest.map(|(index, alert)| Alert {
        kind: alert.kind,
        message: alert.message.clone(),
        at: alert.at,
        stacks: alert.stacks.clone().filter(|_| Some(index) == last_with_stacks),
    });
    shown.collect()
}
