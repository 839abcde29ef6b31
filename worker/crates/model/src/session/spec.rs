//! What a caller asks of a session.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AllocationRequest, Hardware, Options};

/// What the caller asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionSpec {
    /// The acceptable kinds of hardware, to be tried in order.
    pub hardware: Vec<Hardware>,
    /// The endpoint of an existing runtime to attach to instead of allocating one. To learn whether
    /// a session is attached, check [`crate::Ownership`] instead.
    pub attach: Option<String>,
    pub root: Option<PathBuf>,
    /// The default folder for syncs, commands and cells, under `/content`.
    #[serde(default)]
    pub workdir: Option<String>,
    pub packages: Vec<String>,
    pub setup: Vec<Vec<String>>,
    /// The names of the secrets that the set-up is given.
    pub secrets: Vec<String>,
    pub idle_limit: Option<Duration>,
    /// The caller's `max_hours`. Omitted from the JSON when unset, so that the request hashes of
    /// stored jobs stay valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_time: Option<Duration>,
    #[serde(default)]
    pub options: Options,
}

impl SessionSpec {
    /// Builds the request to a provider for one of the acceptable kinds of hardware.
    pub fn request(&self, session: &str, project: &str, hardware: &Hardware) -> AllocationRequest {
        AllocationRequest {
            session: session.to_owned(),
            hardware: hardware.clone(),
            root: self.root.clone(),
            project: project.into(),
            options: self.options.clone(),
        }
    }
}
