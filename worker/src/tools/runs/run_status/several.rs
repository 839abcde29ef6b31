//! The status of several runs at once, as in a sweep. A caller that keeps following `next` sees
//! every run end.

use base::Result;
use futures_util::stream::{FuturesUnordered, StreamExt, TryStreamExt};
use model::Run;
use runs::{Progress, Transcript};
use serde_json::{Value, json};

use crate::render;
use crate::render::{Reply, Room, add};
use crate::tools::Call;
use crate::tools::shared::until::Until;

pub struct Several {
    pub until: Until,
    /// Wait for every run, and not only for the first.
    pub all: bool,
}

impl Several {
    /// Waits until a run is complete or has a matching line.
    pub async fn show(&self, call: &Call, runs: Vec<Run>, timeout: f64) -> Result<Reply> {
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
        call.wait(call.timeout(Some(timeout)), describe, reached).await.transpose()?;

        let mut seen = Vec::new();
        for (watch, until) in watches.iter().zip(&mut untils) {
            let mut progress = watch.progress();
            if progress.run.is_complete() {
                progress = call.runs.with_notebook_saved(progress).await;
            }
            until.search(call, &progress.run, text)?;
            seen.push((progress, &*until));
        }
        let counts = render::run::counts(seen.iter().map(|(it, _)| (render::run::status(it), 1)));
        let mut reply = json!({"counts": counts, "runs": null});
        add(&mut reply, json!({"next": self.next(call, &seen)}));
        reply["runs"] = rows(call, &seen, Room::beside(&reply, None))?.into();
        Ok(Reply::new(reply))
    }

    /// Builds the `next` call for the unfinished runs that have not matched yet, or for all
    /// unfinished runs once they have matched.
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
fn rows(call: &Call, seen: &[(Progress, &Until)], mut room: Room) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for (progress, until) in seen {
        let mut row = render::run::row(progress, &call.runs.transcript(&progress.run)?)?;
        add(&mut row, until.fields());
        rows.push(row);
    }
    let mut by_size: Vec<&mut Value> = rows.iter_mut().collect();
    by_size.sort_by_cached_key(|row| room.size(row));
    for (done, row) in by_size.into_iter().enumerate() {
        render::run::fit_row(row, room.resized(room.bytes() / (seen.len() - done)).less(1));
        room = room.less(room.size(row) + 1);
    }
    Ok(rows)
}
