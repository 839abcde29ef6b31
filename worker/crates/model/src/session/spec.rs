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
    /// The endpoint of a runtime that someone else allocated. For what follows from that, ask
    /// [`crate::Ownership`].
    pub attach: Option<String>,
    pub root: Option<PathBuf>,
    /// The default folder of syncs, commands and cells, from `/content`.
    #[serde(default)]
    pub workdir: Option<String>,
    pub packages: Vec<String>,
    pub setup: Vec<Vec<String>>,
    /// The names of the secrets that the set-up is given.
    pub secrets: Vec<String>,
    pub idle_limit: Option<Duration>,
    /// `max_hours`. It is left out when unset, as a stored job's digest covers this record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_time: Option<Duration>,
    #[serde(default)]
    pub options: Options,
}

impl SessionSpec {
    /// What a provider is asked, for one of the kinds of hardware.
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
