use std::path::Path;

use base::{Error, Result};
use model::{RunId, Transfer};
use runs::{Pace, Progress, Submission};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use transfers::export_rule;

use crate::render;
use crate::render::{Reply, Timings};
use crate::tools::shared::arguments::{Command, LeaseToken, NewRun, Target, Wait};
use crate::tools::shared::launch::launch_leased;
use crate::tools::shared::outputs::wait_call;
use crate::tools::shared::transfer::ExportArguments;
use crate::tools::{Call, Effect, Tool};

/// Start a command and return at once. It outlives this server, keeps its runtime awake, and its
/// log is copied to this machine as it runs. Prefer it for training.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessStart {
    #[serde(flatten)]
    command: Command,
    #[serde(flatten)]
    target: Target,
    /// Bytes of stdout, and of stderr, to store. If a stream is longer, its last bytes are stored
    /// too: the same number, up to 1 MB.
    #[schemars(range(min = 1, max = 1_000_000_000), extend("default" = 1_000_000_000))]
    output_limit: u64,
    /// Files or folders to download when the process exits, before the runtime is released.
    #[schemars(length(min = 1, max = 32))]
    export_on_exit: Option<Vec<Rule>>,
    #[serde(flatten)]
    lease: LeaseToken,
    #[serde(flatten)]
    wait: Wait,
    #[serde(flatten)]
    run: NewRun,
}

#[derive(Deserialize, JsonSchema)]
struct Rule {
    #[serde(flatten)]
    export: ExportArguments,
    /// Download only if the process exits with one of these codes; null means any.
    #[schemars(length(min = 1, max = 256), extend("default" = [0]))]
    exit_codes: Option<Vec<i32>>,
}

/// A process that was just started.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct StartedProcess {
    #[serde(flatten)]
    record: render::process::Record,
    #[serde(flatten)]
    loss: Option<render::process::Loss>,
    run_id: RunId,
    warning: Option<String>,
    timings: Timings,
    next: String,
}

impl Tool for ProcessStart {
    const NAME: &str = "colab_process_start";
    const EFFECT: Effect = Effect::Destroys;
    type Output = StartedProcess;

    async fn call(self, call: &Call) -> Result<Reply<StartedProcess>> {
        call.keep_own_reply();
        let exports = self.exports(call)?;
        let warning = exports.iter().find(|export| is_blocked(export)).map(|export| {
            format!(
                "{} exists; the export will fail and hold the runtime unless it is moved.",
                export.local_path
            )
        });
        let submission = Submission {
            exports,
            output_limit: self.output_limit,
            ..self.command.submission(call, self.run)?
        };
        let has_begun = |progress: &Progress| progress.run.state.revision > 0;
        let timeout = call.timeout(self.wait.timeout);
        let (watch, _) = launch_leased(
            call,
            &self.target,
            &self.lease,
            submission,
            timeout,
            Pace::Eager,
            has_begun,
        )
        .await?;

        let progress = watch.progress();
        let run = &progress.run;
        Ok(Reply::new(StartedProcess {
            record: render::process::record(&progress),
            loss: render::process::loss(&progress),
            run_id: run.id.clone(),
            warning: warning.filter(|_| !run.state.has_ended()),
            timings: Timings::new(call.elapsed()),
            next: wait_call(call, run, 0),
        }))
    }
}

impl ProcessStart {
    fn exports(&self, call: &Call) -> Result<Vec<Transfer>> {
        let Some(rules) = &self.export_on_exit else { return Ok(Vec::new()) };
        // Accept an ended session too, as a repeated call may arrive after the session has ended.
        let name = self.target.name();
        let session = call.tracked_or_ended(name)?;
        let mut exports: Vec<Transfer> = Vec::new();
        for Rule { export, exit_codes } in rules {
            let request = export.request(call, &session)?;
            let overlaps = |other: &Transfer| {
                request.local.starts_with(&other.local_path)
                    || Path::new(&other.local_path).starts_with(&request.local)
            };
            if exports.iter().any(overlaps) {
                let path = request.local.display();
                return Err(Error::invalid(format!(
                    "`export_on_exit` has two rules that write {path}"
                )));
            }
            let codes = exit_codes.as_deref().unwrap_or_default();
            if (1..codes.len()).any(|at| codes[..at].contains(&codes[at])) {
                return Err(Error::invalid("`exit_codes` must be distinct"));
            }
            exports.push(export_rule(&session, &request, exit_codes.clone())?);
        }
        Ok(exports)
    }
}

fn is_blocked(export: &Transfer) -> bool {
    let path = Path::new(&export.local_path);
    let has_entries = path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    has_entries || (path.is_file() && export.request["overwrite"] != true)
}
