//! How formats 3 and 4 differ on disk.

use serde_json::{Map, Value, json};

use crate::mime;
use crate::outputs::content::spelled;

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
    pub fn major(self) -> u64 {
        if self == Self::V3 { 3 } else { 4 }
    }

    /// How many levels deeper than the notebook's top-level members a cell list is nested.
    pub fn depth_of_cells(self) -> usize {
        if self == Self::V3 { 2 } else { 0 }
    }

    pub fn source_key(self, is_code: bool) -> &'static str {
        if self == Self::V3 && is_code { "input" } else { "source" }
    }

    pub fn count_key(self) -> &'static str {
        match self {
            Self::V3 => "prompt_number",
            Self::V4 => "execution_count",
        }
    }

    /// The members that the notebook itself must have, each with its blank value.
    pub fn required_of_root(self) -> Vec<(&'static str, Value)> {
        let major = json!(self.major());
        vec![("metadata", json!({})), ("nbformat", major), ("nbformat_minor", json!(0))]
    }

    /// The members that a cell must have, apart from its id, each with its blank value.
    pub fn required_of_cell(self, is_code: bool) -> Vec<(&'static str, Value)> {
        let (metadata, outputs) = (("metadata", json!({})), ("outputs", json!([])));
        let source = ("source", json!([]));
        match (self, is_code) {
            (Self::V3, false) => [source].into(),
            (Self::V3, true) => [("language", json!("python")), outputs].into(),
            (Self::V4, false) => [metadata, source].into(),
            (Self::V4, true) => [("execution_count", Value::Null), metadata, outputs].into(),
        }
    }

    /// The members that a code cell, or else a non-code cell, must not have.
    pub fn forbidden_of_cell(self, is_code: bool) -> &'static [&'static str] {
        match (self, is_code) {
            (Self::V3, false) => &["collapsed", "input", "language", "outputs", "prompt_number"],
            (Self::V3, true) => &["source"],
            (Self::V4, false) => &["execution_count", "outputs"],
            (Self::V4, true) => &["attachments"],
        }
    }

    /// Whether these lines lack their line ends, as the first writers of format 3 left them out.
    pub fn is_bare(self, lines: &[String]) -> bool {
        self == Self::V3 && lines.first().is_some_and(|line| !line.ends_with(['\n', '\r']))
    }

    pub fn join(self, lines: &[String]) -> String {
        lines.join(if self.is_bare(lines) { "\n" } else { "" })
    }

    /// Splits text into lines where Python's `str.splitlines` does, so that Jupyter's next save
    /// changes nothing. Format 3 splits only at CR and LF, or `is_bare` could misread the result.
    pub fn lines(self, text: &str) -> impl Iterator<Item = &str> {
        let is_break = move |c| match c {
            '\n' | '\r' => true,
            '\x0b' | '\x0c' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}' => {
                self == Self::V4
            }
            _ => false,
        };
        let breaks =
            text.match_indices(is_break).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        let ends = breaks.map(|(at, found)| at + found.len()).chain([text.len()]);
        let lines = ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]));
        lines.filter(|line| !line.is_empty())
    }

    /// Whether Jupyter stores the text under these keys of a cell as a list of lines.
    pub fn is_lines(self, keys: &[&str]) -> bool {
        let is_text = |mime: &str| {
            mime.starts_with("text/") || ["application/javascript", "image/svg+xml"].contains(&mime)
        };
        match (self, keys) {
            (_, ["source"] | ["outputs", "text"]) => true,
            (Self::V3, ["outputs", name]) => is_text(long_name(name).unwrap_or(name)),
            (Self::V4, ["outputs", "data", mime]) => is_text(mime),
            _ => false,
        }
    }

    /// Converts an output as stored in the file to format 4, with its lists of lines joined.
    pub fn loaded(self, output: Value) -> Value {
        let mut output = match (self, output) {
            (Self::V3, Value::Object(output)) => upgrade(output).into(),
            (_, output) => output,
        };
        if let Some(text) = output.get_mut("text") {
            self.join_lines(text);
        }
        if let Some(Value::Object(data)) = output.get_mut("data") {
            for (mime, value) in data {
                if self == Self::V3 || !mime::is_json(mime) {
                    self.join_lines(value);
                }
                if let (Self::V3, true, Some(text)) = (self, mime::is_json(mime), value.as_str()) {
                    *value = serde_json::from_str(text).unwrap_or_else(|_| text.into());
                }
            }
        }
        output
    }

    fn join_lines(self, value: &mut Value) {
        if let Value::Array(items) = value
            && items.iter().all(Value::is_string)
        {
            let lines = items.drain(..).filter_map(|line| serde_json::from_value(line).ok());
            *value = self.join(&lines.collect::<Vec<String>>()).into();
        }
    }

    /// Converts a format 4 output to this format's key names, for storing in the file.
    pub fn stored(self, output: Value) -> Value {
        match (self, output) {
            (Self::V3, Value::Object(output)) => downgrade(output).into(),
            (_, output) => output,
        }
    }
}

fn upgrade(old: Map<String, Value>) -> Map<String, Value> {
    let is_stream = old.get("output_type").is_some_and(|kind| kind == "stream");
    let (mut output, mut data) = (Map::new(), Map::new());
    for (key, value) in old {
        let long = long_name(&key);
        let (key, value) = match (key.as_str(), value) {
            ("output_type", kind) if kind == "pyout" => ("output_type", "execute_result".into()),
            ("output_type", kind) if kind == "pyerr" => ("output_type", "error".into()),
            ("prompt_number", count) => ("execution_count", count),
            ("stream", name) => ("name", name),
            (mime, value) if !is_stream && (long.is_some() || is_v3_mime(mime)) => {
                data.insert(long.unwrap_or(mime).to_owned(), value);
                continue;
            }
            same => same,
        };
        output.insert(key.to_owned(), value);
    }
    if !data.is_empty() {
        output.insert("data".to_owned(), data.into());
    }
    output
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
                // Format 3 stores every value as text, and can store only well-formed MIME types.
                for (mime, value) in data.into_iter().filter(|(mime, _)| is_v3_mime(mime)) {
                    let value = if mime::is_json(&mime) { spelled(&value).into() } else { value };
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

fn long_name(name: &str) -> Option<&'static str> {
    V3_NAMES.iter().find(|(_, short)| *short == name).map(|(long, _)| *long)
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
