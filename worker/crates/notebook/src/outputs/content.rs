//! Parses a kernel message's content, estimates its memory, and preserves integers over 64 bits.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// An integer wider than 64 bits is held as a string of this prefix and its digits, until it is
/// written out.
const MARK: &str = "\0colab-mcp integer ";
const MARK_IN_JSON: &str = r"\u0000colab-mcp integer ";
const NODE: usize = size_of::<Value>();

/// Parses a message's content. Returns null if it is invalid, and `None` if it would take more than
/// `room` bytes of memory.
pub(super) fn read(json: &[u8], room: usize) -> Option<Value> {
    let (mut marked, mut copied) = (Vec::new(), 0);
    let (mut at, mut nodes) = (0, 0);
    while at < json.len() {
        let is_numeral = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let number = &json[at..at + json[at..].iter().take_while(is_numeral).count()];
        if let Some(digits) = too_wide(number) {
            marked.extend_from_slice(&json[copied..at]);
            marked.extend(format!("\"{MARK_IN_JSON}{digits}\"").bytes());
            copied = at + number.len();
        }
        nodes += usize::from(b",[{".contains(&json[at]));
        at = if json[at] == b'"' { string_end(json, at + 1) } else { at + number.len().max(1) };
    }
    if json.len() + nodes * NODE > room {
        return None;
    }
    if copied > 0 {
        marked.extend_from_slice(&json[copied..]);
    }
    Some(serde_json::from_slice(if copied > 0 { &marked } else { json }).unwrap_or_default())
}

fn string_end(json: &[u8], mut at: usize) -> usize {
    while let Some(skip) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + skip] == b'"' {
            return at + skip + 1;
        }
        at += skip + 2;
    }
    json.len()
}

/// The text, if it spells an integer that does not fit in 64 bits.
fn too_wide(number: &[u8]) -> Option<&str> {
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    if number.len() < 20 || digits[0] == b'0' || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let text = str::from_utf8(number).ok()?;
    (text.parse::<u64>().is_err() && text.parse::<i64>().is_err()).then_some(text)
}

/// The digits of the integer wider than 64 bits that this marked string encodes, if it is one.
pub(crate) fn wide_integer(value: &Value) -> Option<&str> {
    too_wide(value.as_str()?.strip_prefix(MARK)?.as_bytes())
}

/// The value as JSON on one line, with each encoded wide integer written as a number again.
pub(crate) fn spelled(value: &Value) -> String {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = format!("\"{}(-?[0-9]+)\"", regex::escape(MARK_IN_JSON));
        Regex::new(&pattern).expect("the pattern is valid")
    });
    MARKED.replace_all(&value.to_string(), "$1").into_owned()
}

/// Whether the value is not really a string, and so must be written as JSON where text is expected.
pub(super) fn is_not_text(value: &Value) -> bool {
    !value.is_string() || wide_integer(value).is_some()
}

/// About how many bytes of memory the value takes.
pub(super) fn weight(value: &Value) -> usize {
    NODE + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(key, it)| key.len() + weight(it)).sum(),
        _ => 0,
    }
}
