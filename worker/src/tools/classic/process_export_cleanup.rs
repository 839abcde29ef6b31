use std::path::PathBuf;

use base::Result;
use model::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::Reply;
use crate::tools::shared::arguments::Process;
use crate::tools::shared::transfer::ExportPlace;
use crate::tools::{Call, Effect, Tool};

/// Abandon a process's export (a download of its results): stop its retries, so that it no longer
/// delays the runtime's release, and delete its partial copy.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessExportCleanup {
    #[serde(flatten)]
    process: Process,
    #[serde(flatten)]
    place: ExportPlace,
}

/// An export that was given up.
#[derive(Serialize)]
pub struct Abandoned {
    process_id: RunId,
    session: String,
    staging_path: PathBuf,
    /// Whether there was a partial copy to delete.
    removed: bool,
    /// Whether the export was still being retried.
    watcher_stopped: bool,
}

impl Tool for ProcessExportCleanup {
    const NAME: &str = "colab_process_export_cleanup";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Abandoned;

    async fn call(self, call: &Call) -> Result<Reply<Abandoned>> {
        let run = self.process.find(call)?;
        let request = self.place.request(call, &call.sessions.get(run.session_id()?)?)?;
        let (watcher_stopped, removed) = call.transfers.abandon_export(&run, &request).await?;
        Ok(Reply::new(Abandoned {
            process_id: run.id,
            session: run.session,
            staging_path: request.stage_beside(),
            removed,
            watcher_stopped,
        }))
    }
}
