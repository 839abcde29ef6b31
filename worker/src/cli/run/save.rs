//! Writes what a run left into the file that a person asked for.

use std::path::Path;

use base::{Result, files};
use model::Run;
use runs::notebooks::SaveTime;

use crate::services::Services;

/// Saves the executed notebook, or all that a script printed. Returns false if a
/// notebook never began, and so was not written.
pub async fn output(services: &Services, run: &Run, path: &Path) -> Result<bool> {
    if run.notebook().is_some() {
        let run = services.runs.save_notebook(&run.id, SaveTime::Now).await?;
        let Some(notebook) = run.notebook() else { return Ok(false) };
        return notebook.save_error.clone().map_or(Ok(notebook.saved.is_some()), Err);
    }
    let text = services.runs.transcript(run)?.text();
    files::write_whole(path, &text.read(0..text.len())?).map(|()| true)
}
