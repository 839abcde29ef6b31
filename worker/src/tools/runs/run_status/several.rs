//! The status of several runs at once, as in a hyperparameter sweep. A caller that keeps making the
//! call in each reply's `next` sees every run end.

use base::Result;
use futures_util::stream::{FuturesUnordered, StreamExt, TryStreamExt};
use model::{Run, Status};
use runs::{Progress, Transcript};
use serde::Serialize;
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Pairs, Room, Shortened};
use crate::tools::Call;
use crate::tools::shared::until::{Matched, Until};

pub struct Several {
    pub until: Until,
    /// Wait for every run, and not only for the first.
    pub all: bool,
}

/// The runs that a call named, in the order given.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct NamedRuns {
    counts: Pairs<Status, u32>,
    runs: Vec<Shortened<WatchedRun>>,
    next: Option<String>,
}

/// A run's row, and whether the `until` regex matched a line of its output.
#[derive(Serialize)]
struct WatchedRun {
    #[serde(flatten)]
    row: render::run::Row,
    #[serde(flatten)]
    matched: Matched,
}

impl Several {
    /// Waits until one of the runs (or with `all`, each) is complete or has a matching line, or until
    /// any raises an alert. Then reports on them all.
    pub async fn show(&self, call: &Call, runs: Vec<Run>, timeout: f64) -> Result<NamedRuns> {
        let watches = call.look_at(runs, self.until.pace()).await;
        let mut untils = vec![self.until.clone(); watches.len()];
        let text = |transcript: &Transcript| Ok(transcript.text());
        let each = untils.iter_mut().zip(&watches);
        let waits: FuturesUnordered<_> =
            each.map(|(until, watch)| until.reached(call, watch.clone(), text)).collect();
        let reached = waits.take(if self.all { watches.len() } else { 1 }).try_collect::<()>();
        let describe = || {
            let ended = watches.iter().filter(|watch| watch.run().is_complete()).count();
            format!("{ended} of {} runs have ended", watches.len())
        };
        let mut alerts: FuturesUnordered<_> =
            watches.iter().map(|watch| async { watch.clone().new_alert().await }).collect();
        let news = async {
            tokio::select! {
                reached = reached => reached,
                _ = alerts.next() => Ok(()),
            }
        };
        call.wait(call.timeout(Some(timeout)), describe, news).await.transpose()?;

        let mut seen = Vec::new();
        for (watch, until) in watches.iter().zip(&mut untils) {
            call.deliver_alerts(watch);
            let mut progress = watch.progress();
            if progress.run.is_complete() {
                progress = call.runs.with_notebook_saved(progress).await;
            }
            until.search(call, &progress.run, text)?;
            seen.push((progress, &*until));
        }
        let counts = render::run::counts(seen.iter().map(|(it, _)| (render::run::status(it), 1)));
        let mut named = NamedRuns { counts, runs: Vec::new(), next: self.next(call, &seen) };
        named.runs = rows(call, &seen, Room::beside(&named, None))?;
        Ok(named)
    }

    /// Builds the `next` call, which waits for the unfinished runs in which `until` has not matched
    /// yet. If it has matched in them all, the call waits for them to end.
    fn next(&self, call: &Call, seen: &[(Progress, &Until)]) -> Option<String> {
        let mut going: Vec<_> = seen.iter().filter(|(it, _)| !it.run.is_complete()).collect();
        if going.iter().any(|(_, until)| until.found.is_none()) {
            going.retain(|(_, until)| until.found.is_none());
        }
        let until = going.first()?.1.argument();
        let ids: Value = going.iter().map(|(progress, _)| &*progress.run.id).collect();
        let all = if self.all { " all=true" } else { "" };
        let timeout = call.settings.wait.as_secs_f64();
        Some(format!("colab_run_status run_ids={ids}{all} timeout={timeout}{until}"))
    }
}

/// Builds one row per run. Short rows stay whole, and long ones share the remaining space.
fn rows(
    call: &Call,
    seen: &[(Progress, &Until)],
    mut room: Room,
) -> Result<Vec<Shortened<WatchedRun>>> {
    let mut rows = Vec::new();
    for (position, (progress, until)) in seen.iter().enumerate() {
        let row = render::run::row(progress, &call.runs.transcript(&progress.run)?)?;
        rows.push((position, WatchedRun { row, matched: until.matched() }));
    }
    rows.sort_by_cached_key(|(_, row)| room.size_of(row));
    let mut fitted = Vec::new();
    for (done, (position, row)) in rows.into_iter().enumerate() {
        let share = room.resized(room.bytes() / (seen.len() - done)).less(1);
        let row = render::run::fit_row(row, share);
        room = room.less(room.size_of(&row) + 1);
        fitted.push((position, row));
    }
    fitted.sort_by_key(|(position, _)| *position);
    Ok(fitted.into_iter().map(|(_, row)| row).collect())
}
