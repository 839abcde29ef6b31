//! Operations on a job's checkpoint files. `folder` is the program's working folder, and `ours` is
//! the folder beside it in which the agent keeps a snapshot of the last complete checkpoint.

use std::collections::BTreeMap;

use model::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Rules;

/// Updates the checkpoint snapshot if no file is being written, and describes it either way.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FreezeCheckpoint {
    pub folder: String,
    pub ours: String,
    pub rules: Rules,
    pub program: Program,
    /// Seconds to wait for writes to end.
    pub wait: f64,
    /// The patterns that the job names, from which `rules` are made.
    pub patterns: Vec<String>,
    pub usual: Option<UsualNames>,
    /// The run that executes the program. Output printed after a save suggests that the save is
    /// over.
    pub run: Option<RunId>,
    /// The id of the checkpoint that the worker has already downloaded.
    pub home: Option<String>,
}

/// Present if the rules are the default checkpoint patterns, which select only files that the
/// program wrote.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UsualNames {
    /// When the program's work began, in nanoseconds by the disk's clock.
    pub since: i64,
    pub most_bytes: u64,
    /// The files of the job's uploaded source that match the patterns, so that their deletion is
    /// seen.
    pub given: Vec<String>,
}

/// The metadata, beyond file contents and times, needed to restore a checkpoint on a new runtime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attributes {
    /// The permissions of files and folders.
    pub modes: BTreeMap<String, u32>,
    /// Every folder, even an empty one, with its modification time in nanoseconds.
    pub folder_times: BTreeMap<String, i64>,
    pub link_times: BTreeMap<String, i64>,
    /// The checkpoint files that came with the job's source, and that the program has deleted.
    pub deleted: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Running,
    Finished,
    /// The program ended in any way but a clean exit, and so perhaps in the middle of a write.
    Broken,
}

/// Describes the newest complete checkpoint that can still be downloaded from the runtime.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frozen {
    pub id: Option<String>,
    pub links: BTreeMap<String, String>,
    pub aliases: BTreeMap<String, String>,
    pub times: BTreeMap<String, i64>,
    /// Unset, and `times` is empty, if the checkpoint has too many files to list.
    pub attributes: Option<Attributes>,
    /// The file or `checkpoint-N` folder that was saved last. `age` is how many seconds ago.
    pub newest: Option<String>,
    pub age: f64,
    /// Whether the checkpoint's completeness was only guessed from its files.
    pub is_guess: bool,
    /// The log files, in order of their paths, each with its size and modification time.
    pub logs: Vec<(String, u64, i64)>,
    /// If the program did not exit cleanly: the files matching the default patterns that changed
    /// since the last complete checkpoint.
    pub newer: Vec<String>,
    /// Whether the files that the default patterns select exceed the download limit.
    pub is_over_limit: bool,
    /// The paths that the job's `checkpoints` patterns select but that were left out, with the
    /// reasons.
    pub left: Vec<(String, String)>,
    /// The links that lead to Google Drive or another mount, which outlasts the runtime.
    pub into_mounts: Vec<String>,
    /// Why the program's newest files are not in this checkpoint, if they are not.
    pub unsettled: Option<String>,
    /// Whether the program's newest save is known to be missing a file.
    pub is_mid_save: bool,
    /// Whether the newest files are a complete save, though the disk was too full to snapshot them.
    pub is_whole: bool,
}

/// Says that the worker has downloaded checkpoint `home`, so that the runtime can delete its copy.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FreeCheckpointCopies {
    pub ours: String,
    pub home: String,
}

/// Empties the agent's folder for the job, and deletes the checkpoint files that `rules` select.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ResetCheckpoint {
    pub folder: String,
    pub ours: String,
    pub rules: Option<Rules>,
    pub usual: Option<UsualNames>,
    /// The symlinks whose files are about to be restored. Outside `folder`, only those files are
    /// deleted.
    pub carried: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Cleared {
    /// Whether the checkpoints were left undeleted, because they were too large to download.
    pub kept_in_place: bool,
}

/// Restores the symlinks, folders, times and modes of a checkpoint that has been uploaded again.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RestoreCheckpoint {
    pub folder: String,
    pub ours: String,
    pub links: BTreeMap<String, String>,
    pub times: BTreeMap<String, i64>,
    pub attributes: Attributes,
    /// The log files that an earlier attempt of the job wrote.
    pub logs: Vec<String>,
    /// The symlinks whose files were uploaded to the link's own path, and must move to its target.
    pub carried: Vec<String>,
}
