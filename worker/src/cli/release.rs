//! A runtime's expiry, and what its release did with its files, in words for a terminal.

use indicatif::DecimalBytes;
use model::{FileSummary, Saved};
use serde::Deserialize;
use serde_json::Value;
use transfers::describe_files;

/// Formats a reply's `expires`, such as "2026-03-01T09:30Z (idle)".
pub fn expiry(expires: &Value) -> Option<String> {
    let minute = expires["at"].as_str()?.get(..16)?;
    Some(format!("{minute}Z ({})", expires["reason"].as_str()?))
}

/// A line for each of `saved`, `destroyed` and `warning` that the reply has.
pub fn outcome(reply: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if let Ok(Saved { files, bytes, local_folder }) = Saved::deserialize(&reply["saved"]) {
        let (noun, size) = (if files == 1 { "file" } else { "files" }, DecimalBytes(bytes));
        lines.push(format!("saved {files} {noun} ({size}) in {}", local_folder.display()));
    }
    if let Ok(destroyed) = FileSummary::deserialize(&reply["destroyed"]) {
        lines.push(format!("destroyed {}", describe_files(&destroyed)));
    }
    lines.extend(reply["warning"].as_str().map(str::to_owned));
    lines
}

/// A summary's sizes by folder, one to a line.
pub fn folders(summary: &Value) -> String {
    let folders = FileSummary::deserialize(summary).unwrap_or_default().folders;
    let lines = folders.iter().map(|folder| {
        let size = DecimalBytes(folder.bytes).to_string();
        format!("{size:>12}{:>9} files  {}", folder.files, folder.path)
    });
    lines.collect::<Vec<_>>().join("\n")
}
