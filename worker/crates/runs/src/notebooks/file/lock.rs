//! One writer of a notebook at a time, with no lock file in the user's folder.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use base::lock::FileLock;
use base::{Code, Error, Result};
use tokio::time::Instant;

const RETRY: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Holds two locks: a file in the state directory, which works on any file system, and the notebook
/// itself, which also excludes servers that use another state directory.
pub struct Lock {
    notebook: Option<File>,
    _ours: FileLock,
}

impl Lock {
    /// Waits for the notebook's lock. Cancel-safe, as it polls and blocks no thread.
    pub async fn wait(ours: &Path, notebook: &Path) -> Result<Self> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            match Self::attempt(ours, Some(notebook))? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(RETRY).await,
            }
        }
        let (path, seconds) = (notebook.display(), LONGEST_WAIT.as_secs());
        let message = format!("another program has kept {path} locked for {seconds} s");
        Err(Error::new(Code::NotebookChanged, message))
    }

    /// Tries once to take the lock. `None` means that someone else holds it.
    pub fn attempt(ours: &Path, notebook: Option<&Path>) -> Result<Option<Self>> {
        let Some(ours) = FileLock::try_exclusive(ours)? else { return Ok(None) };
        let mut lock = Self { notebook: None, _ours: ours };
        let Some(path) = notebook.filter(|path| path.is_file()) else { return Ok(Some(lock)) };
        let file = match open_to_write(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|cause| Error::io("write", path, cause))?,
        };
        Ok(lock.hold(file, path).then_some(lock))
    }

    #[cfg(unix)]
    fn hold(&mut self, file: File, path: &Path) -> bool {
        use std::os::unix::fs::MetadataExt;

        // Any other failure means that the file system has no locks, so go on without one.
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return false;
        }
        // Check that we locked the current file, as the last holder may have replaced it by a
        // rename.
        let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
        let held = self.notebook.insert(file).metadata().map(identity).ok();
        held == path.metadata().map(identity).ok()
    }

    /// On Windows a lock on the notebook would block its readers and our rename, so none is taken.
    #[cfg(not(unix))]
    fn hold(&mut self, _file: File, _path: &Path) -> bool {
        true
    }
}

/// Opens the notebook for writing. Refuses a read-only file even as root, because saving by rename
/// would replace it regardless of its permissions.
fn open_to_write(path: &Path) -> std::io::Result<File> {
    if path.metadata()?.permissions().readonly() {
        return Err(std::io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    File::options().write(true).open(path)
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Unlock explicitly, as a child process between fork and exec would keep a closed file
        // locked.
        let _ = self.notebook.as_ref().map(File::unlock);
    }
}
