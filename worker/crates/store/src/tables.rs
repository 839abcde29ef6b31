//! Reads and writes records. Queries about jobs, transfers and notebooks have their own modules.

use std::path::Path;

use base::{Error, Result};
use model::notebook::Pause;
use model::{Intent, Run, Session, SessionId};
use rusqlite::{Connection, Params, Row};
use serde::Serialize;
use serde_json::Value;

use crate::error::{sqlite_error, unreadable};
use crate::overlay::overlay;
use crate::{Record, Unreadable, reserve};

pub struct Tables<'a> {
    connection: &'a Connection,
    path: &'a Path,
}

impl<'a> Tables<'a> {
    pub(crate) fn new(connection: &'a Connection, path: &'a Path) -> Self {
        Self { connection, path }
    }

    pub fn get<T: Record>(&self, id: &T::Id) -> Result<Option<T>> {
        Ok(self.select("WHERE id = ?", [id.as_ref()])?.pop())
    }

    pub fn insert<T: Record>(&self, record: &T) -> Result<()> {
        reserve::check_can_add(self.connection, self.path)?;
        let sql = format!("INSERT INTO {} (id, record) VALUES (?, ?)", T::TABLE);
        self.execute(&sql, [record.id().as_ref(), &to_json(record)?.to_string()])
    }

    /// Changes a record and returns it as changed.
    pub fn update<T: Record>(&self, id: &T::Id, change: impl FnOnce(&mut T)) -> Result<T> {
        let id = id.as_ref();
        let sql = format!("SELECT record FROM {} WHERE id = ?", T::TABLE);
        let Some(text) = self.query(&sql, [id], |row| row.get::<_, String>(0))?.pop() else {
            return Err(unreadable(self.path, format!("record {id} is missing from {}", T::TABLE)));
        };
        let mut stored: Value = serde_json::from_str(&text).unwrap_or_default();
        let Ok(mut record) = T::deserialize(&stored) else {
            return Err(Unreadable { table: T::TABLE, id: id.to_owned(), record: stored }.error());
        };
        let before = to_json(&record)?;
        change(&mut record);
        let after = to_json(&record)?;
        if after != before {
            overlay(&mut stored, &before, after.clone());
            // The stored JSON may hold a leftover field that the old state ignored but the new
            // state would read. A second overlay clears it.
            if let Ok(reread) = T::deserialize(&stored) {
                overlay(&mut stored, &to_json(&reread)?, after);
            }
            let sql = format!("UPDATE {} SET record = ? WHERE id = ?", T::TABLE);
            self.execute(&sql, [&stored.to_string(), id])?;
        }
        Ok(record)
    }

    pub fn delete<T: Record>(&self, record: &T) -> Result<()> {
        self.execute(&format!("DELETE FROM {} WHERE id = ?", T::TABLE), [record.id().as_ref()])
    }

    /// The sessions that have not ended, by name.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        self.select_readable("WHERE tracked ORDER BY name", [])
    }

    /// The sessions that have had this name, newest first. All but the first have ended.
    pub fn sessions_named(&self, name: &str, limit: u32) -> Result<Vec<Session>> {
        let rows = self.rows("WHERE name = ? ORDER BY rowid DESC LIMIT ?", (name, limit))?;
        // If the newest record is unreadable, do not return an older session in its place.
        if let Some(Err(newest)) = rows.first()
            && newest.record["phase"] != "ended"
        {
            return Err(newest.error());
        }
        Ok(rows.into_iter().flatten().collect())
    }

    /// The session that was last started from the folder `project`.
    pub fn last_session(&self, project: &str) -> Result<Option<Session>> {
        let filter = "WHERE record ->> 'project' = ? ORDER BY rowid DESC LIMIT 1";
        Ok(self.select_readable(filter, [project])?.pop())
    }

    /// The sessions of the folder `project` that were stopped automatically by a limit, newest
    /// first.
    pub fn expired_sessions(&self, project: &str, limit: u32) -> Result<Vec<Session>> {
        let filter = "WHERE NOT tracked AND record ->> 'keep' = 'what_fits'
            AND record ->> 'project' = ? ORDER BY record ->> 'ended_at' DESC LIMIT ?";
        self.select(filter, (project, limit))
    }

    pub fn intents(&self) -> Result<Vec<Intent>> {
        self.select_readable("ORDER BY rowid", [])
    }

    pub fn run_by_request(&self, request_id: &str) -> Result<Option<Run>> {
        Ok(self.select("WHERE request_id = ?", [request_id])?.pop())
    }

    /// A session's runs that are unfinished or whose output is still being copied here, oldest
    /// first.
    pub fn open_runs(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        self.select_readable(
            "WHERE session_id = ? AND NOT complete ORDER BY rowid",
            [&**session_id],
        )
    }

    /// A session's processes, oldest first.
    pub fn processes(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        let filter = "WHERE session_id = ? AND record ->> 'kind' = 'process' ORDER BY rowid";
        self.list_runs(filter, [&**session_id])
    }

    /// The records that this version cannot parse, leaving out finished sessions and runs.
    pub fn unreadable(&self) -> Result<Vec<Unreadable>> {
        // The indexes are named because SQLite may otherwise read every run that was ever stored.
        let open_runs = "WHERE rowid IN (
            SELECT rowid FROM runs INDEXED BY open_runs WHERE NOT complete
            UNION ALL SELECT rowid FROM runs INDEXED BY exporting_runs
                WHERE record ->> '$.exports.open'
            UNION ALL SELECT rowid FROM runs INDEXED BY unsaved_notebooks
                WHERE record ->> '$.notebook.unsaved')";
        let mut found = self.unreadable_among::<Session>("WHERE tracked")?;
        found.extend(self.unreadable_among::<Intent>("")?);
        found.extend(self.unreadable_among::<Run>(open_runs)?);
        found.extend(self.unreadable_among::<Pause>("")?);
        Ok(found)
    }

    fn unreadable_among<T: Record>(&self, filter: &'static str) -> Result<Vec<Unreadable>> {
        Ok(self.rows::<T>(filter, [])?.into_iter().filter_map(Result::err).collect())
    }

    /// Selects records, and fails if any is unreadable. Use it to look up one record, where
    /// treating an unreadable record as absent would give a wrong answer.
    pub(crate) fn select<T: Record>(
        &self,
        filter: &'static str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        self.rows(filter, params)?.into_iter().map(|row| row.map_err(|it| it.error())).collect()
    }

    /// Selects records, leaving out the unreadable ones, which [`Self::unreadable`] lists.
    pub(crate) fn select_readable<T: Record>(
        &self,
        filter: &'static str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        Ok(self.rows(filter, params)?.into_iter().flatten().collect())
    }

    /// Selects runs for display, with a placeholder for each run whose record is unreadable.
    pub(crate) fn list_runs(&self, filter: &'static str, params: impl Params) -> Result<Vec<Run>> {
        self.rows(filter, params)?.into_iter().map(|row| row.or_else(|it| it.as_run())).collect()
    }

    pub(crate) fn rows<T: Record>(
        &self,
        filter: &'static str,
        params: impl Params,
    ) -> Result<Vec<Result<T, Unreadable>>> {
        let sql = format!("SELECT id, record FROM {} {filter}", T::TABLE);
        self.query(&sql, params, |row| {
            let text = row.get_ref(1)?.as_bytes().unwrap_or_default();
            if let Ok(record) = serde_json::from_slice(text) {
                return Ok(Ok(record));
            }
            let record = serde_json::from_slice(text).unwrap_or_default();
            Ok(Err(Unreadable { table: T::TABLE, id: row.get(0)?, record }))
        })
    }

    /// Runs a query whose rows are not whole records.
    pub(crate) fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.connection.prepare_cached(sql);
        let rows = statement.and_then(|mut statement| statement.query_map(params, read)?.collect());
        rows.map_err(|cause| sqlite_error(self.path, cause))
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        let done = self.connection.prepare_cached(sql).and_then(|mut sql| sql.execute(params));
        done.map(drop).map_err(|cause| sqlite_error(self.path, cause))
    }
}

pub(crate) fn to_json(record: &impl Serialize) -> Result<Value> {
    serde_json::to_value(record).map_err(Error::internal)
}
