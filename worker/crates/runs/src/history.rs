//! Finds stored runs for those who list them. Nothing here asks a runtime.

use base::Result;
use model::{Run, RunId, RunKind, SessionId, Status, Streams};
use store::Durability;
pub use store::history::Filter as RunFilter;

use crate::Runs;

impl Runs {
    /// A page of runs: this project's before all others, and within each the unfinished ones, then
    /// those that ended last.
    pub fn list(&self, filter: &RunFilter, skip: u32, limit: u32) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.recent_runs(filter, &self.sessions.project, skip, limit))
    }

    pub fn count_by_status(&self, filter: &RunFilter) -> Result<Vec<(Status, u32)>> {
        self.store.read(|tables| tables.count_runs(filter))
    }

    /// The runs that are unfinished or not yet all home, oldest first. A job's attempts are left out.
    pub fn live(&self) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.live_runs())
    }

    /// A session's runs that are unfinished or not yet all home, oldest first.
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

    /// The last run of the chunked loop with this checkpoint name: this project's or, failing that,
    /// another's.
    pub fn last_of_loop(&self, name: &str) -> Result<Option<Run>> {
        self.store.read(|tables| tables.checkpoint(name, &self.sessions.project))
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
