use base::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use store::Phase;

use super::arguments::{Target, Wait};
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::add;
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
        if !self.release && session.wish.attach.is_none() {
            return Err(Error::invalid("`release=false` would leak a runtime that we allocated"));
        }
        let open = work.sessions.store.read(|tables| tables.open_runs(&session.id))?;
        let request = StopRequest {
            force: self.force,
            spare_runtime: !self.release,
            ..StopRequest::new("it was stopped")
        };
        let step = || work.sessions.get(&session.id).map(|now| now.step).unwrap_or_default();
        let timeout = call.timeout(self.wait.timeout);
        let Some(ended) = call.wait(timeout, step, work.stop(&session, request)).await else {
            let next = "Repeat colab_stop to wait for the release.";
            let pending =
                json!({"status": "pending", "session": session.name, "step": step(), "next": next});
            return Ok(Reply::new(pending));
        };
        let ended = ended?;
        let mut ended_runs = Vec::new();
        for run in open {
            let run = work.runs.get(&run.id)?;
            if run.state.cause.as_deref() == Some("session_stopped") {
                let mut named = json!({"run_id": run.id, "kind": run.kind});
                add(&mut named, json!({"label": run.label}));
                ended_runs.push(named);
            }
        }
        Ok(Reply::new(json!({
            "stopped": ended.name,
            "runtime_was_active": ended.was_active,
            "runtime_released": ended.was_active && !ended.spare_runtime,
            "ended_runs": ended_runs,
        })))
    }
}
