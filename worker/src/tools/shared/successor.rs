//! Tells a caller what was lost when a new session replaces a paused session or one that lost its
//! runtime.

use base::Result;
use model::{Saved, Session, Status};
use runs::RunFilter;
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use super::stopping::EndedRun;
use crate::tools::Call;

const MOST_RUNS: u32 = 10;

/// Tells the caller which variables, processes and files are gone because an earlier session with
/// this name lost its runtime.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct AfterLoss {
    lost: Vec<&'static str>,
    earlier_end_reason: Option<String>,
    saved: Option<Saved>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ended_runs: Vec<EndedRun>,
    /// The earlier session's hardware. Given only if it differs from the new session's.
    earlier_hardware: Option<String>,
}

/// Lists, in words, what the `earlier` session had that its replacement `session` lacks.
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

/// Says what was lost, if `session` reuses the name of a session that lost its runtime or reached a
/// time limit.
pub fn after_a_loss(call: &Call, session: &Session) -> Result<Option<AfterLoss>> {
    let Some(earlier) = call.sessions.lost_predecessor(session)? else { return Ok(None) };
    let filter =
        RunFilter { session: Some(&earlier.name), status: Some(Status::Lost), since: None };
    let runs = call.runs.list(&filter, 0, MOST_RUNS)?;
    let ended = runs.iter().filter(|run| run.executes_on(&earlier.id));
    let hardware = |session: &Session| session.runtime().map(|it| it.hardware.to_string());
    Ok(Some(AfterLoss {
        lost: lost(&earlier, session),
        earlier_end_reason: earlier.end_reason().map(str::to_owned),
        saved: earlier.rescue.saved.clone(),
        ended_runs: ended.map(EndedRun::new).collect(),
        earlier_hardware: hardware(&earlier).filter(|was| Some(was) != hardware(session).as_ref()),
    }))
}
