//! Operations on single files and folders. In a path, `/content` stands for the runtime's root.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lists a folder's entries in the order of their names.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ListFolder {
    pub path: String,
    pub offset: u64,
    pub limit: usize,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FolderListing {
    /// How many entries the whole folder has.
    pub count: u64,
    pub entries: Vec<FolderEntry>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FolderEntry {
    pub name: String,
    pub r#type: String,
    pub size: Option<u64>,
    /// The modification time, in milliseconds since the epoch.
    pub modified: Option<i64>,
}

/// Reads up to `limit` bytes of a file.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadPart {
    pub path: String,
    pub offset: u64,
    pub limit: usize,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct FileSize {
    pub size: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MakeFolder {
    pub path: String,
}

/// Deletes the staging files and folders that failed transfers left behind.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DiscardStages {
    pub paths: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct DiscardedStages {
    /// For each path, whether it existed.
    pub present: Vec<bool>,
}

/// Reads the time by the clock of the root folder's disk, which may be a file server's.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadDiskClock {}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct DiskClock {
    /// The disk's current time, in nanoseconds since the epoch.
    pub at: i64,
}

/// Waits until a mounted Google Drive has uploaded what was written to it, and unmounts it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FlushDrive {}

/// Fills a job's `data` folder with hard links to a copy that is cached on the runtime's disk.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkData {
    /// The cached copy's path, which starts with `/store`.
    pub stored: String,
    /// The folder to fill. If unset, the cached copy is only checked.
    pub folder: Option<String>,
    /// Identifies the current contents of the `data` folder on the user's machine.
    pub version: String,
    /// How many files the cached copy should have after the upload that has just finished. If
    /// unset, the copy is used only if it has this `version` and has not changed since it was
    /// cached.
    pub files: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct DataLinked {
    /// False if there is no usable cached copy, so the folder must be uploaded first.
    pub linked: bool,
}
