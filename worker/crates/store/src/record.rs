//! Which table holds each kind of record, and under which key.

use model::notebook::Pause;
use model::{Intent, Run, Session};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A new field needs `#[serde(default)]`, so that old records still load.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &'static str;
    fn id(&self) -> &str;
}

impl Record for Session {
    const TABLE: &'static str = "sessions";

    fn id(&self) -> &str {
        &self.id
    }
}

impl Record for Intent {
    const TABLE: &'static str = "intents";

    fn id(&self) -> &str {
        &self.key
    }
}

impl Record for Run {
    const TABLE: &'static str = "runs";

    fn id(&self) -> &str {
        &self.id
    }
}

impl Record for Pause {
    const TABLE: &'static str = "pauses";

    fn id(&self) -> &str {
        &self.name
    }
}
