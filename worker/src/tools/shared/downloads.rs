//! Waiting for the files that a run's cells passed to `files.download()`.

use std::time::Duration;

use base::Result;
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
    if progress.run.is_complete() {
        let tried = call.transfers.try_downloads(&progress.run);
        call.wait(timeout, || "downloading".to_owned(), tried).await.transpose()?;
    }
    progress.exports = call.runs.exports_of(&progress.run)?;
    Ok(progress)
}
