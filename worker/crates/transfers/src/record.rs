//! Making and changing a transfer's record.

use base::{Code, Error, Result};
use model::{Cause, Ending, Run, RunId, RunKind, SessionId, Status, Transfer, TransferProgress};
use serde::Deserialize;
use store::Tables;
use sync::{Direction, Meter, Request};

pub(crate) fn new_transfer(session_id: &SessionId, request: &Request) -> Result<Transfer> {
    Ok(Transfer {
        is_push: request.direction == Direction::Push,
        local_path: request.local.to_string_lossy().into_owned(),
        remote_path: request.remote.clone(),
        request: serde_json::to_value(request).map_err(|it| Error::invalid(it.to_string()))?,
        ..Transfer::new(session_id.clone())
    })
}

pub(crate) fn transfer_of(run: &Run) -> Result<&Transfer> {
    run.transfer().ok_or_else(|| Error::internal(format!("run {} is no transfer", run.id)))
}

pub fn request_of(transfer: &Transfer) -> Result<Request> {
    Request::deserialize(&transfer.request).map_err(Error::internal)
}

pub(crate) fn progress_of(meter: &Meter) -> TransferProgress {
    let progress = meter.read();
    TransferProgress {
        transfer_id: progress.transfer_id,
        staged_bytes: progress.staged_bytes,
        total_bytes: progress.total_bytes,
        resumed: progress.resumed_bytes > 0,
        frames: progress.frames,
    }
}

/// Changes a transfer, unless it has ended.
pub(crate) fn change(
    tables: &Tables,
    id: &RunId,
    change: impl FnOnce(&mut Transfer),
) -> Result<Run> {
    tables.update(id, |run: &mut Run| {
        if !run.is_complete()
            && let Some(transfer) = run.transfer_mut()
        {
            change(transfer);
        }
    })
}

/// Ends a transfer, unless it has ended already. With no error it has succeeded.
pub(crate) fn end(tables: &Tables, id: &RunId, error: Option<Error>) -> Result<Run> {
    let (status, cause) = match &error {
        Some(error) => status_and_cause(error),
        None => (Status::Succeeded, None),
    };
    end_as(tables, id, status, cause, error)
}

pub(crate) fn end_as(
    tables: &Tables,
    id: &RunId,
    status: Status,
    cause: Option<Cause>,
    error: Option<Error>,
) -> Result<Run> {
    tables.update(id, |run: &mut Run| {
        if run.is_complete() {
            return;
        }
        let RunKind::Transfer { transfer, .. } = &mut run.kind else { return };
        run.state.status = status;
        run.state.message = error.as_ref().map(|error| error.message().to_owned());
        run.state.ending = Some(Ending::now(cause));
        transfer.error = error;
        transfer.lease_token = None;
        run.mark_complete();
    })
}

/// Ends a transfer whose session is being stopped.
pub(crate) fn end_for_stop(tables: &Tables, run: &Run) -> Result<()> {
    let stopped = || Error::new(Code::AssignmentGone, "its session was stopped first");
    // An export that was failing keeps its own error, which says more.
    let why = transfer_of(run)?.error.clone().unwrap_or_else(stopped);
    end_as(tables, &run.id, Status::Cancelled, Some(Cause::SessionStopped), Some(why)).map(drop)
}

fn status_and_cause(error: &Error) -> (Status, Option<Cause>) {
    match error.code() {
        Code::AssignmentGone => (Status::Lost, Some(Cause::RuntimeLost)),
        Code::RuntimeReplaced => (Status::Lost, Some(Cause::RuntimeReplaced)),
        code @ Code::TransferCancelled => {
            (Status::Cancelled, Some(Cause::from_word(code.as_str())))
        }
        code => (Status::Failed, Some(Cause::from_word(code.as_str()))),
    }
}
