//! Which table holds each kind of record, and under which key.

use model::notebook::Pause;
use model::{Intent, Run, RunId, Session, SessionId};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A type stored as JSON. A new field needs `#[serde(default)]`, so that old records still load.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &'static str;
    type Id: AsRef<str> + ?Sized;
    fn id(&self) -> &Self::Id;
}

impl Record for Session {
    const TABLE: &'static str = "sessions";
    type Id = SessionId;

    fn id(&self) -> &SessionId {
        &self.id
    }
}

impl Record for Intent {
    const TABLE: &'static str = "intents";
    type Id = str;

    fn id(&self) -> &str {
        &self.key
    }
}

impl Record for Run {
    const TABLE: &'static str = "runs";
    type Id = RunId;

    fn id(&self) -> &RunId {
        &self.id
    }
}

impl Record for Pause {
    const TABLE: &'static str = "pauses";
    type Id = str;

    fn id(&self) -> &str {
        &self.name
    }
}
