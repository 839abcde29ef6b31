//! The job of `colab-mcp run`: one file, for which a person waits.
//!
//! It never queues, waits for stock or restarts. It runs in `/content` as a session's cells do or,
//! on this machine, in the file's own folder. Its results never displace earlier ones. Only the
//! command itself starts its runtime.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::lock::FileLock;
use base::roots::Roots;
use base::{Error, Result, files};
use base64::Engine;
use model::RunId;
use model::job::{Cancel, Stage};
use runs::{Submission, Task};
use serde::{Deserialize, Serialize};
use sync::{Digests, local};

use crate::driver::Driver;
use crate::folder::Folder;
use crate::{Jobs, notebook};

/// Far more than can be sent; a larger file is not even read.
const LARGEST_SCRIPT: u64 = 64 << 20;
const LOOK_FOR_THE_COMMAND: Duration = Duration::from_millis(500);

/// The file that a foreground job runs. It need not be in the job's source.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Foreground {
    /// The script's content in base64. Its name and its arguments are the job's `argv`.
    Script(String),
    /// The real paths of the notebook and of its executed copy.
    Notebook { source: PathBuf, output: PathBuf },
}

impl Foreground {
    /// Reads a script, and checks that it can be sent with this `argv`.
    pub fn script(path: &Path, argv: &[String]) -> Result<Self> {
        let found = path.metadata().map_err(|cause| Error::io("read", path, cause))?;
        // A device or a named pipe has no size, and may have no end.
        if !found.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        if found.len() > LARGEST_SCRIPT {
            let message = format!("{} is over {LARGEST_SCRIPT} bytes", path.display());
            return Err(Error::invalid(message));
        }
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
        let source = base64::engine::general_purpose::STANDARD.encode(bytes);
        let (argv, environment) = (argv.to_vec(), Default::default());
        Submission::new(Task::Script { argv, source: source.clone(), environment }).check_size()?;
        Ok(Self::Script(source))
    }

    /// Checks that a notebook can be run, and that its executed copy can be written.
    pub fn notebook(jobs: &Jobs, path: &Path, output: &Path) -> Result<Self> {
        let roots = Roots::anywhere();
        let (source, output) = (roots.check(path)?, roots.check(output)?);
        notebook::plan(&jobs.runs, path, (&source, &output), &Default::default(), roots)?;
        Ok(Self::Notebook { source, output })
    }
}

impl Jobs {
    /// Marks this process as the job's command, for as long as it lives. Call it before the job is
    /// stored.
    pub(crate) fn become_command_of(&self, id: &RunId) -> Result<()> {
        let path = Folder::of(&self.settings, id).command_lock();
        // A `FileLock` would keep Ctrl+Z from suspending the command. This lock may stay held, as
        // nothing is being paid for while others wait on it.
        let file = files::open_private(&path)?;
        file.lock().map_err(|cause| Error::io("lock", &path, cause))?;
        let stored = self.foreground.set((id.clone(), file));
        stored.map_err(|_| Error::internal("a process can run only one foreground job"))
    }
}

impl Driver {
    /// In any process but the job's command, waits until that has started the runtime. A runtime
    /// gets the variables and settings of the process that starts it, so if the command dies first
    /// the job is cancelled.
    pub(crate) async fn leave_start_to_command(&self) -> Result<()> {
        let is_command = self.jobs.foreground.get().is_some_and(|(id, _)| *id == self.id);
        if self.plan.foreground.is_none() || is_command {
            return Ok(());
        }
        loop {
            // Look at the lock first, so that the records show all that a dead command did.
            let is_command_alive = FileLock::is_held(&self.folder.command_lock());
            let job = self.job()?;
            let has_runtime = self.session(&job)?.is_some_and(|it| it.runtime().is_some());
            if has_runtime || job.stage > Stage::Starting || job.cancel.is_some() {
                return Ok(());
            }
            if !is_command_alive {
                return self.jobs.cancel_job(&self.id, Cancel::Gentle);
            }
            tokio::time::sleep(LOOK_FOR_THE_COMMAND).await;
        }
    }

    /// Moves `output_dir` to a new folder inside it, if anything else is in the results' way.
    pub(crate) fn avoid_earlier_results(&self, results: &Digests) -> Result<()> {
        let output_dir = self.output_dir()?;
        let new = local::not_in(&output_dir, results.clone(), &self.folder.sync_state());
        let is_free = |path: &String| {
            let found = output_dir.join(path).symlink_metadata();
            found.is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
        };
        if new.keys().all(is_free) {
            return Ok(());
        }
        let folder = output_dir.join(format!("run-{}", self.id));
        // If it cannot be written, each new try would go one folder deeper.
        files::check_writable(&folder.join("probe"))?;
        self.jobs.change_job(&self.id, |job| job.output_dir = folder.to_string_lossy().into())?;
        Ok(())
    }
}
