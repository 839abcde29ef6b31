//! Terminal text for when a runtime expires, and for the files saved or lost at its release.

use indicatif::DecimalBytes;
use model::{FileSummary, Saved};
use serde::Deserialize;
use serde_json::Value;
use transfers::describe_files;

use crate::render::release::{Expires, Outcome};

/// Formats an expiry, such as "2026-03-01T09:30Z (idle)". `None` if there is no limit.
pub fn expiry(expires: &Expires) -> Option<String> {
    Some(format!("{} ({})", expires.at?.strftime("%Y-%m-%dT%H:%MZ"), expires.reason))
}

/// Describes a runtime's release: a line each for files saved, files destroyed and any warning.
pub fn outcome(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(Saved { files, bytes, local_folder }) = &outcome.saved {
        let (noun, size) = (if *files == 1 { "file" } else { "files" }, DecimalBytes(*bytes));
        lines.push(format!("saved {files} {noun} ({size}) in {}", local_folder.display()));
    }
    if let Some(destroyed) = &outcome.destroyed {
        lines.push(format!("destroyed {}", describe_files(destroyed)));
    }
    lines.extend(outcome.warning.clone());
    lines
}

/// Formats a `FileSummary`, given as JSON, with one line for each folder's size and file count.
pub fn folders(summary: &Value) -> String {
    let folders = FileSummary::deserialize(summary).unwrap_or_default().folders;
    let lines = folders.iter().map(|folder| {
        let size = DecimalBytes(folder.bytes).to_string();
        format!("{size:>12}{:>9} files  {}", folder.files, folder.path)
    });
    lines.collect::<Vec<_>>().join("\n")
}
