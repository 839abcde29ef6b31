//! The job of `colab-mcp run`: one file, for which a person waits.
//!
//! It never queues, waits for stock or restarts. It runs in `/content` as a session's cells do or,
//! on this machine, in the file's own folder. Its results never displace earlier ones.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Error, Result, files};
use base64::Engine;
use runs::{Submission, Task};
use serde::{Deserialize, Serialize};
use sync::{Digests, local};

use crate::driver::Driver;
use crate::{Jobs, notebook};

/// Far more than can be sent; a larger file is not even read.
const LARGEST_SCRIPT: u64 = 64 << 20;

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

impl Driver {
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
