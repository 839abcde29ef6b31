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
        // These are the ids that begin with the run's and a hyphen, as `.` is the next character.
        let filter = "WHERE id > ?1 || '-' AND id < ?1 || '.' AND part_of = ?1 ORDER BY rowid";
        let stored: Vec<Run> = self.select_readable(filter, [&*run.id])?;
        let mut exports = run.legacy_exports_as_runs();
        exports.retain(|legacy| stored.iter().all(|it| it.id != legacy.id));
        exports.extend(stored);
        Ok(exports)
    }

    /// Stores those of the transfers that are not stored yet. Unlike other new records they may use
    /// the store's reserve, as a run's state or a stop cannot go on without them.
    pub fn add_transfers(&self, transfers: &[Run]) -> Result<()> {
        for run in transfers {
            let sql = "INSERT INTO runs (id, record) VALUES (?, ?) ON CONFLICT (id) DO NOTHING";
            self.execute(sql, [&*run.id, &*to_json(run)?.to_string()])?;
        }
        Ok(())
    }

    /// Deletes the records of transfers whose output has been pruned. Exports stay, as their run
    /// shows them.
    pub fn delete_pruned_transfers(&self) -> Result<()> {
        let sql = "DELETE FROM runs WHERE session_id = 'transfer' AND pruned_at IS NOT NULL
            AND record ->> '$.transfer.export' IS NULL";
        self.execute(sql, [])
    }

    /// The runs in whose own record an earlier version has left a pending export.
    pub fn runs_with_legacy_exports(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE record ->> '$.exports.open'", [])
    }

    /// Turns pending legacy exports into runs. A list whose exports have all ended is left in
    /// place.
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
