//! Code shared by the tools that move files: their limit arguments, and waiting for a transfer.

use std::path::Path;
use std::time::Duration;

use base::{Error, Result};
use model::{Route, RunId, Session, TransferProgress};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with_macros::skip_serializing_none;
use sync::{Direction, Limits, Mode, Request};
use transfers::{Handle, Transferred};

use super::arguments::{Wait, refuse_nul};
use crate::render;
use crate::render::transfer::{Amounts, Notification, Outcome};
use crate::tools::Call;
use crate::tools::call::LOOK_WITHIN;

const PUSH_BYTES: u64 = 1_000_000_000;
const PUSH_FILES: usize = 10_000;
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    Auto,
    Gzip,
    None,
}

#[derive(Deserialize, JsonSchema)]
pub struct Packing {
    /// Fail if the transfer exceeds this many bytes. Default: free disk space for downloads, 1 GB
    /// for uploads.
    #[schemars(range(min = 1, max = 1_000_000_000_000_u64))]
    max_total_bytes: Option<u64>,
    /// Fail if the transfer exceeds this many files. Default: 1000000 for downloads, 10000 for
    /// uploads.
    #[schemars(range(min = 1, max = 1_000_000))]
    max_files: Option<usize>,
    /// Compression in transit; auto gzips only files that shrink enough.
    #[schemars(extend("default" = "auto"))]
    compression: Compression,
    /// Smallest file size that compression=auto compresses.
    #[schemars(range(min = 0, max = 10_000_000_000_u64), extend("default" = 1_048_576))]
    compression_min_bytes: u64,
    /// Fraction of a file that compression=auto must save.
    #[schemars(range(min = 0, max = 1), extend("default" = 0.1))]
    compression_min_savings: f64,
}

impl Packing {
    pub fn limits(&self, direction: Direction, chunk_size: usize) -> Result<Limits> {
        if self.compression_min_savings >= 1.0 {
            return Err(Error::invalid("`compression_min_savings` must be less than 1"));
        }
        // Pushing the wrong folder is a common mistake, so only pushes get low default limits.
        let (default_bytes, default_files) = match direction {
            Direction::Push => (PUSH_BYTES, PUSH_FILES),
            Direction::Pull => (Limits::MOST_BYTES, Limits::MOST_FILES),
        };
        Ok(Limits {
            chunk_size,
            max_total_bytes: self.max_total_bytes.unwrap_or(default_bytes),
            max_files: self.max_files.unwrap_or(default_files),
            compression: match self.compression {
                Compression::Auto => sync::Compression::Auto,
                Compression::Gzip => sync::Compression::Gzip,
                Compression::None => sync::Compression::None,
            },
            compression_min_bytes: self.compression_min_bytes,
            compression_min_savings: self.compression_min_savings,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ExportPlace {
    /// The runtime's file or folder, inside /content.
    #[schemars(length(min = 1))]
    remote_path: String,
    /// The local destination. An existing folder is never replaced.
    #[schemars(length(min = 1))]
    local_path: String,
}

impl ExportPlace {
    pub fn request(&self, call: &Call, session: &Session) -> Result<Request> {
        let kind = (Direction::Pull, Mode::Export);
        request(call, session, kind, &self.local_path, &self.remote_path)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ExportArguments {
    #[serde(flatten)]
    place: ExportPlace,
    /// Replace an existing local file.
    #[serde(default)]
    overwrite: bool,
    /// Maximum bytes of file data per network message.
    #[schemars(range(min = 1, max = 2_000_000), extend("default" = 524_288))]
    chunk_size: usize,
    #[serde(flatten)]
    packing: Packing,
}

impl ExportArguments {
    pub fn request(&self, call: &Call, session: &Session) -> Result<Request> {
        let limits = self.packing.limits(Direction::Pull, self.chunk_size)?;
        let request = self.place.request(call, session)?;
        request.roots.check(&request.stage_beside())?;
        Ok(Request { overwrite: self.overwrite, limits, ..request })
    }
}

/// Builds a request that is confined to the local folders that tools may use.
pub fn request(
    call: &Call,
    session: &Session,
    kind: (Direction, Mode),
    local: &str,
    remote: &str,
) -> Result<Request> {
    refuse_nul("a local path", local)?;
    call.transfers.transfer_request(session, kind, Path::new(local), remote, call.settings.roots())
}

/// The result of a call that moves files: pending if the wait ended before the transfer did.
#[derive(Serialize)]
#[serde(untagged)]
pub enum TransferResult {
    Pending(Pending),
    Done {
        #[serde(flatten)]
        outcome: Box<Outcome>,
        run_id: RunId,
    },
}

/// The reply for a transfer that is still running when the call's wait ends.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Pending {
    status: &'static str,
    run_id: RunId,
    phase: &'static str,
    transfer_id: Option<String>,
    #[serde(flatten)]
    amounts: Amounts,
    next: &'static str,
    warning: Option<String>,
}

/// Starts the transfer, or joins an identical transfer in progress, and waits for it.
pub async fn carry_out(
    call: &Call,
    session: &Session,
    request: &Request,
    route: Route,
    lease_token: Option<String>,
    wait: &Wait,
) -> Result<TransferResult> {
    let handle = call.transfers.start_transfer(session, request, route, lease_token)?;
    let run_id = handle.run_id.clone();
    let done = match wait_for(call, handle, wait).await? {
        Waited::Pending(pending) => return Ok(TransferResult::Pending(pending)),
        Waited::Ended(done) => done,
    };
    let outcome = done
        .and_then(|done| render::transfer::outcome(session, request, &done, call.elapsed()))
        .map_err(|error| error.with("run_id", &run_id))?;
    Ok(TransferResult::Done { outcome: Box::new(outcome), run_id })
}

pub enum Waited {
    Pending(Pending),
    Ended(Result<Box<Transferred>>),
}

pub async fn wait_for(call: &Call, handle: Handle, wait: &Wait) -> Result<Waited> {
    let transfers = &call.transfers;
    let (id, meter) = (handle.run_id.clone(), handle.meter.clone());
    let progress = || transfers.progress(&id, &meter);
    let mut result = std::pin::pin!(transfers.take_result(handle));
    let mut done = watch(call, call.timeout(wait.timeout), &progress, &mut result).await;
    if done.is_none() && transfers.has_finished_a_pass(&id)? {
        // Each repeated call adds one more pass (a comparison and copy) to the transfer, and only
        // this call's pass is left. Wait a little longer, or a caller with a short timeout would
        // keep adding passes and never see the end.
        done = watch(call, LOOK_WITHIN, &progress, &mut result).await;
    }
    let waited = match done {
        // The run is still open, so the error came from the store and not from the transfer, which
        // a background task will continue.
        Some(Err(error)) if call.runs.get(&id).is_ok_and(|run| !run.is_complete()) => {
            let warning = Some(format!("It was interrupted: {}", error.message()));
            Waited::Pending(Pending { warning, ..pending(call, &id, &progress()) })
        }
        Some(done) => Waited::Ended(done.map(Box::new)),
        None => Waited::Pending(pending(call, &id, &progress())),
    };
    if matches!(waited, Waited::Pending(_)) {
        call.leave_unfinished(id.clone());
    }
    Ok(waited)
}

/// Waits for `end` until `timeout` after the call began, and sends progress meanwhile.
async fn watch<T>(
    call: &Call,
    timeout: Duration,
    progress: &(impl Fn() -> TransferProgress + Sync),
    end: impl Future<Output = T>,
) -> Option<T> {
    let describe =
        || json!(render::transfer::notification(&progress(), call.elapsed())).to_string();
    // Report progress as soon as the first bytes move, however short the transfer is.
    let announce = async {
        while progress().frames == 0 {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        call.report(&describe());
        std::future::pending().await
    };
    tokio::select! {
        biased;
        ended = call.wait(timeout, describe, end) => ended,
        never = announce => never,
    }
}

fn pending(call: &Call, run_id: &RunId, progress: &TransferProgress) -> Pending {
    let Notification { phase, transfer_id, amounts } =
        render::transfer::notification(progress, call.elapsed());
    Pending {
        status: "pending",
        run_id: run_id.clone(),
        phase,
        transfer_id,
        amounts,
        next: "It goes on by itself. Repeat this call with the same arguments to wait for it.",
        warning: None,
    }
}
