use std::path::{Path, PathBuf};

use base::{Code, Error, Result, settings};
use model::notebook::Pause;
use model::{Phase, Run, Saved, Session, SessionState};
use runs::Submission;
use runs::notebooks::blank_task;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with_macros::skip_serializing_none;
use sessions::StartRequest;

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::{NewRun, Target};
use crate::tools::shared::notebook::{Launch, NotebookOutcome, Waits, whole};
use crate::tools::shared::outputs::wait_call;
use crate::tools::shared::stopping::{EndedRun, ended_runs};
use crate::tools::shared::successor::lost;
use crate::tools::{Call, Effect, Tool};

const NOT_EXECUTED: &str =
    "The notebook was not run: output_path and cell_timeout need execute_notebook=true.";

/// Restart a paused session on a new runtime, with the same hardware and set-up. Safe to repeat.
#[derive(Deserialize, JsonSchema)]
pub struct ResumeNotebook {
    #[serde(flatten)]
    resume: Resume,
    #[serde(flatten)]
    run: NewRun,
}

#[derive(Deserialize, JsonSchema)]
struct Resume {
    /// Name of the paused session.
    session: String,
    /// Also run the notebook that was named at the pause.
    #[serde(default)]
    execute_notebook: bool,
    /// With execute_notebook: path of the executed copy. Default <stem>.resumed.ipynb.
    output_path: Option<String>,
    #[serde(flatten)]
    waits: Waits,
}

/// The result of `colab_resume_notebook`: pending if the wait ended before the session was ready.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Resuming {
    Pending {
        status: &'static str,
        state: &'static str,
        notebook_path: PathBuf,
        step: String,
        next: &'static str,
    },
    Done(Box<Resumed>),
}

/// A resumed session, what it lost in the pause, and its notebook's run if one was asked for.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Resumed {
    session: render::session::Full,
    notebook_path: PathBuf,
    state: &'static str,
    fresh_runtime: bool,
    replayed: Replayed,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lost: Vec<&'static str>,
    saved: Option<Saved>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ended_runs: Vec<EndedRun>,
    warning: Option<String>,
    arguments_warning: Option<&'static str>,
    /// `running` until the notebook's run is complete.
    status: Option<&'static str>,
    next: Option<String>,
    execution: Option<NotebookOutcome>,
}

/// The set-up that was run again on the new runtime.
#[derive(Serialize)]
struct Replayed {
    packages: Vec<String>,
    setup: Vec<Vec<String>>,
}

impl Resumed {
    fn into_reply(self) -> Reply<Resuming> {
        Reply::new(Resuming::Done(Box::new(self)))
    }
}

impl Tool for ResumeNotebook {
    const NAME: &str = "colab_resume_notebook";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Resuming;

    async fn call(self, call: &Call) -> Result<Reply<Resuming>> {
        let Self { resume, run } = self;
        if !resume.execute_notebook {
            run.refuse("is for the notebook's run, so it needs execute_notebook=true")?;
        }
        let request = run.submission(call, blank_task())?;
        let paused = call.sessions.paused(&resume.session);
        let is_its_own = |pause: &Pause| pause.is_over && pause.request_id == request.request_id;
        match call.sessions.requested_run(request.request_id.as_deref())? {
            Some(earlier) if !paused.as_ref().is_ok_and(|(pause, ..)| is_its_own(pause)) => {
                resume.repeat(call, earlier, request).await
            }
            _ => resume.carry_on(call, paused?, request).await,
        }
    }
}

impl Resume {
    async fn carry_on(
        &self,
        call: &Call,
        (mut pause, stopped, resumed): (Pause, Session, Option<Session>),
        mut request: Submission,
    ) -> Result<Reply<Resuming>> {
        call.provider(Some(&stopped.provider))?;
        let launch = self.execute_notebook.then(|| self.launch(call, &pause.notebook_path));
        let launch = launch.transpose()?;
        if let (Some(launch), None) = (&launch, &resumed) {
            // Check the notebook and its output path now, before a runtime is allocated and billed.
            launch.plan(call, whole)?;
        }

        let timeout = call.timeout(self.waits.wait.timeout);
        let step = || {
            let newest = call.sessions.newest_named(&self.session);
            newest.ok().flatten().map(|it| it.step).unwrap_or_default()
        };
        let pending = |pause: &Pause| {
            Reply::new(Resuming::Pending {
                status: "pending",
                state: "resuming",
                notebook_path: pause.notebook_path.clone(),
                step: step(),
                next: "Repeat colab_resume_notebook with the same arguments to wait for it.",
            })
        };
        if stopped.phase() != Phase::Ended {
            match call
                .wait(timeout, step, call.lifecycle.until_ready_or_ended(&stopped.id))
                .await
                .transpose()?
            {
                Some(Session { state: SessionState::Ready { held: Some(held), .. }, .. }) => {
                    return Err(held.why);
                }
                Some(_) => {}
                None => return Ok(pending(&pause)),
            }
        }
        let id = match resumed {
            Some(resumed) => resumed.id,
            None => {
                call.bounded(call.lifecycle.begin_start(start_request(call, &pause, &stopped)?))
                    .await?
                    .id
            }
        };
        pause.resumed_as = Some(id.clone());
        if !pause.is_over {
            pause.request_id = request.request_id.take().or_else(|| Some(format!("resume:{id}")));
        }
        call.sessions.replace_pause(&pause, Some(&pause))?;
        let Some(session) =
            call.wait(timeout, step, call.lifecycle.started(&id)).await.transpose()?
        else {
            return Ok(pending(&pause));
        };

        let mut reply = resumed_view(call, &pause, &stopped, &session)?;
        let Some(launch) = launch else {
            // These two arguments have no effect here, but the original Python colab-mcp accepts
            // them, so warn instead of failing.
            if self.output_path.is_some() || self.waits.has_cell_timeout() {
                reply.arguments_warning = Some(NOT_EXECUTED);
            }
            return call.sessions.replace_pause(&pause, None).map(|()| reply.into_reply());
        };
        request.request_id.clone_from(&pause.request_id);
        let ran = self.execute(call, launch, request, &mut reply).await;
        let run = ran.map_err(with_session_started)?;
        // The pause's stored session spec may hold a token that is no longer needed, so clear it.
        (pause.is_over, pause.spec) = (true, Default::default());
        call.sessions.replace_pause(&pause, Some(&pause).filter(|_| !run.is_complete()))?;
        Ok(reply.into_reply())
    }

    /// Handles a repeated call after the pause's record was deleted: waits for the `earlier`
    /// notebook run, and allocates no runtime.
    async fn repeat(
        &self,
        call: &Call,
        earlier: Run,
        request: Submission,
    ) -> Result<Reply<Resuming>> {
        let Some(notebook) = earlier.notebook().filter(|_| self.execute_notebook) else {
            let message = "this request_id was used for other work";
            return Err(Error::new(Code::RequestIdConflict, message).with("run_id", &earlier.id));
        };
        let path = notebook.source.as_ref().unwrap_or(&notebook.path);
        let mut reply = resumed_as(call, &call.sessions.get(earlier.session_id()?)?, path)?;
        self.execute(call, self.launch(call, path)?, request, &mut reply).await?;
        Ok(reply.into_reply())
    }

    async fn execute(
        &self,
        call: &Call,
        launch: Launch,
        request: Submission,
        reply: &mut Resumed,
    ) -> Result<Run> {
        let target = Target { session: Some(self.session.clone()) };
        let (run, execution) = launch.run(call, &target, request, Value::Null, whole).await?;
        let next = match run.is_complete() {
            true => format!("colab_run_status run_id={} shows its outputs.", run.id),
            false => wait_call(call, &run, 0),
        };
        reply.status = (!run.is_complete()).then_some("running");
        reply.next = Some(next);
        reply.execution = Some(execution);
        Ok(run)
    }

    fn launch(&self, call: &Call, notebook: &Path) -> Result<Launch> {
        let beside = notebook.with_extension("resumed.ipynb");
        let output = self.output_path.as_deref().map_or(beside.to_string_lossy(), Into::into);
        self.waits.launch(call, &notebook.to_string_lossy(), &output)
    }
}

fn start_request(call: &Call, pause: &Pause, stopped: &Session) -> Result<StartRequest> {
    // Fail here if the name is taken. Given a server's address, starting would point the existing
    // session at that server instead of failing.
    let is_taken = call.tracked(Some(&pause.name)).is_ok_and(|namesake| namesake.start.is_reported);
    if is_taken && call.sessions.gives_address(&stopped.provider, &pause.spec.options)? {
        return Err(Error::new(Code::SessionExists, format!("session `{}` exists", pause.name)));
    }
    let mut spec = pause.spec.clone();
    if spec.packages.is_empty() && spec.setup.is_empty() {
        // Starting a session fails if it is given secrets but no packages or set-up command to use
        // them.
        spec.secrets.clear();
    }
    // The paused session was attached to someone else's runtime, so it had no idle limit. We
    // allocate the new runtime, so give it the default limit.
    if stopped.ownership.is_attached() && spec.idle_limit.is_none() {
        let provider = call.sessions.provider(&stopped.provider)?;
        spec.idle_limit =
            call.sessions.default_idle_minutes(&*provider).and_then(settings::idle_limit);
    }
    Ok(StartRequest {
        name: pause.name.clone(),
        provider: stopped.provider.clone(),
        spec,
        recall_setup: false,
    })
}

fn with_session_started(error: Error) -> Error {
    let hint = format!("The session has started, and bills until colab_stop. {}", error.hint());
    error.with_hint(hint)
}

fn resumed_as(call: &Call, session: &Session, notebook: &Path) -> Result<Resumed> {
    let spec = &session.spec;
    Ok(Resumed {
        session: render::session::full(call, session)?,
        notebook_path: notebook.to_owned(),
        state: "resumed",
        fresh_runtime: true,
        replayed: Replayed { packages: spec.packages.clone(), setup: spec.setup.clone() },
        lost: Vec::new(),
        saved: None,
        ended_runs: Vec::new(),
        warning: None,
        arguments_warning: None,
        status: None,
        next: None,
        execution: None,
    })
}

fn resumed_view(
    call: &Call,
    pause: &Pause,
    stopped: &Session,
    session: &Session,
) -> Result<Resumed> {
    let hardware = |session: &Session| session.runtime().map(|it| it.hardware.to_string());
    let changed = hardware(stopped).zip(hardware(session)).filter(|(was, is)| was != is);
    Ok(Resumed {
        lost: lost(stopped, session),
        saved: stopped.rescue.saved.clone(),
        ended_runs: ended_runs(call, &pause.open_runs)?,
        warning: changed.map(|(was, is)| format!("It was paused on {was}, and is now on {is}.")),
        ..resumed_as(call, session, &pause.notebook_path)?
    })
}
