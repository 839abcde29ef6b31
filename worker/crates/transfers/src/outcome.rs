//! What a transfer did: as a value, as a file beside its run, and as the lines of its log.

use std::fmt::Write;
use std::path::PathBuf;

use base::{Code, Error, Result, files};
use model::{JournalFile, Lease, TransferTotals};
use serde::{Deserialize, Serialize};
use store::Output;
use sync::Report;

use crate::link::PeerPath;
use crate::rescue::Rescued;

/// The only entry in the `events` file of a transfer's log. It marks all the text as stdout.
const ONLY_EVENT: &[u8] = b"{\"at\":0,\"kind\":\"stdout\"}\n";

#[derive(Serialize, Deserialize)]
pub struct Transferred {
    pub report: Report,
    /// A note for the caller about the files that the filter rules skipped.
    pub skipped_note: Option<String>,
    pub lease: Option<Lease>,
    /// Set if content went by WebRTC.
    pub peer: Option<PeerPath>,
    /// The transfer reached its limit of compare-and-copy passes, so it may lack changes made
    /// before the latest repeated call.
    pub may_be_outdated: bool,
    /// Set if the transfer is a rescue, which downloads a runtime's unsaved files.
    pub rescued: Option<Rescued>,
}

impl From<Report> for Transferred {
    fn from(report: Report) -> Self {
        let skipped_note = sync::skipped_note(&report.skipped);
        Self {
            report,
            skipped_note,
            lease: None,
            peer: None,
            may_be_outdated: false,
            rescued: None,
        }
    }
}

impl Transferred {
    /// The run's error, if files that should have moved did not.
    pub(crate) fn failure(&self) -> Option<Error> {
        let Some(rescued) = &self.rescued else { return self.report.failure() };
        let why = rescued.shortfall.as_ref()?.message();
        Some(Error::new(Code::TransferIncomplete, format!("some files are not home: {why}")))
    }

    pub fn totals(&self) -> TransferTotals {
        let report = &self.report;
        TransferTotals {
            total_bytes: report.total_bytes,
            wire_bytes: report.wire_bytes,
            compression: report.compression().to_owned(),
            files_transferred: report.moved.len(),
            files_skipped: report.same.len(),
            left_out_count: report.left.len(),
        }
    }

    /// Merges this result with that of an earlier pass.
    pub(crate) fn after(self, earlier: Self) -> Self {
        let (report, peer) = (self.report.after(earlier.report), self.peer.or(earlier.peer));
        Self { report, peer, ..self }
    }

    /// Saves the result to disk for a caller who is not waiting in this process.
    pub(crate) fn save(&self, output: &Output) -> Result<()> {
        files::write_private(&path(output), &serde_json::to_vec(self).map_err(Error::internal)?)
    }

    pub(crate) fn load(output: &Output) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path(output)).ok()?).ok()
    }

    /// Adds a line to the run's log for each path that changed or could not be moved. If there are
    /// no such paths, it creates no file.
    pub(crate) fn append_to_log(&self, output: &Output) -> Result<()> {
        let (report, mut log) = (&self.report, String::new());
        let mut line = |what: &str, path: &str| {
            let _ = writeln!(log, "{what}: {}", path.replace(char::is_control, "?"));
        };
        for moved in &report.moved {
            line("transferred", &moved.file.path);
        }
        for (what, paths) in [
            ("folder created", &report.folders_created),
            ("deleted", &report.deleted),
            ("run bit changed", &report.run_bits_changed),
            ("changed at the destination", &report.kept),
        ] {
            for path in paths {
                line(what, path);
            }
        }
        for (path, why) in &report.left {
            let what = if why.is_conflict() { "conflict" } else { "left out" };
            let why = serde_json::json!(why);
            line(&format!("{what} ({})", why.as_str().unwrap_or_default()), path);
        }
        if let Some(note) = &self.skipped_note {
            line("note", note);
        }
        for (kernel, module) in &report.stale.modules {
            line("a kernel must reload this module", &format!("{module}, in kernel {kernel}"));
        }
        if log.is_empty() {
            return Ok(());
        }
        output.put(JournalFile::Events, 0, ONLY_EVENT)?;
        output.put(JournalFile::Text, output.cursor()?.text, log.as_bytes())
    }
}

/// The saved report's path. Its `output-` prefix gets it pruned with the rest of the run's output.
fn path(output: &Output) -> PathBuf {
    output.path("output-report.json")
}
