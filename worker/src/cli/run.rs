//! `colab-mcp run`: submits one file as a foreground job, and follows it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use base::roots::Roots;
use base::{Error, Result, files};
use jobs::{Foreground, JobRequest, left_out_warnings};
use model::job::{Job, Stage};
use model::{Accelerator, Hardware, LONGEST_RENTAL, Run, SessionSpec, Status};
use runs::notebooks::{SaveTime, Unsent};
use runs::{Pace, Signal, Watch};
use scheduler::{Role, TaskRunner};
use transfers::describe_files;

use super::job::step;
use super::person::{for_the_command_line, with_flags};
use super::terminal::Terminal;
use crate::services::Services;
use crate::signal::{INTERRUPTED, Stop};

/// A job must have a time limit, so this stands for "none" on runtimes that are not rented.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// A notebook (.ipynb) or a Python script (.py)
    file: PathBuf,
    #[arg(long, help = super::person::provider_help())]
    provider: Option<String>,
    /// The accelerator: CPU, T4, L4, G4, A100, H100, V5E1 or V6E1 [default: T4 on Colab]
    #[arg(long)]
    gpu: Option<String>,
    /// Where to save the executed notebook [default: NAME.executed.ipynb], or a script's log
    #[arg(long)]
    output: Option<PathBuf>,
    /// Also upload the folder that FILE is in, except what .gitignore excludes
    #[arg(long)]
    with_folder: bool,
    /// Also upload the files that .gitignore excludes
    #[arg(long, requires = "with_folder")]
    no_gitignore: bool,
    /// Upload the files that match even if .gitignore excludes them; may be repeated
    #[arg(long, value_name = "GLOB", requires = "with_folder")]
    include_ignored: Vec<String>,
    /// Of the files that the run writes, download only those that match; may be repeated [default:
    /// all]
    #[arg(long, value_name = "GLOB")]
    results: Vec<String>,
    /// Arguments for the script
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub async fn run(args: Args, services: Arc<Services>) -> Result<ExitCode> {
    let request = request(&args, &services)?;
    let (is_in_place, mut terminal) = (request.spec.root.is_some(), Terminal::new());
    if is_in_place && !args.results.is_empty() {
        terminal.say("--results is not needed: the code runs in its own folder, and nothing moves");
    }
    let mut draft = services.jobs.draft_job(request, None).await.map_err(for_the_command_line)?;
    let mut stop = Stop::listen();
    tokio::select! {
        () = draft.copied() => {}
        () = stop.insisted() => return Ok(INTERRUPTED.into()),
    }
    let runner = TaskRunner::default();
    runner.start(&services.scheduler, Role::Server);
    let submitted = draft.submit().map_err(for_the_command_line)?;
    if let Some(account) = submitted.run.job().and_then(|job| job.account.as_ref()) {
        terminal.say(&format!("account: {account}"));
    }
    if let Some(snapshot) = &submitted.snapshot {
        terminal.say(&format!("sending {}", summary(snapshot.files, snapshot.bytes)));
        for note in left_out_warnings("the folder", &snapshot.skipped, &snapshot.left) {
            terminal.say(&with_flags(&note));
        }
    }

    let mut watch = services.runs.watch(submitted.run, Pace::Steady);
    let interrupted = follow(&services, &mut watch, &mut stop, &mut terminal).await;
    runner.hand_over();
    let (interrupted, run) = (interrupted?, watch.run());
    let job = job_of(&run)?;
    report_results(job, &mut terminal);
    let program = program_of(&services, job)?;
    if let Some(program) = &program {
        save_output(&services, program, &args, &mut terminal).await.map_err(|error| {
            let call = format!("colab-mcp call run_output '{{\"run_id\":\"{}\"}}'", program.id);
            error.with_hint(format!("The output is kept: {call}"))
        })?;
    }
    if interrupted {
        terminal.say("interrupted");
        return Ok(INTERRUPTED.into());
    }
    if let (Some(program), Some(attempt)) = (&program, job.attempts.last()) {
        let session = services.sessions.get(&attempt.session_id)?;
        let has_its_folder = args.with_folder || is_in_place;
        if !has_its_folder && let Some(unsent) = Unsent::find(program, &session, &Roots::anywhere())
        {
            terminal.say(&format!("{} was not sent; --with-folder takes it along", unsent.name));
        }
        for failure in &program.state.failed_commands {
            terminal.say(&format!("{:?} exited with {}", failure.command, failure.exit_code));
        }
    }
    if run.state.status != Status::Succeeded {
        // A refused attempt is not kept in the job, so find its session by name.
        let session = services.sessions.newest_named(&run.session)?;
        if let Some(error) = session.as_ref().and_then(|session| session.start_failure()) {
            return Err(for_the_command_line(error.clone()));
        }
        return Ok(fail(&run, program.as_ref(), &mut terminal));
    }
    if !args.results.is_empty() && job.results.unmatched_patterns == args.results.len() {
        terminal.say(&format!("failed: no result matches {}", args.results.join(" or ")));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn request(args: &Args, services: &Services) -> Result<JobRequest> {
    let name = args.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut argv = Vec::new();
    let extension = args.file.extension().unwrap_or_default().to_ascii_lowercase();
    let foreground = if extension == "py" {
        argv.push(name.clone());
        argv.extend(args.arguments.iter().cloned());
        let script = Foreground::script(&args.file, &argv)?;
        if let Some(log) = &args.output {
            if log.canonicalize().ok() == args.file.canonicalize().ok() {
                return Err(Error::invalid("--output would overwrite the script with its log"));
            }
            files::check_writable(log)?;
        }
        script
    } else if extension != "ipynb" {
        return Err(Error::invalid(format!("{} is neither .ipynb nor .py", args.file.display())));
    } else if !args.arguments.is_empty() {
        return Err(Error::invalid("a notebook takes no arguments"));
    } else {
        Foreground::notebook(&services.jobs, &args.file, &executed_notebook(args))?
    };

    let provider = args.provider.clone().unwrap_or_else(|| services.settings.providers[0].clone());
    let facts = services.sessions.provider(&provider)?.facts();
    let default = facts.default_hardware.clone().accelerator;
    let accelerator = args.gpu.as_deref().map_or(Ok(default), Accelerator::requested)?;
    let hardware = vec![Hardware { accelerator, high_memory: false }];
    let mut request = JobRequest {
        argv,
        foreground: Some(foreground),
        label: Some(name),
        no_install: true,
        no_gitignore: args.no_gitignore,
        include_ignored: args.include_ignored.clone(),
        max_time: if facts.rents_runtimes { LONGEST_RENTAL } else { A_YEAR },
        provider,
        spec: SessionSpec { hardware, ..SessionSpec::default() },
        roots: Roots::anywhere(),
        ..JobRequest::default()
    };
    let folder = files::absolute(&args.file).parent().map(Path::to_owned);
    if facts.shares_disk {
        // The runtime shares our disk, so the code runs in its own folder and nothing is copied.
        (request.spec.root, request.output_dir) = (folder.clone(), folder);
    } else {
        request.source = folder.filter(|_| args.with_folder);
        request.output_dir = Some(services.settings.save_dir.clone());
        // In `--results` a bare name matches at any depth. In a job's `artifacts` that needs a
        // `**/` prefix.
        let is_bare = |glob: &str| !glob.contains(['/', '*']);
        let anywhere = |it: &String| if is_bare(it) { format!("**/{it}") } else { it.clone() };
        request.artifacts = args.results.iter().map(anywhere).collect();
    }
    Ok(request)
}

fn executed_notebook(args: &Args) -> PathBuf {
    args.output.clone().unwrap_or_else(|| args.file.with_extension("executed.ipynb"))
}

fn job_of(run: &Run) -> Result<&Job> {
    run.job().ok_or_else(|| Error::internal(format!("run {} is no job", run.id)))
}

/// The run that executes the user's script or notebook in the job's last attempt, if it has
/// started.
fn program_of(services: &Services, job: &Job) -> Result<Option<Run>> {
    let id = job.attempts.last().and_then(|attempt| attempt.run_id.as_ref());
    id.map(|id| services.runs.get(id)).transpose()
}

/// Shows the output as it comes, and returns whether the user interrupted. One Ctrl+C interrupts
/// the code and a second kills it. Once the code has ended, Ctrl+C leaves the job to finish alone.
async fn follow(
    services: &Services,
    watch: &mut Watch,
    stop: &mut Stop,
    terminal: &mut Terminal,
) -> Result<bool> {
    let (mut shown, mut interrupted, mut output) = (0, false, None::<Watch>);
    loop {
        let run = watch.run();
        let job = job_of(&run)?;
        let mut doing = step(job);
        if let Some(program) = program_of(services, job)? {
            shown = terminal.show(&services.runs.transcript(&program)?, shown)?;
            if job.stage == Stage::Running && job.detail.is_none() && program.cells() > 0 {
                let (done, cells) = (program.state.cells_done, program.cells());
                doing = format!("running cell {} of {cells}", cells.min(done + 1));
            }
            output.get_or_insert_with(|| services.runs.watch(program, Pace::Eager));
        }
        terminal.show_alerts(&run);
        if run.is_complete() {
            return Ok(interrupted);
        }
        terminal.step(&doing);
        let more_output = async {
            match &mut output {
                Some(output) => output.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = watch.changed() => continue,
            () = more_output => continue,
            () = stop.insisted() => {}
        }
        if job.stage > Stage::Running || job.cancel.is_some() {
            terminal.say(&format!("see the rest with `colab-mcp job follow {}`", run.id));
            return Ok(true);
        }
        let is_asked = match &mut output {
            Some(output) if !interrupted => services.runs.signal(output, Signal::Int).await.is_ok(),
            _ => false,
        };
        if !is_asked {
            services.jobs.kill_job(&run.id)?;
        }
        interrupted = true;
    }
}

fn summary(files: usize, bytes: u64) -> String {
    let noun = if files == 1 { "file" } else { "files" };
    format!("{files} {noun} ({})", indicatif::HumanBytes(bytes))
}

fn report_results(job: &Job, terminal: &mut Terminal) {
    let results = &job.results;
    for warning in &results.warnings {
        terminal.say(&with_flags(warning));
    }
    if results.artifact_files > 0 {
        let saved = summary(results.artifact_files, results.artifact_bytes);
        terminal.say(&format!("saved {saved} in {}", job.output_dir));
    }
    if let Some(left) = &results.left {
        terminal.say(&format!("left on the runtime: {}", describe_files(left)));
    }
}

/// Saves a notebook's executed copy, or a script's log. The job normally saves the notebook itself,
/// but not if it lost its runtime.
async fn save_output(
    services: &Services,
    program: &Run,
    args: &Args,
    terminal: &mut Terminal,
) -> Result<()> {
    if program.notebook().is_some() {
        let saved = services.runs.save_notebook(&program.id, SaveTime::Now).await?;
        if let Some(error) = saved.notebook().and_then(|it| it.save_error.clone()) {
            return Err(error);
        }
        if saved.notebook().is_some_and(|it| it.saved.is_some()) {
            terminal.say(&format!("saved {}", executed_notebook(args).display()));
        }
    } else if let Some(log) = &args.output {
        let text = services.runs.transcript(program)?.text();
        files::write_whole(log, &text.read(0..text.len())?)?;
        terminal.say(&format!("saved {}", log.display()));
    }
    Ok(())
}

/// Says why the job did not succeed, and returns the script's own exit code if it has one.
fn fail(run: &Run, program: Option<&Run>, terminal: &mut Terminal) -> ExitCode {
    let code = run.state.exit_code().unwrap_or_default();
    let mut why = run.state.message.clone().unwrap_or_else(|| format!("exit code {code}"));
    if let Some(program) = program.filter(|program| program.state.message.is_none())
        && let Some(cell) = program.state.failed_cell
    {
        why = format!("code cell {} of {} raised an exception", cell + 1, program.cells());
    }
    terminal.say(&format!("failed: {why}"));
    // Never exit with 0 here: a script that succeeded still fails the job if its results were not
    // downloaded.
    u8::try_from(code).ok().filter(|code| *code != 0).map_or(ExitCode::FAILURE, ExitCode::from)
}
