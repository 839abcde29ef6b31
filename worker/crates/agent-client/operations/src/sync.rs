//! The operations of the sync engine. Long lists travel beside them, as gzipped JSON in a buffer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Regular expressions for paths, each of which keeps what it matches (true), skips it (false), or
/// has an ignored folder searched for files that are wanted all the same (null).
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

/// A range of bytes of a packed list. The agent makes the list when its first page is asked for.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ListPage {
    /// Identifies the list, for its later pages.
    pub id: String,
    pub offset: usize,
    pub length: usize,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ListSize {
    /// The bytes in the whole packed list.
    pub size: usize,
}

/// Returns the path and the text of each `.gitignore` file.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ReadIgnoreFiles {
    pub walk: Walk,
}

/// Returns a page of a folder's manifest. A buffer, if there is one, has the only paths to list.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ScanFolder {
    pub walk: Walk,
    pub page: ListPage,
    pub max_files: usize,
    pub max_bytes: u64,
    /// If all the files come to no more than this, their content comes with the manifest.
    pub enclose_bytes: u64,
    pub empty_folders: bool,
}

/// Returns a page of the list of files that only the runtime has. The buffer lists those that are
/// on this machine already.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FindUnsaved {
    pub rules: Rules,
    pub image_folders: Vec<String>,
    pub page: ListPage,
    /// When the set-up ended, by the disk's clock. Unset, when the runtime became ours.
    pub since: Option<i64>,
}

/// One attempt at a push. A new round to the same stage ends the one before it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Round {
    pub folder: String,
    pub stage: String,
    pub id: String,
}

/// Opens a round, and returns what it would meet at each path in the buffer.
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
    /// The share of the bytes that compression must save to be used. Unset, it is never used.
    pub least_savings: Option<f64>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct RangesRead {
    /// The content is compressed.
    pub packed: bool,
}

/// Applies a frame of a push to its stage. The buffers are its instructions and its content.
#[derive(Debug, Serialize, JsonSchema)]
pub struct WriteFrame {
    pub round: Round,
    /// Frames are applied in this order, however they arrive.
    pub frame: u64,
    /// The content is compressed.
    pub packed: bool,
    /// This is the last frame. The files are moved into place, and a buffer reports on that.
    pub publish: bool,
}
