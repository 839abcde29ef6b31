//! Records that this version cannot read.

use serde_json::{Value, json};
use store::Unreadable;

const MOST_NAMED: usize = 5;

/// The row for an unreadable session in the list of sessions.
pub fn session(record: &Unreadable) -> Value {
    let stored = &record.record;
    json!({
        "name": stored["name"].as_str(),
        "status": "unreadable",
        "provider": stored["provider"].as_str(),
        "endpoint": stored["runtime"]["endpoint"].as_str(),
        "active": null,
        "active_error": record.error(),
    })
}

/// Summarises the unreadable records that a list of live work left out, or returns null.
pub fn summary(records: &[Unreadable]) -> Value {
    let Some(first) = records.first() else { return Value::Null };
    let named = records.iter().take(MOST_NAMED).map(|it| it.error().message().to_owned());
    json!({"count": records.len(), "first": named.collect::<Value>(), "hint": first.error().hint()})
}
