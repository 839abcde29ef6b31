//! Brings the records of jobs up to date for a command that is about to show them.
//!
//! Only the process that runs a job's background task changes its record. After a reboot no process
//! does, so the record says `running` however long ago the program ended.

use std::sync::Arc;
use std::time::Duration;

use base::Result;
use futures_util::future::join_all;
use model::job::Stage;
use model::{Run, RunId, SessionId};
use runs::{Pace, Watch};
use scheduler::{Role, TaskRunner};
use store::Store;
use tokio::time::timeout;

use crate::Jobs;

const ASK_WITHIN: Duration = Duration::from_secs(15);
/// Long enough to save small results and release the runtime. A job with larger results is then
/// shown as saving.
const FINISH_WITHIN: Duration = Duration::from_secs(15);

impl Jobs {
    /// Updates the records of open jobs. Returns the ids of those still recorded as running
    /// although their program has ended.
    pub async fn catch_up_with_jobs(self: &Arc<Self>) -> Result<Vec<RunId>> {
        let store = &self.store;
        let jobs = store.read(|tables| tables.open_jobs())?;
        let mut watches = Vec::new();
        for session_id in jobs.iter().filter_map(running_on) {
            let open = store.read(|tables| tables.open_runs(session_id))?;
            watches.extend(open.into_iter().map(|run| self.runs.watch(run, Pace::Steady)));
        }
        let _ = timeout(ASK_WITHIN, join_all(watches.iter_mut().map(Watch::look))).await;

        let behind = self.jobs_behind(jobs.into_iter().map(|job| job.id).collect())?;
        if behind.is_empty() {
            return Ok(behind);
        }
        let runner = TaskRunner::default();
        if !self.settings.detach {
            runner.start(&self.scheduler, Role::Detached);
        }
        let mut changes = store.changes(Store::ANY);
        let finished = async {
            for id in &behind {
                while self.is_behind(id)? || self.is_finishing(id)? {
                    changes.next().await;
                }
            }
            Ok::<(), base::Error>(())
        };
        timeout(FINISH_WITHIN, finished).await.unwrap_or(Ok(()))?;
        self.jobs_behind(behind)
    }

    fn jobs_behind(&self, ids: Vec<RunId>) -> Result<Vec<RunId>> {
        let mut behind = Vec::new();
        for id in ids {
            if self.is_behind(&id)? {
                behind.push(id);
            }
        }
        Ok(behind)
    }

    /// Whether the job is recorded as running although its program has ended or its runtime is
    /// gone.
    fn is_behind(&self, id: &RunId) -> Result<bool> {
        let job = self.runs.get(id)?;
        let Some(session_id) = running_on(&job) else { return Ok(false) };
        let runs = self.store.read(|tables| tables.processes(session_id))?;
        let program = job.job().and_then(|job| job.attempt()?.run_id.as_ref());
        let has_ended = runs.iter().any(|run| Some(&run.id) == program && run.state.has_ended());
        Ok(has_ended || self.sessions.get(session_id)?.is_gone())
    }

    fn is_finishing(&self, id: &RunId) -> Result<bool> {
        let stage = self.runs.get(id)?.job().map(|job| job.stage);
        Ok(matches!(stage, Some(Stage::Saving | Stage::Releasing)))
    }
}

/// The session that a job's record says its program is running on.
fn running_on(run: &Run) -> Option<&SessionId> {
    let job = run.job().filter(|job| job.stage == Stage::Running)?;
    Some(&job.attempt()?.session_id)
}
