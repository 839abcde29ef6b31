//! Follows a job or a transfer by reading its record, which the worker that drives it writes.

use std::time::Duration;

use model::Cursor;
use tokio::time::Instant;

use super::Follower;
use crate::Transcript;

/// How often to check the log, which grows without any change to the job's record.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Follower {
    pub(super) fn is_driven_here(&self) -> bool {
        self.progress.borrow().run.is_driven_here()
    }

    pub(super) async fn follow_record(&self) {
        let mut changes = self.sessions.store.changes(&self.id);
        let mut watchers = self.watchers.subscribe();
        loop {
            self.read_record();
            if self.progress.borrow().run.is_complete() {
                return;
            }
            let grown = async {
                loop {
                    let _ = watchers.wait_for(|now| now.want_output()).await;
                    tokio::time::sleep(LOOK_EVERY).await;
                    if self.log_size() != self.progress.borrow().available {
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

    fn log_size(&self) -> Cursor {
        let log = Transcript::of(&self.sessions.store, &self.run());
        Cursor { text: log.map_or(0, |log| log.text().len()), ..Cursor::default() }
    }

    pub(super) fn read_record(&self) {
        let mut turn = None;
        let stored = self.sessions.store.read(|tables| {
            turn = Some(base::locked(&self.updating));
            tables.get(&self.id)
        });
        let available = self.log_size();
        self.progress.send_modify(|progress| {
            (progress.answered_at, progress.available) = (Some(Instant::now()), available);
            progress.error = stored.as_ref().err().cloned();
            stored.into_iter().flatten().for_each(|run| progress.run = run);
        });
        drop(turn);
    }
}
