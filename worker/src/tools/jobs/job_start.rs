use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base::{Code, Error, Result};
use jobs::{JobRequest, Submitted};
use model::job::Stage;
use model::{AlertKind, RunId, SessionSpec, Status};
use runs::notebooks::Parameters;
use runs::{Pace, Progress};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use sync::local::Snapshot;

use crate::render;
use crate::render::transfer::LeftOut;
use crate::render::{Reply, Room, Shortened};
use crate::tools::shared::arguments::{NewRun, check_argv, check_environment, refuse};
use crate::tools::shared::machine::Machine;
use crate::tools::shared::outputs::{WithOutputs, with_outputs};
use crate::tools::{Call, Effect, Tool};

/// A new job leaves the queue well within this time, unless the limit on runtimes has been reached.
const TAKES_A_SLOT_IN: Duration = Duration::from_millis(500);
/// The least time that the call waits for the source folder to be copied, whatever its `timeout`,
/// so that a small folder's result or error is in the reply.
const SHORTEST_WAIT_FOR_A_COPY: Duration = Duration::from_secs(2);
/// How long a job's validation may take, even with a shorter `timeout`. It may have to ask the
/// provider who is signed in, and no job exists to report until it ends.
const LONGEST_CHECK: Duration = Duration::from_secs(45);
const CHECKPOINT_SECONDS: u32 = 60;
const MAX_RESTARTS: usize = 3;
const NO_CHECKPOINTS: &str = "checkpoint_seconds copies nothing, as `checkpoints` is empty.";

/// Run a program as a job: allocates a runtime, uploads `source`, installs its dependencies, runs
/// `argv` in it, restarts from the last checkpoint if the runtime is lost, downloads results and
/// releases the runtime. Needs no session and continues with the client closed. Prefer it for
/// unattended training.
#[derive(Deserialize, JsonSchema)]
pub struct JobStart {
    /// Program and arguments; no shell. Its $COLAB_MCP_ATTEMPT is 1, plus 1 per restart.
    #[schemars(length(min = 1))]
    argv: Option<Vec<String>>,
    /// A local notebook to run in place of `argv`. The executed copy goes to `output_dir`.
    notebook: Option<PathBuf>,
    /// Variables to inject into `notebook`, as papermill does.
    parameters: Option<Parameters>,
    /// The local project folder, copied as it is now. The command runs inside it.
    source: Option<PathBuf>,
    /// auto installs the dependencies in `source`'s uv.lock, pyproject.toml or requirements.txt, or
    /// the script's PEP 723 block.
    #[schemars(extend("default" = "auto"))]
    install: Install,
    /// Large local folders to upload, even if gitignored, and cache on the runtime's disk. The job
    /// sees them read-only at the same relative path.
    #[serde(default)]
    #[schemars(length(max = 20))]
    data: Vec<PathBuf>,
    /// Run on this existing session, which is not released, instead of allocating.
    session: Option<String>,
    /// Upload only the files in `source` that match these globs.
    #[serde(default)]
    #[schemars(length(max = 100))]
    include: Vec<String>,
    /// Skip the files in `source` that match these globs.
    #[serde(default)]
    #[schemars(length(max = 100))]
    exclude: Vec<String>,
    /// Skip files that .gitignore excludes.
    #[schemars(extend("default" = true))]
    gitignore: bool,
    /// Send files that match these globs even if gitignored.
    #[serde(default)]
    #[schemars(length(max = 100))]
    include_ignored: Vec<String>,
    /// Environment variables to set.
    #[serde(default)]
    environment: BTreeMap<String, String>,
    /// Paths or globs of the checkpoint files that the program resumes from. Default: files it
    /// writes with common names (checkpoint-N, *.ckpt, *.pt, ...). [] means none.
    #[schemars(length(max = 100))]
    checkpoints: Option<Vec<String>>,
    /// Paths or globs to download at the end. If omitted, or if one matches nothing, all that the
    /// program wrote is downloaded.
    #[serde(default)]
    #[schemars(length(max = 100))]
    artifacts: Vec<String>,
    /// Local folder for checkpoints and artifacts. Default colab_results/job-ID.
    output_dir: Option<PathBuf>,
    /// Seconds between checkpoint downloads.
    #[schemars(range(min = 0.1, max = 86400), extend("default" = CHECKPOINT_SECONDS))]
    checkpoint_seconds: f64,
    /// An earlier job's run_id: start from its checkpoint.
    resume_from: Option<RunId>,
    /// How many times to restart after a lost runtime. The program's own failure is never retried.
    #[schemars(range(min = 0, max = 1000), extend("default" = MAX_RESTARTS))]
    max_restarts: usize,
    /// Total hours of runtime that the job may use. At the limit it saves a checkpoint and stops.
    #[schemars(range(min = 0.0001, max = 8760), extend("default" = 12))]
    max_hours: f64,
    /// Alert kinds on which the job saves and stops. A billed job also stops after 60 minutes with no
    /// sign of life, unless this is [].
    stop_on: Option<Vec<AlertKind>>,
    #[serde(flatten)]
    machine: Machine,
    #[serde(flatten)]
    run: NewRun,
    /// Seconds to wait for the job to end. If unset, returns once it is running or queued.
    #[schemars(range(min = 0, max = 21600))]
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Install {
    Auto,
    None,
}

/// A job that was just submitted.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct StartedJob {
    #[serde(flatten)]
    pub run: render::run::History,
    pub account: Option<String>,
    pub source: Option<Source>,
    pub arguments_warning: Option<&'static str>,
}

/// The state of the snapshot that a job takes of its source folder.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
pub enum Source {
    Copying {
        copying: bool,
        note: &'static str,
    },
    Copied {
        #[serde(flatten)]
        contents: Box<Shortened<SourceContents>>,
        skipped_note: Option<String>,
    },
}

/// The size of a job's source snapshot, and the files that were left out of it.
#[derive(Serialize)]
pub struct SourceContents {
    pub files: usize,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<sync::Skipped>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

impl Tool for JobStart {
    const NAME: &str = "colab_job_start";
    const EFFECT: Effect = Effect::Destroys;
    type Output = WithOutputs<StartedJob>;

    async fn call(self, call: &Call) -> Result<Reply<WithOutputs<StartedJob>>> {
        let timeout = self.timeout;
        let has_checkpoints = self.checkpoints != Some(Vec::new()) || self.resume_from.is_some();
        let has_interval = self.checkpoint_seconds != f64::from(CHECKPOINT_SECONDS);
        let warning = (has_interval && !has_checkpoints).then_some(NO_CHECKPOINTS);
        let Submitted { run, snapshot, is_copying } =
            submit(call, self.request(call)?, call.timeout(timeout)).await?;

        let watch = call.runs.watch(run, Pace::Steady);
        let mut waiter = watch.clone();
        let wait = async {
            if timeout.is_some() {
                return waiter.complete().await;
            }
            let _ =
                tokio::time::timeout(TAKES_A_SLOT_IN, waiter.until(|now| !is_queued(now))).await;
            waiter.until(|now| now.run.state.status != Status::Queued || is_queued(now)).await;
        };
        call.wait_or_alert(&watch, call.timeout(timeout), wait).await;
        if is_copying {
            // The caller must be told to leave the source alone.
            call.keep_own_reply();
        } else if timeout.is_none() {
            call.leave_unfinished(watch.run().id);
        }

        let progress = watch.progress();
        let source = if is_copying {
            let note = "The job is submitted: follow its run_id, and do not send it again. Its \
                files are still being copied, so leave them as they are until it has started.";
            Some(Source::Copying { copying: true, note })
        } else {
            snapshot.map(described)
        };
        let reply = StartedJob {
            run: render::run::history(&progress),
            account: progress.run.job().and_then(|job| job.account.clone()),
            source,
            arguments_warning: warning,
        };
        with_outputs(call, reply, &progress.run, 0, None)
    }
}

/// Stores the job once its source folder is copied, or at the timeout if copying takes longer. If
/// the call is cancelled first, no job is stored.
async fn submit(call: &Call, request: JobRequest, timeout: Duration) -> Result<Submitted> {
    if let Some(run) = call.jobs.repeated_job(&request)? {
        return Ok(Submitted { run, snapshot: None, is_copying: false });
    }
    let unsubmitted = || Error::new(Code::NotSubmitted, "the call ended before the job was stored");
    let session = request.session.as_deref().map(|name| call.ready(Some(name))).transpose()?;
    let checking = call.jobs.draft_job(request, session);
    let draft = call.wait(timeout.max(LONGEST_CHECK), || "checking the job".into(), checking);
    let mut draft = draft.await.ok_or_else(unsubmitted)??;
    let limit = timeout.max(call.elapsed() + SHORTEST_WAIT_FOR_A_COPY);
    call.wait(limit, || "copying the source".to_owned(), draft.copied()).await;
    if call.is_cancelled() {
        return Err(unsubmitted());
    }
    draft.submit()
}

fn is_queued(progress: &Progress) -> bool {
    progress.run.job().is_some_and(|job| job.stage == Stage::Queued)
}

impl JobStart {
    fn request(self, call: &Call) -> Result<JobRequest> {
        let (argv, parameters) =
            (self.argv.unwrap_or_default(), self.parameters.unwrap_or_default());
        if self.notebook.is_some() {
            refuse("argv", !argv.is_empty(), "cannot be given with `notebook`")?;
        } else {
            refuse("argv", argv.is_empty(), "is required, unless `notebook` is given")?;
            refuse("parameters", !parameters.is_empty(), "needs `notebook`")?;
            check_argv("argv", &argv)?;
        }
        check_environment(&self.environment)?;
        self.run.refuse_secrets_in(&self.environment)?;
        let patterns = [&self.include, &self.exclude, &self.include_ignored];
        if self.source.is_none() && patterns.iter().any(|globs| !globs.is_empty()) {
            return Err(Error::invalid(
                "`include`, `exclude` and `include_ignored` select from `source`, which is not given",
            ));
        }
        let (provider_name, spec) = if self.session.is_some() {
            let why = "has no effect on an existing `session`";
            refuse("max_restarts", ![0, MAX_RESTARTS].contains(&self.max_restarts), why)?;
            (String::new(), self.machine.setup_only(why)?)
        } else {
            let (name, provider) = call.provider(self.machine.provider.as_deref())?;
            (name, self.machine.spec(provider.as_ref())?)
        };
        let secrets = call.settings.secrets_named(&self.run.secrets)?.into_keys().collect();
        let spec = SessionSpec { secrets, ..spec };
        Ok(JobRequest {
            request_id: self.run.request_id,
            label: self.run.label,
            argv,
            notebook: self.notebook,
            parameters,
            no_install: self.install == Install::None,
            data: self.data,
            session: self.session,
            stop_on: self.stop_on,
            foreground: None,
            environment: self.environment,
            source: self.source,
            include: self.include,
            exclude: self.exclude,
            no_gitignore: !self.gitignore,
            include_ignored: self.include_ignored,
            usual_checkpoints: self.checkpoints.is_none(),
            checkpoints: self.checkpoints.unwrap_or_default(),
            artifacts: self.artifacts,
            output_dir: self.output_dir,
            checkpoint_every: Duration::from_secs_f64(self.checkpoint_seconds),
            resume_from: self.resume_from,
            max_restarts: self.max_restarts,
            max_time: Duration::from_secs_f64(self.max_hours * 3600.0),
            provider: provider_name,
            spec,
            roots: call.settings.roots(),
        })
    }
}

fn described(snapshot: Snapshot) -> Source {
    let Snapshot { files, bytes, skipped, left } = snapshot;
    let skipped_note = sync::skipped_note(&skipped);
    let left_out = left.iter().take(20).map(LeftOut::from).collect();
    let contents = SourceContents { files, bytes, skipped, left_out };
    Source::Copied { contents: Box::new(Shortened::new(contents, Room::Wire(1500))), skipped_note }
}
