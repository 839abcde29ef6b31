//! What has been going on: recent runs, live sessions and their cost.

use base::Result;
use runs::{Pace, Watch};
use serde_json::{Value, json};

use crate::reply::{Reply, Room, shrink};
use crate::tools::Call;
use crate::view::{self, add};

/// More than ever fit in a reply.
const LISTED: u32 = 40;

pub async fn overview(call: &Call, skip: u32) -> Result<Reply> {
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
