//! What a session has lost when it replaces one that was paused or whose runtime was lost.

use base::Result;
use model::{Session, Status};
use runs::RunFilter;
use serde_json::{Value, json};

use crate::render::add;
use crate::tools::Call;

const MOST_RUNS: u32 = 10;

/// What did not pass from `earlier` to `session`.
pub fn lost(earlier: &Session, session: &Session) -> Vec<&'static str> {
    let keeps_disk = earlier.traits().keeps_root || earlier.ownership.is_borrowed();
    let keeps_files = keeps_disk && earlier.root() == session.root();
    let mut lost = vec!["variables and imports, in every kernel", "running processes"];
    if !keeps_files {
        lost.push("files under /content; send them again with colab_workspace_sync");
        lost.push("packages that were not installed by the set-up");
    }
    lost
}

/// The reply fields that say what was lost, if `session` reuses the name of a session that its
/// caller did not stop. Otherwise null.
pub fn after_a_loss(call: &Call, session: &Session) -> Result<Value> {
    let Some(earlier) = call.sessions.lost_predecessor(session)? else { return Ok(Value::Null) };
    let filter =
        RunFilter { session: Some(&earlier.name), status: Some(Status::Lost), since: None };
    let runs = call.runs.list(&filter, 0, MOST_RUNS)?;
    let mut ended = Vec::new();
    for run in runs.iter().filter(|run| run.executes_on(&earlier.id)) {
        let mut named = json!({"run_id": run.id, "kind": run.kind.name()});
        add(&mut named, json!({"label": run.label}));
        ended.push(named);
    }
    let hardware = |session: &Session| session.runtime().map(|it| it.hardware.to_string());
    Ok(json!({
        "lost": lost(&earlier, session),
        "earlier_end_reason": earlier.end_reason(),
        "saved": earlier.rescue.saved,
        "ended_runs": (!ended.is_empty()).then_some(ended),
        "earlier_hardware": hardware(&earlier).filter(|was| Some(was) != hardware(session).as_ref()),
    }))
}
