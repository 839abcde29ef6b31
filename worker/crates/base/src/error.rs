//! The worker's one error type.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Code;

const DISK_FULL: &str = "disk_full";

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as a caller sees it: a stable code, the cause and a next step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Body>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Body {
    code: Code,
    message: String,
    hint: String,
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let hint = code.hint().to_owned();
        Self(Box::new(Body { code, message: message.into(), hint, details: Map::new() }))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(Code::Internal, message.to_string())
    }

    /// A failure to `action` ("read", "create") a local path.
    pub fn io(action: &str, path: &Path, cause: std::io::Error) -> Self {
        let error =
            Self::new(Code::LocalIo, format!("cannot {action} {}: {cause}", path.display()));
        match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => error.with(DISK_FULL, true),
            _ => error,
        }
    }

    /// Whether the cause was a full disk or quota on this machine, which may be temporary.
    pub fn is_disk_full(&self) -> bool {
        self.detail(DISK_FULL).is_some()
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = hint.into();
        self
    }

    /// Adds a field to the error's JSON.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.details.insert(name.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> &str {
        &self.0.hint
    }

    pub fn detail(&self, name: &str) -> Option<&Value> {
        self.0.details.get(name)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.code, self.0.message)
    }
}

impl std::error::Error for Error {}
