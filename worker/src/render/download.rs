//! The files that a run's cells passed to `files.download()`, and where each is now.

use model::{ExportStatus, ExportView, Run};
use runs::Progress;
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use crate::render::{Room, Shortened};

const MOST_LISTED: usize = 8;
const LARGEST_ROW: Room = Room::Wire(400);

/// The fields of a run that has downloads.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Details {
    downloads: Vec<Download>,
    /// The total number of downloads. Given only if `downloads` does not list them all.
    download_count: Option<usize>,
    /// Tells the caller how to wait for downloads that have not arrived yet.
    downloads_pending: Option<String>,
    download_warning: Option<String>,
}

/// One file that a cell asked to download.
#[skip_serializing_none]
#[derive(Serialize)]
struct Download {
    #[serde(flatten)]
    state: Shortened<State>,
    /// Kept outside `state` so that it is never shortened, since the caller opens this path.
    local_path: Option<String>,
}

/// Whether a download has arrived, and if not, why.
#[skip_serializing_none]
#[derive(Serialize)]
struct State {
    remote_path: String,
    status: &'static str,
    error: Option<String>,
}

pub fn details(progress: &Progress) -> Option<Details> {
    let run = &progress.run;
    let mut exports: Vec<_> = progress.exports.iter().filter_map(Run::as_export).collect();
    exports.retain(|it| it.export.download().is_some());
    if exports.is_empty() {
        return None;
    }
    let count = exports.len();
    let is_pending = exports.iter().any(|export| export.status == ExportStatus::Pending);
    if count > MOST_LISTED {
        // List the downloads that have not arrived first, as they matter most.
        exports.sort_by_key(|export| export.status == ExportStatus::Exported);
        exports.truncate(MOST_LISTED);
    }
    let left_out = run.state.downloads_left_out;
    Some(Details {
        downloads: exports.into_iter().map(row).collect(),
        download_count: (count > MOST_LISTED).then_some(count),
        downloads_pending: is_pending.then(|| format!(
            "They go on in the background; colab_run_status run_id={} with a timeout waits for them.",
            run.id
        )),
        download_warning: (left_out > 0).then(|| format!(
            "{left_out} more files were not downloaded, as a run may download only {count}. \
            Fetch their folder with colab_files."
        )),
    })
}

fn row(export: ExportView) -> Download {
    let transfer = export.transfer;
    let status = match export.status {
        ExportStatus::Exported => "downloaded",
        ExportStatus::Pending => "pending",
        ExportStatus::Skipped | ExportStatus::Held => "failed",
    };
    let error = transfer.error.as_ref().map(ToString::to_string);
    let state = State { remote_path: transfer.remote_path.clone(), status, error };
    Download {
        state: Shortened::new(state, LARGEST_ROW),
        local_path: (export.status == ExportStatus::Exported).then(|| transfer.local_path.clone()),
    }
}
