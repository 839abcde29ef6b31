use base::{Error, Result};
use model::{Keep, Phase, RunId};
use schemars::JsonSchema;
use serde::Deserialize;
use sessions::StopRequest;

use crate::render::Reply;
use crate::tools::shared::arguments::{Target, Wait};
use crate::tools::shared::stopping::{
    KeepFiles, Stopped, Stopping, ended_runs, pending, refuse_if_of_job, stop_within, was_released,
};
use crate::tools::{Call, Effect, Tool};

/// Download a session's logs, pending exports and unsaved files (those only on the runtime), then
/// release its runtime. Variables and running work are lost. If the files total 1 GB or more it
/// fails with unsaved_files and releases nothing; choose with `keep`. Safe to repeat.
#[derive(Deserialize, JsonSchema)]
pub struct Stop {
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    keep: KeepFiles,
    /// Release at once, destroying anything not yet downloaded.
    #[serde(default)]
    force: bool,
    /// For a session started with `attach`: false ends only its work and leaves the runtime
    /// running.
    #[schemars(extend("default" = true))]
    release: bool,
    #[serde(flatten)]
    wait: Wait,
}

impl Tool for Stop {
    const NAME: &str = "colab_stop";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Stopping<Stopped>;

    async fn call(self, call: &Call) -> Result<Reply<Stopping<Stopped>>> {
        let session = call.tracked_or_ended(self.target.name())?;
        if session.phase() == Phase::Ended {
            // Discard a paused session only if the caller named it, so that a routine `colab_stop`
            // with no name does not lose it.
            let pause_discarded =
                self.target.name().is_some() && call.sessions.discard_pause(&session.name)?;
            return Ok(Reply::new(Stopping::Done(Stopped {
                runtime_was_active: false,
                pause_discarded,
                already_stopped: session.end_reason().map(str::to_owned),
                ..Stopped::new(&session)
            })));
        }
        if !self.release && session.ownership.is_ours() {
            return Err(Error::invalid("`release=false` would leak a runtime that we allocated"));
        }
        if !self.force {
            refuse_if_of_job(call, &session)?;
        }
        let keep = self.keep.checked(&session)?;
        if self.force && matches!(&keep, Keep::Matching(globs) if !globs.is_empty()) {
            return Err(Error::invalid("`force` saves no files, so it cannot go with `keep`"));
        }
        let open = call.runs.open_in(&session.id)?;
        let open: Vec<RunId> = open.into_iter().map(|run| run.id).collect();
        let request = StopRequest {
            force: self.force,
            keep,
            spare_runtime: !self.release,
            ..StopRequest::new("it was stopped")
        };
        let Some(ended) = stop_within(call, &session, request, self.wait.timeout).await? else {
            return pending(call, &session, Self::NAME);
        };
        Ok(Reply::new(Stopping::Done(Stopped {
            runtime_released: Some(was_released(&ended)),
            ended_runs: Some(ended_runs(call, &open)?),
            ..Stopped::new(&ended)
        })))
    }
}
