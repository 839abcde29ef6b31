//! `colab_connector`'s definition, and the parsing of its arguments.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::CONNECTOR_TOOL;
use protocol::settings::{self, WAIT_BOUNDS};
use serde_json::{Map, Value, json};

use crate::text::shorten;

pub const DEFAULT_DRAIN: Duration = Duration::from_secs(300);
const DRAIN_BOUNDS: RangeInclusive<f64> = 1.0..=3600.0;

pub fn definition() -> Value {
    json!({
        "name": CONNECTOR_TOOL,
        "description": "Inspect or repair this server, even when every other tool is down. \
            `reload` builds the worker's edited sources and switches to them; a failure leaves the \
            old worker serving and returns the errors. `rollback` returns to the build before. \
            The connection, sessions, variables and runs are untouched.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "action": {
                    "type": "string",
                    "enum": ["status", "reload", "rollback"],
                    "description": "Default status, which changes nothing and names the checkout.",
                },
                "expected_source_fingerprint": {
                    "type": "string",
                    "description": "For reload: refuse unless the sources still have this \
                        `available_source_fingerprint` from status.",
                },
                "source_root": {
                    "type": "string",
                    "description": "For reload: a local git clone of colab-mcp to build, and to use \
                        from then on. Its code runs as the user. Default: the checkout in use.",
                },
                "drain_timeout_seconds": {
                    "type": "number",
                    "description": "How long the old worker's calls may go on before they return \
                        their handles. Default 300, from 1 to 3600.",
                },
                "timeout": {
                    "type": "number",
                    "description": "Seconds to wait, from 0.1 to 21600; default 50 unless configured. \
                        A longer build goes on: repeat the call to join it.",
                },
            },
        },
        "annotations": {"readOnlyHint": false, "destructiveHint": false, "openWorldHint": false},
    })
}

#[derive(Debug, PartialEq)]
pub enum Request {
    Status,
    Switch { order: Order, wait: Option<Duration> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub action: Action,
    pub source_root: Option<PathBuf>,
    pub expected_fingerprint: Option<String>,
    pub drain: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Reload,
    Rollback,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Reload => "reload",
            Self::Rollback => "rollback",
        }
    }
}

/// Parses the tool's arguments. The error says which argument is wrong, and how.
pub fn parse(arguments: Value) -> Result<Request, String> {
    let mut arguments = match arguments {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        other => return Err(wrong("arguments", "an object", &other)),
    };
    arguments.retain(|_, value| !value.is_null());
    let action = text(&mut arguments, "action")?;
    let source_root = text(&mut arguments, "source_root")?.as_deref().map(folder).transpose()?;
    let expected_fingerprint = text(&mut arguments, "expected_source_fingerprint")?;
    let drain = seconds(&mut arguments, "drain_timeout_seconds", DRAIN_BOUNDS)?;
    let wait = seconds(&mut arguments, "timeout", WAIT_BOUNDS)?;
    if let Some(name) = arguments.keys().next() {
        return Err(format!("{CONNECTOR_TOOL} has no argument `{}`", shorten(name, 100)));
    }

    let action = match action.as_deref().unwrap_or("status") {
        "status" => None,
        "reload" => Some(Action::Reload),
        "rollback" => Some(Action::Rollback),
        other => return Err(wrong("action", "status, reload or rollback", &other.into())),
    };
    if action != Some(Action::Reload) && (source_root.is_some() || expected_fingerprint.is_some()) {
        return Err(
            "`source_root` and `expected_source_fingerprint` are for action `reload`".into()
        );
    }
    let Some(action) = action else { return Ok(Request::Status) };
    let expected_fingerprint =
        expected_fingerprint.map(|text| shorten(&text.trim().to_lowercase(), 100));
    let drain = drain.unwrap_or(DEFAULT_DRAIN);
    Ok(Request::Switch { order: Order { action, source_root, expected_fingerprint, drain }, wait })
}

/// Normalizes a folder's path, so that two paths can be compared. The folder need not exist.
pub fn canonical(path: &Path) -> PathBuf {
    protocol::os::real_path(&settings::expand_home(path).unwrap_or_else(|| path.to_owned()))
}

fn folder(path: &str) -> Result<PathBuf, String> {
    let folder = Some(canonical(path.as_ref())).filter(|folder| folder.is_dir());
    folder.ok_or_else(|| wrong("source_root", "an existing folder", &path.into()))
}

fn text(arguments: &mut Map<String, Value>, name: &str) -> Result<Option<String>, String> {
    match arguments.shift_remove(name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(other) => Err(wrong(name, "a string", &other)),
    }
}

fn seconds(
    arguments: &mut Map<String, Value>,
    name: &str,
    bounds: RangeInclusive<f64>,
) -> Result<Option<Duration>, String> {
    let Some(value) = arguments.shift_remove(name) else { return Ok(None) };
    match value.as_f64() {
        Some(seconds) if bounds.contains(&seconds) => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(wrong(
            name,
            &format!("a number from {} to {}", bounds.start(), bounds.end()),
            &value,
        )),
    }
}

fn wrong(name: &str, expected: &str, value: &Value) -> String {
    format!("`{name}` must be {expected}, not {}", shorten(&value.to_string(), 300))
}
