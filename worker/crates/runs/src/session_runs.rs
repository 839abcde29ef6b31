//! The operations on runs that starting and stopping a session need, and runs' background tasks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base::{Code, Error, Result, time};
use futures_util::future::try_join_all;
use model::{Run, Session, SessionId};
use scheduler::{Task, TaskSource};
use sessions::SessionRuns;

use crate::notebooks::SaveTime;
use crate::{Pace, Runs};

#[async_trait]
impl SessionRuns for Runs {
    async fn run_setup(&self, session: &Session) -> Result<()> {
        self.install_and_set_up(session).await
    }

    async fn follow_runs(&self, id: &SessionId) -> Result<Infallible> {
        let mut changes = self.store.changes(id);
        loop {
            for run in self.store.read(|tables| tables.open_runs(id))? {
                self.follow(run);
            }
            changes.next().await;
        }
    }

    async fn copy_logs(&self, session_id: &SessionId) -> Result<()> {
        let open = self.store.read(|tables| tables.open_runs(session_id))?;
        let save = |run: Run| async move {
            let id = run.id.clone();
            self.watch(run, Pace::Eager).catch_up().await.map_err(|cause| {
                let message = format!("a run's output is not all home: {}", cause.message());
                Error::new(Code::LogsNotHome, message)
                    .with("run_id", id)
                    .with("cause", cause.code())
            })
        };
        try_join_all(open.into_iter().map(save)).await.map(drop)
    }

    fn end_runs(&self, id: &SessionId, why: &Error) -> Result<()> {
        for run in self.store.read(|tables| tables.open_runs(id))? {
            self.close(run, why)?;
        }
        Ok(())
    }

    async fn save_notebooks(&self, session_id: &SessionId) -> Result<()> {
        let unsaved = self.store.read(|tables| tables.unsaved_notebooks())?;
        for run in unsaved.iter().filter(|run| run.executes_on(session_id)) {
            self.save_notebook(&run.id, SaveTime::Now).await?;
        }
        Ok(())
    }
}

impl TaskSource for Runs {
    /// Saving a notebook needs only the store, so its task outlasts the run's session.
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for Run { id, .. } in self.store.read(|tables| tables.unsaved_notebooks())? {
            let runs = self.clone();
            tasks.push(Task::new(format!("notebook {id}"), async move |_| {
                runs.keep_saving(&id).await
            }));
        }
        Ok(tasks)
    }

    fn has_pending_work(&self, age: Duration) -> Result<bool> {
        let unsaved = self.store.read(|tables| tables.unsaved_notebooks())?;
        Ok(unsaved.iter().any(|run| time::distance(run.created_at) >= age))
    }

    fn tick(self: Arc<Self>) {
        self.prune_if_due();
    }
}
