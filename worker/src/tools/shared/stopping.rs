//! Stopping a session, which a stop and a pause share.

use base::{Error, Result};
use model::{Cause, Keep, Run, RunId, Session};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sessions::StopRequest;
use transfers::keep_places;

use crate::render;
use crate::render::{Reply, add};
use crate::tools::Call;

#[derive(Deserialize, JsonSchema)]
pub struct KeepFiles {
    /// Globs of the unsaved files to download; the rest are destroyed. [] keeps none. If omitted,
    /// all are kept if they total under 1 GB.
    #[schemars(length(max = 100))]
    keep: Option<Vec<String>>,
}

impl KeepFiles {
    pub fn checked(&self, session: &Session) -> Result<Keep> {
        let Some(globs) = &self.keep else { return Ok(Keep::AllIfSmall) };
        for glob in globs {
            if glob.trim().is_empty() {
                return Err(Error::invalid("`keep` has an empty glob"));
            }
            keep_places(glob, session.root())?;
        }
        Ok(Keep::Matching(globs.clone()))
    }
}

pub fn refuse_if_of_job(call: &Call, session: &Session) -> Result<()> {
    if let Some(Run { id, .. }) = call.jobs.job_on(&session.id)? {
        let message = format!("job {id} is running on session `{}`", session.name);
        return Err(Error::invalid(message).with_hint(format!(
            "Wait for it, or end it with colab_run_cancel run_id={id}; colab_stop force=true \
            stops the session without its results."
        )));
    }
    let Some(job) = &session.job else { return Ok(()) };
    Err(Error::invalid(format!("session `{}` belongs to job {job}", session.name)).with_hint(
        format!(
            "colab_run_cancel run_id={job} saves its results and releases it; \
        colab_stop force=true releases it without them."
        ),
    ))
}

/// The ended session, or `None` if the wait ended first.
pub async fn stop_within(
    call: &Call,
    session: &Session,
    request: StopRequest,
    timeout: Option<f64>,
) -> Result<Option<Session>> {
    let step = || {
        let now = call.sessions.get(&session.id);
        now.and_then(|now| render::release::step(call, &now)).unwrap_or_default()
    };
    call.wait(call.timeout(timeout), step, call.lifecycle.stop(session, request)).await.transpose()
}

pub fn pending(call: &Call, session: &Session, tool: &str) -> Result<Reply> {
    let session = call.sessions.get(&session.id)?;
    let mut reply = json!({"status": "pending", "session": session.name});
    let more = json!({
        "step": render::release::step(call, &session)?,
        "run_id": call.transfers.rescue_for_stop(&session)?.map(|run| run.id),
        "next": format!("Repeat {tool} to wait for the release."),
    });
    add(&mut reply, more);
    Ok(Reply::new(reply))
}

pub fn was_released(ended: &Session) -> bool {
    ended.ended_while_active() && !ended.ownership.outlives_session()
}

/// Describes the runs among `ids` that ended because their session was stopped.
pub fn ended_runs(call: &Call, ids: &[RunId]) -> Result<Vec<Value>> {
    let mut ended = Vec::new();
    for id in ids {
        let run = call.runs.get(id)?;
        if run.state.cause() == Some(&Cause::SessionStopped) {
            let notebook = run.notebook();
            let mut named = json!({"run_id": run.id, "kind": run.kind.name()});
            let more = json!({
                "label": run.label,
                "output_path": notebook.map(|notebook| &notebook.path),
                "save_error": notebook.and_then(|it| render::notebook::save_error(&run, it)),
            });
            add(&mut named, more);
            ended.push(named);
        }
    }
    Ok(ended)
}
