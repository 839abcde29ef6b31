use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render::Reply;
use crate::tools::shared::arguments::Process;
use crate::tools::shared::transfer::ExportPlace;
use crate::tools::{Call, Effect, Tool};

/// Abandon an export: stop its retries, so that it no longer delays the runtime's release, and
/// delete its partial copy.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessExportCleanup {
    #[serde(flatten)]
    process: Process,
    #[serde(flatten)]
    place: ExportPlace,
}

impl Tool for ProcessExportCleanup {
    const NAME: &str = "colab_process_export_cleanup";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let run = self.process.find(call)?;
        let request = self.place.request(call, &call.sessions.get(run.session_id()?)?)?;
        let (watcher_stopped, removed) = call.transfers.abandon_export(&run, &request).await?;
        Ok(Reply::new(json!({
            "process_id": run.id,
            "session": run.session,
            "staging_path": request.stage_beside(),
            "removed": removed,
            "watcher_stopped": watcher_stopped,
        })))
    }
}
