//! Reading and writing records. The queries of one kind of work are beside its records.

use std::path::Path;

use base::{Error, Result};
use rusqlite::{Connection, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::database::{sqlite_error, unreadable};
use crate::{Intent, Run, Session};

/// A new field needs `#[serde(default)]`, so that old records still load.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &'static str;
    fn id(&self) -> &str;
}

pub struct Tables<'a> {
    connection: &'a Connection,
    path: &'a Path,
}

impl<'a> Tables<'a> {
    pub(crate) fn new(connection: &'a Connection, path: &'a Path) -> Self {
        Self { connection, path }
    }

    pub fn get<T: Record>(&self, id: &str) -> Result<Option<T>> {
        Ok(self.select("WHERE id = ?", [id])?.pop())
    }

    pub fn insert<T: Record>(&self, record: &T) -> Result<()> {
        let sql = format!("INSERT INTO {} (id, record) VALUES (?, ?)", T::TABLE);
        self.execute(&sql, [record.id(), &to_json(record)?.to_string()])
    }

    /// Changes a record and returns it as changed.
    pub fn update<T: Record>(&self, id: &str, change: impl FnOnce(&mut T)) -> Result<T> {
        let Some(mut stored) = self.rows::<Value>(T::TABLE, "WHERE id = ?", [id])?.pop() else {
            return Err(unreadable(self.path, format!("record {id} is missing from {}", T::TABLE)));
        };
        let mut record = T::deserialize(&stored).map_err(|cause| unreadable(self.path, cause))?;
        let before = to_json(&record)?;
        change(&mut record);
        let after = to_json(&record)?;
        if after != before {
            overlay(&mut stored, &before, after);
            let sql = format!("UPDATE {} SET record = ? WHERE id = ?", T::TABLE);
            self.execute(&sql, [&stored.to_string(), id])?;
        }
        Ok(record)
    }

    pub fn delete<T: Record>(&self, record: &T) -> Result<()> {
        self.execute(&format!("DELETE FROM {} WHERE id = ?", T::TABLE), [record.id()])
    }

    /// The sessions that have not ended, by name.
    pub fn sessions(&self) -> Result<Vec<Session>> {
        self.select("WHERE tracked ORDER BY name", [])
    }

    /// The sessions that have had this name, newest first. Only the first can be tracked.
    pub fn sessions_named(&self, name: &str, limit: u32) -> Result<Vec<Session>> {
        self.select("WHERE name = ? ORDER BY rowid DESC LIMIT ?", (name, limit))
    }

    /// The session that was last started from this folder.
    pub fn last_session(&self, project: &str) -> Result<Option<Session>> {
        let filter = "WHERE record ->> 'project' = ? ORDER BY rowid DESC LIMIT 1";
        Ok(self.select(filter, [project])?.pop())
    }

    /// This folder's last sessions that a limit ended, newest first.
    pub fn expired_sessions(&self, project: &str, limit: u32) -> Result<Vec<Session>> {
        let filter = "WHERE NOT tracked AND record ->> 'keep' = 'what_fits'
            AND record ->> 'project' = ? ORDER BY record ->> 'ended_at' DESC LIMIT ?";
        self.select(filter, (project, limit))
    }

    pub fn intents(&self) -> Result<Vec<Intent>> {
        self.select("ORDER BY rowid", [])
    }

    pub fn run_by_request(&self, request_id: &str) -> Result<Option<Run>> {
        Ok(self.select("WHERE request_id = ?", [request_id])?.pop())
    }

    /// A session's runs that are unfinished or not yet all home, oldest first.
    pub fn open_runs(&self, session_id: &str) -> Result<Vec<Run>> {
        self.select("WHERE session_id = ? AND NOT complete ORDER BY rowid", [session_id])
    }

    /// A session's runs that have an export pending.
    pub fn exporting_runs(&self, session_id: &str) -> Result<Vec<Run>> {
        self.select("WHERE session_id = ? AND record ->> '$.exports.open'", [session_id])
    }

    /// A session's processes, oldest first.
    pub fn processes(&self, session_id: &str) -> Result<Vec<Run>> {
        let filter = "WHERE session_id = ? AND record ->> 'kind' = 'process' ORDER BY rowid";
        self.select(filter, [session_id])
    }

    pub(crate) fn select<T: Record>(
        &self,
        filter: &'static str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        self.rows(T::TABLE, filter, params)
    }

    fn rows<T: DeserializeOwned>(
        &self,
        table: &'static str,
        filter: &'static str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        let failed = |cause| sqlite_error(self.path, cause);
        let sql = format!("SELECT record FROM {table} {filter}");
        let mut statement = self.connection.prepare_cached(&sql).map_err(failed)?;
        let rows = statement.query_map(params, |row| row.get::<_, String>(0)).map_err(failed)?;
        let parse =
            |text: String| serde_json::from_str(&text).map_err(|e| unreadable(self.path, e));
        rows.map(|row| parse(row.map_err(failed)?)).collect()
    }

    /// For what is not a whole record.
    pub(crate) fn query<T>(
        &self,
        sql: &'static str,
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

fn to_json(record: &impl Serialize) -> Result<Value> {
    serde_json::to_value(record).map_err(Error::internal)
}

/// Applies to `stored` the change from `before` to `after`. Fields in neither
/// were added by a newer worker, and stay.
fn overlay(stored: &mut Value, before: &Value, after: Value) {
    match (stored, before, after) {
        (Value::Object(stored), Value::Object(before), Value::Object(after)) => {
            stored.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
            for (name, value) in after {
                let old = before.get(&name).unwrap_or(&Value::Null);
                if *old != value {
                    overlay(stored.entry(name).or_insert(Value::Null), old, value);
                }
            }
        }
        (stored, _, after) => *stored = after,
    }
}
