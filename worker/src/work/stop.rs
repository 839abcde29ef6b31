//! Brings a session's logs home, then has its runtime released.

use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result};
use futures_util::future::try_join_all;
use runs::Pace;
use store::{Durability, Phase, Run, Session};

use super::Work;

/// How long a forced stop still tries for the logs.
const FORCED_COPY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct StopRequest {
    pub reason: &'static str,
    /// Release even if the logs cannot be copied.
    pub force: bool,
    /// Only end our own work on the runtime.
    pub spare_runtime: bool,
}

impl StopRequest {
    pub fn new(reason: &'static str) -> Self {
        Self { reason, force: false, spare_runtime: false }
    }

    pub fn forced(reason: &'static str) -> Self {
        Self { force: true, ..Self::new(reason) }
    }
}

impl Work {
    /// Returns the ended session. Dropping the future ends only the wait.
    pub async fn stop(
        self: &Arc<Self>,
        session: &Session,
        request: StopRequest,
    ) -> Result<Session> {
        let (work, id) = (self.clone(), session.id.clone());
        // Deliberately detached: a stop that outlasts its caller must still happen.
        let task = tokio::spawn(async move {
            if work.sessions.get(&id)?.phase < Phase::Stopping {
                work.save_logs(&id, request.force).await?;
                work.sessions.update(&id, Durability::Synced, |session| {
                    session.spare_runtime = request.spare_runtime;
                    session.begin_stop(request.reason);
                })?;
            }
            work.settled(&id).await
        });
        task.await.map_err(Error::internal)?
    }

    async fn save_logs(&self, session_id: &str, force: bool) -> Result<()> {
        let open = self.sessions.store.read(|tables| tables.open_runs(session_id))?;
        let save = |run: Run| async move {
            let id = run.id.clone();
            self.runs.watch(run, Pace::Eager).catch_up().await.map_err(|cause| {
                let message = format!("a run's output is not all home: {}", cause.message());
                Error::new(Code::LogsNotHome, message)
                    .with("run_id", id)
                    .with("cause", cause.code())
            })
        };
        let all = try_join_all(open.into_iter().map(save));
        if force {
            let _ = tokio::time::timeout(FORCED_COPY, all).await;
            return Ok(());
        }
        all.await.map(drop)
    }
}
