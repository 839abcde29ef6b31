//! The files that a run's cells passed to `files.download()`, and where each is now.

use model::{ExportStatus, ExportView, Run};
use runs::Progress;
use serde_json::{Value, json};

use crate::render::{Room, add, shrink};

const MOST_LISTED: usize = 8;
const LARGEST_ROW: Room = Room::Wire(400);

/// Describes the run's downloads, or returns null if it has none.
pub fn details(progress: &Progress) -> Value {
    let run = &progress.run;
    let mut exports: Vec<_> = progress.exports.iter().filter_map(Run::as_export).collect();
    exports.retain(|it| it.export.download().is_some());
    if exports.is_empty() {
        return Value::Null;
    }
    let count = exports.len();
    let is_pending = exports.iter().any(|export| export.status == ExportStatus::Pending);
    if count > MOST_LISTED {
        // List the downloads that have not arrived first, as they matter most.
        exports.sort_by_key(|export| export.status == ExportStatus::Exported);
        exports.truncate(MOST_LISTED);
    }
    let left_out = run.state.downloads_left_out;
    json!({
        "downloads": exports.into_iter().map(row).collect::<Vec<_>>(),
        "download_count": (count > MOST_LISTED).then_some(count),
        "downloads_pending": is_pending.then(|| format!(
            "They go on in the background; colab_run_status run_id={} with a timeout waits for them.",
            run.id
        )),
        "download_warning": (left_out > 0).then(|| format!(
            "{left_out} more files were not downloaded, as a run may download only {count}. \
            Fetch their folder with colab_files."
        )),
    })
}

fn row(export: ExportView) -> Value {
    let transfer = export.transfer;
    let status = match export.status {
        ExportStatus::Exported => "downloaded",
        ExportStatus::Pending => "pending",
        ExportStatus::Skipped | ExportStatus::Held => "failed",
    };
    let mut row = json!({"remote_path": transfer.remote_path, "status": status});
    add(&mut row, json!({"error": transfer.error.as_ref().map(ToString::to_string)}));
    shrink(&mut row, LARGEST_ROW);
    // Never shortened, since the caller opens it.
    if export.status == ExportStatus::Exported {
        row["local_path"] = transfer.local_path.as_str().into();
    }
    row
}
