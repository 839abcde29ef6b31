//! Exports as earlier versions stored them: in a list inside their run's record.

use base::Error;
use base::time::{self, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Download, Export, ExportOrigin, ExportStatus};
use crate::{Cause, Ending, Execution, Run, SessionId, Status, Transfer, TransferTotals};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LegacyExports {
    #[serde(default)]
    list: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    automatic: bool,
    remote_path: String,
    local_path: String,
    exit_codes: Option<Vec<i32>>,
    release: bool,
    request: Value,
    download: Option<Download>,
    status: ExportStatus,
    failures: u32,
    attempted_at: Option<Timestamp>,
    error: Option<Error>,
    holds_until: Option<Timestamp>,
    totals: Option<TransferTotals>,
}

impl Run {
    /// Converts the exports that an earlier version listed inside this run into separate runs.
    pub fn legacy_exports_as_runs(&self) -> Vec<Run> {
        let Some(Execution { session_id, legacy_exports: Some(exports), .. }) = self.execution()
        else {
            return Vec::new();
        };
        let entries = exports.list.iter().cloned().enumerate();
        entries.map(|(index, entry)| entry.into_run(self, session_id, index)).collect()
    }
}

impl Entry {
    fn into_run(self, parent: &Run, session_id: &SessionId, index: usize) -> Run {
        let origin = match self.download {
            Some(download) => ExportOrigin::Download(download),
            None if self.automatic => ExportOrigin::Rule { exit_codes: self.exit_codes },
            None => ExportOrigin::Call { release: self.release },
        };
        let Self { failures, attempted_at, holds_until, .. } = self;
        let transfer = Transfer {
            local_path: self.local_path,
            remote_path: self.remote_path,
            request: self.request,
            totals: self.totals,
            error: self.error,
            export: Some(Export { origin, failures, attempted_at, holds_until }),
            ..Transfer::new(session_id.clone())
        };
        let mut run = Run { created_at: parent.created_at, ..parent.new_export(index, transfer) };
        run.state.status = match self.status {
            ExportStatus::Pending => return run,
            ExportStatus::Exported => Status::Succeeded,
            ExportStatus::Skipped => Status::Cancelled,
            ExportStatus::Held => Status::Failed,
        };
        let cause = (self.status == ExportStatus::Skipped).then_some(Cause::ExitCodeNotMatched);
        let at = attempted_at.unwrap_or_else(time::now).as_millisecond();
        run.state.ending = Some(Ending { at, ..Ending::now(cause) });
        run.mark_complete();
        run
    }
}
