//! A job whose program is a notebook. It is an ordinary notebook run, on a kernel that the job starts
//! as a process, so that the kernel has the job's environment and variables.

use std::path::Path;
use std::time::Duration;

use agent_client::{CallError, DEFAULT_KERNEL};
use base::roots::Roots;
use base::{Code, Error, Result, files};
use model::job::Job;
use model::{ExportStatus, Run, Session};
use runs::notebooks::{NotebookRequest, Parameters, Plan as NotebookPlan, SaveTime, Selection};
use runs::{Pace, Runs, Signal, Submission, Watch};
use serde_json::Value;
use tokio::task::block_in_place;

use crate::driver::Driver;
use crate::environment::{StepError, StepResult};
use crate::folder::Folder;
use crate::project::Notebook;
use crate::{Foreground, Jobs, data, scripts};

const STARTING_KERNEL: &str = "starting the notebook's kernel";
/// How long a killed process may take to be reported as ended.
const DIES_WITHIN: Duration = Duration::from_secs(10);

impl Jobs {
    /// Checks the notebook and its parameters, and keeps a copy of it as it is now. Returns it with
    /// any warning about the parameters.
    pub(crate) fn take_notebook(
        &self,
        (given, parameters): (&Path, &Parameters),
        source: Option<&Path>,
        output_dir: &Path,
        roots: &Roots,
        folder: &Folder,
    ) -> Result<(Notebook, Option<String>)> {
        let (local, mut path) = data::locate(given, source, roots)?;
        let local = self.runs.notebooks.path(&local.to_string_lossy())?;
        if source.is_none_or(|source| !local.starts_with(source)) {
            path = path.rsplit('/').next().unwrap_or_default().to_owned();
        }
        // A folder in the state directory was our own choice, and needs no check.
        let is_ours = output_dir.starts_with(&self.settings.state_dir);
        let roots = if is_ours { Roots::anywhere() } else { roots.clone() };
        let output = roots.check(&output_dir.join(&path))?;
        if output == local {
            return Err(Error::invalid("the executed notebook would replace `notebook` itself")
                .with_hint("Choose another `output_dir`."));
        }
        let warning = plan(&self.runs, &local, (&local, &output), parameters, roots)?.warning;
        folder.keep_notebook(&local)?;
        Ok((Notebook { path, parameters: parameters.clone() }, warning))
    }
}

/// Plans a run of the notebook in `file`, which is `source` or a copy of it.
pub(crate) fn plan(
    runs: &Runs,
    file: &Path,
    (source, output): (&Path, &Path),
    parameters: &Parameters,
    roots: Roots,
) -> Result<NotebookPlan> {
    let request = NotebookRequest { source, output, parameters, stop_on_error: true, roots };
    NotebookPlan::new(request, runs.notebooks.read(file)?, &Selection::Whole)
}

impl Driver {
    fn kernel_name(&self) -> String {
        match self.plan.foreground {
            // It has no environment or variables of its own, and its session is not shared.
            Some(_) => DEFAULT_KERNEL.to_owned(),
            None => format!("job-{}", self.id),
        }
    }

    /// The kernel's working directory on the runtime: the notebook's folder, as in Jupyter.
    fn notebook_folder(&self, notebook: &Notebook) -> String {
        if self.plan.foreground.is_some() {
            return self.plan.workdir();
        }
        match notebook.path.rsplit_once('/') {
            Some((folder, _)) if self.folder.source().join(folder).is_dir() => {
                format!("{}/{folder}", self.plan.workdir())
            }
            _ => self.plan.workdir(),
        }
    }

    /// Starts the notebook's kernel, or finds it started, and waits until it can take cells.
    pub(crate) async fn start_kernel(&self, session: &Session) -> StepResult {
        let (Some(notebook), None) = (&self.plan.project.notebook, &self.plan.foreground) else {
            return Ok(());
        };
        let job = self.job()?;
        let task = scripts::KERNEL.task(&Value::Null, self.variables(&job, session));
        let submission = Submission {
            cwd: Some(self.notebook_folder(notebook)),
            venv: self.environment(&job),
            ..Submission::new(task)
        };
        let mut watch = self.start_once(&job, session, STARTING_KERNEL, submission)?;
        watch.until(|now| now.is_confirmed()).await;
        let agent = self.jobs.sessions.agent(&session.id);
        while !watch.run().state.has_ended() {
            // No sleep is needed: the agent waits briefly for the connection file before it
            // refuses.
            match agent.adopt_process_as_kernel(&self.kernel_name(), &watch.run().id).await {
                Ok(()) => return Ok(()),
                Err(CallError::Refused(error)) if error.code() == Code::KernelUnreachable => {}
                Err(error) => return Err(error.into_cause().into()),
            }
        }
        watch.complete().await;
        Err(StepError::of_run(STARTING_KERNEL, watch.run(), ""))
    }

    pub(crate) fn start_notebook(
        &self,
        job: &Job,
        session: &Session,
        notebook: &Notebook,
        submission: Submission,
    ) -> Result<Watch> {
        if let Some(run) = self.process(job)? {
            return Ok(self.jobs.runs.watch(run, Pace::Steady));
        }
        let output = self.output_dir()?.join(&notebook.path);
        let (runs, copy) = (&self.jobs.runs, self.folder.notebook());
        let source = match &self.plan.foreground {
            Some(Foreground::Notebook { source, .. }) => source,
            _ => {
                self.make_room_for(job, &output)?;
                &copy
            }
        };
        // The submission checked `output`, which may be in our own folder by default.
        let plan = block_in_place(|| {
            plan(runs, &copy, (source, &output), &notebook.parameters, Roots::anywhere())
        })?;
        let submission = Submission { cwd: Some(self.notebook_folder(notebook)), ..submission };
        runs.start_notebook(session, &plan, Some(&self.kernel_name()), submission, Pace::Steady)
    }

    /// Renames a file that is in the executed notebook's way, unless an earlier attempt wrote it.
    fn make_room_for(&self, job: &Job, output: &Path) -> Result<()> {
        if output.exists() && job.attempts.iter().all(|attempt| attempt.run_id.is_none()) {
            let mut aside = output.as_os_str().to_owned();
            aside.push(format!(".before-{}", self.id));
            files::rename(output, aside.as_ref()).map_err(|it| Error::io("move", output, it))?;
            self.warn([format!("What was in the way is now {}.", aside.display())])?;
        }
        self.jobs.transfers.hide_from_git(&self.output_dir()?);
        Ok(())
    }

    /// Ends the kernel, which first flushes the files that cells left open.
    pub(crate) async fn end_kernel(&self, session: &Session) -> Result<()> {
        if self.plan.project.notebook.is_none() {
            return Ok(());
        }
        // Ignore errors, as the kernel may have died or never started.
        let _ = self.jobs.runs.shut_down_kernel(session, &self.kernel_name()).await;
        self.kill_processes(session).await
    }

    /// Kills each of the job's processes on this session that still runs, and waits for its end.
    pub(crate) async fn kill_processes(&self, session: &Session) -> Result<()> {
        for run in self.jobs.runs.open_in(&session.id)? {
            let job = run.execution().and_then(|execution| execution.job.as_ref());
            if job == Some(&self.id) && run.is_process() {
                let mut watch = self.jobs.runs.watch(run, Pace::Steady);
                self.jobs.runs.signal(&mut watch, Signal::Kill).await?;
                let _ = tokio::time::timeout(DIES_WITHIN, watch.complete()).await;
            }
        }
        Ok(())
    }

    /// Fetches the files that cells passed to `files.download()`, as a release would destroy them.
    /// Fails if one is still to be tried again. Call it once the run's log is downloaded.
    pub(crate) async fn finish_downloads(&self, job: &Job) -> Result<()> {
        let Some(run) = self.process(job)?.filter(|run| !run.state.downloads.is_empty()) else {
            return Ok(());
        };
        self.jobs.transfers.try_downloads(&run).await?;
        let exports = self.jobs.runs.exports_of(&run)?;
        for download in exports.iter().filter_map(Run::as_export) {
            let path = &download.transfer.remote_path;
            let why = download.transfer.error.as_ref().map_or("it was cut short", Error::message);
            match download.status {
                ExportStatus::Exported | ExportStatus::Skipped => {}
                ExportStatus::Held => {
                    self.warn([format!("files.download() of {path:?} failed: {why}.")])?;
                }
                ExportStatus::Pending => {
                    let message = format!("files.download() of {path:?} has not finished: {why}");
                    return Err(Error::new(Code::TransferIncomplete, message));
                }
            }
        }
        Ok(())
    }

    /// Writes all the outputs into the executed notebook. Call it once the run's log is downloaded.
    pub(crate) async fn save_notebook(&self, job: &Job) -> Result<()> {
        let Some(run) = self.process(job)?.filter(|run| run.notebook().is_some()) else {
            return Ok(());
        };
        let saved = self.jobs.runs.save_notebook(&run.id, SaveTime::Now).await?;
        saved.notebook().and_then(|notebook| notebook.save_error.clone()).map_or(Ok(()), Err)
    }
}
