//! Queries the store for runs. Nothing here contacts a runtime.

use base::Result;
use model::{Run, RunId, RunKind, SessionId, Status, Streams};
use store::Durability;
pub use store::history::Filter as RunFilter;

use crate::Runs;

impl Runs {
    /// A page of runs, with this project's first. In each group, unfinished runs come first, then
    /// the most recently ended.
    pub fn list(&self, filter: &RunFilter, skip: u32, limit: u32) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.recent_runs(filter, &self.sessions.project, skip, limit))
    }

    pub fn count_by_status(&self, filter: &RunFilter) -> Result<Vec<(Status, u32)>> {
        self.store.read(|tables| tables.count_runs(filter))
    }

    /// The runs that are unfinished or whose output is not all copied, oldest first. A job's
    /// attempts are left out.
    pub fn live(&self) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.live_runs())
    }

    /// A session's runs that are unfinished or whose output is not all copied, oldest first.
    pub fn open_in(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.open_runs(session_id))
    }

    /// A session's processes, oldest first.
    pub fn processes_in(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.processes(session_id))
    }

    /// The last run of each notebook that a session has run.
    pub fn notebooks_in(&self, session_id: &SessionId) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.notebooks_of(session_id))
    }

    /// The last run of the chunked loop with this checkpoint name, in this project or else in any
    /// other.
    pub fn last_of_loop(&self, name: &str) -> Result<Option<Run>> {
        self.store.read(|tables| tables.checkpoint(name, &self.sessions.project))
    }

    /// Gives an unfinished job the summary that its attempts last stored. It reads no journal, so
    /// it is cheap but may be some seconds old.
    pub fn with_stored_summary(&self, mut run: Run) -> Result<Run> {
        if run.job().is_some() && !run.is_complete() {
            run.summary = self.store.read(|tables| tables.stored_summary_of(&run))?;
        }
        Ok(run)
    }

    /// Records that a caller has been given the alerts that `run` has, so they end no later wait.
    pub fn mark_alerts_delivered(&self, run: &Run) -> Result<()> {
        if run.delivered_alerts() == run.alerts.len() {
            return Ok(());
        }
        let mark = |stored: &mut Run| {
            for alert in stored.alerts.iter_mut().take(run.alerts.len()) {
                alert.is_delivered = true;
            }
        };
        self.store.write(Durability::Lazy, |tables| tables.update(&run.id, mark)).map(drop)
    }

    /// Changes where the next read of a process's streams begins, if the caller gives no offset.
    pub fn set_read_position(
        &self,
        id: &RunId,
        change: impl FnOnce(&mut Streams<Option<u64>>),
    ) -> Result<()> {
        let change = |run: &mut Run| {
            if let RunKind::Process { read_to, .. } = &mut run.kind {
                change(read_to);
            }
        };
        self.store.write(Durability::Lazy, |tables| tables.update(id, change)).map(drop)
    }
}
