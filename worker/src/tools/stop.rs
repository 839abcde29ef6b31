use base::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use store::{Phase, Session};

use super::arguments::{Target, Wait};
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::{self, add};
use crate::work::StopRequest;

/// Copy a session's logs home and finish its due exports, then release its runtime. Its files, variables and running work
/// are lost; the reply names the runs that it ended. Safe to repeat.
#[derive(Deserialize, JsonSchema)]
pub struct Stop {
    #[serde(flatten)]
    target: Target,
    /// Release even if a log or an export cannot be brought home.
    #[serde(default)]
    force: bool,
    /// False, for an attached session: end only our work, and leave the runtime to its owner.
    #[schemars(extend("default" = true))]
    release: bool,
    #[serde(flatten)]
    wait: Wait,
}

impl Tool for Stop {
    const NAME: &str = "colab_stop";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let work = &call.work;
        let session = call.tracked_or_ended(self.target.name())?;
        if session.phase == Phase::Ended {
            let mut reply = json!({"stopped": session.name, "runtime_was_active": false});
            add(&mut reply, json!({"already_stopped": session.end_reason}));
            return Ok(Reply::new(reply));
        }
        if !self.release && session.wish.attach.is_none() && !session.traits().borrowed {
            return Err(Error::invalid("`release=false` would leak a runtime that we allocated"));
        }
        if !self.force {
            refuse_if_of_job(&session)?;
        }
        let open = work.sessions.store.read(|tables| tables.open_runs(&session.id))?;
        let open: Vec<String> = open.into_iter().map(|run| run.id).collect();
        let request = StopRequest {
            force: self.force,
            spare_runtime: !self.release,
            ..StopRequest::new("it was stopped")
        };
        let Some(ended) = stop_within(call, &session, request, self.wait.timeout).await? else {
            return pending(call, &session, Self::NAME);
        };
        Ok(Reply::new(json!({
            "stopped": ended.name,
            "runtime_was_active": ended.was_active,
            "runtime_released": was_released(&ended),
            "ended_runs": ended_runs(call, &open)?,
        })))
    }
}

pub fn refuse_if_of_job(session: &Session) -> Result<()> {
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
    let step = || call.work.sessions.get(&session.id).map(|now| now.step).unwrap_or_default();
    call.wait(call.timeout(timeout), step, call.work.stop(session, request)).await.transpose()
}

pub fn pending(call: &Call, session: &Session, tool: &str) -> Result<Reply> {
    Ok(Reply::new(json!({
        "status": "pending",
        "session": session.name,
        "step": call.work.sessions.get(&session.id)?.step,
        "next": format!("Repeat {tool} to wait for the release."),
    })))
}

pub fn was_released(ended: &Session) -> bool {
    ended.was_active && !ended.spare_runtime && !ended.traits().borrowed
}

/// Those of the runs that their session's stop has ended.
pub fn ended_runs(call: &Call, ids: &[String]) -> Result<Vec<Value>> {
    let mut ended = Vec::new();
    for id in ids {
        let run = call.work.runs.get(id)?;
        if run.state.cause.as_deref() == Some("session_stopped") {
            let notebook = run.notebook.as_ref();
            let mut named = json!({"run_id": run.id, "kind": run.kind});
            let more = json!({
                "label": run.label,
                "output_path": notebook.map(|notebook| &notebook.path),
                "save_error": notebook.and_then(|it| view::notebook::save_error(&run, it)),
            });
            add(&mut named, more);
            ended.push(named);
        }
    }
    Ok(ended)
}
