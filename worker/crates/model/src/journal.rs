//! The append-only files that record a run's output and samples (its journal), and a position in
//! them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JournalFile {
    /// Rich output messages, such as images, which entries in the `events` file point to.
    Data,
    /// JSON lines that say what kind of output each range of the `text` file is.
    Events,
    /// All that the run printed, in order.
    Text,
    /// JSON lines, each a [`crate::Sample`] of what the run used and logged.
    Samples,
}

impl JournalFile {
    /// All journal files, in the order to copy them: each can be read only with those before it.
    /// Output without its samples would not show when it was printed.
    pub const ALL: [Self; 4] = [Self::Samples, Self::Data, Self::Events, Self::Text];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Events => "events",
            Self::Text => "text",
            Self::Samples => "samples",
        }
    }
}

/// A length or an offset for each of the files that record a run's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    pub data: u64,
    pub events: u64,
    pub text: u64,
    /// Missing in a position that an earlier version stored.
    #[serde(default)]
    #[schemars(!default)]
    pub samples: u64,
}

impl std::ops::Index<JournalFile> for Cursor {
    type Output = u64;

    fn index(&self, file: JournalFile) -> &u64 {
        match file {
            JournalFile::Data => &self.data,
            JournalFile::Events => &self.events,
            JournalFile::Text => &self.text,
            JournalFile::Samples => &self.samples,
        }
    }
}

impl Cursor {
    pub fn total(&self) -> u64 {
        JournalFile::ALL.into_iter().fold(0, |total, file| total.saturating_add(self[file]))
    }

    pub fn covers(&self, other: &Self) -> bool {
        JournalFile::ALL.into_iter().all(|file| self[file] >= other[file])
    }
}
