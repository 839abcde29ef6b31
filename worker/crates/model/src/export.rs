//! An export: a transfer that downloads a result of another run, its parent.

mod legacy;

use base::time::Timestamp;
pub use legacy::LegacyExports;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Run, RunId, RunKind, Status, Transfer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    pub origin: ExportOrigin,
    /// How many consecutive tries of the export have failed.
    pub failures: u32,
    pub attempted_at: Option<Timestamp>,
    /// When the export stops delaying its runtime's release, though it is still retried. Set at its
    /// first failure.
    pub holds_until: Option<Timestamp>,
}

/// Who asked for an export, which decides when it starts and whether it is tried again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportOrigin {
    /// A rule in `export_on_exit`. It waits for its process, and is tried until it succeeds.
    Rule {
        /// The exit codes that trigger the export. `None` means any.
        exit_codes: Option<Vec<i32>>,
    },
    /// A cell's `files.download()`. It starts at once, and is retried unless the error is
    /// permanent.
    Download(Download),
    /// A call of `colab_process_export`. It is tried once.
    Call {
        /// Whether to stop the session once the export has been downloaded.
        release: bool,
    },
}

/// A file that a cell passed to `files.download()`. The runtime describes it, so none of this
/// can be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Download {
    /// What a browser would have named the file.
    pub name: String,
    pub path: String,
    /// The runtime path of a copy made when the cell ended. It is downloaded instead of `path`, and
    /// then deleted.
    #[serde(default)]
    pub copy: Option<String>,
}

/// An export's status, as the `colab_process_*` tools report it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportStatus {
    Pending,
    Exported,
    /// The process's exit code was not one of the rule's `exit_codes`.
    Skipped,
    /// The export was given up: its process was lost, or a caller abandoned it.
    #[serde(other)]
    Held,
}

/// A borrowed view of a run that is an export.
#[derive(Clone, Copy)]
pub struct ExportView<'a> {
    pub run_id: &'a RunId,
    /// The run whose result the export downloads.
    pub parent: &'a RunId,
    pub status: ExportStatus,
    pub transfer: &'a Transfer,
    pub export: &'a Export,
}

impl Export {
    pub fn new(origin: ExportOrigin) -> Self {
        Self { origin, failures: 0, attempted_at: None, holds_until: None }
    }

    pub fn is_rule(&self) -> bool {
        matches!(self.origin, ExportOrigin::Rule { .. })
    }

    pub fn is_call(&self) -> bool {
        matches!(self.origin, ExportOrigin::Call { .. })
    }

    pub fn exit_codes(&self) -> Option<&[i32]> {
        match &self.origin {
            ExportOrigin::Rule { exit_codes } => exit_codes.as_deref(),
            _ => None,
        }
    }

    pub fn download(&self) -> Option<&Download> {
        match &self.origin {
            ExportOrigin::Download(download) => Some(download),
            _ => None,
        }
    }
}

impl ExportView<'_> {
    pub fn is_failing(&self) -> bool {
        self.status == ExportStatus::Pending && self.transfer.error.is_some()
    }

    pub fn holds_runtime(&self) -> bool {
        let Export { attempted_at, holds_until, .. } = self.export;
        // The export stops delaying the release only once a try has failed after `holds_until`, so
        // that a machine that slept past that time tries once more.
        let has_run_out = holds_until.is_some() && attempted_at >= holds_until;
        self.status == ExportStatus::Pending && !has_run_out
    }
}

impl Run {
    pub fn as_export(&self) -> Option<ExportView<'_>> {
        let RunKind::Transfer { transfer, parent: Some(parent) } = &self.kind else { return None };
        let status = match self.state.status {
            _ if !self.is_complete() => ExportStatus::Pending,
            Status::Succeeded => ExportStatus::Exported,
            _ if self.state.cause() == Some(&Cause::ExitCodeNotMatched) => ExportStatus::Skipped,
            _ => ExportStatus::Held,
        };
        Some(ExportView {
            run_id: &self.id,
            parent,
            status,
            transfer,
            export: transfer.export.as_ref()?,
        })
    }

    pub fn may_have_exports(&self) -> bool {
        self.is_process() || !self.state.downloads.is_empty()
    }

    /// Creates the run for one of this run's exports. Its id is `<parent id>-<name>`, so the store
    /// can find a run's exports by id prefix, and cannot hold the same export twice.
    pub fn new_export(&self, name: impl std::fmt::Display, transfer: Transfer) -> Run {
        let kind =
            RunKind::Transfer { transfer: Box::new(transfer), parent: Some(self.id.clone()) };
        Run {
            id: format!("{}-{name}", self.id).into(),
            session: self.session.clone(),
            hardware: self.hardware.clone(),
            ..Run::new(kind, &self.project)
        }
    }

    /// Creates an export for each of the run's `files.download()` calls, after the first `known`.
    pub fn new_downloads(&self, known: usize) -> Vec<Run> {
        let Some(execution) = self.execution() else { return Vec::new() };
        let mut runs = Vec::new();
        for (index, download) in self.state.downloads.iter().enumerate().skip(known) {
            // Leave the request and the local path unset: the file's name is chosen at download
            // time, from the names that are free then.
            let transfer = Transfer {
                remote_path: download.path.clone(),
                export: Some(Export::new(ExportOrigin::Download(download.clone()))),
                ..Transfer::new(execution.session_id.clone())
            };
            runs.push(self.new_export(index, transfer));
        }
        runs
    }
}
