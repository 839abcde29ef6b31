//! The subcommands.

mod auth;
mod call;
mod clean;
mod completions;
mod doctor;
mod install;
mod job;
mod metrics;
mod person;
mod release;
mod run;
mod session;
mod setup;
mod status;
mod table;
mod terminal;
mod wait;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use base::secret::scrub;
use base::settings::PREFIX;
use base::{Code, Error, Result, Settings};
use clap::{CommandFactory, Parser, Subcommand};
use client_config::environment::KnownVariables;
use serde_json::json;

use crate::server;
use crate::services::Services;

/// Remote compute for coding agents, over MCP
#[derive(Parser)]
#[command(name = "colab-mcp", bin_name = "colab-mcp", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log every step to stderr
    #[arg(long, global = true)]
    debug: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP on stdin and stdout
    Serve,
    /// Sign in to Google if needed, and register this server with MCP clients
    Setup(setup::Args),
    /// Sign in to Google
    Auth(auth::Args),
    /// Register this server with an MCP client
    Install(install::Args),
    /// Print what is set up, and each problem with its remedy, as JSON
    Doctor(doctor::Args),
    /// Start a session on a runtime, showing each step. If interrupted, repeat the command to keep
    /// waiting
    Start(Box<session::StartArgs>),
    /// Download a session's logs and unsaved files, and release its runtime
    Stop(session::StopArgs),
    /// Print a link to a session's JupyterLab
    Open(session::OpenArgs),
    /// Allocate a runtime, run a notebook or a script on it, download the results, and release it
    Run(run::Args),
    /// Submit, follow or cancel a job, which survives the loss of its runtime
    #[command(subcommand)]
    Job(job::Command),
    /// List or remove the job folders, environments and data left on persistent disks (local and
    /// slurm)
    Clean(clean::Args),
    /// Call a tool, and print its result
    Call(call::Args),
    /// Show sessions, runs and the compute units spent per hour
    Status(status::Args),
    /// Show or compare runs' metrics, such as the loss, or save them as a picture or a CSV file
    Metrics(metrics::Args),
    /// Wait until runs have ended or one raises an alert, print how each stands, and exit by the
    /// outcome
    Wait(wait::Args),
    /// Keep runtimes alive and download their runs' output, until no work is left
    Keepalive,
    /// Print a shell completion script
    Completions(completions::Args),
    /// Internal: started by a provider to reach a server through ssh
    #[command(hide = true)]
    Tunnel { orders: String },
    /// Print every setting as JSON, to generate docs/settings.md
    #[command(hide = true)]
    ListSettings,
    /// Internal: the worker process that the supervisor starts
    #[command(hide = true)]
    Worker {
        #[arg(long)]
        socket: String,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let is_worker = matches!(cli.command, Command::Worker { .. });
    let is_for_people = !is_worker && !matches!(cli.command, Command::Keepalive);
    // Log lines are JSON and would clutter a person's terminal, so interactive commands log only on
    // request.
    if !is_for_people || cli.debug || protocol::settings::variable("COLAB_MCP_LOG_LEVEL").is_some()
    {
        match is_worker {
            true => protocol::log::init_with(cli.debug, scrub, protocol::stderr::write),
            false => protocol::log::init(cli.debug, scrub),
        }
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(exception = %panic, "panicked");
            protocol::stderr::flush();
        }));
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        // Up to twelve blocking threads may be waiting for another process's database lock.
        .max_blocking_threads(16)
        // An unoptimised build, which a reload makes, copies large futures from frame to frame, and
        // uses half of the default stack.
        .thread_stack_size(3 << 20)
        .enable_all()
        .build();
    let outcome = runtime.map_err(Error::internal).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli.command));
        // Leak the Tokio runtime so as not to wait for leftover tasks. Their state is all in the
        // store or on a remote machine.
        std::mem::forget(runtime);
        outcome
    });
    let code = outcome.unwrap_or_else(|error| {
        match is_for_people {
            true => {
                eprintln!("{}", terminal::inert(&format!("error: {error}\nhint: {}", error.hint())))
            }
            false => tracing::error!(exception = %error, "exiting"),
        }
        ExitCode::FAILURE
    });
    if is_worker {
        protocol::stderr::flush();
    }
    code
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    let services = settings().map(Services::new);
    let is_internal = matches!(command, Command::Worker { .. } | Command::Tunnel { .. });
    if let Some(services) = services.as_ref().ok().filter(|_| !is_internal) {
        scheduler::hand_over_when_suspended(services.scheduler.clone());
        // After a reboot or a crash, nothing runs the stored sessions' and jobs' background tasks,
        // so start a detached process for them if needed.
        if !matches!(command, Command::Keepalive) {
            services.scheduler.ensure_detached(Duration::ZERO);
        }
    }
    let runs_tasks = matches!(
        command,
        Command::Worker { .. }
            | Command::Call(_)
            | Command::Run(_)
            | Command::Job(_)
            | Command::Wait(_)
    );
    let notifier = services.as_ref().ok().and_then(|services| services.notifier.clone());
    let outcome = carry_out(command, services).await;
    if runs_tasks && let Some(notifier) = notifier {
        notifier.finish().await;
    }
    outcome
}

async fn carry_out(command: Command, services: Result<Arc<Services>>) -> Result<ExitCode> {
    match command {
        Command::Worker { socket } => server::serve(&socket, services).await?,
        Command::Serve => {
            return Err(Error::invalid("`serve` belongs to the supervisor")
                .with_hint("Run `colab-mcp serve`, not `colab-mcp-worker serve`."));
        }
        Command::Auth(args) => auth::run(args, services?.settings.clone()).await?,
        Command::Setup(args) => setup::run(args).await?,
        Command::Install(args) => install::run(args)?,
        Command::Doctor(args) => return doctor::run(args, settings()).await,
        Command::Completions(args) => completions::run(&args, &Cli::command()),
        Command::Start(args) => return session::start(*args, &services?.settings).await,
        Command::Stop(args) => return session::stop(args, &services?.settings).await,
        Command::Open(args) => return session::open(args, &services?.settings).await,
        Command::Tunnel { orders } => providers::serve_tunnel(&orders).await?,
        Command::ListSettings => {
            println!("{}", json!(Vec::from_iter(providers::settings::topics())))
        }
        Command::Run(args) => return run::run(args, services?).await,
        Command::Job(command) => return job::run(command, &services?.settings).await,
        Command::Clean(args) => return clean::run(args, &services?.settings).await,
        Command::Call(args) => return call::run(args, services?).await,
        Command::Status(args) => status::run(args, services?).await?,
        Command::Metrics(args) => return metrics::run(args, &services?.settings).await,
        Command::Wait(args) => return wait::run(args, &services?.settings).await,
        Command::Keepalive => match scheduler::keep_alive(&services?.scheduler).await? {
            true => tracing::info!("no work is left"),
            false => tracing::info!("another keepalive is running"),
        },
    }
    Ok(ExitCode::SUCCESS)
}

fn settings() -> Result<Arc<Settings>> {
    settings_with(&BTreeMap::new())
}

/// Parses the settings from this process's environment, overridden by the variables in `added`, as
/// an MCP client's entry would set them.
fn settings_with(added: &BTreeMap<String, String>) -> Result<Arc<Settings>> {
    let given = |name: &str| added.get(name).filter(|value| !value.is_empty());
    let invalid =
        |it: protocol::settings::Invalid| Error::new(Code::InvalidSetting, it.to_string());
    let state_dir = match given("COLAB_MCP_STATE_DIR") {
        Some(path) => base::files::absolute(Path::new(path)),
        None => protocol::settings::state_dir().map_err(invalid)?,
    };
    let wait = given("COLAB_MCP_WAIT_SECONDS")
        .map_or_else(protocol::settings::wait, |text| protocol::settings::parse_wait(text));
    let lookup = |name: &str| given(name).cloned().or_else(|| std::env::var(name).ok());
    providers::settings::parse(state_dir, wait.map_err(invalid)?, &lookup).map(Arc::new)
}

fn known_variables() -> KnownVariables {
    let settings = providers::settings::topics().flat_map(|topic| topic.settings);
    KnownVariables {
        settings: settings.map(|setting| format!("{PREFIX}{}", setting.name)).collect(),
        for_providers: providers::settings::other_variables().collect(),
    }
}
