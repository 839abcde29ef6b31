use base::{Code, Error, Result};
use model::Session;
use runs::Pace;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sessions::StopRequest;

use crate::render;
use crate::render::{Reply, add};
use crate::tools::shared::arguments::{Process, Wait};
use crate::tools::shared::transfer::{self, ExportArguments, Waited};
use crate::tools::{Call, Effect, Tool};

/// Download a finished process's file or folder, and optionally stop the session once all of it has
/// arrived. A failure returns `exported:false`; repeat the call to resume. Prefer
/// colab_process_start's export_on_exit, which needs no call.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessExport {
    #[serde(flatten)]
    process: Process,
    #[serde(flatten)]
    export: ExportArguments,
    /// Stop the session once the export succeeds.
    #[serde(default)]
    release_on_success: bool,
    #[serde(flatten)]
    wait: Wait,
}

impl Tool for ProcessExport {
    const NAME: &str = "colab_process_export";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let progress = call.look(self.process.find(call)?, Pace::Steady).await.progress();
        let (run, session) =
            (call.runs.get(&progress.run.id)?, call.sessions.get(progress.run.session_id()?)?);
        call.provider(Some(&session.provider))?;
        let request = self.export.request(call, &session)?;
        let mut reply = json!({
            "process_id": run.id,
            "session": session.name,
            "exported": false,
            "disposition": "held",
            "runtime_released": false,
        });
        let failed = |mut reply: Value, error: Value, recoverable: Value| {
            let known = render::process::record(&progress);
            let more = json!({"error": error, "last_known_process": known, "recoverable_export": recoverable});
            add(&mut reply, more);
            Ok(Reply::new(reply))
        };
        if !run.state.has_ended() {
            let error = Error::new(Code::ProcessNotFinished, "the process is still running");
            return failed(reply, render::export::error(&error), Value::Null);
        }

        let final_totals = || {
            let home = call.transfers.final_export(&run, &request)?;
            Ok::<_, Error>(home.map(|transfer| json!(transfer.totals)))
        };
        let transfer = match final_totals()? {
            Some(totals) => totals,
            None => {
                let handle =
                    call.transfers.start_export(&run, &request, self.release_on_success)?;
                match transfer::wait_for(call, handle, &self.wait).await? {
                    Waited::Pending(pending) => {
                        add(&mut reply, pending);
                        return Ok(Reply::new(reply));
                    }
                    Waited::Ended(Ok(done)) => {
                        render::transfer::outcome(&session, &request, &done, call.elapsed())?
                    }
                    // An earlier call's export may have ended meanwhile, and released the runtime.
                    Waited::Ended(Err(cause)) => match final_totals()? {
                        Some(totals) => totals,
                        None => {
                            let recoverable = render::export::recoverable(&request);
                            return failed(reply, because(Code::LogsNotHome, &cause), recoverable);
                        }
                    },
                }
            }
        };
        add(
            &mut reply,
            json!({"exported": true, "local_path": request.local, "transfer": transfer}),
        );
        if self.release_on_success {
            add(&mut reply, self.release(call, &session).await);
        }
        Ok(Reply::new(reply))
    }
}

impl ProcessExport {
    async fn release(&self, call: &Call, session: &Session) -> Value {
        let stop = call.lifecycle.stop(session, StopRequest::exported());
        let step = || "releasing the runtime".to_owned();
        match call.wait(call.timeout(self.wait.timeout), step, stop).await {
            Some(Ok(ended)) => {
                let mut release = json!({"stopped": ended.name, "runtime_was_active": ended.ended_while_active()});
                add(&mut release, render::release::outcome(&ended));
                json!({"disposition": "released", "runtime_released": true, "release": release})
            }
            Some(Err(cause)) => json!({"error": because(Code::ReleaseFailed, &cause)}),
            None => {
                json!({"status": "pending", "next": "Call colab_stop to wait for the release."})
            }
        }
    }
}

fn because(code: Code, cause: &Error) -> Value {
    json!({"code": code, "message": cause.message(), "cause": cause.code(), "hint": cause.hint()})
}
