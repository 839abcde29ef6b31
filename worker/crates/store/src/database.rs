//! The store's SQLite connection, and transactions on it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use base::process::Unsuspendable;
use base::{Code, Error, Result, locked};
use model::{Allocation, Run, RunId, Session, SessionId};
use rusqlite::ErrorCode;

use crate::changes::{self, Changes, Poller};
use crate::error::sqlite_error;
use crate::file::Open;
use crate::waiting::Waiters;
use crate::{Output, Tables, file, reserve};

/// How long to wait after failing to refill the reserve (the database's spare pages). A quota can
/// fail a refill that the disk has room for, and each try writes megabytes.
const RETRY_REFILL: Duration = Duration::from_secs(60);

/// Whether a write must survive a crash of the machine. Every write survives a crash of the
/// process.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    /// On disk before the call returns. Use it to record an action that is about to be taken.
    Synced,
    /// May be lost if the machine crashes. Use it for facts that a runtime or provider can give
    /// again.
    Lazy,
}

/// The SQLite database. Its methods block, usually for microseconds. Moving each call to another
/// thread would cost more than that, and hundreds of threads when hundreds of runs are followed.
///
/// A call that must wait for another process blocks only its own task. It can wait for half a
/// minute, so do not call with a mutex held.
pub struct Store {
    folder: PathBuf,
    path: PathBuf,
    /// Opened on first use and after a failure, so that a repair needs no restart.
    connection: Mutex<Option<Open>>,
    /// When refilling the reserve (the database's spare pages) last failed.
    refill_failed_at: Mutex<Option<Instant>>,
    waiters: Waiters,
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
        let (connection, refill_failed_at, waiters) = Default::default();
        Self { folder: state_dir.to_owned(), path, connection, refill_failed_at, waiters, poller }
    }

    /// Subscribes to changes by any process. A session's id as `key` covers the session, its
    /// pending runtime requests (intents) and its unfinished runs. A job's or transfer's id covers
    /// that record.
    pub fn changes(&self, key: &str) -> Changes {
        self.poller.subscribe(key)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether reading would neither create nor migrate the database.
    pub fn is_current(&self) -> bool {
        let attempt = || {
            let _unsuspendable = Unsuspendable::begin();
            file::is_current(&self.path)
        };
        self.waiters.retry(&self.path, attempt).unwrap_or(false)
    }

    /// Runs `read` on a consistent snapshot. With a write-ahead log, no writer blocks it.
    pub fn read<T>(&self, read: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        let begun = self.begin(|open| {
            open.connection.prepare_cached("BEGIN")?.execute([])?;
            // SQLite takes its read lock at the first read, so read once here, where a refusal is
            // retried.
            open.connection.prepare_cached("PRAGMA data_version")?.query_row([], |_| Ok(()))
        });
        match begun {
            Ok(transaction) => transaction.run(read),
            Err(error) if error.is_disk_full() && !self.exists() => {
                let empty = file::empty().map_err(|cause| sqlite_error(&self.path, cause))?;
                read(&Tables::new(&empty, &self.path))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs `write` in one transaction, which excludes other writers from its start and is rolled
    /// back on an error. Updating an existing row works on a full disk, as the database keeps spare
    /// pages.
    pub fn write<T>(
        &self,
        durability: Durability,
        write: impl FnOnce(&Tables) -> Result<T>,
    ) -> Result<T> {
        let level = match durability {
            Durability::Synced => "FULL",
            Durability::Lazy => "NORMAL",
        };
        let transaction = self.begin(|open| {
            self.keep_reserve(open)?;
            open.connection.pragma_update(None, "synchronous", level)?;
            // With a rollback journal this also excludes readers, which could block the commit.
            open.connection.prepare_cached("BEGIN EXCLUSIVE")?.execute([]).map(drop)
        })?;
        self.waiters.note_unlocked();
        let value = transaction.run(write)?;
        self.poller.written.notify_one();
        Ok(value)
    }

    pub fn session(&self, id: &SessionId) -> Result<Session> {
        let session = self.read(|tables| tables.get(id))?;
        session.ok_or_else(|| Error::new(Code::SessionNotFound, format!("no session has id {id}")))
    }

    /// Changes a session in a transaction of its own, and returns it as changed.
    pub fn update_session(
        &self,
        id: &SessionId,
        durability: Durability,
        change: impl FnOnce(&mut Session),
    ) -> Result<Session> {
        self.write(durability, |tables| tables.update(id, change))
    }

    /// Like [`Self::update_session`], but changes the session's allocation (its runtime's record).
    /// Nothing changes if the session has no runtime.
    pub fn update_allocation(
        &self,
        id: &SessionId,
        durability: Durability,
        change: impl FnOnce(&mut Allocation),
    ) -> Result<Session> {
        self.update_session(id, durability, |session| {
            if let Some(allocation) = session.allocation_mut() {
                change(allocation);
            }
        })
    }

    /// The local output files of a stored run.
    pub fn output(&self, run: &Run) -> Output {
        self.output_of(&run.id)
    }

    pub fn output_of(&self, run_id: &RunId) -> Output {
        Output::new(self.folder.join("runs").join(&**run_id))
    }

    /// Refills the reserve of free pages if it is low. Fails only if the database is locked; after
    /// any other failure the caller's write may still fit.
    fn keep_reserve(&self, open: &mut Open) -> rusqlite::Result<()> {
        let mut failed_at = locked(&self.refill_failed_at);
        let mut kept = Ok(());
        if !std::mem::replace(&mut open.is_prepared, true) {
            kept = reserve::prepare(&open.connection, &self.path);
        }
        let may_refill = failed_at.is_none_or(|at| at.elapsed() > RETRY_REFILL);
        if kept.is_ok() && may_refill && reserve::is_low(&open.connection) {
            kept = reserve::refill(&open.connection, &self.path);
        }
        match kept {
            Ok(()) => {}
            Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                open.is_prepared = false;
                return Err(cause);
            }
            Err(_) => *failed_at = Some(Instant::now()),
        }
        Ok(())
    }

    /// Begins a transaction with `start`, which must take every lock that the transaction will
    /// need. Between retries, the connection is free for this process's other calls.
    fn begin(&self, start: impl Fn(&mut Open) -> rusqlite::Result<()>) -> Result<Transaction<'_>> {
        self.waiters.retry(&self.path, || {
            let _unsuspendable = Unsuspendable::begin();
            let mut slot = locked(&self.connection);
            let open = match slot.take() {
                Some(open) => open,
                None => file::open(&self.folder, &self.path)?,
            };
            let mut transaction = Transaction { open, slot, path: &self.path, _unsuspendable };
            match start(&mut transaction.open) {
                Ok(()) => Ok(transaction),
                Err(cause) => transaction.end(Err(sqlite_error(&self.path, cause))),
            }
        })
    }
}

/// An open transaction. It owns the store's connection, so a panic drops the connection, which
/// rolls the transaction back.
struct Transaction<'a> {
    open: Open,
    slot: MutexGuard<'a, Option<Open>>,
    path: &'a Path,
    _unsuspendable: Unsuspendable,
}

impl Transaction<'_> {
    /// Commits if `work` succeeds.
    fn run<T>(self, work: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        let tables = Tables::new(&self.open.connection, self.path);
        let result = work(&tables).and_then(|value| tables.execute("COMMIT", []).map(|()| value));
        self.end(result)
    }

    /// Rolls back what was not committed, and puts the connection back if it can be used again.
    fn end<T>(mut self, result: Result<T>) -> Result<T> {
        let connection = &self.open.connection;
        let has_ended = connection.is_autocommit() || connection.execute_batch("ROLLBACK").is_ok();
        let error = result.as_ref().err();
        if error.is_some_and(Error::is_disk_full) {
            self.open.is_prepared = false;
        }
        let is_damaged = error.is_some_and(|error| error.code() == Code::StoreUnreadable);
        if has_ended && !is_damaged && !self.open.is_exclusive {
            *self.slot = Some(self.open);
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
        assert_eq!((kept.as_str(), store.is_current()), ("[7,8,2]", true));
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

    /// As on a network file system, where readers and writers shut each other out.
    #[test]
    fn with_a_rollback_journal_no_update_is_lost_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        let first = Store::new(folder.path());
        first.write(Durability::Lazy, |tables| tables.insert(&intent())).unwrap();
        let path = first.path.clone();
        drop(first);
        Connection::open(path).unwrap().pragma_update(None, "journal_mode", "DELETE").unwrap();

        let count_up = || {
            let store = Store::new(folder.path());
            for _ in 0..20 {
                let add = |it: &mut Intent| it.asks += 1;
                store.write(Durability::Lazy, |tables| tables.update("key", add)).unwrap();
                assert_eq!(store.read(|tables| tables.intents()).unwrap().len(), 1);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(count_up);
            }
        });
        let intents = Store::new(folder.path()).read(|tables| tables.intents()).unwrap();
        assert_eq!(intents[0].asks, 81);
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

    /// A database file that is being restored from a copy is first empty, and then incomplete.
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
