//! Locks that the OS releases when their holder dies, however it dies.
//!
//! Each failed attempt also checks for [`frozen`] (stopped) processes, so that a stopped process
//! cannot keep its lock for ever.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::process::Unsuspendable;
use crate::{Error, Result, files, frozen};

const RETRY: Duration = Duration::from_millis(25);

/// A lock on a file, held until dropped. Two locks on one path exclude each other even within one
/// process.
#[derive(Debug)]
pub struct FileLock {
    file: File,
    path: PathBuf,
    _unsuspendable: Unsuspendable,
}

impl FileLock {
    /// Takes the lock, or returns `None` if someone holds it.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        Self::attempt(path, File::try_lock)
    }

    /// Takes a shared lock, or returns `None` if someone holds it exclusively.
    pub fn try_shared(path: &Path) -> Result<Option<Self>> {
        Self::attempt(path, File::try_lock_shared)
    }

    /// Whether someone holds the lock exclusively. The check creates no file, and does not make the
    /// lock look held to another checker.
    pub fn is_held(path: &Path) -> bool {
        let _unsuspendable = Unsuspendable::begin();
        let file = File::open(path);
        let is_held =
            file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
        if is_held {
            frozen::kill_frozen_holders();
        }
        is_held
    }

    /// Waits for the lock. Cancel-safe, as no thread blocks on it.
    pub async fn exclusive(path: &Path) -> Result<Self> {
        loop {
            match Self::try_exclusive(path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// Releases the lock and deletes its file. A process that already has the file open can still
    /// lock it, so call this only once the work that the lock guards has ended.
    pub fn remove(self) {
        let _ = std::fs::remove_file(&self.path);
    }

    fn attempt(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Self>> {
        let file = files::open_private(path)?;
        let _unsuspendable = Unsuspendable::begin();
        match lock(&file) {
            Ok(()) => Ok(Some(Self { file, path: path.to_owned(), _unsuspendable })),
            Err(TryLockError::WouldBlock) => {
                frozen::kill_frozen_holders();
                Ok(None)
            }
            Err(TryLockError::Error(cause)) => Err(Error::io("lock", path, cause)),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a child between fork and exec shares
        // it.
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_holder_at_a_time_and_the_next_takes_over() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("locks/task");
        let first = FileLock::try_exclusive(&path).unwrap().unwrap();
        assert!(FileLock::try_exclusive(&path).unwrap().is_none());
        assert!(FileLock::try_shared(&path).unwrap().is_none());
        drop(first);
        let shared = [FileLock::try_shared(&path).unwrap(), FileLock::try_shared(&path).unwrap()];
        assert!(shared.iter().all(Option::is_some));
        assert!(FileLock::try_exclusive(&path).unwrap().is_none());
    }
}
