//! The database schema and its migrations.
//!
//! A row is an id and a JSON record. The columns that queries need are derived
//! from the record, so the two cannot disagree.

use rusqlite::{Connection, TransactionBehavior};

/// The schema's migrations. Only append steps, and let each step only add to the schema, so that an
/// older worker can still use the database.
const MIGRATIONS: &[&str] = &[
    "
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
",
    "
    -- The rule of `Run::next_notice`. It is derived here, as an older worker may end the run.
    -- The first test keeps one damaged record from failing this migration, and with it the store.
    ALTER TABLE runs ADD COLUMN owes_notice INTEGER AS (CASE
        WHEN instr(record, '\"notices\"') AND json_valid(record) THEN
        json_array_length(record, '$.alerts') > record ->> '$.notices.alerts_done'
        OR complete AND max(0, last_active - ifnull(record ->> '$.state.started_at', last_active))
            >= record ->> '$.notices.end_after_milliseconds'
    END) VIRTUAL;
    CREATE INDEX runs_owing_notices ON runs (id) WHERE owes_notice;
",
];

pub(crate) const CURRENT: usize = MIGRATIONS.len();

pub(crate) fn version(connection: &Connection) -> rusqlite::Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

pub(crate) fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = version(&transaction)?;
    for (index, step) in MIGRATIONS.iter().enumerate().skip(done) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", index as u32 + 1)?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_record_fails_no_migration() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let released = Connection::open(&path).unwrap();
        released.execute_batch(MIGRATIONS[0]).unwrap();
        let insert = "PRAGMA user_version = 1; INSERT INTO runs VALUES ('a', '{\"notices\": 77}')";
        released.execute_batch(insert).unwrap();
        drop(released);
        let mut bytes = std::fs::read(&path).unwrap();
        let at = bytes.windows(3).position(|it| it == b"77}").unwrap();
        bytes[at] = b'?';
        std::fs::write(&path, bytes).unwrap();

        let mut connection = Connection::open(&path).unwrap();
        migrate(&mut connection).unwrap();
        assert_eq!(version(&connection).unwrap(), CURRENT);
    }
}
