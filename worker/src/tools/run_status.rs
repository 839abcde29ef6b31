use base::Result;
use runs::{Match, Pace, Pattern, Text, Transcript, Watch};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use store::Run;

use super::arguments::find_run;
use super::{Call, Effect, Tool};
use crate::reply::{Reply, Room, outputs, shrink};
use crate::view::{self, add};

const LISTED: u32 = 30;

/// One run's status and output, after waiting for its end or for a matching line. With no id:
/// recent runs, live sessions and burn rate. Works after the runtime is gone.
#[derive(Deserialize, JsonSchema)]
pub struct RunStatus {
    /// A run_id or process_id.
    run_id: Option<String>,
    /// The run's session; optional.
    session: Option<String>,
    /// Seconds to wait for the end or a match.
    #[schemars(range(min = 0, max = 21600), extend("default" = 0))]
    timeout: f64,
    /// A regular expression, tried on each line from `offset`. Returns `matched`.
    #[schemars(length(min = 1, max = 1000))]
    until: Option<String>,
    /// Show only what is new since this tool's last `next_offset`. With no id: runs to skip.
    #[serde(default)]
    offset: u64,
}

impl Tool for RunStatus {
    const NAME: &str = "colab_run_status";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let Some(id) = &self.run_id else {
            return overview(call, self.offset.try_into().unwrap_or(u32::MAX)).await;
        };
        let pattern = self.until.as_deref().map(|it| Pattern::new("until", it)).transpose()?;
        let pace = pattern.as_ref().map_or(Pace::Steady, Pattern::pace);
        let watch = call.look(find_run(call, id, self.session.as_deref())?, pace).await;
        let text = |transcript: &Transcript| Ok(transcript.text());
        let found =
            wait_for(call, &watch, self.timeout, pattern.as_ref(), self.offset, text).await?;

        let progress = watch.progress();
        let mut reply = view::run::history(&progress);
        add(&mut reply, matched(pattern.as_ref(), found.as_ref()));
        with_outputs(call, reply, &progress.run, self.offset, None)
    }
}

/// Waits until the run is complete, or a line of `text` from `offset` on matches.
pub async fn wait_for(
    call: &Call,
    watch: &Watch,
    timeout: f64,
    pattern: Option<&Pattern>,
    mut offset: u64,
    text: impl Fn(&Transcript) -> Result<Text>,
) -> Result<Option<Match>> {
    let mut waiter = watch.clone();
    let search = async {
        loop {
            // Read first, so that a complete run's text is searched to its end.
            let run = waiter.run();
            if let Some(pattern) = pattern {
                let text = text(&call.work.runs.transcript(&run)?)?;
                let search = || text.search(pattern, offset..text.len(), 1);
                let (mut matches, searched) = tokio::task::block_in_place(search)?;
                if let Some(found) = matches.pop() {
                    return Ok(Some(found));
                }
                offset = searched;
            }
            if run.complete {
                return Ok(None);
            }
            waiter.changed().await;
        }
    };
    call.wait_on(watch, call.timeout(Some(timeout)), search).await.unwrap_or(Ok(None))
}

/// The fields that report on `until`, if it was given.
pub fn matched(pattern: Option<&Pattern>, found: Option<&Match>) -> Value {
    let mut line = json!(found.map(|found| &found.line));
    shrink(&mut line, Room::Wire(500));
    json!({
        "matched": pattern.map(|_| found.is_some()),
        "matched_line": line,
        "matched_offset": found.map(|found| found.range.start),
    })
}

/// Completes a reply about a run with its outputs, and with the call to make next.
pub fn with_outputs(
    call: &Call,
    mut reply: Value,
    run: &Run,
    from: u64,
    limit: Option<usize>,
) -> Result<Reply> {
    let transcript = call.work.runs.transcript(run)?;
    let room = Room::beside(&reply, limit);
    let outputs = tokio::task::block_in_place(|| outputs(&transcript, from, room))?;
    let end = transcript.text().len();
    let page = outputs.cut_at.map(|at| format!("colab_run_output run_id={} offset={at}", run.id));
    reply["outputs"] = outputs.list.into();
    let more = match run.complete {
        true => json!({"output_bytes": page.as_ref().map(|_| end), "next": page}),
        false => json!({"left_out": page, "next_offset": end, "next": wait_call(call, run, end)}),
    };
    add(&mut reply, more);
    Ok(Reply::within(reply, room).with_images(outputs.images))
}

/// The call that waits on for a run, and shows its output from `offset`.
pub fn wait_call(call: &Call, run: &Run, offset: u64) -> String {
    let timeout = call.work.settings.wait.as_secs_f64();
    format!("colab_run_status run_id={} timeout={timeout} offset={offset}", run.id)
}

async fn overview(call: &Call, skip: u32) -> Result<Reply> {
    let (work, project) = (&call.work, &call.work.sessions.project);
    let recent = work.sessions.store.read(|tables| tables.recent_runs(project, skip, LISTED))?;
    let watches = call.look_at(recent, Pace::Steady).await;
    let sessions = work.sessions.tracked()?;
    let mut live = json!({
        "sessions": sessions.iter().map(view::session::brief).collect::<Value>(),
        "burn_rate": view::session::burn_rate(&sessions),
    });
    let mut room = Room::beside(&live, None);
    let mut runs = Vec::new();
    for progress in watches.iter().map(Watch::progress) {
        let mut view = view::run::history(&progress);
        let last_line = work.runs.transcript(&progress.run)?.text().last_line()?;
        let elsewhere = Some(&progress.run.project).filter(|folder| *folder != project);
        add(&mut view, json!({"last_line": last_line, "project": elsewhere}));
        shrink(&mut view, Room::Wire(900));
        if room.size(&view) >= room.bytes() {
            break;
        }
        room = room.less(room.size(&view) + 1);
        runs.push(view);
    }
    let total = work.sessions.store.read(|tables| tables.count_runs())?;
    let shown = skip.saturating_add(runs.len() as u32);
    let mut reply = json!({"runs": runs, "total_runs": total});
    reply["sessions"] = live["sessions"].take();
    reply["burn_rate"] = live["burn_rate"].take();
    let next = (shown < total).then(|| format!("For older runs: colab_run_status offset={shown}"));
    add(&mut reply, json!({"next": next}));
    Ok(Reply::new(reply))
}
