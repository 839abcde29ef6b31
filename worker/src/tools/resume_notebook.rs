use base::{Code, Error, Result};
use runs::Submission;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use store::notebook::Pause;
use store::{Phase, Session};

use super::arguments::Target;
use super::execute_notebook::{Waits, whole};
use super::notebook_run::Launch;
use super::run_status::wait_call;
use super::stop::ended_runs;
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::{self, add};
use crate::work::StartRequest;
use crate::work::notebooks::blank_task;

/// Start a paused session anew, with its hardware and set-up. A repeat joins.
#[derive(Deserialize, JsonSchema)]
pub struct ResumeNotebook {
    /// Its name.
    session: String,
    /// Then run it.
    #[serde(default)]
    execute_notebook: bool,
    /// Default <stem>.resumed.ipynb.
    output_path: Option<String>,
    #[serde(flatten)]
    waits: Waits,
    /// For the run.
    #[serde(default)]
    secrets: Vec<String>,
}

impl Tool for ResumeNotebook {
    const NAME: &str = "colab_resume_notebook";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let work = &call.work;
        let (mut pause, stopped, resumed) = work.paused(&self.session)?;
        call.provider(Some(&stopped.provider))?;
        let secrets = work.settings.secrets_named(&self.secrets)?;
        let launch = self.execute_notebook.then(|| self.launch(call, &pause)).transpose()?;
        if let (Some(launch), None) = (&launch, &resumed) {
            // Whatever is wrong with the files is found before anything bills.
            launch.plan(call, whole)?;
        }

        let timeout = call.timeout(self.waits.wait.timeout);
        let step = || {
            let newest = work.sessions.store.read(|it| it.sessions_named(&self.session, 1));
            newest.ok().and_then(|mut it| it.pop()).map(|it| it.step).unwrap_or_default()
        };
        let pending = |pause: &Pause| {
            Reply::new(json!({
                "status": "pending",
                "state": "resuming",
                "notebook_path": pause.notebook_path,
                "step": step(),
                "next": "Repeat colab_resume_notebook with the same arguments to wait for it.",
            }))
        };
        if stopped.phase != Phase::Ended {
            match call.wait(timeout, step, work.settled(&stopped.id)).await.transpose()? {
                Some(Session { held: Some(why), .. }) => return Err(why),
                Some(_) => {}
                None => return Ok(pending(&pause)),
            }
        }
        let id = match resumed {
            Some(resumed) => resumed.id,
            None => {
                call.bounded(work.begin_start(start_request(call, &pause, &stopped)?)).await?.id
            }
        };
        pause.resumed_as = Some(id.clone());
        work.replace_pause(&pause, Some(&pause))?;
        let Some(session) = call.wait(timeout, step, work.started(&id)).await.transpose()? else {
            return Ok(pending(&pause));
        };

        let mut reply = resumed_view(call, &pause, &stopped, &session)?;
        let Some(launch) = launch else {
            return work.replace_pause(&pause, None).map(|()| Reply::new(reply));
        };
        let request_id = Some(format!("resume:{id}"));
        let request = Submission { secrets, request_id, ..Submission::new(blank_task()) };
        let target = Target { session: Some(self.session) };
        let ran = launch.run(call, &target, request, Value::Null, whole).await;
        let (run, execution) = ran.map_err(with_session_started)?;
        // The wish may hold a token, which is of no more use.
        (pause.is_over, pause.wish) = (true, Default::default());
        work.replace_pause(&pause, Some(&pause).filter(|_| !run.complete))?;
        let next = match run.complete {
            true => format!("colab_run_status run_id={} shows its outputs.", run.id),
            false => wait_call(call, &run, 0),
        };
        add(&mut reply, json!({"status": (!run.complete).then_some("running"), "next": next}));
        reply["execution"] = execution;
        Ok(Reply::new(reply))
    }
}

impl ResumeNotebook {
    fn launch(&self, call: &Call, pause: &Pause) -> Result<Launch> {
        let beside = pause.notebook_path.with_extension("resumed.ipynb");
        let output = self.output_path.as_deref().map_or(beside.to_string_lossy(), Into::into);
        self.waits.launch(call, &pause.notebook_path.to_string_lossy(), &output)
    }
}

fn start_request(call: &Call, pause: &Pause, stopped: &Session) -> Result<StartRequest> {
    // A start with an address would point a namesake at that server, and not refuse.
    let is_taken = call.tracked(Some(&pause.name)).is_ok_and(|namesake| namesake.reported);
    if is_taken && pause.wish.options.jupyter.is_some() {
        return Err(Error::new(Code::SessionExists, format!("session `{}` exists", pause.name)));
    }
    Ok(StartRequest {
        name: pause.name.clone(),
        provider: stopped.provider.clone(),
        wish: pause.wish.clone(),
        recall_setup: false,
    })
}

fn with_session_started(error: Error) -> Error {
    let hint = format!("The session has started, and bills until colab_stop. {}", error.hint());
    error.with_hint(hint)
}

fn resumed_view(call: &Call, pause: &Pause, stopped: &Session, session: &Session) -> Result<Value> {
    let traits = stopped.traits();
    let keeps_files = (traits.keeps_root || traits.borrowed) && stopped.root == session.root;
    let mut lost = vec!["variables and imports, in every kernel", "running processes"];
    if !keeps_files {
        lost.push("files under /content; send them again with colab_workspace_sync");
        lost.push("packages that were not installed by the set-up");
    }
    let hardware = |session: &Session| session.runtime.as_ref().map(|it| it.hardware.to_string());
    let changed = hardware(stopped).zip(hardware(session)).filter(|(was, is)| was != is);
    let ended = ended_runs(call, &pause.open_runs)?;
    let mut view = json!({
        "session": view::session::full(session),
        "notebook_path": pause.notebook_path,
        "state": "resumed",
        "fresh_runtime": true,
        "replayed": {"packages": session.wish.packages, "setup": session.wish.setup},
        "lost": lost,
    });
    let more = json!({
        "ended_runs": (!ended.is_empty()).then_some(ended),
        "warning": changed.map(|(was, is)| format!("It was paused on {was}, and is now on {is}.")),
    });
    add(&mut view, more);
    Ok(view)
}
