//! Operations on a job's checkpoint set. `folder` is the program's, and `ours` is the folder beside
//! it in which the agent keeps the frozen set.

use std::collections::BTreeMap;

use model::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Rules;

/// Brings the frozen set up to date if no file is being written, and describes it either way.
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
    /// The program's run. Its output shows that a save is over.
    pub run: Option<RunId>,
    /// The id of the set that the worker has.
    pub home: Option<String>,
}

/// Says that the rules are the usual names, which select only files that the program wrote.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UsualNames {
    /// When the program's work began, in nanoseconds by the disk's clock.
    pub since: i64,
    pub most_bytes: u64,
    /// The source's files that have such names, in case the program deletes them.
    pub given: Vec<String>,
}

/// What a restart needs, beside the files and their times, to find a set as the program left it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attributes {
    /// The permissions of files and folders.
    pub modes: BTreeMap<String, u32>,
    /// Every folder, even an empty one, with its modification time in nanoseconds.
    pub folder_times: BTreeMap<String, i64>,
    pub link_times: BTreeMap<String, i64>,
    /// The checkpoints from the source that the program has deleted.
    pub deleted: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Running,
    Finished,
    /// It ended in any way but a clean exit, and so perhaps in mid-write.
    Broken,
}

/// The newest whole set that the runtime can still give.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frozen {
    pub id: Option<String>,
    pub links: BTreeMap<String, String>,
    pub aliases: BTreeMap<String, String>,
    pub times: BTreeMap<String, i64>,
    /// Unset, as `times` is empty, if the set has too many files to list.
    pub attributes: Option<Attributes>,
    /// The file or the numbered folder that was saved last, and how many seconds ago.
    pub newest: Option<String>,
    pub age: f64,
    /// Nothing but the look of its files shows that the set is whole.
    pub is_guess: bool,
    /// The logs, in order of their paths, each with its size and modification time.
    pub logs: Vec<(String, u64, i64)>,
    /// What the usual names select in a broken program's folder, and an earlier set did not have.
    pub newer: Vec<String>,
    /// The usual names select more than may come home.
    pub is_over_limit: bool,
    /// What `checkpoints` selects and the set lacks, with the reason.
    pub left: Vec<(String, String)>,
    /// The links that lead to Google Drive or another mount, which outlasts the runtime.
    pub into_mounts: Vec<String>,
    /// Why this set is older than the program's files, if it is.
    pub unsettled: Option<String>,
    /// The newest save is known to lack a part.
    pub is_mid_save: bool,
    /// The newest files are whole, though the disk had no room to record them.
    pub is_whole: bool,
}

/// Says that the worker has this set, so that the runtime can free the room of its copy.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FreeCheckpointCopies {
    pub ours: String,
    pub home: String,
}

/// Empties our folder, and deletes the files that `rules` select.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ResetCheckpoint {
    pub folder: String,
    pub ours: String,
    pub rules: Option<Rules>,
    pub usual: Option<UsualNames>,
    /// The links whose files are about to be restored. Outside `folder`, only those are deleted.
    pub carried: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Cleared {
    /// The checkpoints were not deleted, as they are too large to have come home.
    pub kept_in_place: bool,
}

/// Gives a set that has been sent back its links, its folders, its times and its modes.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RestoreCheckpoint {
    pub folder: String,
    pub ours: String,
    pub links: BTreeMap<String, String>,
    pub times: BTreeMap<String, i64>,
    pub attributes: Attributes,
    /// The logs that an earlier attempt wrote.
    pub logs: Vec<String>,
    /// The links whose files have arrived in the link's place, and must move to where it leads.
    pub carried: Vec<String>,
}
