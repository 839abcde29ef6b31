//! The results that a process owes.

use base::Error;
use base::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A process's exports. They are part of its record, so that it never exists without them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Exports {
    /// Whether any is pending, for the index.
    open: bool,
    list: Vec<Export>,
}

/// A file or folder to bring home once its process has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    /// It came from `export_on_exit`, and so is tried until it succeeds.
    pub automatic: bool,
    pub remote_path: String,
    pub local_path: String,
    /// Unset, any.
    pub exit_codes: Option<Vec<i32>>,
    /// Release the runtime once it is home.
    pub release: bool,
    /// The transfer, as the engine takes it.
    pub request: Value,
    /// Set, in place of `request`, if a cell asked for it with `files.download()`.
    #[serde(default)]
    pub download: Option<crate::Download>,
    pub status: ExportStatus,
    /// Failures in a row.
    pub failures: u32,
    pub attempted_at: Option<Timestamp>,
    pub error: Option<Error>,
    /// Set at its first failure. After this it is still tried, but keeps no runtime from release.
    #[serde(default)]
    pub holds_until: Option<Timestamp>,
    pub totals: Option<ExportTotals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportStatus {
    Pending,
    Exported,
    /// The exit code was not one of its own.
    Skipped,
    /// Given up: its process was lost, or a caller abandoned it.
    #[serde(other)]
    Held,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportTotals {
    pub total_bytes: u64,
    pub wire_bytes: u64,
    pub compression: String,
    pub files_transferred: usize,
    pub files_skipped: usize,
    /// Links and special files.
    pub left_out_count: usize,
}

impl Exports {
    pub fn new(list: Vec<Export>) -> Self {
        let mut exports = Self::default();
        exports.change(|all| *all = list);
        exports
    }

    pub fn all(&self) -> &[Export] {
        &self.list
    }

    /// Those still to be done, each with its index, which never changes.
    pub fn pending(&self) -> impl Iterator<Item = (usize, &Export)> {
        self.list.iter().enumerate().filter(|(_, export)| export.status == ExportStatus::Pending)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Vec<Export>)) {
        change(&mut self.list);
        let open = self.pending().next().is_some();
        self.open = open;
    }
}

impl Export {
    pub fn holds_runtime(&self) -> bool {
        // Only a try that failed after the limit counts, so a machine that slept tries again.
        let has_run_out = self.holds_until.is_some() && self.attempted_at >= self.holds_until;
        self.status == ExportStatus::Pending && !has_run_out
    }

    pub fn hold(&mut self, why: Error) {
        if self.status == ExportStatus::Pending {
            (self.status, self.error) = (ExportStatus::Held, Some(why));
        }
    }
}
