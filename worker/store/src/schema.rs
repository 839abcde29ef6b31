//! Creates, opens and migrates the database file.
//!
//! A row is an id and a JSON record. The columns that queries need are derived
//! from the record, so the two cannot disagree.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

/// Append only, and let each step only add, so that an older worker can go on.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        name TEXT AS (record ->> 'name') STORED,
        tracked INTEGER AS (record ->> 'phase' != 'ended') STORED
    );
    CREATE UNIQUE INDEX tracked_sessions ON sessions (name) WHERE tracked;
    CREATE INDEX sessions_by_name ON sessions (name);

    CREATE TABLE intents (id TEXT PRIMARY KEY, record TEXT NOT NULL);

    CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        session_id TEXT AS (record ->> 'session_id') STORED,
        request_id TEXT AS (record ->> 'request_id') STORED,
        project TEXT AS (record ->> 'project') STORED,
        complete INTEGER AS (record ->> 'complete') STORED,
        session TEXT AS (record ->> 'session') STORED,
        status TEXT AS (record ->> '$.state.status') STORED,
        -- When it ended, in milliseconds; until then, later than any time.
        last_active INTEGER AS (ifnull(record ->> '$.state.ended_at', 1 << 62)) STORED,
        part_of TEXT AS (record ->> 'part_of') STORED,
        pruned_at TEXT AS (record ->> 'pruned_at') STORED
    );
    CREATE UNIQUE INDEX runs_by_request ON runs (request_id);
    CREATE INDEX runs_by_session ON runs (session_id);
    CREATE INDEX listed_runs ON runs (status, last_active DESC, project, session)
        WHERE part_of IS NULL;
    CREATE INDEX pruned_runs ON runs (pruned_at) WHERE pruned_at IS NOT NULL;
    CREATE INDEX open_runs ON runs (session_id) WHERE NOT complete;
    CREATE INDEX exporting_runs ON runs (session_id) WHERE record ->> '$.exports.open';
    CREATE INDEX unsaved_notebooks ON runs (session_id) WHERE record ->> '$.notebook.unsaved';
    CREATE INDEX runs_by_notebook ON runs (record ->> '$.notebook.path')
        WHERE record ->> '$.notebook.path' IS NOT NULL;
    CREATE INDEX runs_by_checkpoint ON runs (record ->> '$.chunked.name')
        WHERE record ->> '$.chunked.name' IS NOT NULL;

    CREATE TABLE pauses (id TEXT PRIMARY KEY, record TEXT NOT NULL);
"];

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) enum Problem {
    Sqlite(rusqlite::Error),
    Io(std::io::Error),
    Blank,
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

pub(crate) fn open(folder: &Path, path: &Path) -> Result<Connection, Problem> {
    if !path.try_exists()? {
        create(folder, path)?;
    }
    let mut connection = connect(path)?;
    match version(&connection)? {
        // We never publish a file without a schema, so this one has lost its content.
        0 => return Err(Problem::Blank),
        version if version < MIGRATIONS.len() => migrate(&mut connection)?,
        _ => {}
    }
    Ok(connection)
}

/// Whether the file can be opened without changing it.
pub(crate) fn is_current(path: &Path) -> bool {
    connect(path).and_then(|connection| version(&connection)).is_ok_and(|v| v >= MIGRATIONS.len())
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

fn create(folder: &Path, path: &Path) -> Result<(), Problem> {
    let stage = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let mut connection = connect(&stage)?;
    migrate(&mut connection)?;
    // A write-ahead log needs shared memory, which a network file system lacks.
    let mode = if is_on_network(folder) { "DELETE" } else { "WAL" };
    connection.pragma_update(None, "journal_mode", mode)?;
    drop(connection);
    match stage.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(lost.error.into())
        }
        _ => Ok(()),
    }
}

fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = version(&transaction)?;
    for (index, step) in MIGRATIONS.iter().enumerate().skip(done) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", index as u32 + 1)?;
    }
    transaction.commit()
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
