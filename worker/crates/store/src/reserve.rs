//! Disk space that the store claims in advance, so that stopping a session can be recorded on a
//! full disk.
//!
//! Deleting a spare file when the disk fills would not work, since whatever filled the disk takes
//! the space at once. So SQLite's own files are made larger than needed, and are overwritten in
//! place: the database has free pages to grow into, and its log is never deleted or shortened.

use std::io::ErrorKind;
use std::path::Path;

use base::{Error, Result, files};
use rusqlite::Connection;

/// The space kept in SQLite's log file, and again in the database's free pages.
const RESERVE_BYTES: u64 = 2 << 20;
const PAGE_BYTES: u64 = 4096;
/// SQLite checkpoints at this many pages, and then reuses its log from the start, so only about
/// half of the log's reserved space is normally used.
const CHECKPOINT_PAGES: u32 = (RESERVE_BYTES / PAGE_BYTES / 2) as u32;
/// With fewer free pages, the reserve is refilled. If that cannot be done, no record is added.
const FEWEST_FREE_PAGES: u32 = CHECKPOINT_PAGES;

/// Stops a new connection from deleting the write-ahead log on close. Call it before the first
/// read.
pub(crate) fn keep_log(connection: &Connection) -> rusqlite::Result<()> {
    let mut keep: std::ffi::c_int = 1;
    // SAFETY: the connection is open, the name ends in NUL, and this control takes an `int`.
    unsafe {
        let (control, argument) = (rusqlite::ffi::SQLITE_FCNTL_PERSIST_WAL, (&raw mut keep).cast());
        rusqlite::ffi::sqlite3_file_control(
            connection.handle(),
            c"main".as_ptr(),
            control,
            argument,
        );
    }
    connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES)?;
    // Keep temporary data in memory, as the temporary folder may be on the same full disk.
    connection.pragma_update(None, "temp_store", "MEMORY")
}

/// Prepares a connection for its first write, and again after a write has found the disk full.
pub(crate) fn prepare(connection: &Connection, path: &Path) -> rusqlite::Result<()> {
    let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
    let log = if mode == "wal" {
        // A new process cannot tell how much of the write-ahead log is already in the database.
        // Without a checkpoint, processes that write once and exit would grow the log for ever.
        checkpoint(connection)?;
        path.with_extension("sqlite3-wal")
    } else {
        connection.pragma_update(None, "journal_mode", "PERSIST")?;
        path.with_extension("sqlite3-journal")
    };
    // Regrow the log if an older worker, or another program that opened the database, deleted it.
    if !log.metadata().is_ok_and(|found| found.len() >= RESERVE_BYTES) {
        refill(connection, path)?;
    }
    Ok(())
}

pub(crate) fn is_low(connection: &Connection) -> bool {
    let statement = connection.prepare_cached("PRAGMA freelist_count");
    let free = statement.and_then(|mut it| it.query_row([], |row| row.get::<_, u32>(0)));
    free.is_ok_and(|pages| pages < FEWEST_FREE_PAGES)
}

/// Writes a large row and deletes it, which leaves that much spare space in the database and its
/// log.
pub(crate) fn refill(connection: &Connection, path: &Path) -> rusqlite::Result<()> {
    let empty = || connection.execute_batch("DROP TABLE IF EXISTS reserve");
    if !can_refill(path) {
        // An interrupted refill may have left its large row behind, so free those pages.
        return empty();
    }
    let fill = || {
        connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS reserve AS SELECT zeroblob({RESERVE_BYTES}) AS bytes"
        ))?;
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        if mode == "wal" {
            return Ok(());
        }
        // A rollback journal grows only when existing pages are overwritten, so overwrite the row.
        connection.execute_batch("UPDATE reserve SET bytes = randomblob(length(bytes))")
    };
    let filled = fill();
    empty()?;
    filled.and_then(|()| checkpoint(connection))
}

/// Refuses a new record if spare pages are low and the disk is too full to add more. The remaining
/// pages are needed to record that existing work has stopped.
pub(crate) fn check_can_add(connection: &Connection, path: &Path) -> Result<()> {
    if is_low(connection) && !can_refill(path) {
        return Err(Error::io("add to", path, ErrorKind::StorageFull.into()));
    }
    Ok(())
}

fn can_refill(path: &Path) -> bool {
    files::free_bytes(path).is_none_or(|free| free > 2 * RESERVE_BYTES + RESERVE_BYTES / 4)
}

fn checkpoint(connection: &Connection) -> rusqlite::Result<()> {
    connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))
}
