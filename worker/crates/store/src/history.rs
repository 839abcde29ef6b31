//! Queries over past runs. The queries that count or sort runs read only an index.

use base::Result;
use base::time::Timestamp;
use model::{Run, RunId, SessionId, Status};
use serde::Deserialize;
use serde_json::Value;

use crate::Tables;

/// Which runs to list. Transfers and the parts of a job are never listed.
#[derive(Default)]
pub struct Filter<'a> {
    pub session: Option<&'a str>,
    pub status: Option<Status>,
    /// Only runs that had not ended by this time.
    pub since: Option<Timestamp>,
}

/// The SQL that selects the runs matching a [`Filter`], whose fields are parameters 1 to 3.
macro_rules! filtered {
    () => {
        "FROM runs INDEXED BY listed_runs WHERE part_of IS NULL
            AND (?1 IS NULL OR session = ?1) AND (?2 IS NULL OR status = ?2) AND last_active >= ?3"
    };
}

impl Filter<'_> {
    fn parameters(&self) -> (Option<&str>, Option<String>, i64) {
        let status = self.status.map(|status| status.to_string());
        (self.session, status, self.since.map_or(i64::MIN, |since| since.as_millisecond()))
    }
}

/// A run whose output may be deleted.
pub struct Prunable {
    pub id: RunId,
    /// When the run ended, in milliseconds since the epoch.
    pub ended_at: i64,
    /// The id of the parent run. For a sync it is a session's id, which matches no run.
    pub part_of: Option<RunId>,
    pub is_transfer: bool,
}

/// The SQL that selects complete runs whose output no unsaved notebook or unfinished job needs.
macro_rules! prunable {
    () => {
        "FROM runs WHERE complete AND pruned_at IS NULL
            AND id NOT IN (SELECT id FROM runs WHERE record ->> '$.notebook.unsaved')
            AND NOT EXISTS (SELECT 1 FROM runs job WHERE job.id = runs.part_of AND NOT job.complete)"
    };
}

impl Tables<'_> {
    /// A page of runs, with those of `project` first. Within each group, unfinished runs come
    /// first, then the most recently ended.
    pub fn recent_runs(
        &self,
        filter: &Filter,
        project: &str,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<Run>> {
        let (session, status, since) = filter.parameters();
        let page = concat!(
            "WHERE rowid IN (SELECT rowid ",
            filtered!(),
            " ORDER BY project != ?4, last_active DESC, rowid DESC LIMIT ?5 OFFSET ?6)
            ORDER BY project != ?4, last_active DESC, rowid DESC"
        );
        self.list_runs(page, (session, status, since, project, limit, skip))
    }

    pub fn count_runs(&self, filter: &Filter) -> Result<Vec<(Status, u32)>> {
        let counts = concat!("SELECT status, count(*) ", filtered!(), " GROUP BY status");
        self.query(counts, filter.parameters(), |row| {
            let status = Status::deserialize(Value::String(row.get(0)?));
            Ok((status.unwrap_or(Status::Unknown), row.get(1)?))
        })
    }

    /// The runs that are unfinished or whose output is still being copied here, oldest first.
    /// Transfers and the parts of a job are left out.
    pub fn live_runs(&self) -> Result<Vec<Run>> {
        let live = "INDEXED BY open_runs WHERE NOT complete AND part_of IS NULL ORDER BY rowid";
        self.list_runs(live, [])
    }

    /// The runs with an alert or an end that is still to be posted.
    pub fn runs_owing_notices(&self) -> Result<Vec<Run>> {
        let mut runs: Vec<Run> =
            self.select_readable("INDEXED BY runs_owing_notices WHERE owes_notice", [])?;
        runs.retain(|run| run.next_notice().is_some());
        Ok(runs)
    }

    /// The last run of each notebook that a session has run.
    pub fn notebooks_of(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        let last = "WHERE rowid IN (SELECT max(rowid) FROM runs WHERE session_id = ?
            AND record ->> '$.notebook.path' IS NOT NULL GROUP BY record ->> '$.notebook.path')";
        self.select_readable(last, [&**session_id])
    }

    /// The runs whose output may be deleted, newest first.
    pub fn prunable_runs(&self) -> Result<Vec<Prunable>> {
        let all = concat!(
            "SELECT id, last_active, part_of, session_id IS 'transfer' ",
            prunable!(),
            " ORDER BY last_active DESC"
        );
        self.query(all, [], |row| {
            let (id, part_of): (String, Option<String>) = (row.get(0)?, row.get(2)?);
            Ok(Prunable {
                id: id.into(),
                ended_at: row.get(1)?,
                part_of: part_of.map(RunId::from),
                is_transfer: row.get(3)?,
            })
        })
    }

    /// Marks a run's output as pruned, unless a notebook or job now needs it. Returns whether the
    /// run was marked.
    pub fn mark_pruned(&self, id: &RunId, at: Timestamp) -> Result<bool> {
        let still = concat!("SELECT 1 ", prunable!(), " AND id = ?");
        let is_prunable = !self.query(still, [&**id], |_| Ok(()))?.is_empty()
            && !self.select_readable::<Run>("WHERE id = ?", [&**id])?.is_empty();
        if is_prunable {
            self.update(id, |run: &mut Run| {
                if let Some(completion) = &mut run.completion {
                    completion.pruned_at = Some(at);
                }
            })?;
        }
        Ok(is_prunable)
    }

    /// The ids of the runs that were marked as pruned in the same second as the latest one. The
    /// times are text, which sorts correctly only to the second: `05.7Z` comes after `05.75Z`.
    pub fn last_pruned(&self) -> Result<Vec<RunId>> {
        let last = "SELECT id FROM runs WHERE pruned_at >=
            (SELECT substr(max(pruned_at), 1, 19) FROM runs WHERE pruned_at IS NOT NULL)";
        self.query(last, [], |row| row.get::<_, String>(0).map(RunId::from))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Durability, Store};

    #[test]
    fn output_that_something_waits_for_is_not_prunable_and_a_job_is_counted_once() {
        let folder = tempfile::tempdir().unwrap();
        let checked = Store::new(folder.path()).write(Durability::Lazy, |tables| {
            for (ended_at, (id, mut record)) in [
                ("old", json!({"complete": true})),
                ("live", json!({"complete": false})),
                ("unsaved", json!({"complete": true, "notebook": {"unsaved": true}})),
                ("saved", json!({"complete": true, "notebook": {"unsaved": false}})),
                ("given up", json!({"complete": true, "notebook": {"failures": 8}})),
                ("of live", json!({"complete": true, "part_of": "live"})),
                ("of old", json!({"complete": true, "part_of": "old"})),
                ("pruned", json!({"complete": true, "pruned_at": "2030-01-01T00:00:05.7Z"})),
                ("last", json!({"complete": true, "pruned_at": "2030-01-01T00:00:05.75Z"})),
                ("before", json!({"complete": true, "pruned_at": "2030-01-01T00:00:04Z"})),
            ]
            .into_iter()
            .enumerate()
            {
                record["state"] = json!({"status": "failed", "ended_at": ended_at});
                tables.execute("INSERT INTO runs VALUES (?, ?)", [id, &record.to_string()])?;
            }
            let prunable = tables.prunable_runs()?.into_iter().map(|run| run.id.to_string());
            assert_eq!(Vec::from_iter(prunable), ["of old", "given up", "saved", "old"]);
            assert!(!tables.mark_pruned(&"of live".into(), base::time::now())?);
            assert_eq!(tables.last_pruned()?, ["last", "pruned"].map(RunId::from));
            assert_eq!(tables.count_runs(&Filter::default())?, [(Status::Failed, 8)]);
            Ok(())
        });
        checked.unwrap();
    }
}
