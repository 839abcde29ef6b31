//! Starting, joining, waiting for and cancelling a stored transfer.
//!
//! A transfer's `request_id` is a hash of its request, so a repeated call finds the same transfer.
//! The id is cleared once a caller has received the result.

use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Code, Error, Result, time};
use model::{
    Lease, Purpose, Route, Run, RunId, RunKind, Session, Status, Transfer, TransferProgress,
};
use store::{Durability, Tables};
use sync::unsaved::Survey;
use sync::{Digest, Meter, Request};
use tokio::sync::oneshot;

use crate::driver::{LOOK_EVERY, MOST_PASSES};
use crate::record::{self, new_transfer, progress_of, transfer_of};
use crate::{Transferred, Transfers};

/// How long an unreturned result is kept for a repeated call.
const RESULT_TTL: Duration = Duration::from_secs(600);

/// One caller's handle on a transfer. Dropping it does not stop the transfer.
pub struct Handle {
    pub run_id: RunId,
    /// The transfer's live progress. Updated only while this caller's own task drives the transfer.
    pub meter: Meter,
    own_result: Option<oneshot::Receiver<Result<Transferred>>>,
}

impl Transfers {
    /// Stores the transfer and starts it, or joins the one that has the same request.
    pub fn start_transfer(
        self: &Arc<Self>,
        session: &Session,
        request: &Request,
        route: Route,
        lease_token: Option<String>,
    ) -> Result<Handle> {
        // Check the lease before joining, or a bad one would fail another caller's transfer.
        Lease::given_or_new(session, lease_token.as_deref())?;
        let transfer = Transfer { route, lease_token, ..new_transfer(&session.id, request)? };
        let identity = format!("{} {route:?}", transfer.request);
        // A lazy write is enough: if a power cut erases the record, the sync is safe to repeat.
        self.start_or_join(self.new_run(session, transfer), &identity, Durability::Lazy, None)
    }

    /// Starts the pull of a job's artifacts, or joins the one that is under way.
    pub fn start_artifacts(
        self: &Arc<Self>,
        job: &RunId,
        session: &Session,
        pull: &Request,
    ) -> Result<Handle> {
        let transfer = new_transfer(&session.id, pull)?;
        self.start_for(Purpose::JobArtifacts(job.clone()), session, transfer, None)
    }

    /// Starts a transfer that no caller asked for, or joins the session's open transfer with the
    /// same `purpose`.
    pub(crate) fn start_for(
        self: &Arc<Self>,
        purpose: Purpose,
        session: &Session,
        transfer: Transfer,
        survey: Option<Survey>,
    ) -> Result<Handle> {
        let identity = serde_json::json!([session.id, purpose]).to_string();
        let run = self.new_run(session, Transfer { purpose: Some(purpose), ..transfer });
        self.start_or_join(run, &identity, Durability::Lazy, survey)
    }

    fn new_run(&self, session: &Session, transfer: Transfer) -> Run {
        let kind = RunKind::Transfer { transfer: Box::new(transfer), parent: None };
        let hardware = session.runtime().map(|runtime| runtime.hardware.to_string());
        Run {
            session: session.name.clone(),
            hardware: hardware.unwrap_or_default(),
            ..Run::new(kind, &self.sessions.project)
        }
    }

    /// Stores and starts the transfer, or joins the one with the same `identity`. `survey` is a
    /// fresh list of the runtime's unsaved files, which saves a rescue from listing them again.
    pub(crate) fn start_or_join(
        self: &Arc<Self>,
        mut run: Run,
        identity: &str,
        durability: Durability,
        survey: Option<Survey>,
    ) -> Result<Handle> {
        run.request_id = Some(format!("transfer:{}", Digest::of(identity)));
        run.state.status = Status::Running;
        run.state.started_at = Some(time::now().as_millisecond());
        run.enable_notices(&self.settings);
        // Lock before the run is stored, so that no background task takes the transfer first.
        let lock = FileLock::try_exclusive(&self.driver_lock(&run.id))?;
        let stored = self.store.write(durability, |tables| insert_or_join(tables, &run));
        let (meter, mut own_result) = (Meter::default(), None);
        match lock {
            Some(lock) if stored.as_ref() == Ok(&run.id) => {
                own_result = Some(self.spawn_driver(&run.id, lock, &meter, survey));
            }
            Some(lock) => lock.remove(),
            None => {}
        }
        Ok(Handle { run_id: stored?, meter, own_result })
    }

    /// Waits for the result, and drives the transfer if no process does. Cancel-safe: the transfer
    /// goes on, and its result is kept for a repeat.
    pub async fn take_result(self: &Arc<Self>, mut handle: Handle) -> Result<Transferred> {
        let id = &handle.run_id;
        let mut changes = None;
        loop {
            if let Some(own_result) = handle.own_result.take()
                && let Ok(result) = own_result.await
            {
                return result;
            }
            let changes = changes.get_or_insert_with(|| self.store.changes(id));
            let run = self.runs.get(id)?;
            if run.is_complete() {
                self.mark_returned(&run)?;
                return self.stored_result(&run);
            }
            match FileLock::try_exclusive(&self.driver_lock(id))? {
                Some(lock) => {
                    handle.own_result = Some(self.spawn_driver(id, lock, &handle.meter, None))
                }
                None => changes.within(LOOK_EVERY).await,
            }
        }
    }

    /// The transfer's progress: from the caller's meter if it has any, otherwise from the store.
    pub fn progress(&self, run_id: &RunId, meter: &Meter) -> TransferProgress {
        let own = progress_of(meter);
        if own.transfer_id.is_some() {
            return own;
        }
        self.runs
            .get(run_id)
            .ok()
            .and_then(|run| Some(run.transfer()?.progress.clone()))
            .unwrap_or(own)
    }

    /// The transfers that have not ended, oldest first, excluding exports.
    pub fn under_way(&self) -> Result<Vec<Run>> {
        let mut runs = self.store.read(|tables| tables.open_transfers())?;
        runs.retain(|run| run.as_export().is_none());
        Ok(runs)
    }

    /// The open transfer that is saving the session's unsaved files for its stop, if any.
    pub fn rescue_for_stop(&self, session: &Session) -> Result<Option<Run>> {
        let Some(stop) = session.stop() else { return Ok(None) };
        self.open_for(&Purpose::Stop(stop.keep.clone()), session)
    }

    pub(crate) fn open_for(&self, purpose: &Purpose, session: &Session) -> Result<Option<Run>> {
        let has_purpose = |transfer: &Transfer| transfer.purpose.as_ref() == Some(purpose);
        let open = self.store.read(|tables| tables.open_transfers_of(&session.id))?;
        Ok(open.into_iter().find(|run| run.transfer().is_some_and(has_purpose)))
    }

    /// Whether the transfer has copied everything once, so that only later changes remain.
    pub fn has_finished_a_pass(&self, run_id: &RunId) -> Result<bool> {
        Ok(transfer_of(&self.runs.get(run_id)?)?.passes > 0)
    }

    /// Records that a caller has been shown this run. If it is an ended transfer, the next call
    /// with the same request starts a new one.
    pub fn mark_returned(&self, run: &Run) -> Result<()> {
        if run.transfer().is_some() && run.is_complete() && run.request_id.is_some() {
            self.store.write(Durability::Lazy, |tables| release_request_id(tables, &run.id))?;
        }
        Ok(())
    }

    /// Records the transfer as cancelled, and waits until no process is moving its files. Its
    /// partial files are kept, so the same request resumes it.
    pub async fn cancel_transfer(&self, id: &RunId) -> Result<()> {
        let why = Error::new(Code::TransferCancelled, "the transfer was cancelled");
        self.store.write(Durability::Synced, |tables| {
            record::end(tables, id, Some(why))?;
            release_request_id(tables, id)
        })?;
        FileLock::exclusive(&self.driver_lock(id)).await.map(FileLock::remove)
    }

    fn stored_result(&self, run: &Run) -> Result<Transferred> {
        let transfer = transfer_of(run)?;
        let error = transfer.error.clone();
        if let Some(error) = error.as_ref().filter(|_| last_pass_failed(transfer)) {
            return Err(error.clone());
        }
        Transferred::load(&self.store.output(run)).ok_or_else(|| {
            let message = "the transfer has ended, but its report could not be kept";
            error.unwrap_or_else(|| Error::new(Code::LocalIo, message))
        })
    }
}

/// Inserts `new`, unless a transfer with the same request can be joined. Returns the id of the run
/// to wait for.
fn insert_or_join(tables: &Tables, new: &Run) -> Result<RunId> {
    let mut asked = transfer_of(new)?.clone();
    if let Some(earlier) = tables.run_by_request(new.request_id.as_deref().unwrap_or_default())? {
        let transfer = transfer_of(&earlier)?;
        let Some(ended_at) = earlier.state.ended_at() else {
            // Join the open transfer. Its next compare-and-copy pass uses this caller's options.
            record::change(tables, &earlier.id, |transfer| {
                transfer.repeats += 1;
                transfer.lease_token = asked.lease_token;
                transfer.request = asked.request;
                transfer.export = asked.export;
            })?;
            return Ok(earlier.id);
        };
        let is_recent = time::distance(time::from_millis(ended_at)) < RESULT_TTL;
        // Never reuse the result of saving files for a release, as more may have been written
        // since.
        if is_recent && transfer.request == asked.request && asked.purpose.is_none() {
            // Return the earlier result unchanged. If every repeat compared and copied again, a
            // caller with a short timeout would never get a result.
            if last_pass_failed(transfer) || transfer.passes >= MOST_PASSES {
                return Ok(earlier.id);
            }
            // Files may have been edited since, so both sides are compared again.
            asked.continues = Some(earlier.id.clone());
            asked.passes = transfer.passes;
        }
        release_request_id(tables, &earlier.id)?;
    }
    let (mut run, is_ours) = (new.clone(), asked.purpose.is_some());
    if let Some(transfer) = run.transfer_mut() {
        *transfer = asked;
    }
    if is_ours {
        tables.add_transfers(std::slice::from_ref(&run))?;
    } else {
        tables.insert(&run)?;
    }
    Ok(run.id)
}

pub(crate) fn release_request_id(tables: &Tables, id: &RunId) -> Result<()> {
    tables.update(id, |run: &mut Run| run.request_id = None).map(drop)
}

/// Whether the last pass failed outright. A sync that finished with a report has not failed, even
/// if the report names files that could not be moved.
fn last_pass_failed(transfer: &Transfer) -> bool {
    let Some(error) = &transfer.error else { return false };
    let is_in_report = matches!(error.code(), Code::SyncConflict | Code::TransferIncomplete);
    transfer.export.is_some() || !is_in_report
}
