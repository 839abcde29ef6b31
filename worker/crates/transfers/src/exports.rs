//! The rules for exports: transfers that download another run's results, even with no client
//! attached. An export may wait for that run, be retried, and delay its runtime's release.

use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::{Backoff, Code, Error, Result, files, time};
use futures_util::future::try_join_all;
use model::{
    Cause, Export, ExportOrigin, ExportStatus, ExportView, Phase, Run, RunId, Session, SessionId,
    Status, Transfer,
};
use sessions::{StopRequest, runtime_is_gone};
use store::{Durability, Tables};
use sync::Request;

use crate::record::{self, new_transfer};
use crate::{Handle, Transfers, downloads};

const SLOWEST_RETRY: Duration = Duration::from_secs(60);

/// The transfer for a rule of `export_on_exit`, which is stored together with its process.
pub fn export_rule(
    session: &Session,
    request: &Request,
    exit_codes: Option<Vec<i32>>,
) -> Result<Transfer> {
    let export = Some(Export::new(ExportOrigin::Rule { exit_codes }));
    Ok(Transfer { export, ..new_transfer(&session.id, request)? })
}

impl Transfers {
    /// Exports a result of a process that has ended, or joins an earlier export with the same
    /// paths.
    pub fn start_export(
        self: &Arc<Self>,
        process: &Run,
        request: &Request,
        release: bool,
    ) -> Result<Handle> {
        self.migrate_legacy_exports()?;
        let export = Some(Export::new(ExportOrigin::Call { release }));
        let transfer = Transfer { export, ..new_transfer(process.session_id()?, request)? };
        let identity = [&*process.id, &transfer.remote_path, &transfer.local_path].join("\0");
        let run = process.new_export(&base::random_id()[..8], transfer);
        self.start_or_join(run, &identity, Durability::Synced, None)
    }

    /// Finds an earlier successful export with the same remote and local paths, if the runtime is
    /// stopping or gone and so the export cannot be made again.
    pub fn final_export(&self, process: &Run, request: &Request) -> Result<Option<Transfer>> {
        if self.sessions.get(process.session_id()?)?.phase() <= Phase::Ready {
            return Ok(None);
        }
        let (asked, exports) =
            (new_transfer(process.session_id()?, request)?, self.runs.exports_of(process)?);
        let is_home = |it: &ExportView| {
            it.status == ExportStatus::Exported && it.transfer.is_same_place(&asked)
        };
        Ok(exports.iter().filter_map(Run::as_export).find(is_home).map(|it| it.transfer.clone()))
    }

    /// Cancels the process's exports with the request's paths, and deletes their partial download.
    /// Returns whether any export was pending, and whether a partial download existed.
    pub async fn abandon_export(&self, process: &Run, request: &Request) -> Result<(bool, bool)> {
        self.migrate_legacy_exports()?;
        let place = new_transfer(process.session_id()?, request)?;
        let was_pending = self.store.write(Durability::Synced, |tables| {
            let pending = pending_at(tables, process, &place)?;
            for Run { id, .. } in &pending {
                let why = Error::new(Code::LogsNotHome, "it was abandoned by a caller");
                let cause = Cause::from_word(Code::TransferCancelled.as_str());
                record::end_as(tables, id, Status::Cancelled, Some(cause), Some(why))?;
                crate::calls::release_request_id(tables, id)?;
            }
            Ok(!pending.is_empty())
        })?;
        let _stage_lock = FileLock::exclusive(&request.lock_path()).await?;
        let stage = request.stage_beside();
        let existed = stage.symlink_metadata().is_ok();
        files::remove(&stage).map(|()| (was_pending, existed))
    }

    /// Tries every export that is due, and fails if one that must finish before the runtime's
    /// release has failed. Returns whether there was any export to try.
    pub(crate) async fn finish_exports(&self, session_id: &SessionId) -> Result<bool> {
        self.migrate_legacy_exports()?;
        let mut due = Vec::new();
        for run in self.store.read(|tables| tables.open_transfers_of(session_id))? {
            if run.as_export().is_some_and(|it| it.holds_runtime())
                && !self.waits_for_its_process(&run)?
            {
                due.push(run.id);
            }
        }
        try_join_all(due.iter().map(|id| self.try_now(id))).await?;
        for id in &due {
            let run = self.runs.get(id)?;
            let Some(tried) = run.as_export() else { continue };
            let Transfer { remote_path, local_path, error, .. } = tried.transfer;
            let is_owed = tried.holds_runtime() || tried.export.is_call();
            if let Some(cause) = error.as_ref().filter(|cause| is_owed && !runtime_is_gone(cause)) {
                let message = format!("`{remote_path}` is not home: {}", cause.message());
                return Err(Error::new(Code::LogsNotHome, message)
                    .with_hint("Mend the cause and call colab_stop again. colab_process_export_cleanup gives the export up; force=true releases the runtime without it.")
                    .with("process_id", tried.parent)
                    .with("remote_path", remote_path)
                    .with("local_path", local_path)
                    .with("cause", cause.code()));
            }
        }
        Ok(!due.is_empty())
    }

    /// Turns pending exports that earlier versions stored into runs. It is called before every
    /// action on exports, not only once, as an older worker may be running beside this one.
    pub(crate) fn migrate_legacy_exports(&self) -> Result<()> {
        if self.store.read(|tables| tables.runs_with_legacy_exports())?.is_empty() {
            return Ok(());
        }
        self.store.write(Durability::Synced, |tables| tables.migrate_legacy_exports())
    }

    pub(crate) fn waits_for_its_process(&self, run: &Run) -> Result<bool> {
        let Some(rule) = run.as_export().filter(|it| it.export.is_rule()) else { return Ok(false) };
        Ok(!self.runs.get(rule.parent)?.state.has_ended())
    }

    /// How long to wait before the next try. It is zero unless the run is an export that failed
    /// recently.
    pub(crate) fn pause_before_retry(&self, run: &Run) -> Duration {
        let Some(Export { failures, attempted_at: Some(tried_at), .. }) =
            run.as_export().map(|it| it.export)
        else {
            return Duration::ZERO;
        };
        // Seed the jitter with the last try's time, so that every call computes the same pause.
        let pauses = Backoff::new(self.settings.export_retry, SLOWEST_RETRY);
        let pause =
            pauses.seeded_pause(failures.saturating_sub(1), tried_at.as_nanosecond() as u64);
        pause.saturating_sub(time::distance(*tried_at))
    }

    /// Marks a queued export as running and returns true. If the way its process ended rules the
    /// export out, ends the export instead.
    pub(crate) fn begin_export(&self, run: &Run) -> Result<bool> {
        let Some(ExportView { export, parent, .. }) = run.as_export() else { return Ok(true) };
        let process = self.runs.get(parent)?.state;
        let is_wanted = |codes: &[i32]| process.exit_code().is_some_and(|it| codes.contains(&it));
        let begun = self.store.write(Durability::Lazy, |tables| {
            if export.is_rule() && (process.status == Status::Lost || process.never_started()) {
                let why = Error::new(Code::RunNotFound, "its process was lost or never started");
                return record::end(tables, &run.id, Some(why));
            }
            if !export.exit_codes().is_none_or(is_wanted) {
                return record::end_as(
                    tables,
                    &run.id,
                    Status::Cancelled,
                    Some(Cause::ExitCodeNotMatched),
                    None,
                );
            }
            tables.update(&run.id, |run: &mut Run| {
                if !run.is_complete() {
                    run.state.status = Status::Running;
                    run.state.started_at = Some(time::now().as_millisecond());
                }
            })
        })?;
        Ok(!begun.is_complete())
    }

    /// Ends the export, unless it has failed and is to be tried again.
    pub(crate) fn record_export_try(
        &self,
        tables: &Tables,
        run: &Run,
        error: Option<Error>,
    ) -> Result<()> {
        let Some(tried) = run.as_export().filter(|_| !run.is_complete()) else { return Ok(()) };
        let mut export = Export { attempted_at: Some(time::now()), ..tried.export.clone() };
        let will_retry = error.as_ref().is_some_and(|error| is_worth_retrying(&export, error));
        if will_retry {
            export.failures += 1;
            export.holds_until.get_or_insert_with(|| time::from_now(self.settings.hold));
        }
        record::change(tables, &run.id, |transfer| {
            transfer.export = Some(export);
            transfer.error.clone_from(&error);
        })?;
        if will_retry {
            return Ok(());
        }
        if record::end(tables, &run.id, error)?.state.status != Status::Succeeded {
            return Ok(());
        }
        end_failing_exports_like(tables, tried.parent, tried.transfer)?;
        // Request the stop in the same transaction, so that a crash cannot lose the release.
        if let ExportOrigin::Call { release: true } = tried.export.origin {
            let StopRequest { reason, force, keep, .. } = StopRequest::exported();
            let stop = |session: &mut Session| session.begin_stop(reason, force, keep);
            tables.update(&tried.transfer.session_id, stop)?;
            // The session's background task carries the stop out, even if the caller has gone.
            self.scheduler.wake();
        }
        Ok(())
    }
}

fn is_worth_retrying(export: &Export, error: &Error) -> bool {
    match export.origin {
        _ if runtime_is_gone(error) => false,
        ExportOrigin::Rule { .. } => true,
        ExportOrigin::Download(_) => !downloads::is_final(error),
        ExportOrigin::Call { .. } => false,
    }
}

fn pending_at(tables: &Tables, parent: &Run, place: &Transfer) -> Result<Vec<Run>> {
    let mut exports = tables.exports_of(parent)?;
    exports.retain(|run| {
        !run.is_complete() && run.transfer().is_some_and(|it| it.is_same_place(place))
    });
    Ok(exports)
}

/// Marks as succeeded the failing exports with the same paths as `done`. An `export_on_exit` rule
/// that exceeds its own limits is not needed once a call with wider limits has fetched its files.
fn end_failing_exports_like(tables: &Tables, parent: &RunId, done: &Transfer) -> Result<()> {
    let Some(parent) = tables.get::<Run>(parent)? else { return Ok(()) };
    for other in pending_at(tables, &parent, done)? {
        if other.as_export().is_some_and(|it| it.is_failing()) {
            record::change(tables, &other.id, |transfer| transfer.totals.clone_from(&done.totals))?;
            record::end(tables, &other.id, None)?;
        }
    }
    Ok(())
}
