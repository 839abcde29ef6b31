//! `colab_connector`'s results.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use protocol::tool_error;
use serde_json::{Map, Value, json};

use crate::builds::{Build, Home};
use crate::reload::Refusal;
use crate::sources::{self, Scan, git};
use crate::text::halve;

/// Leaves room in a 10 KB reply for the JSON-RPC around it.
const MAX_RESULT_BYTES: usize = 9800;

/// Strings of up to this many bytes are never shortened. Every fingerprint, code and hint fits.
const NEVER_CUT: usize = 200;

const RELOAD_SCOPE: &str = "The worker, its dependencies and the agent. A change to the supervisor, \
    or one that drops its protocol version, needs a client restart.";

const NO_CHECKOUT: &str = "this copy has no checkout, so a reload builds nothing; to change it, \
    git clone colab-mcp, install Rust, and reload with the clone as `source_root`";

/// The state of the supervisor and its workers at one moment, for a status result.
#[derive(Clone)]
pub struct Snapshot {
    pub home: Arc<Home>,
    pub generation: u64,
    pub worker_pid: Option<u32>,
    pub draining_pids: Vec<u32>,
    pub in_flight: usize,
    pub build: Arc<Build>,
    pub can_roll_back: bool,
    pub last_failure: Option<Value>,
}

/// Builds the status result, with the fields of `extra` appended. It rescans the sources each time,
/// so it reflects the latest edit.
pub fn status(snapshot: &Snapshot, root: Option<PathBuf>, extra: Value) -> Value {
    let active = snapshot.build.fingerprint();
    let available = match &root {
        Some(root) => sources::scan(root).map_err(|error| error.to_string()),
        None => Err(NO_CHECKOUT.into()),
    };
    let head = root.as_deref().and_then(git::head);
    let mut status = json!({
        "supervised": true,
        "generation": snapshot.generation,
        "worker_pid": snapshot.worker_pid,
        "worker_running": snapshot.worker_pid.is_some(),
        "worker_binary": snapshot.build.path().to_string_lossy(),
        "draining_worker_pids": snapshot.draining_pids,
        "in_flight_requests": snapshot.in_flight,
        "source_root": root.as_ref().map(|root| root.to_string_lossy()),
        "source_commit": head.as_ref().map(|head| &head.commit),
        "source_dirty": head.as_ref().map(|head| head.dirty),
        "active_source_fingerprint": active,
        "available_source_fingerprint": available.as_ref().ok().map(|scan| &scan.fingerprint),
        "reload_available": available.as_ref().is_ok_and(|scan| Some(scan.fingerprint.as_str()) != active),
        "rollback_available": snapshot.can_roll_back,
        "preserves_remote_assignments": true,
        "reload_scope": RELOAD_SCOPE,
    });
    if let (Some(root), Ok(scan)) = (&root, &available)
        && let Some(note) = restart_note(snapshot, root, scan)
    {
        status["restart_note"] = note.into();
    }
    if let Err(error) = available {
        status["available_source_error"] = error.into();
    }
    if let Some(failure) = &snapshot.last_failure {
        status["last_worker_failure"] = failure.clone();
    }
    for (name, value) in object(extra).into_iter().filter(|(_, value)| !value.is_null()) {
        status[name] = value;
    }
    fit(status, |status| {
        json!({
            "content": [{"type": "text", "text": status.to_string()}],
            "structuredContent": {"result": status},
            "isError": false,
        })
    })
}

/// A client restart starts the worker binary beside the supervisor, whatever was reloaded before.
/// Returns a warning if that would lose a fix made by a reload, or may already have.
fn restart_note(
    Snapshot { home, build, .. }: &Snapshot,
    root: &Path,
    scan: &Scan,
) -> Option<String> {
    let in_checkout = home.checkout.as_deref() == Some(root);
    let sibling = home.sibling.display();
    if home.sibling_is(build) {
        return (in_checkout && home.sibling.exists() && build.fingerprint().is_none()).then(|| {
            format!("{sibling} is older than its sources, so it may lack an earlier repair. Reload to build them.")
        });
    }
    let both_match_the_sources = in_checkout
        && home.sibling_current_at() >= Some(scan.newest)
        && build.fingerprint() == Some(&scan.fingerprint);
    let remedy = if in_checkout {
        format!("`cargo build --profile {}` in source_root", home.profile())
    } else {
        "`cargo build --release` in source_root, and put the new worker in that file's place".into()
    };
    (!both_match_the_sources).then(|| {
        format!("A client restart will start {sibling}, which is not this build. Once the sources are right, run {remedy}.")
    })
}

pub fn refused(snapshot: &Snapshot, refusal: &Refusal) -> Value {
    const CODE: &str = "hot_reload_failed";
    let Refusal { cause, message, hint, .. } = refusal;
    let mut fields = object(json!({"cause": cause}));
    fields.extend(refusal.details());
    fields.extend(object(json!({
        "reloaded": false,
        "rollback_used": true,
        "generation": snapshot.generation,
        "worker_pid": snapshot.worker_pid,
        "worker_running": snapshot.worker_pid.is_some(),
        "error": {"code": CODE, "message": message, "resolution": hint},
    })));
    error(CODE, message, hint, fields)
}

pub fn error(code: &str, message: &str, hint: &str, details: Map<String, Value>) -> Value {
    fit(json!({"message": message, "details": details}), |parts| {
        let message = parts["message"].as_str().unwrap_or_default();
        let text = tool_error::text(code, message, hint, object(parts["details"].clone()));
        json!({"content": [{"type": "text", "text": text}], "isError": true})
    })
}

/// Halves the longest string in `fields` until the rendered result fits in a reply. It measures
/// after rendering, since text can grow several times over when escaped as JSON inside JSON.
fn fit(mut fields: Value, render: impl Fn(&Value) -> Value) -> Value {
    loop {
        let result = render(&fields);
        match longest_text(&mut fields) {
            Some(text) if text.len() > NEVER_CUT && result.to_string().len() > MAX_RESULT_BYTES => {
                *text = halve(text);
            }
            _ => return result,
        }
    }
}

fn longest_text(value: &mut Value) -> Option<&mut String> {
    let inside: Vec<_> = match value {
        Value::String(text) => return Some(text),
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => return None,
    };
    inside.into_iter().filter_map(longest_text).max_by_key(|text| text.len())
}

fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}
