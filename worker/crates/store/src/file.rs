//! Creates and opens the database file, and never makes a damaged one worse.
//!
//! The newest records are in the write-ahead log beside the database. By default, SQLite deletes
//! that log if the database file is empty, and merges it into a file that is garbled or only half
//! restored.

use std::path::Path;
use std::time::Duration;

use base::lock::FileLock;
use base::{Error, Result, files};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};
use url::Url;

use crate::error::{locked_error, sqlite_error, unreadable};
use crate::{reserve, schema};

/// The size of the prepared-statement cache: enough for the queries that a busy worker repeats,
/// plus the statements that begin and end a transaction.
const CACHED_STATEMENTS: usize = 24;
const WRITING: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// An open connection that has successfully read the database file.
pub(crate) struct Open {
    pub connection: Connection,
    /// The connection locks out all others, so it must be dropped after each use.
    pub is_exclusive: bool,
    /// `reserve::prepare` has readied the connection for writing.
    pub is_prepared: bool,
}

/// Connects, after creating or migrating the file if need be.
pub(crate) fn open(folder: &Path, path: &Path) -> Result<Open> {
    files::create_private_folder(folder)?;
    if !exists(path)? {
        create(folder, path)?;
    }
    let failed = |cause| sqlite_error(path, cause);
    let mut open = connect(path)?;
    if schema::version(&open.connection).map_err(failed)? < schema::CURRENT {
        schema::migrate(&mut open.connection).map_err(failed)?;
    }
    Ok(open)
}

/// An empty in-memory database, which is read when the disk is too full to create the real one.
pub(crate) fn empty() -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_in_memory()?;
    schema::migrate(&mut connection)?;
    Ok(connection)
}

/// Whether the database's schema is current, so that opening it needs no migration.
pub(crate) fn is_current(path: &Path) -> Result<bool> {
    let version = schema::version(&connect(path)?.connection);
    Ok(version.map_err(|cause| sqlite_error(path, cause))? >= schema::CURRENT)
}

/// Connects to an existing database. Dropping the connection does not merge the write-ahead log
/// into the database, in case that is damaged.
pub(crate) fn connect(path: &Path) -> Result<Open> {
    check_header(path)?;
    // Connections share an index of the write-ahead log, in a file that the first connection
    // creates. On a full disk that fails, so each takes the database exclusively, with an index in
    // memory.
    let connected = match connect_once(path, false) {
        Err(cause) if lacks_shared_index(&cause) => connect_once(path, true),
        other => other,
    };
    connected.map_err(|cause| sqlite_error(path, cause))
}

fn connect_once(path: &Path, is_exclusive: bool) -> rusqlite::Result<Open> {
    let connection = Connection::open_with_flags(path, WRITING)?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // SQLite must never wait for a lock: the `waiting` module retries instead, with no lock held.
    connection.busy_timeout(Duration::ZERO)?;
    if is_exclusive {
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    reserve::keep_log(&connection)?;
    schema::version(&connection)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(Open { connection, is_exclusive, is_prepared: false })
}

fn lacks_shared_index(cause: &rusqlite::Error) -> bool {
    let codes = [ffi::SQLITE_IOERR_SHMSIZE, ffi::SQLITE_IOERR_SHMOPEN, ffi::SQLITE_CANTOPEN];
    cause.sqlite_error().is_some_and(|error| codes.contains(&error.extended_code.get()))
}

/// Closes a connection that has seen no damage. The last connection to close merges the write-ahead
/// log into the database.
pub(crate) fn close(connection: Connection) {
    let _ = connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
}

/// Fails if the database file, read without its write-ahead log, is empty or not a database. SQLite
/// does the reading, since closing a descriptor of our own would drop the locks of this process's
/// other connections.
fn check_header(path: &Path) -> Result<()> {
    let Ok(url) = Url::from_file_path(path) else { return Ok(()) };
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let alone = Connection::open_with_flags(format!("{url}?immutable=1"), flags);
    match alone.and_then(|connection| schema::version(&connection)) {
        // A new database gets its schema before it is renamed into place, so this one lost its
        // content.
        Ok(0) => Err(unreadable(path, "it is empty, or not ours")),
        Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(unreadable(path, cause))
        }
        // Ignore other errors: this read takes no lock, so a concurrent write can cause them.
        _ => Ok(()),
    }
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(|cause| Error::io("read", path, cause))
}

fn create(folder: &Path, path: &Path) -> Result<()> {
    let failed = |cause| Error::io("create", path, cause);
    let Some(_turn) = FileLock::try_exclusive(&folder.join("locks").join("store"))? else {
        return Err(locked_error(path, "the process that is creating it"));
    };
    if exists(path)? {
        return Ok(());
    }
    let stage = tempfile::NamedTempFile::new_in(folder).map_err(failed)?.into_temp_path();
    let fill = || {
        let mut connection = Connection::open_with_flags(&stage, WRITING)?;
        schema::migrate(&mut connection)?;
        // A write-ahead log needs shared memory, which a network file system lacks.
        let mode = if is_on_network(folder) { "DELETE" } else { "WAL" };
        connection.pragma_update(None, "journal_mode", mode)
    };
    fill().map_err(|cause| sqlite_error(path, cause))?;
    set_logs_aside(path)?;
    stage.persist_noclobber(path).map_err(|lost| failed(lost.error))
}

/// Renames the log files of a database that was moved away, or SQLite would apply them to the new
/// database.
fn set_logs_aside(path: &Path) -> Result<()> {
    for kind in ["wal", "shm", "journal"] {
        let left = path.with_extension(format!("sqlite3-{kind}"));
        if exists(&left)? {
            let aside = left.with_added_extension("old");
            files::rename(&left, &aside).map_err(|cause| Error::io("move", &left, cause))?;
        }
    }
    Ok(())
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn is_on_network(folder: &Path) -> bool {
    use std::os::unix::ffi::OsStrExt;

    let Ok(name) = std::ffi::CString::new(folder.as_os_str().as_bytes()) else { return false };
    // SAFETY: `statfs` is plain data, and both pointers are valid for the call.
    let found = unsafe {
        let mut found: libc::statfs = std::mem::zeroed();
        (libc::statfs(name.as_ptr(), &mut found) == 0).then_some(found)
    };
    #[cfg(target_os = "macos")]
    return found.is_some_and(|found| found.f_flags & libc::MNT_LOCAL as u32 == 0);
    #[cfg(target_os = "linux")]
    {
        const NETWORK_TYPES: [u32; 11] = [
            0x0000_6969, // NFS
            0xFF53_4D42, // CIFS
            0xFE53_4D42, // SMB 2
            0x0BD0_0BD0, // Lustre
            0x4750_4653, // GPFS
            0x1983_0326, // BeeGFS
            0x00C3_6400, // Ceph
            0x5346_414F, // AFS
            0xAAD7_AAEA, // PanFS
            0x0102_1997, // 9P
            0x6573_5546, // FUSE
        ];
        found.is_some_and(|found| NETWORK_TYPES.contains(&(found.f_type as u32)))
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn is_on_network(folder: &Path) -> bool {
    use std::path::{Component, Prefix};

    let real = folder.canonicalize().unwrap_or_default();
    matches!(real.components().next(), Some(Component::Prefix(prefix))
        if matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)))
}
