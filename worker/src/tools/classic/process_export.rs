use std::path::PathBuf;

use base::{Code, Error, Result};
use model::{RunId, Session, TransferTotals};
use runs::Pace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use sessions::StopRequest;

use crate::render;
use crate::render::{Failure, Reply};
use crate::tools::shared::arguments::{Process, Wait};
use crate::tools::shared::stopping::Stopped;
use crate::tools::shared::transfer::{self, ExportArguments, Waited};
use crate::tools::{Call, Effect, Tool};

/// Download a finished process's file or folder, and optionally stop the session once all of it has
/// arrived. A failure returns `exported:false`; repeat the call to resume. Prefer
/// colab_process_start's export_on_exit, which is automatic.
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

/// The result of `colab_process_export`: whether the files arrived and the runtime was released.
#[derive(Serialize)]
pub struct ExportResult {
    process_id: RunId,
    session: String,
    exported: bool,
    disposition: &'static str,
    runtime_released: bool,
    #[serde(flatten)]
    ending: Ending,
}

/// The export's state when the call returned: still running, failed or finished.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
enum Ending {
    Pending(transfer::Pending),
    Failed {
        error: Failure,
        last_known_process: Box<render::process::Record>,
        recoverable_export: Option<render::export::Recoverable>,
    },
    Exported {
        local_path: PathBuf,
        transfer: Option<Moved>,
        #[serde(flatten)]
        release: Option<Release>,
    },
}

/// What the export downloaded: a full report, or only totals if an earlier call did the transfer.
#[derive(Serialize)]
#[serde(untagged)]
enum Moved {
    Now(Box<render::transfer::Outcome>),
    Earlier(TransferTotals),
}

/// The state of the session stop that `release_on_success` asked for.
#[derive(Serialize)]
#[serde(untagged)]
enum Release {
    Pending { status: &'static str, next: &'static str },
    Failed { error: Failure },
    Done { release: Box<Stopped> },
}

impl Tool for ProcessExport {
    const NAME: &str = "colab_process_export";
    const EFFECT: Effect = Effect::Destroys;
    type Output = ExportResult;

    async fn call(self, call: &Call) -> Result<Reply<ExportResult>> {
        let progress = call.look(self.process.find(call)?, Pace::Steady).await.progress();
        let (run, session) =
            (call.runs.get(&progress.run.id)?, call.sessions.get(progress.run.session_id()?)?);
        call.provider(Some(&session.provider))?;
        let request = self.export.request(call, &session)?;
        let reply = |ending: Ending| {
            let is_released =
                matches!(ending, Ending::Exported { release: Some(Release::Done { .. }), .. });
            Reply::new(ExportResult {
                process_id: run.id.clone(),
                session: session.name.clone(),
                exported: matches!(ending, Ending::Exported { .. }),
                disposition: if is_released { "released" } else { "held" },
                runtime_released: is_released,
                ending,
            })
        };
        let failed = |error, recoverable_export| {
            let last_known_process = Box::new(render::process::record(&progress));
            reply(Ending::Failed { error, last_known_process, recoverable_export })
        };
        if !run.state.has_ended() {
            let error = Error::new(Code::ProcessNotFinished, "the process is still running");
            return Ok(failed(Failure::new(&error), None));
        }

        let transfer = match call.transfers.final_export(&run, &request)? {
            Some(earlier) => earlier.totals.map(Moved::Earlier),
            None => {
                let handle =
                    call.transfers.start_export(&run, &request, self.release_on_success)?;
                match transfer::wait_for(call, handle, &self.wait).await? {
                    Waited::Pending(pending) => return Ok(reply(Ending::Pending(pending))),
                    Waited::Ended(Ok(done)) => {
                        let outcome =
                            render::transfer::outcome(&session, &request, &done, call.elapsed())?;
                        Some(Moved::Now(Box::new(outcome)))
                    }
                    // This transfer may have failed only because an earlier call's export finished
                    // meanwhile and released the runtime.
                    Waited::Ended(Err(cause)) => match call
                        .transfers
                        .final_export(&run, &request)?
                    {
                        Some(earlier) => earlier.totals.map(Moved::Earlier),
                        None => {
                            let error = Failure::caused_by(Code::LogsNotHome, &cause);
                            return Ok(failed(error, Some(render::export::recoverable(&request))));
                        }
                    },
                }
            }
        };
        let release =
            if self.release_on_success { Some(self.release(call, &session).await) } else { None };
        Ok(reply(Ending::Exported { local_path: request.local, transfer, release }))
    }
}

impl ProcessExport {
    async fn release(&self, call: &Call, session: &Session) -> Release {
        let stop = call.lifecycle.stop(session, StopRequest::exported());
        let step = || "releasing the runtime".to_owned();
        match call.wait(call.timeout(self.wait.timeout), step, stop).await {
            Some(Ok(ended)) => Release::Done { release: Box::new(Stopped::new(&ended)) },
            Some(Err(cause)) => {
                Release::Failed { error: Failure::caused_by(Code::ReleaseFailed, &cause) }
            }
            None => Release::Pending {
                status: "pending",
                next: "Call colab_stop to wait for the release.",
            },
        }
    }
}
