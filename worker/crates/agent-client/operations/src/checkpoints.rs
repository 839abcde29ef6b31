//! Operations on a job's checkpoint set. `folder` is the program's, and `ours` is the folder beside
//! it in which the agent keeps the frozen set.

use std::collections::BTreeMap;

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
    /// The job's pattern for its checkpoints, if it has only one.
    pub only: Option<String>,
    /// The id of the set that the worker has.
    pub home: Option<String>,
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
    /// What `checkpoints` selects and the set lacks, with the reason.
    pub left: Vec<(String, String)>,
    /// The links that lead to Google Drive or another mount, which outlasts the runtime.
    pub into_mounts: Vec<String>,
    /// Why this set is older than the program's files, if it is.
    pub unsettled: Option<String>,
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
    /// The links whose files are about to be restored. Outside `folder`, only those are deleted.
    pub carried: Vec<String>,
}

/// Gives a set that has been sent back its links, and the times at which its files were written.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RestoreCheckpoint {
    pub folder: String,
    pub links: BTreeMap<String, String>,
    pub times: BTreeMap<String, i64>,
    /// The links whose files have arrived in the link's place, and must move to where it leads.
    pub carried: Vec<String>,
}
