//! The queries about transfers.

use base::Result;
use model::{Run, SessionId};

use crate::Tables;
use crate::tables::to_json;

impl Tables<'_> {
    /// The transfers that have not ended, oldest first.
    pub fn open_transfers(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE session_id = 'transfer' AND NOT complete ORDER BY rowid", [])
    }

    pub fn open_transfers_of(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        let mut runs = self.open_transfers()?;
        runs.retain(|run| run.transfer().is_some_and(|it| it.session_id == *session_id));
        Ok(runs)
    }

    /// A run's exports, oldest first.
    pub fn exports_of(&self, run: &Run) -> Result<Vec<Run>> {
        // An export's id is its run's id, a hyphen and a suffix. `.` sorts right after `-`.
        let filter = "WHERE id > ?1 || '-' AND id < ?1 || '.' AND part_of = ?1 ORDER BY rowid";
        let stored: Vec<Run> = self.select_readable(filter, [&*run.id])?;
        let mut exports = run.legacy_exports_as_runs();
        exports.retain(|legacy| stored.iter().all(|it| it.id != legacy.id));
        exports.extend(stored);
        Ok(exports)
    }

    /// Inserts each transfer that is not stored yet. Unlike other new records, these may use the
    /// spare pages kept for a full disk, as updating a run or stopping a session depends on them.
    pub fn add_transfers(&self, transfers: &[Run]) -> Result<()> {
        for run in transfers {
            let sql = "INSERT INTO runs (id, record) VALUES (?, ?) ON CONFLICT (id) DO NOTHING";
            self.execute(sql, [&*run.id, &*to_json(run)?.to_string()])?;
        }
        Ok(())
    }

    /// Deletes the records of transfers whose output has been pruned. Exports are kept, as they are
    /// shown with their parent run.
    pub fn delete_pruned_transfers(&self) -> Result<()> {
        let sql = "DELETE FROM runs WHERE session_id = 'transfer' AND pruned_at IS NOT NULL
            AND record ->> '$.transfer.export' IS NULL";
        self.execute(sql, [])
    }

    /// The runs with a pending legacy export: earlier versions listed exports inside the run's
    /// record.
    pub fn runs_with_legacy_exports(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE record ->> '$.exports.open'", [])
    }

    /// Converts the exports that earlier versions listed inside a run's record into runs of their
    /// own. A list with no pending export is left in place.
    pub fn migrate_legacy_exports(&self) -> Result<()> {
        for run in self.runs_with_legacy_exports()? {
            self.add_transfers(&run.legacy_exports_as_runs())?;
            self.update(&run.id, |run: &mut Run| {
                if let Some(execution) = run.execution_mut() {
                    execution.legacy_exports = None;
                }
            })?;
        }
        Ok(())
    }
}
