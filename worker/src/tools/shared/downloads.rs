//! Waiting for the files that a run's cells passed to `files.download()`.

use std::time::Duration;

use base::Result;
use futures_util::future::join_all;
use model::ExportStatus;
use runs::Progress;

use crate::tools::Call;

/// Spends what is left of the call's `timeout` on the downloads of a run that has ended,
/// and brings their state up to date.
pub async fn with_downloads(
    call: &Call,
    mut progress: Progress,
    timeout: Duration,
) -> Result<Progress> {
    if progress.run.state.downloads.is_empty() {
        return Ok(progress);
    }
    let run = call.runs.get(&progress.run.id)?;
    if progress.run.complete {
        let mut attempts = Vec::new();
        for (index, export) in run.downloads() {
            if export.status == ExportStatus::Pending {
                attempts.push(call.transfers.attempt_export(&run.id, index));
            }
        }
        let finished = join_all(attempts.iter().map(|attempt| attempt.finished()));
        call.wait(timeout, || "downloading".to_owned(), finished).await;
    }
    progress.run.exports = call.runs.get(&run.id)?.exports;
    Ok(progress)
}
