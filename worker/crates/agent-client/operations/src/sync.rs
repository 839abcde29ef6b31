//! The operations of the sync engine. Long lists are attached as gzipped JSON in a buffer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Regular expressions for paths, each with its effect on a match: keep it (true), skip it (false),
/// or enter an ignored folder only to search for files that were explicitly included (null).
pub type Rules = Vec<(String, Option<bool>)>;

/// Which files a walk of a folder visits.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Walk {
    pub folder: String,
    pub rules: Rules,
    /// The folders that came with the runtime's image, which are not entered.
    pub image_folders: Vec<String>,
    pub follows_links: bool,
}

/// A byte range of a gzipped JSON list. The agent builds the list when its first page is asked for.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ListPage {
    /// Identifies the list, so that later pages come from the same one.
    pub id: String,
    pub offset: usize,
    pub length: usize,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ListSize {
    /// The size in bytes of the whole gzipped list.
    pub size: usize,
}

/// Returns the path and the text of each `.gitignore` file.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadIgnoreFiles {
    pub walk: Walk,
}

/// Returns a page of a folder's file list (manifest). An attached buffer limits it to those paths.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ScanFolder {
    pub walk: Walk,
    pub page: ListPage,
    pub max_files: usize,
    pub max_bytes: u64,
    /// If the files total no more than this many bytes, their content comes with the file list.
    pub enclose_bytes: u64,
    pub empty_folders: bool,
}

/// Returns a page of the list of files that only the runtime has. The attached buffer lists the
/// files that have already been downloaded.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FindUnsaved {
    pub rules: Rules,
    pub image_folders: Vec<String>,
    pub page: ListPage,
    /// Only files changed after this time count: the end of the session's set-up, by the disk's
    /// clock. It defaults to when the session claimed the runtime.
    pub since: Option<i64>,
}

/// One attempt at an upload. A new attempt with the same staging folder ends the previous one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Round {
    pub folder: String,
    pub stage: String,
    pub id: String,
}

/// Starts an upload attempt, and returns what is now at each path that the attached buffer lists.
#[derive(Debug, Serialize, JsonSchema)]
pub struct OpenRound {
    pub round: Round,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct StageStatus {
    pub free_bytes: u64,
    pub has_stage: bool,
}

/// Returns checksums of blocks. The buffer lists each file's path, block size and count of blocks.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SignBlocks {
    pub folder: String,
    pub follows_links: bool,
}

/// Returns the content of the ranges that the buffer lists by path, offset and length.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadRanges {
    pub folder: String,
    pub follows_links: bool,
    /// The fraction of the bytes that compression must save to be used. If unset, it is never used.
    pub least_savings: Option<f64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct RangesRead {
    /// Whether the attached content is gzipped.
    pub packed: bool,
}

/// Writes one message (frame) of an upload to its staging folder. The two attached buffers are the
/// instructions and the file content.
#[derive(Debug, Serialize, JsonSchema)]
pub struct WriteFrame {
    pub round: Round,
    /// This message's sequence number. Messages are applied in this order, however they arrive.
    pub frame: u64,
    /// Whether the attached content is gzipped.
    pub packed: bool,
    /// Whether this is the upload's last message. If so, the staged files are moved into place, and
    /// a buffer in the reply reports the result.
    pub publish: bool,
}
