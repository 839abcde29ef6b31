//! The ids of sessions and runs. Each has a type of its own, so that one cannot stand in for the other.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// Defines an id that is stored and sent as a plain string, and that can be read as a `&str`.
macro_rules! id_type {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(&self.0)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                String::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    };
}

id_type! {
    /// A session's id, which is also the fingerprint that its runtime holds.
    SessionId
}

id_type! {
    /// The id of a run of any kind, including a job.
    RunId
}

impl SessionId {
    pub fn random() -> Self {
        Self(base::random_id())
    }
}

impl RunId {
    /// A short random id, since AI agents must quote it. 64 bits are enough to avoid collisions.
    pub fn random() -> Self {
        Self(base::random_id().split_off(16))
    }
}
