//! The text of an `isError` tool result, in the format that supervisor and worker share.

use serde_json::{Map, Value};

/// Renders `<code>: <JSON>`. The object holds `code`, `message` and `hint`, then `details`.
pub fn text(code: &str, message: &str, hint: &str, details: Map<String, Value>) -> String {
    let mut fields = Map::new();
    fields.insert("code".into(), code.into());
    fields.insert("message".into(), message.into());
    fields.insert("hint".into(), hint.into());
    for (name, value) in details {
        fields.entry(name).or_insert(value);
    }
    format!("{code}: {}", Value::Object(fields))
}
