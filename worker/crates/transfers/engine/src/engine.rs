//! Runs a transfer as a series of attempts, called rounds.
//!
//! A round scans both sides, plans, copies files to a staging folder and moves them into place. It
//! starts from what is on both disks, so another round recovers from a broken connection, a changed
//! file or a restart.

use std::sync::Arc;
use std::time::Instant;

use base::lock::FileLock;
use base::{Code, Error, Result};
use tokio::task::block_in_place;

use crate::hashes::Hashes;
use crate::manifest::Reason;
use crate::remote::Remote;
use crate::report::{Meter, Report};
use crate::request::{Direction, Mode, Request};
use crate::round::{FRAME_BYTES, Round};
use crate::transport::Transport;
use crate::{pull, push, receipts, record};

/// The most rounds (attempts) to complete while files keep changing during the transfer.
const ROUNDS_FOR_CHANGES: usize = 3;

/// Moves what `request` asks for. Conflicts and files that could not move are in the report.
/// Dropping the future leaves a staging folder, from which the same request resumes.
pub async fn transfer(
    request: &Request,
    transport: Arc<dyn Transport>,
    meter: &Meter,
) -> Result<Report> {
    let _lock = FileLock::exclusive(&request.lock_path()).await?;
    let mut hashes = block_in_place(|| Hashes::of_folder(&request.state, &request.local));
    let outcome = rounds(request, transport, meter, &mut hashes).await;
    block_in_place(|| {
        if let Ok(report) = &outcome {
            receipts::write(request, report);
        }
        hashes.save();
        drop(hashes);
        base::process::return_memory();
        record::prune(&request.state);
    });
    let report = outcome.map_err(|error| with_stage(error, meter))?;
    match report.shortfall() {
        Some(error) if request.mode == Mode::Export => Err(error),
        _ => Ok(report),
    }
}

async fn rounds(
    request: &Request,
    transport: Arc<dyn Transport>,
    meter: &Meter,
    hashes: &mut Hashes,
) -> Result<Report> {
    let (mut breaks, mut passes, mut earlier) = (0, 0, Report::default());
    let mut lanes = transport.lanes();
    loop {
        let remote = Remote::new(request, transport.clone(), FRAME_BYTES[breaks]);
        let is_last = passes + 1 == ROUNDS_FOR_CHANGES;
        let round = Round { request, remote, meter, lanes, began: Instant::now(), is_last };
        let outcome = match request.direction {
            Direction::Push => push::push(&round, hashes).await,
            Direction::Pull => pull::pull(&round, hashes).await,
        };
        match outcome {
            Ok(report) => {
                (earlier, passes) = (report.after(earlier), passes + 1);
                let changed = |it: &(_, Reason)| {
                    matches!(it.1, Reason::Changing | Reason::DestinationChanged)
                };
                if request.dry_run || is_last || !earlier.left.iter().any(changed) {
                    return Ok(earlier);
                }
                // Retry without HTTP ranges: a hash mismatch may also mean that a proxy served
                // wrong bytes.
                lanes = 0;
            }
            Err(error) if error.code() != Code::TransferFailed => return Err(error),
            Err(error) => {
                tracing::warn!(exception = %error, "a transfer was interrupted");
                match error.detail(pull::BY_RANGE) {
                    Some(_) => lanes = 0,
                    None if breaks + 1 < FRAME_BYTES.len() => breaks += 1,
                    None => return Err(error),
                }
            }
        }
    }
}

fn with_stage(error: Error, meter: &Meter) -> Error {
    let progress = meter.read();
    let Some(path) = progress.staging_path else { return error };
    error
        .with("transfer_id", progress.transfer_id)
        .with("staging_path", path)
        .with("staged_bytes", progress.staged_bytes)
        .with("total_bytes", progress.total_bytes)
        .with("chunks_completed", progress.frames)
        .with("safe_to_resume", true)
        .with("resume_requires_same_incarnation", true)
}
