//! The Python environment that local servers run in, made on first use.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base::{Code, Error, Result, files};

use super::hold::Hold;
use super::log;
use crate::launch::recipe::{RECIPE, Template};
use crate::{Report, programs};

const STEP_LIMIT: Duration = Duration::from_secs(RECIPE.step_seconds);
const LOCK_RETRY: Duration = Duration::from_millis(100);
const HINT: &str = "Mend the cause and start again, or set COLAB_MCP_PYTHON to an interpreter \
                    that has jupyter_server and ipykernel.";

pub struct Environment {
    folder: PathBuf,
}

impl Environment {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }

    /// Creates the environment unless it is complete, and returns its interpreter. Dropping the
    /// future kills the installer; the next call starts over.
    pub async fn ensure(&self, report: Report<'_>) -> Result<PathBuf> {
        if self.is_whole() && self.is_current() {
            return Ok(self.python());
        }
        let hold = self.lock(report).await?;
        if !self.is_whole() {
            let steps = self.steps()?;
            files::remove_folder(&self.folder)?;
            self.make(steps, &hold, report).await?;
        } else if !self.is_current() {
            // Sessions may be running in this environment, so only add to it. If that fails, as
            // when offline, use it as it is.
            if let Err(error) = self.make(self.steps()?.into_iter().skip(1), &hold, report).await {
                tracing::warn!(%error, "cannot bring the Python environment up to date");
            }
        }
        Ok(self.python())
    }

    /// Whether the environment is complete. Its interpreter is a link, which breaks when the base
    /// Python is uninstalled.
    pub fn is_whole(&self) -> bool {
        self.stamp().exists() && self.python().exists()
    }

    fn is_current(&self) -> bool {
        std::fs::read_to_string(self.stamp()).is_ok_and(|made| made == RECIPE.packages.join("\n"))
    }

    fn stamp(&self) -> PathBuf {
        self.folder.join(".complete")
    }

    fn home(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// Takes the environment's lock. Installer processes inherit it, so an installer that outlives
    /// a killed worker is waited for, and never has the folder deleted beneath it.
    async fn lock(&self, report: Report<'_>) -> Result<Hold> {
        files::create_private_folder(self.home())?;
        let mut told = false;
        loop {
            if let Some(hold) = Hold::try_take(&self.folder.with_extension("lock"))? {
                return Ok(hold);
            }
            if !std::mem::replace(&mut told, true) {
                report("waiting for another start to finish the Python environment");
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
    }

    async fn make(
        &self,
        steps: impl IntoIterator<Item = (String, Command)>,
        hold: &Hold,
        report: Report<'_>,
    ) -> Result<()> {
        files::write_private(&self.folder.with_extension("log"), b"")?;
        for (doing, command) in steps {
            report(&doing);
            self.run(command, hold).await.map_err(|cause| {
                Error::new(Code::LaunchFailed, format!("{doing} failed: {cause}")).with_hint(HINT)
            })?;
        }
        files::write_private(&self.stamp(), RECIPE.packages.join("\n").as_bytes())
    }

    fn steps(&self) -> Result<[(String, Command); 3]> {
        let uv = programs::find("uv");
        let (tool, installer, base) = match uv {
            Some(_) => ("uv", RECIPE.with_uv, RECIPE.any_base.into()),
            None => ("venv and pip", RECIPE.with_venv, base_python()?),
        };
        let (uv, python) = (uv.unwrap_or_default(), self.python());
        let places =
            [("{uv}", &uv), ("{base}", &base), ("{folder}", &self.folder), ("{python}", &python)];
        let [create, mut install, load] =
            [installer.create, installer.install, RECIPE.load].map(|it| command(it, &places));
        install.args(RECIPE.packages);
        Ok([
            (format!("making a Python environment with {tool}"), create),
            ("installing JupyterLab, matplotlib and numpy".to_owned(), install),
            ("loading them for the first time".to_owned(), load),
        ])
    }

    async fn run(&self, mut command: Command, hold: &Hold) -> Result<(), String> {
        let log_path = self.folder.with_extension("log");
        // Run outside the user's project, whose settings would affect the installer.
        command.current_dir(self.home()).env_remove("PYTHONPATH").env("NO_COLOR", "1");
        let finish = async {
            log::attach(command.stdin(hold.share()?), &log_path)?;
            tokio::process::Command::from(command).kill_on_drop(true).status().await
        };
        let cause = match tokio::time::timeout(STEP_LIMIT, finish).await {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => status.to_string(),
            Ok(Err(cause)) => return Err(cause.to_string()),
            Err(_) => format!("no end after {} minutes", STEP_LIMIT.as_secs() / 60),
        };
        Err(format!("{cause}; {} ends:\n{}", log_path.display(), log::tail(File::open(&log_path))))
    }
}

fn base_python() -> Result<PathBuf> {
    ["python3", "python"].into_iter().find_map(programs::find).ok_or_else(|| {
        Error::new(Code::LaunchFailed, "neither uv nor Python is on PATH")
            .with_hint("Install uv or Python 3.9 or later, or set COLAB_MCP_PYTHON.")
    })
}

fn command(template: Template, places: &[(&str, &PathBuf)]) -> Command {
    let fill = |word: &'static str| match places.iter().find(|(name, _)| *name == word) {
        Some((_, path)) => path.as_os_str(),
        None => OsStr::new(word),
    };
    let mut command = Command::new(fill(template[0]));
    command.args(template[1..].iter().copied().map(fill));
    command
}
