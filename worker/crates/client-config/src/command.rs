//! The command that a client starts.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base::{Code, Error, Result, files};

/// The command `colab-mcp serve`, at a lasting path and not in a cache that may be deleted.
#[derive(Clone, Debug)]
pub struct ServerCommand {
    pub program: String,
    /// The running supervisor's path, if it is in a temporary cache and must be
    /// copied to `program`.
    pub cached: Option<PathBuf>,
}

impl ServerCommand {
    pub const ARGUMENTS: [&str; 1] = ["serve"];

    /// Works out the command without writing anything. [`Self::make_lasting`] does any copying.
    pub fn find(state_dir: &Path) -> Result<Self> {
        let name = format!("colab-mcp{EXE_SUFFIX}");
        let running = match protocol::settings::variable(protocol::SUPERVISOR_PATH_VARIABLE) {
            Some(path) => PathBuf::from(path),
            None => env::current_exe().map_err(Error::internal)?.with_file_name(&name),
        };
        if !running.is_file() {
            return Err(Error::new(
                Code::PathNotFound,
                format!("{} is missing", running.display()),
            )
            .with_hint("Install colab-mcp and colab-mcp-worker in the same folder."));
        }
        let (program, cached) = match is_cached(&running) {
            true => (state_dir.join("bin").join(name), Some(running)),
            false => (running, None),
        };
        let program = program.into_os_string().into_string().map_err(|path| {
            Error::invalid(format!("a client cannot start {}, as it is not UTF-8", path.display()))
                .with_hint("Install colab-mcp in another folder.")
        })?;
        Ok(Self { program, cached })
    }

    /// Copies supervisor and worker out of a `uvx` or `pipx run` cache, over any earlier copy.
    pub fn make_lasting(&self) -> Result<()> {
        let Some(cached) = &self.cached else { return Ok(()) };
        let (program, worker) =
            (Path::new(&self.program), format!("{}{EXE_SUFFIX}", protocol::WORKER_PACKAGE));
        files::create_private_folder(program.parent().unwrap_or(program))?;
        let workers = (cached.with_file_name(&worker), program.with_file_name(&worker));
        for (from, to) in [workers, (cached.clone(), program.to_owned())] {
            replace(&from, &to).map_err(|cause| Error::io("write", &to, cause))?;
        }
        Ok(())
    }
}

/// Whether the program is in a Python environment that `uvx` or `pipx run` may delete at any time.
/// Both mark their caches with `CACHEDIR.TAG`. uv also puts that file in permanent environments, so
/// only the folders above the environment are checked.
fn is_cached(program: &Path) -> bool {
    let Some(environment) = program.ancestors().nth(2) else { return false };
    environment.join("pyvenv.cfg").is_file()
        && environment.ancestors().skip(1).any(|folder| folder.join("CACHEDIR.TAG").is_file())
}

/// Replaces a binary that may be running.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    let staged = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?.into_temp_path();
    fs::copy(from, &staged)?;
    match staged.persist(to) {
        // Windows lets a running program be renamed, but not replaced.
        Err(refused) if cfg!(windows) => {
            fs::rename(to, to.with_extension(format!("{}.old", base::random_id())))?;
            Ok(refused.path.persist(to)?)
        }
        other => Ok(other?),
    }
}
