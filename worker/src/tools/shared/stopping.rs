//! Stopping a session: the code shared by `colab_stop` and `colab_pause_notebook`.

use std::path::PathBuf;

use base::{Error, Result};
use model::{Cause, Keep, Run, RunId, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use sessions::StopRequest;
use transfers::keep_places;

use crate::render;
use crate::render::Reply;
use crate::tools::Call;

#[derive(Deserialize, JsonSchema)]
pub struct KeepFiles {
    /// Globs choosing which of the files that exist only on the runtime to download; the rest are
    /// destroyed. [] keeps none. If omitted, all are kept if they total under 1 GB.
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

/// The result of a call that stops a session: pending if the wait ended before the session did.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Stopping<T> {
    Pending(Pending),
    Done(T),
}

/// The reply for a session that is still stopping when the call's wait ends.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Pending {
    status: &'static str,
    session: String,
    step: String,
    /// The id of the transfer run that is downloading the session's unsaved files.
    run_id: Option<RunId>,
    next: String,
}

/// A session that has been stopped.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Stopped {
    /// The session's name.
    pub stopped: String,
    pub runtime_was_active: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pause_discarded: bool,
    /// Why the session ended, if it had already ended before this call.
    pub already_stopped: Option<String>,
    pub runtime_released: Option<bool>,
    pub ended_runs: Option<Vec<EndedRun>>,
    #[serde(flatten)]
    pub outcome: render::release::Outcome,
}

impl Stopped {
    pub fn new(ended: &Session) -> Self {
        Self {
            stopped: ended.name.clone(),
            runtime_was_active: ended.ended_while_active(),
            pause_discarded: false,
            already_stopped: None,
            runtime_released: None,
            ended_runs: None,
            outcome: render::release::outcome(ended),
        }
    }
}

/// A run that ended with its session.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct EndedRun {
    pub run_id: RunId,
    pub kind: String,
    pub label: Option<String>,
    output_path: Option<PathBuf>,
    save_error: Option<String>,
}

impl EndedRun {
    pub fn new(run: &Run) -> Self {
        Self {
            run_id: run.id.clone(),
            kind: run.kind.name().to_owned(),
            label: run.label.clone(),
            output_path: None,
            save_error: None,
        }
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

/// Stops the session and waits up to `timeout`. Returns the ended session, or `None` if it is still
/// stopping.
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

pub fn pending<T>(call: &Call, session: &Session, tool: &str) -> Result<Reply<Stopping<T>>> {
    let session = call.sessions.get(&session.id)?;
    Ok(Reply::new(Stopping::Pending(Pending {
        status: "pending",
        step: render::release::step(call, &session)?,
        run_id: call.transfers.rescue_for_stop(&session)?.map(|run| run.id),
        session: session.name,
        next: format!("Repeat {tool} to wait for the release."),
    })))
}

pub fn was_released(ended: &Session) -> bool {
    ended.ended_while_active() && !ended.ownership.outlives_session()
}

/// Describes the runs among `ids` that ended because their session was stopped.
pub fn ended_runs(call: &Call, ids: &[RunId]) -> Result<Vec<EndedRun>> {
    let mut ended = Vec::new();
    for id in ids {
        let run = call.runs.get(id)?;
        if run.state.cause() == Some(&Cause::SessionStopped) {
            let notebook = run.notebook();
            ended.push(EndedRun {
                output_path: notebook.map(|notebook| notebook.path.clone()),
                save_error: notebook.and_then(|it| render::notebook::save_error(&run, it)),
                ..EndedRun::new(&run)
            });
        }
    }
    Ok(ended)
}
