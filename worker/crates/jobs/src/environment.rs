//! Gives a job its Python environment, and runs its set-up commands. `scripts/make_environment/`
//! says how the environment is built.

use std::collections::BTreeMap;
use std::path::Path;

use base::{Error, Result};
use model::job::{Installed, Job};
use model::{Cause, Run, RunId, Session, Status};
use providers::HostScript;
use runs::{Pace, Submission, Task};
use serde_json::{Value, json};

use crate::driver::Driver;
use crate::machine::ActionResult;
use crate::{command, scripts};

/// The job's own environment, beside its folder.
const ENVIRONMENT: &str = ".colab-mcp-env";
pub const SENDING_DATA: &str = "sending `data`";
const INSTALLING: &str = "installing packages";
/// How much of a command's output is read, to find its result or why it failed.
const TAIL_BYTES: u64 = 4000;

pub type StepResult<T = ()> = std::result::Result<T, StepError>;

/// Why a step of a job's preparation did not succeed.
pub enum StepError {
    /// A transient failure: the step may succeed when it is tried again.
    Passing(Error),
    /// The attempt is over, with this result.
    Final(ActionResult),
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Passing(error)
    }
}

impl StepError {
    /// Fails the job. The output of `run_id` becomes its log.
    pub fn failed(message: String, run_id: Option<RunId>) -> Self {
        Self::Final(ActionResult::SetupFailed { message: base::secret::scrub(&message), run_id })
    }

    /// The error for a preparation command, such as the install, that ended without success.
    pub fn of_run(step: &str, run: Run, output: &str) -> Self {
        if run.state.never_started() {
            return run.why_never_started().into();
        }
        let Run { id, state, .. } = run;
        let message = state.message.clone().unwrap_or_default();
        if state.status == Status::Lost {
            let cause = state.cause().cloned().unwrap_or(Cause::RuntimeLost);
            return Self::Final(ActionResult::Lost { cause, message });
        }
        let why = match (&state.message, state.exit_code(), gist(output)) {
            (None, Some(code), gist) if gist.is_empty() => format!("exit code {code}"),
            (None, Some(code), gist) => format!("exit code {code}: {gist}"),
            _ => message,
        };
        Self::failed(format!("{step} failed: {why}"), Some(id))
    }
}

impl Driver {
    /// The path of the job's Python environment under `/content`, once it has been made.
    pub(crate) fn environment(&self, job: &Job) -> Option<String> {
        job.installed.as_ref().map(|_| self.plan.beside(ENVIRONMENT))
    }

    /// The environment variables for the job's program and set-up commands, excluding secrets.
    pub(crate) fn variables(&self, job: &Job, session: &Session) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        if let Some(environment) = self.environment(job).filter(|_| job.declared.is_some()) {
            // Make `uv run` use the job's environment unchanged, instead of creating a `.venv`.
            variables.insert("UV_PROJECT_ENVIRONMENT".to_owned(), real_path(session, &environment));
            variables.insert("UV_NO_SYNC".to_owned(), "1".to_owned());
        }
        variables.extend(self.plan.environment.clone());
        let ours = [
            ("COLAB_MCP_JOB_ID", self.id.to_string()),
            ("COLAB_MCP_ATTEMPT", job.attempts.len().to_string()),
            ("COLAB_MCP_CHECKPOINT_STATE", self.state_file(session)),
        ];
        variables.extend(ours.map(|(name, value)| (name.to_owned(), value)));
        variables
    }

    /// Makes the job's environment, if it needs one.
    pub(crate) async fn install(&self, job: &Job, session: &Session) -> StepResult {
        let project = &self.plan.project;
        // `setup` or the program may install packages, which must not reach other work on the disk.
        let shares_python = !session.loses_disk() || job.session.is_some();
        let is_needed = job.declared.is_some()
            || !project.packages.is_empty()
            || (project.installs && command::runs_uv(&self.plan.argv))
            || (shares_python && (project.installs || !project.setup.is_empty()));
        if !is_needed || job.attempt().is_some_and(|attempt| attempt.is_installed) {
            return Ok(());
        }
        self.note_step(Some(INSTALLING))?;
        let source = project.source.as_ref().map(|(folder, _)| folder.as_path());
        let shares_disk = self.jobs.sessions.provider(&session.provider)?.facts().shares_disk;
        let uses_venv = runs_on_project_venv(session, shares_disk, source);
        let orders = json!({
            "job": self.id,
            "folder": real_path(session, &self.plan.beside(ENVIRONMENT)),
            "project": project.name(),
            "origin": source,
            "declared": job.declared.as_ref().filter(|_| !uses_venv),
            "packages": project.packages,
            "data": Vec::from_iter(job.data.iter().map(|data| &data.path)),
            "runs_uv": command::runs_uv(&self.plan.argv),
            "needs_kernel": project.notebook.is_some(),
        });
        let mut variables = self.plan.environment.clone();
        // The install script treats its own `sys.path` as the base image's, so keep the job's
        // `PYTHONPATH` out of it.
        variables.remove("PYTHONPATH");
        let output = match self.install_on_host(session, &orders, &variables).await? {
            Some(output) => output,
            None => {
                let task = scripts::INSTALL.task(&orders, variables);
                self.run_step(job, session, INSTALLING, Submission::new(task)).await?
            }
        };
        let installed = Installed { uses_venv, ..scripts::result(&output)? };
        self.jobs.change_job(&self.id, |job| {
            job.installed = Some(installed);
            if let Some(attempt) = job.attempts.last_mut() {
                attempt.is_installed = true;
                attempt.step = (!job.data.is_empty()).then(|| SENDING_DATA.to_owned());
            }
        })?;
        Ok(())
    }

    /// Runs the install on the provider's host (such as a login node), if its runtimes may have no
    /// network. Returns the script's output, or `None` if the runtime must do the install.
    async fn install_on_host(
        &self,
        session: &Session,
        orders: &Value,
        variables: &BTreeMap<String, String>,
    ) -> StepResult<Option<String>> {
        let provider = self.jobs.sessions.provider(&session.provider)?;
        let Some(host) = provider.host().filter(|host| host.installs_for_runtimes()) else {
            return Ok(None);
        };
        let mut variables = variables.clone();
        for (name, secret) in self.jobs.settings.secrets_named(&self.plan.spec.secrets)? {
            variables.insert(name, secret.expose().to_owned());
        }
        let script = HostScript {
            source: scripts::INSTALL.source,
            orders,
            like: Some(session),
            cwd: Some(real_path(session, &self.plan.workdir())),
            variables,
        };
        let Some(finished) = host.run_script(script).await? else { return Ok(None) };
        let output = base::secret::scrub(&finished.output);
        if finished.succeeded {
            return Ok(Some(output));
        }
        self.explain_skipped(session, &output);
        let message = format!("{INSTALLING} failed on the login node: {}", scripts::tail(&output));
        Err(StepError::failed(message, None))
    }

    pub(crate) async fn run_setup(&self, session: &Session) -> StepResult {
        let (job, commands) = (self.job()?, &self.plan.project.setup);
        for (index, argv) in commands.iter().enumerate() {
            let step = format!("running set-up command {} of {}", index + 1, commands.len());
            self.note_step(Some(&step))?;
            let environment = self.variables(&job, session);
            let task = Task::Process { argv: argv.clone(), environment };
            let submission = Submission { venv: self.environment(&job), ..Submission::new(task) };
            self.run_step(&job, session, &step, submission).await?;
        }
        Ok(())
    }

    /// Runs a command in the job's folder, once in each attempt, and returns the end of its output.
    async fn run_step(
        &self,
        job: &Job,
        session: &Session,
        step: &str,
        submission: Submission,
    ) -> StepResult<String> {
        let mut watch = self.start_once(job, session, step, submission)?;
        watch.complete().await;
        let run = watch.run();
        let text = self.jobs.runs.transcript(&run)?.text();
        let output = text.shown(text.len().saturating_sub(TAIL_BYTES)..text.len())?;
        match run.state.status {
            Status::Succeeded => return Ok(output),
            Status::Failed => self.explain_skipped(session, &output),
            _ => {}
        }
        Err(StepError::of_run(step, run, &output))
    }

    /// Starts one of the attempt's helper commands, or joins it if any process already has.
    pub(crate) fn start_once(
        &self,
        job: &Job,
        session: &Session,
        step: &str,
        submission: Submission,
    ) -> Result<runs::Watch> {
        // Number the tries, as a try that never started has still used up its `request_id`.
        for number in 0.. {
            let request_id = format!("{}:{step}:{number}", self.request_id(job));
            match self.jobs.store.read(|tables| tables.run_by_request(&request_id))? {
                Some(run) if run.state.never_started() => {}
                Some(run) => return Ok(self.jobs.runs.watch(run, Pace::Steady)),
                None => {
                    let submission = Submission {
                        request_id: Some(request_id),
                        label: Some(step.to_owned()),
                        ..self.as_part_of_job(submission)?
                    };
                    return self.jobs.runs.start(session, submission, Pace::Steady);
                }
            }
        }
        Err(Error::internal("a command was tried without end"))
    }

    /// Marks a submission as part of this job, and gives it the job's secrets and, by default, the
    /// job's working directory.
    pub(crate) fn as_part_of_job(&self, submission: Submission) -> Result<Submission> {
        Ok(Submission {
            cwd: submission.cwd.clone().or(Some(self.plan.workdir())),
            secrets: self.jobs.settings.secrets_named(&self.plan.spec.secrets)?,
            part_of: Some(self.id.clone()),
            ..submission
        })
    }

    pub(crate) fn note_step(&self, step: Option<&str>) -> Result<()> {
        let step = step.map(str::to_owned);
        if self.job()?.attempt().is_some_and(|attempt| attempt.step != step) {
            self.change_attempt(|attempt| attempt.step = step)?;
        }
        Ok(())
    }
}

/// A short excerpt of a failed command's output: a few lines from the first error on, or else the
/// last line.
fn gist(output: &str) -> String {
    const LINES: usize = 3;
    const CHARACTERS: usize = 400;
    let lines: Vec<&str> = output.trim().lines().map(str::trim).collect();
    let is_error = |line: &&str| ["error:", "ERROR:", "×"].iter().any(|it| line.starts_with(it));
    let first = lines.iter().position(is_error).unwrap_or(lines.len().saturating_sub(1));
    lines[first..lines.len().min(first + LINES)].join(" ").chars().take(CHARACTERS).collect()
}

/// Translates a path under `/content` to the real path on the runtime's disk.
pub fn real_path(session: &Session, path: &str) -> String {
    path.replacen("/content", session.root().unwrap_or("/content"), 1)
}

/// Whether the session's Jupyter server is one that we started with the `.venv` of the job's own
/// project. The `.venv` of an unrelated folder must not replace what `source` declares.
fn runs_on_project_venv(session: &Session, shares_disk: bool, source: Option<&Path>) -> bool {
    let python = session.machine().map(|machine| machine.python.clone());
    let has_venv = |folder: &str| python == Some(format!("{folder}/.venv/bin/python"));
    let has_source = |folder: &str| source.is_none_or(|source| source.starts_with(folder));
    if session.traits().borrowed {
        return false;
    }
    match session.root().filter(|root| has_venv(root)) {
        // A cluster's root may be on another disk, so its path says nothing about the source.
        Some(root) => !shares_disk || has_source(root) || has_source(&session.project),
        None => has_venv(&session.project) && has_source(&session.project),
    }
}
