//! Runs a stored transfer until it ends.
//!
//! The process that holds the transfer's lock drives it: at first the one that stored it, and after
//! a reload or a crash whichever takes the lock next. Each *pass* compares both disks afresh and
//! copies what differs, so it can safely be interrupted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Code, Error, Result, time};
use model::{Export, Lease, Phase, Run, RunId, Session, Status, Transfer};
use scheduler::{Task, TaskSource, unless_suspended};
use store::{Durability, Tables};
use sync::Meter;
use sync::unsaved::Survey;
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use crate::calls::release_request_id;
use crate::record::{self, progress_of, request_of, transfer_of};
use crate::{Transferred, Transfers};

/// How often to see whether a transfer has been cancelled, or has lost its driver.
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(400);
/// The most compare-and-copy passes in one transfer. Each repeated call adds a pass, so without a
/// limit a fast-changing folder would keep a repeating caller waiting for ever.
pub(crate) const MOST_PASSES: u32 = 5;

/// The call in this process that started driving a transfer, and waits for its result.
struct Caller {
    result: oneshot::Sender<Result<Transferred>>,
    /// For a rescue of unsaved files: the list of them that the caller has just fetched.
    survey: Option<Survey>,
}

impl TaskSource for Transfers {
    fn tasks(self: Arc<Self>) -> Result<Vec<Task>> {
        self.migrate_legacy_exports()?;
        let mut tasks = Vec::new();
        for Run { id, .. } in self.store.read(|tables| tables.open_transfers())? {
            let transfers = self.clone();
            tasks.push(Task::new(format!("transfer {id}"), async move |_| {
                transfers.see_through(&id).await
            }));
        }
        Ok(tasks)
    }

    fn has_pending_work(&self, age: Duration) -> Result<bool> {
        let mut open = self.store.read(|tables| tables.open_transfers())?;
        open.extend(self.store.read(|tables| tables.runs_with_legacy_exports())?);
        Ok(open.iter().any(|run| time::distance(run.created_at) >= age))
    }
}

impl Transfers {
    pub(crate) fn driver_lock(&self, run_id: &RunId) -> PathBuf {
        self.settings.lock_of(run_id, "transfer")
    }

    /// Waits until the transfer has ended, and drives it whenever it is due and no other process does.
    pub(crate) async fn see_through(&self, id: &RunId) -> Result<()> {
        let run = self.runs.get(id)?;
        // For an export, subscribe to the session, which also fires when the parent run changes.
        let key = run.as_export().map_or(&**id, |it| &*it.transfer.session_id);
        let mut changes = self.store.changes(key);
        loop {
            let run = self.runs.get(id)?;
            if run.is_complete() {
                return Ok(());
            }
            if self.waits_for_its_process(&run)? {
                changes.next().await;
                continue;
            }
            let pause = self.pause_before_retry(&run);
            if pause.is_zero()
                && !FileLock::is_held(&self.driver_lock(id))
                && self.can_drive(transfer_of(&run)?).await?
                && let Some(lock) = FileLock::try_exclusive(&self.driver_lock(id))?
            {
                Box::pin(self.drive(id, lock, &Meter::default(), &mut None)).await?;
            } else {
                changes.within(if pause.is_zero() { LOOK_EVERY } else { pause }).await;
            }
        }
    }

    /// Waits for any try that is under way, and makes another if the transfer is still open.
    pub(crate) async fn try_now(&self, id: &RunId) -> Result<()> {
        let lock = FileLock::exclusive(&self.driver_lock(id)).await?;
        Box::pin(self.drive(id, lock, &Meter::default(), &mut None)).await
    }

    /// Whether this process has the session's sign-in. Without it, the transfer would fail.
    async fn can_drive(&self, transfer: &Transfer) -> Result<bool> {
        let session = self.sessions.get(&transfer.session_id)?;
        Ok(session.phase() >= Phase::Stopping
            || self.sessions.can_act_for(&session.provider, &session.account).await)
    }

    /// Drives the transfer for a caller. The channel closes empty if someone else ends the
    /// transfer, or if this process is suspended.
    pub(crate) fn spawn_driver(
        self: &Arc<Self>,
        id: &RunId,
        lock: FileLock,
        meter: &Meter,
        survey: Option<Survey>,
    ) -> oneshot::Receiver<Result<Transferred>> {
        let (transfers, id, meter) = (self.clone(), id.clone(), meter.clone());
        let (sender, result) = oneshot::channel();
        // Deliberately detached: it ends by itself, and must outlast the caller.
        tokio::spawn(async move {
            let mut caller = Some(Caller { result: sender, survey });
            let driven = unless_suspended(transfers.drive(&id, lock, &meter, &mut caller)).await;
            if let (Some(Err(error)), Some(caller)) = (driven, caller) {
                let _ = caller.result.send(Err(error));
            }
        });
        result
    }

    /// Drives the transfer while holding its lock. The transfer stays open afterwards if it is an
    /// export that will be retried, or if the store fails.
    async fn drive(
        &self,
        id: &RunId,
        lock: FileLock,
        meter: &Meter,
        caller: &mut Option<Caller>,
    ) -> Result<()> {
        let run = self.runs.get(id)?;
        if run.is_complete() || (run.state.status == Status::Queued && !self.begin_export(&run)?) {
            lock.remove();
            return Ok(());
        }
        tokio::select! {
            biased;
            ended = self.store_progress_until_ended(id, meter) => ended?,
            finished = self.make_passes(id, meter, caller) => finished?,
        }
        let run = self.runs.get(id)?;
        if run.is_complete() {
            self.finish_download(&run).await;
            lock.remove();
        }
        Ok(())
    }

    /// Stores the transfer's progress periodically. Returns once the transfer has been cancelled,
    /// is no longer needed, or has lost its session.
    async fn store_progress_until_ended(&self, id: &RunId, meter: &Meter) -> Result<()> {
        loop {
            let run = self.runs.get(id)?;
            let transfer = transfer_of(&run)?;
            if run.is_complete() {
                return Ok(());
            }
            let session = self.sessions.get(&transfer.session_id)?;
            if session.phase() >= Phase::Stopping {
                return self.store.write(Durability::Lazy, |it| record::end_for_stop(it, &run));
            }
            if !self.is_needed(transfer, &session)? {
                let why = Error::new(Code::TransferCancelled, "the transfer is no longer needed");
                let end = |tables: &Tables| record::end(tables, id, Some(why)).map(drop);
                return self.store.write(Durability::Lazy, end);
            }
            let progress = progress_of(meter);
            if progress.transfer_id.is_some() && progress != transfer.progress {
                // Progress is only for display, so a failure to store it must not stop the
                // transfer.
                let _ = self.store.write(Durability::Lazy, |tables| {
                    record::change(tables, id, |transfer| transfer.progress = progress)
                });
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn is_needed(&self, transfer: &Transfer, session: &Session) -> Result<bool> {
        let Some(purpose) = &transfer.purpose else { return Ok(true) };
        let job = purpose.job().map(|job| self.runs.get(job)).transpose()?;
        Ok(purpose.applies_to(session) && job.is_none_or(|job| !job.is_complete()))
    }

    /// Compares and copies, again if a repeated call arrived meanwhile, and sends `caller` the
    /// result.
    async fn make_passes(
        &self,
        id: &RunId,
        meter: &Meter,
        caller: &mut Option<Caller>,
    ) -> Result<()> {
        let output = self.store.output_of(id);
        loop {
            let run = self.runs.get(id)?;
            let transfer = transfer_of(&run)?;
            let survey = caller.as_mut().and_then(|caller| caller.survey.take());
            let result = self.make_pass(&run, survey, meter).await;
            let save = || {
                if let Ok(done) = &result
                    && let Err(error) = block_in_place(|| done.save(&output))
                {
                    tracing::warn!(run = %id, exception = %error, "cannot keep a transfer's report");
                }
            };
            // The report lists every file and can be large, so write it to disk only if a caller
            // other than the one waiting here may need it.
            let is_awaited = caller.as_ref().is_some_and(|caller| !caller.result.is_closed());
            if run.request_id.is_some() && (!is_awaited || transfer.repeats > 0) {
                save();
            }
            let error = match &result {
                Ok(_) if transfer.is_dry_run() => None,
                Ok(done) => done.failure(),
                Err(error) => Some(error.clone()),
            };
            // Sync an export's record to disk, because the runtime may be released based on it.
            let is_export = transfer.export.is_some();
            // If a power cut undid this write, a transfer that overwrites or deletes would run
            // again, and destroy later edits.
            let must_last = is_export || transfer.may_destroy_files();
            let durability = if must_last { Durability::Synced } else { Durability::Lazy };
            let is_last_pass = self.store.write(durability, |tables| {
                let run = record::change(tables, id, |stored| {
                    stored.progress = progress_of(meter);
                    if let Ok(done) = &result {
                        stored.passes += 1;
                        stored.totals = Some(done.totals());
                    }
                })?;
                let stored = transfer_of(&run)?;
                let was_repeated = stored.repeats > transfer.repeats;
                if result.is_ok()
                    && was_repeated
                    && stored.passes < MOST_PASSES
                    && !run.is_complete()
                {
                    return Ok(false);
                }
                if is_export {
                    self.record_export_try(tables, &run, error)?;
                } else {
                    record::end(tables, id, error)?;
                }
                if is_awaited {
                    release_request_id(tables, id)?;
                }
                Ok(true)
            })?;
            if is_last_pass {
                if let Some(caller) = caller.take() {
                    let _ = caller.result.send(result);
                }
                return Ok(());
            }
            if is_awaited && transfer.repeats == 0 {
                // The report was not saved above, but the next pass must merge with it, so save it
                // now.
                save();
            }
        }
    }

    /// Compares both sides once and copies what differs. The result includes earlier passes' files.
    async fn make_pass(
        &self,
        run: &Run,
        survey: Option<Survey>,
        meter: &Meter,
    ) -> Result<Transferred> {
        let transfer = transfer_of(run)?;
        let session = self.sessions.get(&transfer.session_id)?;
        let mut done = match transfer.export.as_ref().and_then(Export::download) {
            Some(download) => self.download(&session, &run.id, download, meter).await?,
            None if transfer.is_rescue() => {
                Box::pin(self.rescue_pass(&session, transfer, run.created_at, survey, meter))
                    .await?
            }
            None if transfer.purpose.is_some() => {
                self.transfer(&session, &request_of(transfer)?, meter).await?
            }
            None => {
                let lease = Lease::given_or_new(&session, transfer.lease_token.as_deref())?;
                let request = request_of(transfer)?;
                self.transfer_by(transfer.route, &session, &request, Some(lease), meter).await?
            }
        };
        done.may_be_outdated = transfer.passes + 1 >= MOST_PASSES;
        if transfer.is_dry_run() {
            return Ok(done);
        }
        let output = self.store.output(run);
        if let Err(error) = done.append_to_log(&output) {
            tracing::warn!(run = %run.id, exception = %error, "cannot write a transfer's log");
        }
        if transfer.passes == 0 {
            return Ok(done);
        }
        let continued = transfer.continues.as_ref().map(|id| self.store.output_of(id));
        let load = || Transferred::load(&output).or_else(|| Transferred::load(&continued?));
        Ok(match block_in_place(load) {
            Some(earlier) => done.after(earlier),
            None => done,
        })
    }
}
