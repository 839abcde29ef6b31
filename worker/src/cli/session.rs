//! `colab-mcp start`, `stop` and `open`: manage a session from the command line.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Result, Settings};
use providers::arguments::ServerFlags;
use scheduler::{Role, TaskRunner};
use serde::Serialize;
use serde_json::{Value, json};

use super::person::{MachineArgs, asking, drop_unset, for_a_person, for_the_command_line, print};
use super::release;
use super::terminal::{Terminal, inert};
use crate::render::session::SessionStatus;
use crate::services::Services;
use crate::signal::{INTERRUPTED, Stop};
use crate::tools::sessions::start::{Start, Started};
use crate::tools::sessions::stop;
use crate::tools::shared::stopping::Stopping;
use crate::tools::{Tool, call_typed};

const TICK: Duration = Duration::from_millis(25);

/// The options of `start`, which are serialised as the arguments of `colab_start`.
#[derive(clap::Args, Serialize)]
pub struct StartArgs {
    /// The session's name
    #[arg(default_value = "default")]
    session: String,
    /// For the local and slurm providers: the folder to use as the runtime's root, /content
    #[arg(long)]
    root: Option<PathBuf>,
    /// A folder to create in /content, as the default working folder for syncs, commands and cells
    #[arg(long)]
    workdir: Option<String>,
    /// Download new files and release the runtime after this long with no work; 0 is never
    /// [default: 60 on Colab]
    #[arg(long, value_name = "MINUTES")]
    idle_minutes: Option<f64>,
    /// Download new files and release the runtime after this long, even if work is running
    /// [default: 24 on Colab]
    #[arg(long, value_name = "HOURS")]
    max_hours: Option<f64>,
    #[command(flatten)]
    #[serde(skip)]
    server: ServerFlags,
    #[command(flatten)]
    #[serde(flatten)]
    machine: MachineArgs,
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// The session's name; optional while there is only one
    session: Option<String>,
    /// Of the files that exist only on the runtime, download just those that match; may be
    /// repeated. A bare --keep saves none [default: all, if under 1 GB]
    #[arg(long, value_name = "GLOB", num_args = 0..=1)]
    keep: Option<Vec<String>>,
    /// Release the runtime at once, destroying anything not yet downloaded
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct OpenArgs {
    /// The session's name; optional while there is only one
    session: Option<String>,
}

pub async fn start(args: StartArgs, settings: &Settings) -> Result<ExitCode> {
    let services = for_a_person(settings);
    let mut arguments = serde_json::to_value(&args).map_err(Error::internal)?;
    args.server.add_to(&mut arguments)?;
    args.machine.of_providers.add_to(&mut arguments)?;
    drop_unset(&mut arguments);
    let finished = |it: Started| (it.session.status != SessionStatus::Pending).then_some(it);
    let (session, warning) =
        match follow::<Start, _>(&services, arguments, &args.session, finished).await {
            Ok(Some(started)) => (started.session, started.warning),
            Ok(None) => return Ok(INTERRUPTED.into()),
            Err(error) if error.detail("same_arguments") == Some(&Value::Bool(true)) => {
                let session = asking(&services).ready(Some(&args.session))?;
                (crate::render::session::full(&services, &session)?, None)
            }
            Err(error) => return Err(error),
        };
    let mut lines = vec![format!("session `{}` is ready", args.session)];
    let fields = [
        ("provider", Some(session.provider)),
        ("account", Some(session.account)),
        ("accelerator", session.accelerator.filter(|model| model != "NONE")),
        ("url", session.url),
        ("root", session.root),
        ("python", session.python),
        ("ends_at", session.ends_at.map(|at| at.to_string())),
        ("warning", warning),
        ("expires", session.outlook.expires.as_ref().and_then(release::expiry)),
    ];
    for (name, value) in fields {
        if let Some(value) = value {
            lines.push(format!("  {name:<12}{value}"));
        }
    }
    print(&base::secret::scrub(&lines.join("\n")))
}

pub async fn stop(args: StopArgs, settings: &Settings) -> Result<ExitCode> {
    let services = for_a_person(settings);
    let session = asking(&services).tracked_or_ended(args.session.as_deref())?;
    let name = session.name;
    // `colab_stop` treats a null argument as not given, so unset options can be passed as they are.
    let arguments = json!({"force": args.force, "session": args.session, "keep": args.keep});
    let finished = |result| match result {
        Stopping::Pending(_) => None,
        Stopping::Done(stopped) => Some(stopped),
    };
    let Some(stopped) = follow::<stop::Stop, _>(&services, arguments, &name, finished).await?
    else {
        return Ok(INTERRUPTED.into());
    };
    let mut lines = vec![format!("session `{name}` is stopped")];
    if stopped.pause_discarded {
        lines.push("  its pause is discarded".to_owned());
    }
    for run in stopped.ended_runs.unwrap_or_default() {
        let label = run.label.map(|label| format!(" {label}")).unwrap_or_default();
        lines.push(format!("  ended {} {}{label}", run.kind, run.run_id));
    }
    lines.extend(release::outcome(&stopped.outcome).iter().map(|line| format!("  {line}")));
    print(&inert(&lines.join("\n")))
}

/// Prints the session's JupyterLab link. It starts no browser, as that would expose the link's
/// token in the browser's command line.
pub async fn open(args: OpenArgs, settings: &Settings) -> Result<ExitCode> {
    let services = for_a_person(settings);
    let session = asking(&services).ready(args.session.as_deref())?;
    let session = model::usable(services.sessions.look_up(&session).await?)?;
    let runtime = session.runtime().ok_or_else(|| Error::internal("ready with no runtime"))?;
    print(jupyter::Client::new(&runtime.server).browser_link().await?.as_str())
}

/// Calls a tool until `finished` accepts its result, showing the session's steps. `None` if a signal
/// ended the wait.
async fn follow<T: Tool, Done>(
    services: &Arc<Services>,
    mut arguments: Value,
    session: &str,
    finished: impl Fn(T::Output) -> Option<Done>,
) -> Result<Option<Done>> {
    arguments["timeout"] = json!(3600);
    let (mut terminal, mut stop, runner) = (Terminal::new(), Stop::listen(), TaskRunner::default());
    runner.start(&services.scheduler, Role::Server);
    let done = async {
        loop {
            let result = call_typed::<T>(arguments.clone(), asking(services)).await?;
            if let Some(done) = finished(result) {
                return Ok(Some(done));
            }
        }
    };
    let show_steps = async {
        loop {
            tokio::time::sleep(TICK).await;
            let tracked = services.sessions.tracked()?.into_iter().find(|it| it.name == session);
            if let Some(now) = tracked.filter(|it| it.phase() != model::Phase::Ready) {
                terminal.step(&crate::render::release::step(services, &now)?);
            }
        }
    };
    let outcome = tokio::select! {
        outcome = done => outcome,
        failed = show_steps => failed,
        _ = stop.requested() => Ok(None),
    };
    if matches!(outcome, Ok(None)) {
        terminal.say("no longer waiting; the same command joins it, and `colab-mcp stop` ends it");
    }
    runner.hand_over();
    outcome.map_err(for_the_command_line)
}
