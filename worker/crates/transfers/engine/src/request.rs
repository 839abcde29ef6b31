//! The description of a transfer: what to move, where to, and within which limits.

use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::manifest::{Digest, Digests};
use crate::selection::Filter;

const STAGE_MARKS: [&str; 2] = [".colab-mcp-part-", ".colab-mcp-wire-"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Push,
    Pull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Syncs a folder file by file, and keeps a history of what both sides held to detect
    /// conflicts.
    Sync,
    /// Copies a file or a folder, file by file, with no sync history.
    Copy,
    /// Downloads a file or a folder so that it appears by one rename. Leaving any of it out is an
    /// error.
    Export,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    Auto,
    Gzip,
    None,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub chunk_size: usize,
    pub max_total_bytes: u64,
    pub max_files: usize,
    pub compression: Compression,
    pub compression_min_bytes: u64,
    pub compression_min_savings: f64,
}

/// The defaults are the widest limits that a caller may ask for.
impl Default for Limits {
    fn default() -> Self {
        Self {
            chunk_size: 2_000_000,
            max_total_bytes: Self::MOST_BYTES,
            max_files: Self::MOST_FILES,
            compression: Compression::Auto,
            compression_min_bytes: 1 << 20,
            compression_min_savings: 0.1,
        }
    }
}

impl Limits {
    pub const MOST_BYTES: u64 = 1_000_000_000_000;
    pub const MOST_FILES: usize = 1_000_000;

    pub(crate) fn check(&self, at_least: &str, files: usize, bytes: u64) -> Result<()> {
        let excess = if files > self.max_files {
            format!("{at_least}{files} files; `max_files` is {}", self.max_files)
        } else if bytes > self.max_total_bytes {
            format!("{bytes} bytes; `max_total_bytes` is {}", self.max_total_bytes)
        } else {
            return Ok(());
        };
        let advice = if files <= Self::MOST_FILES && bytes <= Self::MOST_BYTES {
            let (files, bytes) = (files.max(self.max_files), bytes.max(self.max_total_bytes));
            format!(
                "To move it all, repeat the call with max_files={files} and max_total_bytes={bytes}. Or"
            )
        } else {
            "No transfer can have over 1000000 files or 1 TB, so".to_owned()
        };
        let hint =
            format!("{advice} select less with `include` or `exclude`; nothing was changed.");
        Err(Error::new(Code::TransferLimit, format!("the selection has {excess}")).with_hint(hint))
    }

    /// The fraction that compression must save to be used in a transfer of `bytes`. A negative
    /// value means always compress, and `None` means never.
    pub(crate) fn least_savings(&self, bytes: u64) -> Option<f64> {
        match self.compression {
            Compression::Gzip => Some(-1.0),
            Compression::Auto if bytes >= self.compression_min_bytes => {
                Some(self.compression_min_savings)
            }
            Compression::Auto | Compression::None => None,
        }
    }
}

/// A transfer's parameters. They are stored for exports, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub direction: Direction,
    pub mode: Mode,
    /// The local path, which is absolute and has its links resolved.
    pub local: PathBuf,
    /// The path on the runtime. It starts with `/content`, and has no `.` or `..`.
    pub remote: String,
    pub filter: Filter,
    pub limits: Limits,
    pub overwrite: bool,
    pub delete: bool,
    pub dry_run: bool,
    /// A pull skips each of these paths if the runtime's file still has the given hash.
    pub unless: Digests,
    /// The local folders that the caller may use.
    pub roots: Roots,
    /// The folder in which we keep sync histories and hash caches.
    pub state: PathBuf,
    /// Identifies the runtime's disk, which may outlast its `allocation`.
    pub disk: String,
    pub allocation: String,
    /// Folders at the runtime's root that came with its image. A pull enters one only if
    /// `remote` is in it.
    #[serde(default)]
    pub image_folders: Vec<String>,
    /// Pull exactly these paths, instead of walking the folder.
    #[serde(default)]
    pub only: Option<Vec<String>>,
    /// The folder in which to record the files that a pull fetched, so that they do not count as
    /// unsaved. If `None`, they are not recorded.
    #[serde(default)]
    pub receipts: Option<PathBuf>,
    /// Whether to transfer the source's empty folders too.
    #[serde(default)]
    pub empty_folders: bool,
}

impl Request {
    /// Whether a symbolic link is fetched as the file that it points to. Downloads and exports do
    /// this, as they are wanted for their content.
    pub(crate) fn follows_links(&self) -> bool {
        self.direction == Direction::Pull && self.mode != Mode::Sync
    }

    /// The staging folder's name. It is the same for every attempt, so that each finds what the
    /// last one staged.
    pub(crate) fn stage_name(&self) -> String {
        let id = Digest::short(&[&self.local.to_string_lossy(), &self.remote]);
        format!("{}{id}", STAGE_MARKS[0])
    }

    /// The staging folder for an export or a single file. It is beside the destination, as a rename
    /// is atomic only within one file system.
    pub fn stage_beside(&self) -> PathBuf {
        self.local.parent().unwrap_or(&self.local).join(self.stage_name())
    }

    /// The lock file that is held while this transfer's staging folder is in use.
    pub fn lock_path(&self) -> PathBuf {
        let owner = if self.direction == Direction::Push { &self.disk } else { "" };
        self.state.join(format!("{}.lock", Digest::short(&[&self.stage_name(), owner])))
    }
}

/// Whether the path's last component is the name of one of our staging folders or files.
pub fn is_stage(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    STAGE_MARKS.iter().any(|mark| name.contains(mark))
}
