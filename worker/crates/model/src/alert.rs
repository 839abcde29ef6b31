//! A finding that something is wrong with a run, which its exit code may never show.

use std::borrow::Cow;

use base::time::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    Nan,
    Diverged,
    Stalled,
    GpuIdle,
    OutOfMemory,
    DiskLow,
    CheckpointStale,
    /// A kind that a newer version added.
    #[serde(other)]
    Unknown,
}

/// The schema lists the kinds that a caller may name, and so leaves out `Unknown`.
impl JsonSchema for AlertKind {
    fn schema_name() -> Cow<'static, str> {
        "AlertKind".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        use AlertKind::*;
        let kinds = [Nan, Diverged, Stalled, GpuIdle, OutOfMemory, DiskLow, CheckpointStale];
        json_schema!({"type": "string", "enum": kinds})
    }
}

impl std::fmt::Display for AlertKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// An alert, as it is stored with its run. A run's list of alerts only grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    /// What was observed, followed by advice on what to do about it.
    pub message: String,
    /// When the alert was stored, by this machine's clock.
    pub at: Timestamp,
    /// For `stalled`: the Python stacks of the run's processes, or why they could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stacks: Option<String>,
    /// A caller who waited for the run has been given this alert, so it ends no later wait.
    #[serde(default)]
    pub is_delivered: bool,
}

impl Alert {
    pub fn new(kind: AlertKind, message: String, at: Timestamp) -> Self {
        Self { kind, message, at, stacks: None, is_delivered: false }
    }
}
