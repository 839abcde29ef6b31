//! A lock that a child process holds from the instant it exists.
//!
//! The lock is taken first and handed over as the child's standard input, so whenever the parent is
//! killed, no child is left running without the lock.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use base::{Error, Result};

/// A file lock that lasts until this value and every child that inherited it are gone.
pub struct Hold(File);

impl Hold {
    /// Takes the lock, or returns `None` if someone holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        match exclusive(path) {
            Ok(file) => Ok(file.map(Self)),
            Err(cause) => Err(Error::io("lock", path, cause)),
        }
    }

    /// Whether anyone holds the lock. The check takes it for a moment, so callers must not check
    /// concurrently.
    pub fn is_held(path: &Path) -> Result<bool> {
        match exclusive(path) {
            Ok(Some(file)) => {
                // Closing is not enough: a child between fork and exec shares the lock.
                let _ = file.unlock();
                Ok(false)
            }
            Ok(None) => Ok(true),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(Error::io("lock", path, cause)),
        }
    }

    /// Returns the lock's file as a standard input, so that a child given it holds the lock too.
    pub fn share(&self) -> std::io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }
}

fn exclusive(path: &Path) -> std::io::Result<Option<File>> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(std::fs::TryLockError::WouldBlock) => Ok(None),
        Err(std::fs::TryLockError::Error(cause)) => Err(cause),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_child_holds_the_lock_after_its_parent_lets_go() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("alive");
        let hold = Hold::try_take(&path).unwrap().unwrap();
        let mut sleeper = std::process::Command::new("sleep");
        let mut child = sleeper.arg("600").stdin(hold.share().unwrap()).spawn().unwrap();
        drop((hold, sleeper));
        let while_running = Hold::is_held(&path).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(while_running);
        // Another test's child shares the lock between its fork and its exec.
        let deadline = Instant::now() + Duration::from_secs(30);
        while Hold::is_held(&path).unwrap() {
            assert!(Instant::now() < deadline, "the lock outlived its holders");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
