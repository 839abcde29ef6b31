//! How formats 3 and 4 differ on disk.

use serde_json::{Map, Value, json};

use super::write::Changes;
use crate::mime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// IPython 0.13 to 2.4, with cells in worksheets.
    V3,
    V4,
}

const V3_NAMES: [(&str, &str); 9] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/latex", "latex"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("image/svg+xml", "svg"),
    ("application/json", "json"),
    ("application/javascript", "javascript"),
    ("application/pdf", "pdf"),
];

impl Format {
    pub fn code_key(self) -> &'static str {
        match self {
            Self::V3 => "input",
            Self::V4 => "source",
        }
    }

    pub fn count_key(self) -> &'static str {
        match self {
            Self::V3 => "prompt_number",
            Self::V4 => "execution_count",
        }
    }

    /// The members that the notebook itself must have, each with its blank value.
    pub fn required_of_root(self) -> Changes {
        let major = if self == Self::V3 { 3 } else { 4 };
        [("metadata", json!({})), ("nbformat", json!(major)), ("nbformat_minor", json!(0))].into()
    }

    /// Likewise for a cell, its id aside.
    pub fn required_of_cell(self, is_code: bool) -> Changes {
        let (metadata, outputs) = (("metadata", json!({})), ("outputs", json!([])));
        let source = ("source", json!([]));
        match (self, is_code) {
            (Self::V3, false) => [source].into(),
            (Self::V3, true) => [("language", json!("python")), outputs].into(),
            (Self::V4, false) => [metadata, source].into(),
            (Self::V4, true) => [("execution_count", Value::Null), metadata, outputs].into(),
        }
    }

    pub fn join(self, lines: &[String]) -> String {
        // The first writers of format 3 left the line ends out.
        let bare = self == Self::V3 && lines.first().is_some_and(|l| !l.ends_with(['\n', '\r']));
        lines.join(if bare { "\n" } else { "" })
    }

    /// A format 4 output as this format stores it.
    pub fn stored(self, mut output: Value) -> Value {
        if let Some(text) = output.get_mut("text") {
            split_lines(text);
        }
        if let Some(Value::Object(data)) = output.get_mut("data") {
            for (mime, value) in data {
                if mime.starts_with("text/")
                    || ["application/javascript", "image/svg+xml"].contains(&mime.as_str())
                {
                    split_lines(value);
                }
            }
        }
        match (self, output) {
            (Self::V3, Value::Object(output)) => downgrade(output).into(),
            (_, output) => output,
        }
    }
}

/// Breaks where Python's `str.splitlines` does, so that Jupyter's next save changes nothing.
fn split_lines(value: &mut Value) {
    let Value::String(text) = value else { return };
    let is_break =
        |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let mut lines = Vec::new();
    let mut start = 0;
    for (at, found) in text.match_indices(is_break) {
        if !text[at..].starts_with("\r\n") {
            lines.push(Value::from(&text[start..at + found.len()]));
            start = at + found.len();
        }
    }
    if start < text.len() {
        lines.push(text[start..].into());
    }
    *value = lines.into();
}

fn downgrade(output: Map<String, Value>) -> Map<String, Value> {
    let mut old = Map::new();
    for (key, value) in output {
        let (key, value) = match (key.as_str(), value) {
            ("output_type", kind) if kind == "execute_result" => ("output_type", "pyout".into()),
            ("output_type", kind) if kind == "error" => ("output_type", "pyerr".into()),
            ("execution_count", count) => ("prompt_number", count.as_u64().unwrap_or(0).into()),
            ("name", name) => ("stream", name),
            ("metadata", Value::Object(metadata)) => {
                let renamed = metadata.into_iter().map(|(mime, value)| (v3_name(mime), value));
                ("metadata", renamed.collect())
            }
            ("data", Value::Object(data)) => {
                // All is text in format 3, and only a well-formed type has a place.
                for (mime, value) in data.into_iter().filter(|(mime, _)| is_v3_mime(mime)) {
                    let value = if mime::is_json(&mime) { value.to_string().into() } else { value };
                    old.insert(v3_name(mime), value);
                }
                continue;
            }
            same => same,
        };
        old.insert(key.to_owned(), value);
    }
    old
}

fn v3_name(mime: String) -> String {
    V3_NAMES.iter().find(|(long, _)| *long == mime).map_or(mime, |(_, short)| (*short).to_owned())
}

fn is_v3_mime(mime: &str) -> bool {
    let word = |part: &str, also: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
    };
    mime.split_once('/').is_some_and(|(kind, subtype)| word(kind, "") && word(subtype, "-+."))
}
