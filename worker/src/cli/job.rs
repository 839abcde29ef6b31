//! `colab-mcp job`: submit, follow or cancel a job from the command line.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use base::{Code, Error, Result, Settings};
use model::job::{Cancel, Job, Stage};
use model::{Run, RunId, Status};
use runs::Pace;
use scheduler::{Role, TaskRunner};
use serde::Serialize;
use serde_json::json;
use transfers::describe_files;

use super::person::{
    MachineArgs, asking, drop_unset, for_a_person, for_the_command_line, print, with_flags,
};
use super::terminal::Terminal;
use crate::render;
use crate::services::Services;
use crate::signal::{INTERRUPTED, Stop};
use crate::tools::call_typed;
use crate::tools::jobs::job_start::{JobStart, Source, StartedJob};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a program as a job, and print its id. The job continues after this command exits
    Submit(Box<Submit>),
    /// Show a job's log until it ends. Exits with 0 only if it succeeded
    Follow { id: String },
    /// Stop a job's program, download its results so far, and release its runtime
    Cancel {
        id: String,
        /// Kill the program, and release the runtime even if the results cannot be downloaded
        #[arg(long)]
        force: bool,
    },
}

/// The options of `job submit`, which are serialised as the arguments of `colab_job_start`.
#[derive(clap::Args, Serialize)]
pub struct Submit {
    /// The program and its arguments
    #[arg(required_unless_present = "notebook", trailing_var_arg = true)]
    argv: Vec<String>,
    /// A notebook to run in place of a program
    #[arg(long, value_name = "FILE")]
    notebook: Option<PathBuf>,
    /// A variable to inject into the notebook. VALUE is read as JSON, or else as a string; may be
    /// repeated
    #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = variable)]
    #[serde(skip)]
    parameters: Vec<(String, String)>,
    /// The local project folder to send, copied as it is now. The program runs inside it
    #[arg(long, value_name = "FOLDER")]
    source: Option<PathBuf>,
    /// auto installs the dependencies that the project declares; none skips them [default: auto]
    #[arg(long, value_parser = ["auto", "none"])]
    install: Option<String>,
    /// A large local folder to upload, even if gitignored. It is cached on the runtime's disk for
    /// later jobs; may be repeated
    #[arg(long, value_name = "FOLDER")]
    data: Vec<PathBuf>,
    /// Run on this existing session, and do not release it
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Send only the files in --source that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Do not send the files in --source that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Also send the files that .gitignore excludes
    #[arg(long = "no-gitignore", action = clap::ArgAction::SetFalse)]
    gitignore: bool,
    /// Send the files that match even if .gitignore excludes them; may be repeated
    #[arg(long, value_name = "GLOB")]
    include_ignored: Vec<String>,
    /// A path or glob of the checkpoint files that the program resumes from; may be repeated
    /// [default: common names, such as checkpoint-N, *.ckpt and *.pt]
    #[arg(long = "checkpoint", value_name = "PATH")]
    checkpoints: Vec<String>,
    /// Keep no checkpoints, so that after a lost runtime the program starts from scratch
    #[arg(long, conflicts_with_all = ["checkpoints", "resume_from"])]
    #[serde(skip)]
    no_checkpoints: bool,
    /// A path or glob to download at the end; may be repeated [default: all that the program wrote]
    #[arg(long = "artifact", value_name = "PATH")]
    artifacts: Vec<String>,
    /// The local folder for checkpoints and artifacts [default: colab_results/job-ID]
    #[arg(long, value_name = "FOLDER")]
    output_dir: Option<PathBuf>,
    /// Seconds between checkpoint downloads [default: 60]
    #[arg(long, value_name = "SECONDS")]
    checkpoint_seconds: Option<f64>,
    /// Start from an earlier job's checkpoint
    #[arg(long, value_name = "ID")]
    resume_from: Option<String>,
    /// How many times to restart after a lost runtime [default: 3]
    #[arg(long, value_name = "COUNT")]
    max_restarts: Option<u32>,
    /// Total hours of runtime that the job may use. At the limit it saves a checkpoint and stops
    /// [default: 12]
    #[arg(long, value_name = "HOURS")]
    max_hours: Option<f64>,
    /// Kinds of alert on which the job saves and stops, such as nan,diverged. `none` also turns off
    /// the stop of a billed job that shows no sign of life
    #[arg(long, value_delimiter = ',', value_name = "KIND,...")]
    #[serde(skip)]
    stop_on: Option<Vec<String>>,
    /// An environment variable to set; may be repeated
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    #[serde(skip)]
    environment: Vec<(String, String)>,
    /// A name from COLAB_MCP_SECRETS to set in the program's environment; may be repeated
    #[arg(long = "secret", value_name = "NAME")]
    secrets: Vec<String>,
    /// A name to show for the job in lists
    #[arg(long)]
    label: Option<String>,
    /// An idempotency key: repeating the command with it does not submit a second job
    #[arg(long, value_name = "KEY")]
    request_id: Option<String>,
    /// Show the job's log until it ends
    #[arg(long, short)]
    #[serde(skip)]
    follow: bool,
    #[command(flatten)]
    #[serde(flatten)]
    machine: MachineArgs,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(command: Command, settings: &Settings) -> Result<ExitCode> {
    let services = for_a_person(settings);
    match command {
        Command::Submit(args) => submit(&services, &args).await,
        Command::Follow { id } => {
            follow(&services, job(&services, &id)?, 0, Status::Succeeded).await
        }
        Command::Cancel { id, force } => {
            let run = job(&services, &id)?;
            services
                .jobs
                .cancel_job(&run.id, if force { Cancel::Forced } else { Cancel::Gentle })?;
            let (shown, status) = (services.runs.transcript(&run)?.text().len(), run.state.status);
            follow(
                &services,
                run.clone(),
                shown,
                if run.is_complete() { status } else { Status::Cancelled },
            )
            .await
        }
    }
    .map_err(for_the_command_line)
}

async fn submit(services: &Arc<Services>, args: &Submit) -> Result<ExitCode> {
    let mut arguments = serde_json::to_value(args).map_err(Error::internal)?;
    args.machine.of_providers.add_to(&mut arguments)?;
    drop_unset(&mut arguments);
    if args.no_checkpoints {
        arguments["checkpoints"] = json!([]);
    }
    if let Some(kinds) = &args.stop_on {
        arguments["stop_on"] = if kinds == &["none"] { json!([]) } else { json!(kinds) };
    }
    arguments["environment"] = json!(BTreeMap::from_iter(args.environment.iter().cloned()));
    for (name, text) in &args.parameters {
        arguments["parameters"][name] = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
    }
    arguments["timeout"] = json!(0);
    let reply = call_typed::<JobStart>(arguments, asking(services)).await?;
    let StartedJob { run, account, source, .. } = reply.into_result();
    let (id, mut terminal) = (&run.outcome.run_id, Terminal::new());
    if let Some(account) = account {
        terminal.say(&format!("account: {account}"));
    }
    if matches!(source, Some(Source::Copying { .. }))
        && !finish_copying(services, id, &mut terminal).await?
    {
        return Ok(INTERRUPTED.into());
    }
    if let Some(Source::Copied { contents, .. }) = &source {
        terminal.say(&format!("took a snapshot of {} files", contents.files));
    }
    if let Some(from) = run.outcome.job.and_then(|job| job.install?.from) {
        terminal.say(&format!("its environment comes from {from}"));
    }
    if let Some(Source::Copied { contents, skipped_note }) = &source {
        if let Some(note) = skipped_note {
            terminal.say(&with_flags(note));
        }
        for file in &contents.left_out {
            terminal.say(&format!("left out {}: {}", json!(file.path), json!(file.reason)));
        }
    }
    if args.follow {
        terminal.say(&format!("job {id} is submitted"));
        return follow(services, job(services, id)?, 0, Status::Succeeded).await;
    }
    terminal.say(&match services.settings.detach {
        true => format!("submitted; see it with `colab-mcp job follow {id}`"),
        false => "submitted; it waits for a server, `job follow` or `keepalive`".to_owned(),
    });
    print(id)
}

/// Waits until the job has its own copy of the source folder, so that edits made after this command
/// exits do not affect it. Returns false if interrupted, which cancels the job.
async fn finish_copying(services: &Services, id: &RunId, terminal: &mut Terminal) -> Result<bool> {
    let mut stop = Stop::listen();
    terminal.step("copying the source");
    tokio::select! {
        () = services.jobs.intake_ended(id) => {}
        () = stop.insisted() => {
            services.jobs.cancel_job(id, Cancel::Forced)?;
            terminal.say(&format!("interrupted; job {id} is cancelled"));
            return Ok(false);
        }
    }
    let run = job(services, id)?;
    let Some(job) = run.job() else { return Ok(true) };
    if let Some(outcome) = job.outcome.clone().filter(|_| job.attempts.is_empty()) {
        return Err(Error::new(Code::NotSubmitted, outcome.message.unwrap_or_default()));
    }
    for warning in &job.results.warnings {
        terminal.say(&with_flags(warning));
    }
    Ok(true)
}

fn job(services: &Services, id: &str) -> Result<Run> {
    let run = services.runs.get(&id.trim_start_matches("job-").into());
    let run = run.map_err(|error| error.with_hint("`colab-mcp status` lists the runs."))?;
    run.job()
        .is_some()
        .then_some(run)
        .ok_or_else(|| Error::invalid(format!("run `{id}` is not a job")))
}

/// Shows the log from offset `shown`, and runs the job's background task if no other process does.
async fn follow(
    services: &Arc<Services>,
    run: Run,
    mut shown: u64,
    hoped: Status,
) -> Result<ExitCode> {
    let (mut terminal, mut stop, runner) = (Terminal::new(), Stop::listen(), TaskRunner::default());
    runner.start(&services.scheduler, Role::Server);
    let mut watch = services.runs.watch(run, Pace::Steady);
    let run = loop {
        let run = watch.run();
        shown = terminal.show(&services.runs.transcript(&run)?, shown)?;
        terminal.show_alerts(&run);
        match run.job() {
            Some(job) if !run.is_complete() => terminal.step(&step(job)),
            _ => break run,
        }
        tokio::select! {
            () = watch.changed() => {}
            _ = stop.requested() => {
                terminal.say(&format!("no longer following; `colab-mcp job cancel {}` ends it", run.id));
                runner.hand_over();
                return Ok(INTERRUPTED.into());
            }
        }
    };
    runner.hand_over();
    report(&run, &mut terminal);
    Ok(if run.state.status == hoped { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn step(job: &Job) -> String {
    let stage = match job.stage {
        Stage::Queued => "queued",
        Stage::Starting => "starting a runtime",
        Stage::Preparing => "preparing",
        Stage::Running => "running",
        Stage::Saving => "bringing the results home",
        Stage::Releasing | Stage::Ended => "releasing the runtime",
    };
    render::job::waiting(job)
        .map_or_else(|| stage.to_owned(), |why| format!("{stage}; waiting: {why}"))
}

fn report(run: &Run, terminal: &mut Terminal) {
    let (state, details) = (&run.state, render::job::details(run).unwrap_or_default());
    for warning in &details.warnings {
        terminal.say(warning);
    }
    if let Some(folder) = &details.brief.output_dir {
        terminal.say(&format!("results are in {folder}"));
    }
    if let Some(left) = run.job().and_then(|job| job.results.left.as_ref()) {
        terminal.say(&format!("left on the runtime: {}", describe_files(left)));
    }
    let exit = state.exit_code().filter(|code| *code != 0).map(|code| format!("exit code {code}"));
    let why = state.message.clone().or(exit).map(|why| format!(": {why}")).unwrap_or_default();
    terminal.say(&format!("job {} {}{why}", run.id, state.status));
}
