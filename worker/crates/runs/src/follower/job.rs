//! Follows a job. The job's background task writes its record and its log, so both are only read
//! here.

use std::time::Duration;

use base::{Result, time};
use model::{Kind, Run, Session};
use tokio::time::Instant;

use super::Follower;
use crate::Submission;

/// How often to check the log, which grows without any change to the job's record.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Submission {
    /// Builds the record of a job, which has no session yet. `model` is a template of the sessions
    /// that the job will get.
    pub fn record_job(&self, model: &Session, project: &str) -> Result<Run> {
        let run = self.record(model, project)?;
        let (session_id, session) = (String::new(), format!("job-{}", run.id));
        Ok(Run { kind: Kind::Job, observed_at: Some(time::now()), session_id, session, ..run })
    }
}

impl Follower {
    pub(super) fn is_job(&self) -> bool {
        self.progress.borrow().run.job.is_some()
    }

    pub(super) async fn follow_job(&self) {
        let mut changes = self.sessions.store.changes(&self.id);
        let mut watchers = self.watchers.subscribe();
        loop {
            self.look_at_job();
            if self.progress.borrow().run.complete {
                return;
            }
            let grown = async {
                loop {
                    let _ = watchers.wait_for(|now| now.want_output()).await;
                    tokio::time::sleep(LOOK_EVERY).await;
                    if self.output.cursor().is_ok_and(|now| now != self.progress.borrow().available)
                    {
                        return;
                    }
                }
            };
            tokio::select! {
                () = changes.next() => {}
                () = grown => {}
            }
        }
    }

    pub(super) fn look_at_job(&self) {
        let mut turn = None;
        let stored = self.sessions.store.read(|tables| {
            turn = Some(base::locked(&self.updating));
            tables.get(&self.id)
        });
        let available = self.output.cursor().unwrap_or_default();
        self.progress.send_modify(|progress| {
            (progress.heard_at, progress.available) = (Some(Instant::now()), available);
            progress.error = stored.as_ref().err().cloned();
            stored.into_iter().flatten().for_each(|run| progress.run = run);
        });
        drop(turn);
    }
}
