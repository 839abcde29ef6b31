//! A request to start a run, and its conversion to a stored run and to the agent's arguments.

use std::collections::BTreeMap;

use agent_client::Secrets;
use agent_client::operations::{Cells, JobProgram, Loop, Process};
use base::{Code, Error, Result};
use model::chunked::Chunked;
use model::notebook::NotebookRun;
use model::{Command, Execution, Export, Run, RunId, RunKind, Session, State, Streams, Transfer};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// How many bytes of each output stream are kept, unless the caller sets a lower limit.
pub const MAX_KEPT_BYTES: u64 = 1_000_000_000;
/// Keeps a request well under 10 MiB, the size at which a Jupyter server closes the socket.
const MAX_WORK_BYTES: usize = 7 << 20;
const TITLE_CHARACTERS: usize = 80;

#[derive(Clone, Debug)]
pub enum Task {
    Cell {
        kernel: String,
        code: String,
    },
    Notebook {
        kernel: String,
        cells: Vec<String>,
        stop_on_error: bool,
        /// The indexes of the cells that may raise an exception without failing the run.
        may_raise: Vec<usize>,
        record: Box<NotebookRun>,
    },
    /// A loop that runs in batches. `cells` are its set-up and its body.
    Chunked {
        kernel: String,
        cells: [String; 2],
        plan: Chunked,
    },
    Process {
        argv: Vec<String>,
        environment: BTreeMap<String, String>,
    },
    /// Python source in base64, to run as the file named by `argv[0]`.
    Script {
        argv: Vec<String>,
        source: String,
        environment: BTreeMap<String, String>,
    },
}

#[derive(Clone, Debug)]
pub struct Submission {
    pub task: Task,
    /// The working directory. Defaults to the session's `workdir`.
    pub cwd: Option<String>,
    /// A virtual environment under `/content` in which a process is to run.
    pub venv: Option<String>,
    /// The job that this run is a step of, if the job runs on a session that it does not own.
    pub part_of: Option<RunId>,
    pub output_limit: u64,
    pub secrets: Secrets,
    pub request_id: Option<String>,
    pub label: Option<String>,
    /// The transfers to make once the run has ended.
    pub exports: Vec<Transfer>,
    /// If set, this is compared instead of the work to decide whether a request is a repeat.
    pub identity: Option<Value>,
    pub job_program: Option<JobProgram>,
}

/// A task in the form in which it is sent to the agent.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Work {
    Process(Process),
    Cells(Cells),
}

impl Submission {
    pub fn new(task: Task) -> Self {
        Self {
            task,
            cwd: None,
            venv: None,
            part_of: None,
            output_limit: MAX_KEPT_BYTES,
            secrets: BTreeMap::new(),
            request_id: None,
            label: None,
            exports: Vec::new(),
            identity: None,
            job_program: None,
        }
    }

    fn cwd(&self) -> &str {
        self.cwd.as_deref().unwrap_or("/content")
    }

    /// The working directory in which the work starts on this session.
    pub(crate) fn cwd_on(&self, session: &Session) -> String {
        self.cwd.as_deref().or(session.spec.workdir.as_deref()).unwrap_or(self.cwd()).to_owned()
    }

    pub(crate) fn kernel(&self) -> Option<&str> {
        match &self.task {
            Task::Cell { kernel, .. }
            | Task::Notebook { kernel, .. }
            | Task::Chunked { kernel, .. } => Some(kernel),
            Task::Process { .. } | Task::Script { .. } => None,
        }
    }

    pub(crate) fn cells(&self) -> &[String] {
        match &self.task {
            Task::Cell { code, .. } => std::slice::from_ref(code),
            Task::Notebook { cells, .. } => cells,
            Task::Chunked { cells, .. } => cells,
            Task::Process { .. } | Task::Script { .. } => &[],
        }
    }

    pub(crate) fn work(&self) -> Work {
        let process = |argv: &[String]| Process {
            argv: argv.to_vec(),
            environment: BTreeMap::new(),
            script: None,
            job: self.job_program.clone(),
            venv: self.venv.clone(),
            cwd: self.cwd().to_owned(),
            output_limit: self.output_limit,
        };
        let cells = |kernel: &str| Cells {
            kernel: kernel.to_owned(),
            cells: self.cells().to_vec(),
            stop_on_error: true,
            may_raise: Vec::new(),
            r#loop: None,
            title: self.title(),
            cwd: self.cwd().to_owned(),
            output_limit: self.output_limit,
        };
        match &self.task {
            Task::Cell { kernel, .. } => Work::Cells(cells(kernel)),
            Task::Notebook { kernel, stop_on_error, may_raise, .. } => Work::Cells(Cells {
                stop_on_error: *stop_on_error,
                may_raise: may_raise.clone(),
                ..cells(kernel)
            }),
            Task::Chunked { kernel, plan, .. } => {
                let Chunked { key, first, iterations, batch_size, .. } = plan.clone();
                let r#loop = Some(Loop { key, first, iterations, batch_size });
                Work::Cells(Cells { r#loop, ..cells(kernel) })
            }
            Task::Process { argv, environment } => {
                Work::Process(Process { environment: environment.clone(), ..process(argv) })
            }
            Task::Script { argv, source, environment } => Work::Process(Process {
                script: Some(source.clone()),
                environment: environment.clone(),
                ..process(argv)
            }),
        }
    }

    /// The title shown to runs that are queued behind this one.
    fn title(&self) -> String {
        let name = match (&self.label, &self.task) {
            (Some(label), _) => label,
            (_, Task::Notebook { record, .. }) => {
                record.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
            }
            (_, Task::Chunked { plan, .. }) => &plan.name,
            _ => self.cells().first().map_or("", String::as_str),
        };
        let name = base::secret::scrub(name);
        name.trim_start()
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .take(TITLE_CHARACTERS)
            .collect()
    }

    /// The fields that decide whether two requests are the same work. Stored digests are hashes of
    /// this exact JSON, so a new key must be left out when it has no value.
    fn essence(&self) -> Value {
        let mut essence = match &self.task {
            Task::Cell { kernel, code } => {
                json!({"kernel": kernel, "cells": [code], "stop_on_error": true})
            }
            Task::Notebook { kernel, cells, stop_on_error, may_raise, .. } => {
                json!({"kernel": kernel, "cells": cells, "stop_on_error": stop_on_error, "may_raise": may_raise})
            }
            Task::Chunked { kernel, cells, plan } => {
                json!({"kernel": kernel, "cells": cells, "loop": plan})
            }
            Task::Process { argv, environment } => {
                json!({"argv": argv, "environment": environment})
            }
            Task::Script { argv, source, environment } => {
                json!({"argv": argv, "environment": environment, "script": source})
            }
        };
        essence["cwd"] = self.cwd().into();
        if !self.exports.is_empty() {
            let place = |it: &Transfer| {
                json!([
                    it.remote_path,
                    it.local_path,
                    it.export.as_ref().and_then(Export::exit_codes)
                ])
            };
            essence["exports"] = self.exports.iter().map(place).collect();
        }
        essence["secrets"] = self.secrets.keys().map(String::as_str).collect();
        essence
    }

    /// Refuses work that would not fit in one message.
    pub fn check_size(&self) -> Result<()> {
        let size = json!([self.work(), self.secrets]).to_string().len();
        if size > MAX_WORK_BYTES {
            let message =
                format!("the work is {size} bytes as JSON; the limit is {MAX_WORK_BYTES}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    fn digest(&self) -> String {
        let identity = self.identity.clone().unwrap_or_else(|| self.essence());
        hex::encode(Sha256::digest(identity.to_string()))
    }

    /// Returns `earlier`, the run with the same `request_id`, or fails if it was for different
    /// work.
    pub(crate) fn repeat_of(&self, earlier: Run, session: Option<&str>) -> Result<Run> {
        if earlier.digest == self.digest() && session.is_none_or(|name| name == earlier.session) {
            return Ok(earlier);
        }
        let id = self.request_id.as_deref().unwrap_or_default();
        let message =
            format!("request_id `{id}` was used for other work, on `{}`", earlier.session);
        Err(Error::new(Code::RequestIdConflict, message).with("run_id", earlier.id))
    }

    /// Builds the run to store for this submission on a session.
    pub fn record(&self, session: &Session, project: &str) -> Result<Run> {
        let hardware = session.runtime().map(|runtime| runtime.hardware.to_string());
        let job = self.part_of.clone().or_else(|| session.job.clone());
        let execution = Execution { job, ..Execution::new(session, self.output_limit) };
        let kind = match &self.task {
            Task::Cell { .. } => RunKind::Cell { execution },
            Task::Notebook { record, .. } => {
                RunKind::Notebook { execution, notebook: record.clone() }
            }
            Task::Chunked { plan, .. } => RunKind::Chunked { execution, plan: plan.clone() },
            Task::Process { .. } | Task::Script { .. } => {
                RunKind::Process { execution, command: self.command(), read_to: Streams::default() }
            }
        };
        Ok(Run {
            session: session.name.clone(),
            hardware: hardware.unwrap_or_default(),
            state: State { cwd: Some(self.cwd_on(session)), ..State::default() },
            ..self.record_as(kind, project)?
        })
    }

    /// Builds the run to store for a job. It has no session, only the name that its attempts'
    /// sessions will have.
    pub fn record_job(&self, project: &str) -> Result<Run> {
        let kind = RunKind::Job { command: self.command(), job: Box::default() };
        let run = self.record_as(kind, project)?;
        Ok(Run { session: format!("job-{}", run.id), ..run })
    }

    fn record_as(&self, kind: RunKind, project: &str) -> Result<Run> {
        self.check_size()?;
        Ok(Run {
            request_id: self.request_id.clone(),
            digest: self.digest(),
            label: self.label.as_deref().map(base::secret::scrub),
            ..Run::new(kind, project)
        })
    }

    /// The task's command as it is stored, with secrets masked. It is empty for a task that runs
    /// cells.
    fn command(&self) -> Command {
        let (argv, environment_keys) = match &self.task {
            Task::Process { argv, environment } | Task::Script { argv, environment, .. } => {
                (&argv[..], environment.keys().cloned().collect())
            }
            Task::Cell { .. } | Task::Notebook { .. } | Task::Chunked { .. } => {
                (&[][..], Vec::new())
            }
        };
        Command {
            argv: argv.iter().map(|argument| base::secret::scrub(argument)).collect(),
            environment_keys,
        }
    }
}
