//! What a caller asks to have moved.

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
    /// A folder, file by file, with a record of what both sides held.
    Sync,
    /// A file or a folder, file by file, with no record.
    Copy,
    /// A file or a folder that appears by one rename, and is an error if any of it is left out.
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

    /// What compression must save to be used, in a transfer of this many bytes.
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

/// An export is stored as one of these, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub direction: Direction,
    pub mode: Mode,
    /// Absolute, with its links resolved.
    pub local: PathBuf,
    /// The path on the runtime, relative to `/content`, with no `.` or `..`.
    pub remote: String,
    pub filter: Filter,
    pub limits: Limits,
    pub overwrite: bool,
    pub delete: bool,
    pub dry_run: bool,
    /// Files not to pull while they have this content.
    pub unless: Digests,
    /// The local folders that the caller may use.
    pub roots: Roots,
    /// Our own folder for records and hashes.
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
    /// Where to note what a pull has brought home, if the runtime's disk will not last.
    #[serde(default)]
    pub receipts: Option<PathBuf>,
    /// Carry the source's empty folders too.
    #[serde(default)]
    pub empty_folders: bool,
}

impl Request {
    /// Results are wanted for their content, so a link among them comes as the file that it names.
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

    /// The lock file that is held while the stage is in use.
    pub fn lock_path(&self) -> PathBuf {
        let owner = if self.direction == Direction::Push { &self.disk } else { "" };
        self.state.join(format!("{}.lock", Digest::short(&[&self.stage_name(), owner])))
    }
}

/// Whether the path's last name marks it as a stage.
pub fn is_stage(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    STAGE_MARKS.iter().any(|mark| name.contains(mark))
}
