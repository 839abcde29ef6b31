//! The connection, and transactions on it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base::process::Unsuspendable;
use base::{Code, Error, Result, locked};
use model::{Run, Session};
use rusqlite::TransactionBehavior;

use crate::changes::{self, Changes, Poller};
use crate::error::sqlite_error;
use crate::file::Open;
use crate::{Output, Tables, file, reserve};

/// A quota fails a refill that the disk has room for, and each try writes megabytes.
const RETRY_REFILL: Duration = Duration::from_secs(60);

/// Every write survives the death of the process. This is about the machine's.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    /// On disk before the call returns: for an intent that we are about to act on.
    Synced,
    /// For what can be learnt again from a runtime or a provider.
    Lazy,
}

/// Calls block, for microseconds as a rule. Handing each to another thread would
/// cost more than that, and hundreds of threads when hundreds of runs are followed.
pub struct Store {
    folder: PathBuf,
    path: PathBuf,
    /// Opened on first use and after a failure, so that a repair needs no restart.
    connection: Mutex<Option<Open>>,
    /// When the reserve last failed to be refilled.
    refill_failed_at: Mutex<Option<Instant>>,
    poller: Arc<Poller>,
}

impl Store {
    /// Subscription key that fires when any live record changes.
    pub const ANY: &str = changes::ANY;
    /// Subscription key that fires when a background task is added or removed.
    pub const TASKS: &str = changes::TASKS;

    pub fn new(state_dir: &Path) -> Self {
        let path = state_dir.join("store.sqlite3");
        let poller = Poller::new(path.clone());
        let (connection, refill_failed_at) = Default::default();
        Self { folder: state_dir.to_owned(), path, connection, refill_failed_at, poller }
    }

    /// Wakes when any process changes the session with this id, its intents or
    /// its unfinished runs; or the job with this id.
    pub fn changes(&self, key: &str) -> Changes {
        self.poller.subscribe(key)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether reading would neither create nor migrate the database.
    pub fn is_current(&self) -> bool {
        let _unsuspendable = Unsuspendable::begin();
        file::is_current(&self.path)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        self.with_connection(|open| match open {
            Ok(open) => read(&Tables::new(&open.connection, &self.path)),
            Err(error) if error.is_disk_full() && !self.exists() => {
                let empty = file::empty().map_err(|cause| sqlite_error(&self.path, cause))?;
                read(&Tables::new(&empty, &self.path))
            }
            Err(error) => Err(error),
        })
    }

    /// One transaction, which excludes every other writer from its start. An
    /// error undoes it. Changing a record needs no free space on the disk.
    pub fn write<T>(
        &self,
        durability: Durability,
        write: impl FnOnce(&Tables) -> Result<T>,
    ) -> Result<T> {
        let failed = |cause| sqlite_error(&self.path, cause);
        let level = match durability {
            Durability::Synced => "FULL",
            Durability::Lazy => "NORMAL",
        };
        self.with_connection(|open| {
            let open = open?;
            self.keep_reserve(open);
            let connection = &mut open.connection;
            connection.pragma_update(None, "synchronous", level).map_err(failed)?;
            let transaction = connection
                .transaction_with_behavior(TransactionBehavior::Immediate)
                .map_err(failed)?;
            let value = write(&Tables::new(&transaction, &self.path))?;
            transaction.commit().map_err(failed)?;
            self.poller.written.notify_one();
            Ok(value)
        })
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        let session = self.read(|tables| tables.get(id))?;
        session.ok_or_else(|| Error::new(Code::SessionNotFound, format!("no session has id {id}")))
    }

    /// Changes a session in a transaction of its own, and returns it as changed.
    pub fn update_session(
        &self,
        id: &str,
        durability: Durability,
        change: impl FnOnce(&mut Session),
    ) -> Result<Session> {
        self.write(durability, |tables| tables.update(id, change))
    }

    /// The files of a run that is in the store.
    pub fn output(&self, run: &Run) -> Output {
        self.output_of(&run.id)
    }

    pub fn output_of(&self, run_id: &str) -> Output {
        Output::new(self.folder.join("runs").join(run_id))
    }

    /// A failure here is no reason to refuse the write, which may well fit.
    fn keep_reserve(&self, open: &mut Open) {
        let mut failed_at = locked(&self.refill_failed_at);
        let mut kept = Ok(());
        if !std::mem::replace(&mut open.is_prepared, true) {
            kept = reserve::prepare(&open.connection, &self.path);
        }
        let may_refill = failed_at.is_none_or(|at| at.elapsed() > RETRY_REFILL);
        if kept.is_ok() && may_refill && reserve::is_low(&open.connection) {
            kept = reserve::refill(&open.connection, &self.path);
        }
        if kept.is_err() {
            *failed_at = Some(Instant::now());
        }
    }

    fn with_connection<T>(&self, work: impl FnOnce(Result<&mut Open>) -> Result<T>) -> Result<T> {
        let _unsuspendable = Unsuspendable::begin();
        let mut slot = locked(&self.connection);
        let mut open = match slot.take().map_or_else(|| file::open(&self.folder, &self.path), Ok) {
            Ok(open) => open,
            Err(error) => return work(Err(error)),
        };
        let result = work(Ok(&mut open));
        let error = result.as_ref().err();
        if error.is_some_and(Error::is_disk_full) {
            open.is_prepared = false;
        }
        if !open.is_exclusive && error.is_none_or(|error| error.code() != Code::StoreUnreadable) {
            *slot = Some(open);
        }
        result
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(open) = locked(&self.connection).take() {
            file::close(open.connection);
        }
    }
}

#[cfg(test)]
mod tests {
    use base::time;
    use model::{Accelerator, AllocationRequest, Hardware, Intent, Owner};
    use rusqlite::Connection;

    use super::*;

    fn intent() -> Intent {
        let hardware = Hardware { accelerator: Accelerator::T4, high_memory: false };
        Intent {
            key: "key".into(),
            session_id: "session".into(),
            provider: "colab".into(),
            owner: Owner { id: "1".into(), label: "one".into() },
            request: AllocationRequest {
                session: "name".into(),
                hardware,
                root: None,
                project: Default::default(),
                options: Default::default(),
            },
            asked_at: time::now(),
            asks: 1,
        }
    }

    #[test]
    fn an_older_worker_keeps_what_a_newer_one_added() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        store.write(Durability::Synced, |tables| tables.insert(&intent())).unwrap();
        let newer = Connection::open(&store.path).unwrap();
        let migration = "PRAGMA user_version = 99; CREATE TABLE later (id);
            UPDATE intents SET record = json_set(record, '$.later', 7, '$.request.later', 8)";
        newer.execute_batch(migration).unwrap();

        let older = Store::new(folder.path());
        older.write(Durability::Lazy, |t| t.update("key", |it: &mut Intent| it.asks = 2)).unwrap();
        let query =
            "SELECT json_extract(record, '$.later', '$.request.later', '$.asks') FROM intents";
        let kept: String = newer.query_row(query, [], |row| row.get(0)).unwrap();
        assert_eq!((kept.as_str(), file::is_current(&store.path)), ("[7,8,2]", true));
    }

    #[test]
    fn a_failed_transaction_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        let failed = store.write(Durability::Lazy, |tables| {
            tables.insert(&intent())?;
            Err::<(), _>(Error::invalid("changed my mind"))
        });
        assert_eq!(failed.unwrap_err().code(), Code::InvalidArgument);
        assert!(store.read(|tables| tables.intents()).unwrap().is_empty());
    }

    #[test]
    fn a_damaged_or_emptied_file_is_named_and_left_alone() {
        for content in [&b""[..], &[b'x'; 8192]] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::new(folder.path());
            std::fs::write(&store.path, content).unwrap();
            let error = store.read(|tables| tables.sessions()).unwrap_err();
            assert_eq!(error.code(), Code::StoreUnreadable);
            assert!(error.message().contains("store.sqlite3"), "{error}");
            assert_eq!(std::fs::read(&store.path).unwrap(), content);
        }
    }

    /// A file that is being copied back is first empty, and then a part of itself.
    #[tokio::test]
    async fn the_log_beside_a_damaged_file_is_kept_for_its_repair() {
        let (original, log_name) = (tempfile::tempdir().unwrap(), "store.sqlite3-wal");
        let killed = Store::new(original.path());
        // Large, so that the database grows and its first page is in the log too.
        let large = Intent { provider: "p".repeat(50_000), ..intent() };
        killed.write(Durability::Synced, |tables| tables.insert(&large)).unwrap();
        let whole = std::fs::read(&killed.path).unwrap();
        let log = std::fs::read(original.path().join(log_name)).unwrap();

        for content in [&b""[..], &vec![b'x'; whole.len()], &whole[..4096]] {
            let folder = tempfile::TempDir::with_prefix("100% #é").unwrap();
            let store = Store::new(folder.path());
            std::fs::write(&store.path, content).unwrap();
            std::fs::write(folder.path().join(log_name), &log).unwrap();
            let error = store.read(|tables| tables.sessions()).unwrap_err();
            assert_eq!(error.code(), Code::StoreUnreadable);
            store.is_current();
            store.changes(Store::ANY).next().await;

            let left = (std::fs::read(&store.path), std::fs::read(folder.path().join(log_name)));
            assert!(left.0.unwrap() == content && left.1.unwrap() == log, "{}", content.len());
            std::fs::write(&store.path, &whole).unwrap();
            assert_eq!(store.read(|tables| tables.intents()).unwrap().len(), 1);
        }

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(log_name), &log).unwrap();
        let after_moving_aside = Store::new(folder.path());
        assert!(after_moving_aside.read(|tables| tables.intents()).unwrap().is_empty());
        assert!(std::fs::read(folder.path().join("store.sqlite3-wal.old")).unwrap() == log);
    }
}
