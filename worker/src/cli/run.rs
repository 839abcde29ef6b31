//! `colab-mcp run`: allocate, run one file, save its output and results, release.

mod files;
mod input;
mod save;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use agent_client::DEFAULT_KERNEL;
use base::files::absolute;
use base::roots::Roots;
use base::{Code, Error, Result};
use model::{Accelerator, Hardware, Keep, Run, Session, SessionSpec, Status};
use runs::notebooks::{Unsent, blank_task};
use runs::{Pace, Signal, Submission, Task, Watch};
use scheduler::{Role, TaskRunner};
use sessions::{StartRequest, StopRequest, runtime_is_gone};
use sync::{Digests, Filter};

use self::files::{bring_home, take_along};
use self::input::{Input, Program};
use super::person::for_the_command_line;
use super::release;
use super::terminal::Terminal;
use crate::render;
use crate::services::Services;
use crate::signal::{INTERRUPTED, Stop};

/// How long to keep a runtime if its results could not be downloaded or this command was killed.
const HELD_FOR: Duration = Duration::from_secs(30 * 60);
const REASON: &str = "its file had run";
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A notebook (.ipynb) or a Python script (.py)
    file: PathBuf,
    #[arg(long, help = super::person::provider_help())]
    provider: Option<String>,
    /// CPU, T4, L4, G4, A100, H100, V5E1 or V6E1 [default: T4 on Colab]
    #[arg(long)]
    gpu: Option<String>,
    /// Where to save the executed notebook [default: NAME.executed.ipynb], or a script's log
    #[arg(long)]
    output: Option<PathBuf>,
    /// Also upload the file's folder, except what .gitignore names
    #[arg(long)]
    with_folder: bool,
    /// Also upload the files that .gitignore names
    #[arg(long, requires = "with_folder")]
    no_gitignore: bool,
    /// Upload the files that match even if .gitignore names them; may be repeated
    #[arg(long, value_name = "GLOB", requires = "with_folder")]
    include_ignored: Vec<String>,
    /// Download only the new files that match; may be repeated [default: all]
    #[arg(long, value_name = "GLOB")]
    results: Vec<String>,
    /// Arguments for the script
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Args {
    /// What `--with-folder` takes along.
    fn folder_filter(&self) -> Filter {
        let include_ignored = self.include_ignored.clone();
        Filter { gitignore: !self.no_gitignore, include_ignored, ..Filter::outgoing() }
    }
}

pub async fn run(args: Args, services: Arc<Services>) -> Result<ExitCode> {
    let input = input::read(&args, &services)?;
    let mut terminal = Terminal::new();
    let runner = TaskRunner::default();
    runner.start(&services.scheduler, Role::Server);
    let session = services.lifecycle.begin_start(request(&args, &services)?).await?;
    terminal.say(&format!("account: {}", session.account.label));
    if session.spec.root.is_some() && !args.results.is_empty() {
        terminal.say("--results is not needed: the code runs in its own folder, and nothing moves");
    }

    let mut sent = None;
    let outcome = execute(&services, &session, &args, input, &mut sent, &mut terminal).await;
    let (has_run, mut brought) = (sent.is_some(), Ok(true));
    // With a `root`, the code ran in its own local folder, so there is nothing to download.
    if let Some(sent) = sent.filter(|_| session.spec.root.is_none()) {
        let (session, mut stop) = (services.sessions.get(&session.id)?, Stop::listen());
        brought = tokio::select! {
            brought = bring_home(&services, &session, &args.results, sent, &mut terminal) => brought,
            () = stop.insisted() => Err(Error::new(Code::TransferFailed, "it was interrupted")),
        };
    }
    let succeeded = outcome.as_ref().is_ok_and(|code| *code == ExitCode::SUCCESS);
    let released = match &brought {
        // Failed code may have written nothing. After a success, no match suggests a wrong pattern.
        Err(cause)
            if !runtime_is_gone(cause) && (cause.code() != Code::EmptySelection || succeeded) =>
        {
            Err(hold(&services, &session, cause.clone())?)
        }
        _ => {
            terminal.step("releasing the runtime");
            // Discard other files only if every named result arrived; one may be a misnamed result.
            let has_all_named = !args.results.is_empty() && succeeded && brought == Ok(true);
            let request = if !has_run {
                StopRequest::forced(REASON)
            } else if has_all_named {
                StopRequest { keep: Keep::Matching(Vec::new()), ..StopRequest::new(REASON) }
            } else {
                StopRequest::new(REASON)
            };
            let stopped =
                services.lifecycle.stop(&session, request).await.map_err(for_the_command_line);
            for line in
                stopped.iter().flat_map(|it| release::outcome(&render::release::outcome(it)))
            {
                terminal.say(&line);
            }
            stopped
        }
    };
    runner.hand_over();
    let code = outcome?;
    released?;
    // A run that was lost with its runtime has said so already.
    if code == ExitCode::SUCCESS { brought.map(|_| code) } else { Ok(code) }
}

/// Keeps the runtime for a while, and returns the error that says so.
fn hold(services: &Services, session: &Session, cause: Error) -> Result<Error> {
    services.sessions.touch(session)?;
    let (name, minutes) = (&session.name, HELD_FOR.as_secs() / 60);
    Ok(cause.with_hint(format!(
        "The results are still on session `{name}`, which is kept for {minutes} idle minutes. \
        Fetch them with `colab-mcp call files`, then `colab-mcp call stop`."
    )))
}

fn request(args: &Args, services: &Services) -> Result<StartRequest> {
    let provider = args.provider.clone().unwrap_or_else(|| services.settings.providers[0].clone());
    let chosen = services.sessions.provider(&provider)?.facts();
    let default = chosen.default_hardware.clone();
    let accelerator =
        args.gpu.as_deref().map_or(Ok(default.accelerator), Accelerator::requested)?;
    // On this machine the code simply runs in its own folder, among its files.
    let folder = absolute(&args.file).parent().map(Path::to_owned);
    if let Some(folder) = folder.as_ref().filter(|_| args.with_folder && !chosen.shares_disk) {
        // The push would refuse these too, but only once a runtime is being paid for.
        args.folder_filter().check()?;
        args.folder_filter().check_source(folder)?;
    }
    let name = format!("run-{}", &base::random_id()[..6]);
    let spec = SessionSpec {
        hardware: vec![Hardware { accelerator, high_memory: false }],
        root: folder.filter(|_| chosen.shares_disk),
        // A borrowed server's root holds its owner's files, which are not ours to replace or bring home.
        workdir: (!chosen.allocates).then(|| format!("/content/{name}")),
        idle_limit: Some(HELD_FOR),
        ..SessionSpec::default()
    };
    Ok(StartRequest { name, provider, spec, recall_setup: false })
}

/// Runs the file on the session. Once the code has started, `sent` holds the uploaded files.
async fn execute(
    services: &Arc<Services>,
    session: &Session,
    args: &Args,
    input: Input,
    sent: &mut Option<Digests>,
    terminal: &mut Terminal,
) -> Result<ExitCode> {
    let mut stop = Stop::listen();
    let mut started = std::pin::pin!(services.lifecycle.started(&session.id));
    let session = loop {
        terminal.step(&services.sessions.get(&session.id)?.step);
        tokio::select! {
            session = &mut started => break session?,
            () = stop.insisted() => return Ok(INTERRUPTED.into()),
            () = tokio::time::sleep(TICK) => {}
        }
    };

    let mut files = Digests::new();
    let file = absolute(&args.file);
    if let Some(folder) = file.parent().filter(|_| args.with_folder && session.spec.root.is_none())
    {
        files = tokio::select! {
            files = take_along(services, &session, folder, args.folder_filter(), terminal) => files?,
            () = stop.insisted() => return Ok(INTERRUPTED.into()),
        };
    }
    let mut watch = start(services, &session, input.program, &files)?;
    *sent = Some(files);
    let interrupted = follow(services, &mut watch, &mut stop, terminal).await?;
    let run = watch.run();
    if run.state.never_started() {
        return Err(run.why_never_started());
    }
    if let Some(path) = &input.output {
        let saved = save::output(services, &run, path).await;
        let kept = format!(
            "The output is kept: colab-mcp call run_output '{{\"run_id\":\"{}\"}}'",
            run.id
        );
        if saved.map_err(|error| error.with_hint(kept))? {
            terminal.say(&format!("saved {}", path.display()));
        }
    }
    if interrupted {
        terminal.say("interrupted");
        return Ok(INTERRUPTED.into());
    }
    let has_its_folder = args.with_folder || session.spec.root.is_some();
    if !has_its_folder && let Some(unsent) = Unsent::find(&run, &session, &Roots::anywhere()) {
        terminal.say(&format!("{} was not sent; --with-folder takes it along", unsent.name));
    }
    Ok(exit_code_of(&run, terminal))
}

/// Starts the program. `files` are the files uploaded by `--with-folder`.
fn start(
    services: &Services,
    session: &Session,
    program: Program,
    files: &Digests,
) -> Result<Watch> {
    let mut task = match program {
        Program::Notebook(plan) => {
            let request = Submission::new(blank_task());
            return services.runs.start_notebook(
                session,
                &plan,
                Some(DEFAULT_KERNEL),
                request,
                Pace::Eager,
            );
        }
        Program::Script(task) => task,
    };
    let mut label = None;
    if let Task::Script { argv, .. } = &task {
        label = argv.first().cloned();
        // Run from its folder, a script can import the modules beside it.
        if let Some(machine) = session.machine().filter(|_| files.contains_key(&argv[0])) {
            let program = [machine.python.clone(), format!("./{}", argv[0])];
            let argv = [&program, &argv[1..]].concat();
            task = Task::Process { argv, environment: Default::default() };
        }
    }
    services.runs.start(session, Submission { label, ..Submission::new(task) }, Pace::Eager)
}

/// Shows the output as it comes. One Ctrl+C interrupts the code, and a second stops waiting.
/// Returns whether the user interrupted.
async fn follow(
    services: &Services,
    watch: &mut Watch,
    stop: &mut Stop,
    terminal: &mut Terminal,
) -> Result<bool> {
    let (mut shown, mut interrupted) = (0, false);
    loop {
        let progress = watch.progress();
        let run = &progress.run;
        shown = terminal.show(&services.runs.transcript(run)?, shown)?;
        terminal.step(&match (&progress.error, run.cells()) {
            _ if run.is_complete() => return Ok(interrupted),
            (Some(error), _) => format!("still running; {}", error.message()),
            (None, 0) => "running".to_owned(),
            (None, cells) => {
                format!("running cell {} of {cells}", cells.min(run.state.cells_done + 1))
            }
        });
        tokio::select! {
            () = watch.changed() => {}
            () = stop.insisted() => {
                if std::mem::replace(&mut interrupted, true) || services.runs.signal(watch, Signal::Int).await.is_err() {
                    return Ok(true);
                }
            }
        }
    }
}

fn exit_code_of(run: &Run, terminal: &mut Terminal) -> ExitCode {
    let state = &run.state;
    for failure in &state.failed_commands {
        terminal.say(&format!("{:?} exited with {}", failure.command, failure.exit_code));
    }
    let cause = match (&state.message, state.failed_cell, state.exit_code()) {
        _ if state.status == Status::Succeeded => return ExitCode::SUCCESS,
        (Some(message), ..) => message.clone(),
        (_, Some(cell), _) => {
            format!("code cell {} of {} raised an exception", cell + 1, run.cells())
        }
        (.., code) => format!("exit code {}", code.unwrap_or_default()),
    };
    terminal.say(&format!("failed: {cause}"));
    state
        .exit_code()
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from)
}
