//! How far a transfer has got, and what it did.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use base::{Code, Error, locked};
use serde::{Deserialize, Serialize};

use crate::manifest::{Digest, Digests, File, Reason, Skipped};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// An id derived from the files and their destination. It is set once there is something to
    /// move.
    pub transfer_id: Option<String>,
    pub staging_path: Option<String>,
    /// How many bytes of the files to move are staged, and their total size.
    pub staged_bytes: u64,
    pub total_bytes: u64,
    /// How many bytes an earlier attempt had already written to the staging folder.
    pub resumed_bytes: u64,
    pub frames: u64,
}

/// A transfer's progress, for any task to read.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Batches>>);

/// The current batch's progress, and the sizes of the batches before and after it. A transfer is a
/// single batch unless [`Meter::begin_batch`] is called.
#[derive(Default)]
struct Batches {
    earlier_bytes: u64,
    current: Progress,
    later_bytes: u64,
}

impl Meter {
    pub fn read(&self) -> Progress {
        let batches = locked(&self.0);
        let mut progress = batches.current.clone();
        progress.staged_bytes += batches.earlier_bytes;
        progress.total_bytes += batches.earlier_bytes + batches.later_bytes;
        progress
    }

    /// Reports the next transfer, of `bytes`, as one batch of a larger whole. The other arguments
    /// are the total sizes of the batches before and after it.
    pub fn begin_batch(&self, earlier_bytes: u64, bytes: u64, later_bytes: u64) {
        let mut batches = locked(&self.0);
        (batches.earlier_bytes, batches.later_bytes) = (earlier_bytes, later_bytes);
        (batches.current.staged_bytes, batches.current.total_bytes) = (0, bytes);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut locked(&self.0).current);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moved {
    pub file: File,
    /// This file's share of the bytes sent over the network, as one message can carry several
    /// files.
    pub wire_bytes: u64,
    pub compressed: bool,
    pub transport: Cow<'static, str>,
}

/// Python modules that a kernel had imported from files that a push has since replaced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stale {
    /// Pairs of a kernel's name and a module's name.
    pub modules: Vec<(String, String)>,
    /// The kernels that could not be asked which modules they have imported.
    pub busy_kernels: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The source was a single file, which `moved` or `same` lists under its local name.
    pub single: bool,
    pub moved: Vec<Moved>,
    pub same: Vec<File>,
    /// The empty folders that were created. They are not listed in `moved`.
    pub folders_created: Vec<String>,
    pub deleted: Vec<String>,
    pub run_bits_changed: Vec<String>,
    /// Files that were left alone because they changed only at the destination.
    pub kept: Vec<String>,
    pub left: Vec<(String, Reason)>,
    pub skipped: Vec<Skipped>,
    pub stale: Stale,
    /// The size of all selected files, whether or not they moved.
    pub total_bytes: u64,
    /// The bytes sent over the network: content and block checksums.
    pub wire_bytes: u64,
    pub scan_seconds: f64,
    pub data_seconds: f64,
    /// The part of the transfer's time that the runtime spent putting pushed files in place.
    pub publication_seconds: Option<f64>,
    pub progress: Progress,
}

impl Moved {
    pub fn compression(&self) -> &'static str {
        if self.compressed { "gzip" } else { "none" }
    }
}

impl Report {
    /// The files that both sides now have.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.moved.iter().map(|moved| &moved.file).chain(&self.same)
    }

    pub fn digests(&self) -> Digests {
        self.files().map(|file| (file.path.clone(), file.version.digest)).collect()
    }

    /// An error if any files were in conflict, or could not be read or written.
    pub fn failure(&self) -> Option<Error> {
        let count = |is: fn(Reason) -> bool| self.left.iter().filter(|(_, why)| is(*why)).count();
        let (code, what) = match (count(Reason::is_conflict), count(Reason::is_failure)) {
            (0, 0) => return None,
            (0, failed) => {
                (Code::TransferIncomplete, format!("{failed} could not be read or written whole"))
            }
            (conflicts, _) => {
                (Code::SyncConflict, format!("{conflicts} in conflict stayed as they are"))
            }
        };
        Some(Error::new(code, format!("of the files, {} moved and {what}", self.moved.len())))
    }

    /// An error if any content was left out, for a caller that needs all of it.
    pub fn shortfall(&self) -> Option<Error> {
        let mut lacking = self.left.iter().filter(|(_, why)| !why.is_harmless());
        let (path, why) = lacking.next()?;
        let others = match lacking.count() {
            0 => String::new(),
            count => format!(", nor could {count} more"),
        };
        let message = format!(
            "{path:?} could not be copied ({}){others}; the other {} files were",
            serde_json::json!(why).as_str().unwrap_or_default(),
            self.moved.len() + self.same.len(),
        );
        let error = Error::new(Code::TransferIncomplete, message).with("reason", why);
        Some(match why {
            Reason::LinkOutside => error.with_hint(
                "It links to a place outside /content or in a mount. Replace the link with a \
                 copy, or delete it, and try again.",
            ),
            _ => error,
        })
    }

    pub fn compression(&self) -> &'static str {
        common(self.moved.iter().map(Moved::compression))
    }

    pub fn transport(&self) -> &str {
        common(self.moved.iter().map(|moved| &*moved.transport))
    }

    /// Writes every path as a line of JSON, with the name of the tool result's list that it belongs
    /// to.
    pub fn write_lists(&self, mut out: &mut dyn Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            list: &'a str,
            path: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            sha256: Option<Digest>,
            #[serde(skip_serializing_if = "Option::is_none")]
            reason: Option<Reason>,
        }
        let mut line = |list, path: &str, sha256, reason| {
            serde_json::to_writer(&mut out, &Line { list, path, sha256, reason })?;
            out.write_all(b"\n")
        };
        let moved = self.moved.iter().map(|moved| ("files_transferred", &moved.file));
        for (list, file) in moved.chain(self.same.iter().map(|file| ("files_skipped", file))) {
            line(list, &file.path, file.is_regular().then_some(file.version.digest), None)?;
        }
        for (path, why) in &self.left {
            line(if why.is_conflict() { "conflicts" } else { "left_out" }, path, None, Some(*why))?;
        }
        for (list, paths) in [
            ("changed_at_destination", &self.kept),
            ("folders_created", &self.folders_created),
            ("deleted", &self.deleted),
            ("run_bits_changed", &self.run_bits_changed),
        ] {
            paths.iter().try_for_each(|path| line(list, path, None, None))?;
        }
        Ok(())
    }

    /// Merges this report with that of an earlier attempt at the same transfer.
    pub fn after(mut self, mut earlier: Self) -> Self {
        let again: HashSet<&str> = self.moved.iter().map(|it| it.file.path.as_str()).collect();
        earlier.moved.retain(|it| !again.contains(it.file.path.as_str()));
        let moved: HashSet<&str> = earlier.moved.iter().map(|it| it.file.path.as_str()).collect();
        self.same.retain(|file| !moved.contains(file.path.as_str()));
        self.moved.append(&mut earlier.moved);
        self.folders_created.append(&mut earlier.folders_created);
        self.deleted.append(&mut earlier.deleted);
        self.run_bits_changed.append(&mut earlier.run_bits_changed);
        self.stale.modules.append(&mut earlier.stale.modules);
        self.stale.busy_kernels.append(&mut earlier.stale.busy_kernels);
        self.wire_bytes += earlier.wire_bytes;
        self.scan_seconds += earlier.scan_seconds;
        self.data_seconds += earlier.data_seconds;
        if let Some(earlier) = earlier.publication_seconds {
            *self.publication_seconds.get_or_insert(0.0) += earlier;
        }
        if earlier.progress.transfer_id.is_some() {
            self.progress = earlier.progress;
        }
        self
    }
}

fn common<'a>(mut names: impl Iterator<Item = &'a str>) -> &'a str {
    let first = names.next().unwrap_or("none");
    if names.all(|name| name == first) { first } else { "mixed" }
}
