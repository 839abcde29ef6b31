//! Deletes old output, by age and by total size. A run's record, source and `request_id` are kept,
//! except that the run of a sync or a download is deleted entirely. An export, which is a download
//! that belongs to another run, keeps its record.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base::lock::FileLock;
use base::{Error, Result, files, time};
use model::RunId;
use store::Durability;

use crate::Runs;

/// The interval between prunings, each of which measures the files of every run that still has any.
const PASS_EVERY: Duration = Duration::from_secs(600);
/// How many runs to mark as pruned in one transaction, which blocks every other writer.
const BATCH: usize = 50;

impl Runs {
    /// Called whenever the scheduler checks the store, so it must be cheap when nothing is due.
    pub(crate) fn prune_if_due(self: &Arc<Self>) {
        if !self.is_pruning_due() || !self.store.exists() {
            return;
        }
        let runs = self.clone();
        // Use a plain thread, because the process would wait at exit for a Tokio blocking thread.
        std::thread::spawn(move || {
            if let Err(error) = runs.prune() {
                tracing::warn!(exception = %error, "cannot prune old output");
            }
        });
    }

    fn is_pruning_due(&self) -> bool {
        let retention = &self.settings.retention;
        let every = retention.age.map_or(PASS_EVERY, |age| PASS_EVERY.min(age / 4));
        let last = self.pruning_stamp().metadata().and_then(|stamp| stamp.modified());
        let since = |at: SystemTime| at.elapsed().unwrap_or_else(|ahead| ahead.duration());
        (retention.age.is_some() || retention.bytes.is_some())
            && !last.is_ok_and(|last| since(last) < every)
    }

    /// The file whose modification time records the last pruning. Its name includes the retention
    /// limits, so changed limits take effect at once.
    fn pruning_stamp(&self) -> PathBuf {
        let retention = &self.settings.retention;
        let (age, bytes) = (retention.age.unwrap_or_default(), retention.bytes.unwrap_or(0));
        self.settings.lock_path(&format!("pruned-{}-{bytes}", age.as_millis()))
    }

    fn prune(&self) -> Result<()> {
        let lock = FileLock::try_exclusive(&self.settings.lock_path("prune"))?;
        if lock.is_none() || !self.is_pruning_due() {
            return Ok(());
        }
        // Record the time first, so that a pruning that fails is not retried at every check.
        let stamp = self.pruning_stamp();
        let stamped = files::open_private(&stamp)?.set_modified(SystemTime::now());
        stamped.map_err(|cause| Error::io("write", &stamp, cause))?;

        // A run is marked as pruned before its files are deleted, so finish any deletions that a
        // crash interrupted.
        self.delete(&self.store.read(|tables| tables.last_pruned())?);
        for batch in self.expired()?.chunks(BATCH) {
            let now = time::now();
            let marked = self.store.write(Durability::Synced, |tables| {
                let mut marked = Vec::new();
                for id in batch {
                    marked.extend(tables.mark_pruned(id, now)?.then(|| id.clone()));
                }
                Ok(marked)
            })?;
            self.delete(&marked);
        }
        self.store.write(Durability::Lazy, |tables| tables.delete_pruned_transfers())?;
        if let Some(age) = self.settings.retention.age {
            self.notebooks.prune_pictures(age);
        }
        Ok(())
    }

    /// The runs whose output is too old or exceeds the total size, oldest first. The newest run is
    /// exempt from the size limit, since nobody may have read it yet. A later transfer does not
    /// end that exemption, as it may have run unattended. A job and the runs that are part of it
    /// count as one, as the job's log is read from their output.
    fn expired(&self) -> Result<Vec<RunId>> {
        let (store, retention) = (&self.store, &self.settings.retention);
        let (mut expired, mut newer, mut has_newer_work) = (Vec::new(), 0, false);
        let prunable = store.read(|tables| tables.prunable_runs())?;
        let ids: HashSet<&RunId> = prunable.iter().map(|run| &run.id).collect();
        let (mut wholes, mut parts) = (Vec::new(), HashMap::<&RunId, Vec<RunId>>::new());
        for run in &prunable {
            match run.part_of.as_ref().filter(|whole| ids.contains(whole)) {
                Some(whole) => parts.entry(whole).or_default().push(run.id.clone()),
                None => wholes.push(run),
            }
        }
        for run in wholes {
            let mut together = parts.remove(&run.id).unwrap_or_default();
            together.push(run.id.clone());
            let bytes: u64 = together.iter().map(|id| store.output_of(id).bytes()).sum();
            let age = time::since(time::from_millis(run.ended_at));
            let is_old = retention.age.is_some_and(|most| age > most);
            let is_newest = if run.is_transfer { newer == 0 } else { !has_newer_work };
            let is_over = !is_newest && retention.bytes.is_some_and(|most| newer + bytes > most);
            newer += bytes;
            has_newer_work |= !run.is_transfer && bytes > 0;
            // Mark old runs even if they printed nothing, or every pruning would measure them
            // again.
            if is_old || (is_over && bytes > 0) {
                expired.append(&mut together);
            }
        }
        expired.reverse();
        Ok(expired)
    }

    fn delete(&self, marked: &[RunId]) {
        for id in marked {
            if let Err(error) = self.store.output_of(id).delete() {
                tracing::warn!(run = %id, exception = %error, "cannot delete old output");
            }
        }
    }
}
