//! Waiting for the files that a run's cells passed to `files.download()`.

use std::time::Duration;

use base::Result;
use runs::Progress;

use crate::tools::Call;

/// If the run has ended, waits for its `files.download()` files for the rest of the call's
/// `timeout`. Returns `progress` with the downloads' current state.
pub async fn with_downloads(
    call: &Call,
    mut progress: Progress,
    timeout: Duration,
) -> Result<Progress> {
    if progress.run.state.downloads.is_empty() {
        return Ok(progress);
    }
    if progress.run.is_complete() {
        let tried = call.transfers.try_downloads(&progress.run);
        call.wait(timeout, || "downloading".to_owned(), tried).await.transpose()?;
    }
    progress.exports = call.runs.exports_of(&progress.run)?;
    Ok(progress)
}
