use base::{Code, Error, Result};
use model::Phase;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sessions::StopRequest;

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::Wait;
use crate::tools::shared::stopping::{
    EndedRun, KeepFiles, Stopping, ended_runs, pending, refuse_if_of_job, stop_within, was_released,
};
use crate::tools::{Call, Effect, Tool};

/// Stop a session as colab_stop does, and remember its hardware and notebook for
/// colab_resume_notebook. Unsaved files are downloaded; variables are lost.
#[derive(Deserialize, JsonSchema)]
pub struct PauseNotebook {
    /// Name of the session to pause.
    session: String,
    /// Path of the local .ipynb that colab_resume_notebook can rerun.
    notebook_path: String,
    #[serde(flatten)]
    keep: KeepFiles,
    #[serde(flatten)]
    wait: Wait,
}

/// A session that was just paused, and the runs that ended when it stopped.
#[derive(Serialize)]
pub struct Paused {
    #[serde(flatten)]
    pause: render::notebook::PausedSession,
    state: &'static str,
    runtime_released: bool,
    ended_runs: Vec<EndedRun>,
    #[serde(flatten)]
    outcome: render::release::Outcome,
}

impl Tool for PauseNotebook {
    const NAME: &str = "colab_pause_notebook";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Stopping<Paused>;

    async fn call(self, call: &Call) -> Result<Reply<Stopping<Paused>>> {
        let path = call.runs.notebooks.path(&self.notebook_path)?;
        if !path.is_file() {
            return Err(Error::new(Code::PathNotFound, format!("{} is no file", path.display())));
        }
        let session = call.tracked_or_ended(Some(&self.session))?;
        let is_repeat = call.sessions.pauses()?.iter().any(|(_, stopped)| stopped.id == session.id);
        refuse_if_of_job(call, &session)?;
        if session.phase() < Phase::Ready || (session.phase() == Phase::Ended && !is_repeat) {
            // `ready` returns the error that explains why there is nothing to pause.
            call.ready(Some(&self.session))?;
        }

        let keep = self.keep.checked(&session)?;
        let pause = call.sessions.record_pause(&session, path)?;
        let request = StopRequest { keep, ..StopRequest::new("it was paused") };
        let ended = match stop_within(call, &session, request, self.wait.timeout).await {
            Ok(Some(ended)) => ended,
            Ok(None) => return pending(call, &session, Self::NAME),
            Err(error) => {
                if call.sessions.get(&session.id)?.phase() == Phase::Ready {
                    call.sessions.replace_pause(&pause, None)?;
                }
                let hint = error.hint().replace("colab_stop with keep", "this again with keep");
                return Err(error.with_hint(hint));
            }
        };
        Ok(Reply::new(Stopping::Done(Paused {
            pause: render::notebook::pause(&pause, &ended),
            state: "paused",
            runtime_released: was_released(&ended),
            ended_runs: ended_runs(call, &pause.open_runs)?,
            outcome: render::release::outcome(&ended),
        })))
    }
}
