//! What the notebook format says about the values in a MIME bundle.

use std::borrow::Cow;

use serde_json::Value;

/// Whether a value of this MIME type may be any JSON. Values of all other types must be text.
pub(crate) fn is_json(mime: &str) -> bool {
    mime.strip_prefix("application/").is_some_and(|rest| rest == "json" || rest.ends_with("+json"))
}

/// The text of a value that ought to be a string or a list of lines. Anything else, as from a
/// sloppy kernel, is written as JSON.
pub(crate) fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Array(lines) if lines.iter().all(Value::is_string) => {
            lines.iter().filter_map(Value::as_str).collect::<String>().into()
        }
        other => other.to_string().into(),
    }
}
