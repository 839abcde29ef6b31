//! JSON read as places in a text, so that what is not looked at is neither
//! converted nor, later, rewritten.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserializer as _;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{Document, ParseError};

pub(super) type Span = Range<usize>;

/// A text that is known to be JSON, in Python's dialect.
pub(super) struct Json<'a> {
    pub text: &'a str,
    /// The same text, place for place, in standard JSON.
    strict: Cow<'a, str>,
}

#[derive(Clone, Debug)]
pub(super) struct Object {
    /// The place of its `{`.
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
    /// Of repeated names the last counts, as in Python.
    pub fn get(&self, name: &str) -> Option<&Span> {
        self.members.iter().rev().find(|member| member.name == name).map(|member| &member.value)
    }

    /// Moves every place from `from` on.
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
        let (strict, unclosed) = standardize(text)?;
        let json = Self { text, strict };
        match json.read_object(&(0..text.len())) {
            Ok(root) => Ok((json, Object { start, ..root })),
            Err(error) => Err(merge_marker(text).unwrap_or_else(|| syntax(text, &error, unclosed))),
        }
    }

    /// For a value within a text that has been checked.
    pub fn of(text: &'a str) -> Self {
        let has = |word: &str| memchr::memmem::find(text.as_bytes(), word.as_bytes()).is_some();
        let masked = (has("NaN") || has("Infinity")).then(|| standardize(text).ok()).flatten();
        Self { text, strict: masked.map_or(text.into(), |(strict, _)| strict) }
    }

    pub fn error(&self, offset: usize, cause: impl Into<String>) -> ParseError {
        ParseError::at(self.text, offset, cause)
    }

    pub fn object(&self, span: &Span) -> Option<Object> {
        self.text[span.clone()].trim_ascii_start().starts_with('{').then_some(())?;
        self.read_object(span).ok()
    }

    pub fn array(&self, span: &Span) -> Option<Vec<Span>> {
        let items: Vec<&RawValue> = serde_json::from_str(&self.strict[span.clone()]).ok()?;
        Some(items.into_iter().map(|item| self.span_of(item)).collect())
    }

    pub fn string(&self, span: &Span) -> Option<String> {
        string(&self.text[span.clone()])
    }

    pub fn integer(&self, span: &Span) -> Option<u64> {
        self.strict[span.clone()].parse().ok()
    }

    fn read_object(&self, span: &Span) -> serde_json::Result<Object> {
        let mut reader = Deserializer::from_str(&self.strict[span.clone()]);
        let pairs = reader.deserialize_map(Pairs)?;
        reader.end()?;
        let members = pairs.into_iter().map(|(key, value)| {
            let (key, value) = (self.span_of(key), self.span_of(value));
            Member { name: self.string(&key).unwrap_or_default(), key, value }
        });
        Ok(Object { start: span.start, members: members.collect() })
    }

    fn span_of(&self, raw: &RawValue) -> Span {
        let start = raw.get().as_ptr().addr() - self.strict.as_ptr().addr();
        start..start + raw.get().len()
    }
}

/// A lone surrogate, which Python writes and Rust cannot hold, reads as U+FFFD.
pub(super) fn string(raw: &str) -> Option<String> {
    Deserializer::from_str(raw).deserialize_bytes(LossyString).ok()
}

/// A list of strings as one, with no more than a line held beside it.
pub(super) fn joined(raw: &str) -> Option<String> {
    Deserializer::from_str(raw).deserialize_seq(Joined).ok().flatten()
}

/// Any checked value. A number that JSON or a float cannot hold reads as its spelling.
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
    // Each level that holds an oddity is read again.
    lenient(raw, 16)
}

/// Bounds the nesting, and puts an empty object of the same length for each of
/// Python's non-finite numbers. Also says whether a bracket is left open.
fn standardize(text: &str) -> Result<(Cow<'_, str>, bool), ParseError> {
    let bytes = text.as_bytes();
    let mut strict = Cow::Borrowed(text);
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at = closing_quote(bytes, at + 1),
            b'{' | b'[' if depth == Document::MAX_DEPTH => {
                let cause = format!("values nest deeper than the limit of {depth} levels");
                // Both sides of a conflict may open brackets that only one closes.
                return Err(merge_marker(text).unwrap_or_else(|| ParseError::at(text, at, cause)));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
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
    Ok((strict, depth > 0))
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

/// No line of JSON can start with one, since a string cannot span lines.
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

struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

struct Joined;

impl<'de> Visitor<'de> for Joined {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut lines: A) -> Result<Self::Value, A::Error> {
        let raws = std::iter::from_fn(|| lines.next_element::<&RawValue>().transpose());
        raws.map(|raw| raw.map(|raw| string(raw.get()))).collect()
    }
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
            // A surrogate comes as three invalid bytes, the first of them this.
            if chunk.invalid() == [0xed] {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}
