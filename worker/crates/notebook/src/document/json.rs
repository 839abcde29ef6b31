//! Reads JSON as byte ranges of its text, so that values that nobody asks for are neither converted
//! nor, later, rewritten.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::Deserializer as _;
use serde::de::{IgnoredAny, Visitor};
use serde_json::{Deserializer, Value};

use super::{Document, ParseError};

pub(super) type Span = Range<usize>;

/// The end offset of a list or object of this many bytes is cached, so that it is scanned only
/// once.
const LONG: usize = 4096;

/// A text that is known to be valid JSON, allowing Python's `NaN` and `Infinity`.
pub(super) struct Json<'a> {
    text: &'a str,
    /// The end offset of each long list or object, keyed by its start offset.
    ends: HashMap<usize, usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Object {
    /// The offset of the object's `{`.
    pub start: usize,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub name: String,
    pub key: Span,
    pub value: Span,
}

impl Object {
    /// Finds a member by name. If the name is repeated the last one wins, as in Python.
    pub fn get(&self, name: &str) -> Option<&Span> {
        self.members.iter().rev().find(|member| member.name == name).map(|member| &member.value)
    }

    /// Adds `by` to every offset at or after `from`.
    pub fn shift(&mut self, from: usize, by: isize) {
        let spans = self.members.iter_mut().flat_map(|it| [&mut it.key, &mut it.value]);
        let places = spans.flat_map(|span| [&mut span.start, &mut span.end]);
        for place in places.chain([&mut self.start]).filter(|place| **place >= from) {
            *place = place.wrapping_add_signed(by);
        }
    }
}

impl<'a> Json<'a> {
    /// Checks the whole text and gives its outermost object.
    pub fn parse(text: &'a str) -> Result<(Self, Object), ParseError> {
        let start = text.len() - text.trim_ascii_start().len();
        if !text[start..].starts_with('{') {
            return Err(merge_marker(text).unwrap_or_else(|| not_an_object(text, start)));
        }
        let Survey { strict, ends, unclosed } = survey(text)?;
        if let Err(error) = serde_json::from_str::<IgnoredAny>(&strict) {
            return Err(merge_marker(text).unwrap_or_else(|| syntax(text, &error, unclosed)));
        }
        let json = Self { text, ends };
        let root = json.object(&(start..text.len())).ok_or_else(|| not_an_object(text, start))?;
        Ok((json, root))
    }

    /// Wraps a value from a text that has already been checked.
    pub fn of(text: &'a str) -> Self {
        Self { text, ends: HashMap::new() }
    }

    pub fn error(&self, offset: usize, cause: impl Into<String>) -> ParseError {
        ParseError::at(self.text, offset, cause)
    }

    pub fn object(&self, span: &Span) -> Option<Object> {
        let mut parts = self.parts(span, b'{')?;
        let members = std::iter::from_fn(|| {
            let (key, value) = (parts.next()?, parts.next()?);
            Some(Member { name: self.string(&key).unwrap_or_default(), key, value })
        });
        Some(Object { start: span.start, members: members.collect() })
    }

    pub fn array(&self, span: &Span) -> Option<Vec<Span>> {
        self.parts(span, b'[').map(Iterator::collect)
    }

    /// Joins a list of strings into one, holding only one line in memory besides the result.
    pub fn joined(&self, span: &Span) -> Option<String> {
        self.parts(span, b'[')?.map(|line| self.string(&line)).collect()
    }

    pub fn string(&self, span: &Span) -> Option<String> {
        string(&self.text[span.clone()])
    }

    pub fn integer(&self, span: &Span) -> Option<u64> {
        self.text[span.clone()].parse().ok()
    }

    /// The spans of a list's items, or of an object's keys and values. `None` unless the value
    /// starts with the bracket `open`.
    pub fn parts(&self, span: &Span, open: u8) -> Option<impl Iterator<Item = Span>> {
        let bytes = self.text.as_bytes();
        let mut at = span.start + self.text[span.clone()].find(|c: char| !c.is_whitespace())?;
        (bytes[at] == open).then(|| at += 1)?;
        Some(std::iter::from_fn(move || {
            while matches!(bytes[at], b',' | b':' | b' ' | b'\t' | b'\r' | b'\n') {
                at += 1;
            }
            let start = Some(at).filter(|at| !matches!(bytes[*at], b']' | b'}'))?;
            at = self.ends.get(&start).copied().unwrap_or_else(|| value_end(bytes, start));
            Some(start..at)
        }))
    }
}

fn value_end(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0;
    loop {
        match bytes[at] {
            b',' | b']' | b'}' | b':' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => return at,
            b'"' => at = closing_quote(bytes, at + 1),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Decodes a JSON string. A lone surrogate, which Python writes and Rust cannot
/// hold, becomes U+FFFD.
pub(super) fn string(raw: &str) -> Option<String> {
    Deserializer::from_str(raw).deserialize_bytes(LossyString).ok()
}

/// Parses a JSON value whose syntax was checked earlier. Numbers that Python writes but serde_json
/// rejects, such as `NaN` or `1e999`, become strings.
pub(super) fn value(raw: &str) -> Value {
    fn lenient(raw: &str, levels_left: u8) -> Value {
        serde_json::from_str(raw).unwrap_or_else(|_| {
            let (json, whole) = (Json::of(raw), 0..raw.len());
            let inner = |span: Span| lenient(&raw[span], levels_left - 1);
            match raw.as_bytes()[0] {
                b'[' | b'{' if levels_left == 0 => "[colab-mcp: nested too deeply]".into(),
                b'[' => json.array(&whole).into_iter().flatten().map(inner).collect(),
                b'{' => {
                    let members = json.object(&whole).into_iter().flat_map(|it| it.members);
                    members.map(|member| (member.name, inner(member.value))).collect()
                }
                _ => string(raw).unwrap_or_else(|| raw.to_owned()).into(),
            }
        })
    }
    // Limit the depth, as each level around a value that serde_json rejects is parsed again.
    lenient(raw, 16)
}

/// The result of a first scan of a text that may not be valid JSON.
struct Survey<'a> {
    /// The text as strict JSON: each `NaN` or `Infinity` becomes an empty object of
    /// the same length.
    strict: Cow<'a, str>,
    ends: HashMap<usize, usize>,
    unclosed: bool,
}

/// Scans the text once, and fails if it is nested too deeply.
fn survey(text: &str) -> Result<Survey<'_>, ParseError> {
    let bytes = text.as_bytes();
    let (mut strict, mut ends) = (Cow::Borrowed(text), HashMap::new());
    let (mut at, mut open) = (0, Vec::new());
    while at < bytes.len() {
        match bytes[at] {
            b'"' => at = closing_quote(bytes, at + 1),
            b'{' | b'[' if open.len() == Document::MAX_DEPTH => {
                let cause = format!("values nest deeper than the limit of {} levels", open.len());
                // The cause may be a Git merge conflict, whose two sides open brackets
                // that close once.
                return Err(merge_marker(text).unwrap_or_else(|| ParseError::at(text, at, cause)));
            }
            b'{' | b'[' => open.push(at),
            b'}' | b']' => {
                if let Some(start) = open.pop().filter(|start| at - start >= LONG) {
                    ends.insert(start, at + 1);
                }
            }
            b'N' | b'I' | b'-' => {
                let words = [("NaN", "{ }"), ("Infinity", "{      }"), ("-Infinity", "{       }")];
                if let Some((word, mask)) = words.iter().find(|w| text[at..].starts_with(w.0)) {
                    strict.to_mut().replace_range(at..at + word.len(), mask);
                    at += word.len() - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    Ok(Survey { strict, ends, unclosed: !open.is_empty() })
}

fn closing_quote(bytes: &[u8], mut at: usize) -> usize {
    while let Some(skip) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += skip;
        if bytes[at] == b'"' {
            return at;
        }
        at += 2;
    }
    bytes.len()
}

/// Finds a Git conflict marker. No line of valid JSON can start with one, since a string cannot
/// span lines.
fn merge_marker(text: &str) -> Option<ParseError> {
    let markers = ["<<<<<<<", "=======", ">>>>>>>"];
    let offset = line_starts(text)
        .find(|&at| markers.iter().any(|marker| text[at..].starts_with(marker)))?;
    Some(ParseError::at(text, offset, "a merge conflict marker; resolve the conflict first"))
}

fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    std::iter::once(0).chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1))
}

fn not_an_object(text: &str, start: usize) -> ParseError {
    let cause = match &text[start..] {
        "" => return ParseError::new("the file is empty"),
        rest if rest.starts_with("version https://git-lfs") => {
            "this is a Git LFS pointer; fetch the notebook with `git lfs pull`"
        }
        rest if rest.starts_with('<') => "this is a web page; download the raw notebook instead",
        _ => "a notebook is a JSON object, which starts with `{`",
    };
    ParseError::at(text, start, cause)
}

fn syntax(text: &str, error: &serde_json::Error, unclosed: bool) -> ParseError {
    let line = line_starts(text).nth(error.line().saturating_sub(1)).unwrap_or(0);
    let offset = text.floor_char_boundary((line + error.column()).saturating_sub(1));
    let in_last_word = !text[offset..].contains([',', '"', '}', ']']);
    if error.is_eof() || (unclosed && in_last_word) {
        return ParseError::truncated(text);
    }
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    ParseError::at(text, offset, format!("invalid JSON: {cause}"))
}

struct LossyString;

impl Visitor<'_> for LossyString {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, wtf8: &[u8]) -> Result<String, E> {
        let mut text = String::with_capacity(wtf8.len());
        for chunk in wtf8.utf8_chunks() {
            text.push_str(chunk.valid());
            // A surrogate arrives as three invalid bytes, of which the first is 0xED.
            if chunk.invalid() == [0xed] {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}
