//! Frees the runtime's copy of a run's output, once the local copy is on disk.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use agent_client::Agent;
use agent_client::operations::FreeJournal;
use base::{Result, locked};
use model::{RunId, SessionId};

use super::Follower;
use super::copy::PAGE_BYTES;

/// When a runtime is short of disk space, a run's copied output is freed once per this many bytes.
const FREE_EVERY_BYTES: u64 = 256 << 10;
const MOST_COPIED_RUNS: usize = 256;

/// Complete runs whose small output files are still on a runtime. The next run that is sent there
/// lists them for deletion, so that short work costs no second round trip.
#[derive(Default)]
pub(crate) struct CopiedRuns(Mutex<VecDeque<CopiedRun>>);

struct CopiedRun {
    session_id: SessionId,
    run_id: RunId,
}

impl CopiedRuns {
    fn add(&self, session_id: SessionId, run_id: RunId) {
        let mut runs = locked(&self.0);
        if runs.len() == MOST_COPIED_RUNS {
            runs.pop_front();
        }
        runs.push_back(CopiedRun { session_id, run_id });
    }

    pub fn take(&self, session_id: &SessionId) -> Vec<RunId> {
        let mut runs = locked(&self.0);
        let (taken, others): (VecDeque<_>, _) =
            runs.drain(..).partition(|run| run.session_id == *session_id);
        *runs = others;
        taken.into_iter().map(|run| run.run_id).collect()
    }
}

impl Follower {
    /// If the runtime is short of disk space, has it free the output that is already copied here.
    pub(super) async fn make_room(&self) -> Result<()> {
        if !self.wants_room.load(Ordering::Relaxed) || self.progress.borrow().run.is_complete() {
            return Ok(());
        }
        let copied = self.output.cursor()?;
        let is_worth_it = copied.total() >= self.freed.load(Ordering::Relaxed) + FREE_EVERY_BYTES;
        if is_worth_it && self.sync().await {
            self.agent()?.call(&FreeJournal { run: self.id.clone(), copied: Some(copied) }).await?;
            self.freed.store(copied.total(), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Flushes a complete run's output to the local disk, and has the runtime delete its copy.
    pub(super) async fn finish_copy(&self, agent: &Agent) {
        let run = self.run();
        if !self.sync().await || run.is_output_cut() || run.state.never_started() {
            return;
        }
        if self.output.cursor().is_ok_and(|copied| copied.total() > PAGE_BYTES) {
            let free = FreeJournal { run: self.id.clone(), copied: None };
            if agent.call(&free).await.is_ok() {
                return;
            }
        }
        self.copied_runs.add(agent.session_id().clone(), run.id);
    }
}
