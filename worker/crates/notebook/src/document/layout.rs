//! Writes new JSON values with the same indentation and spacing as their neighbours in the file.

use std::fmt::Write as _;

use serde_json::Value;

use super::format::Format;
use super::json::{Object, Span};
use crate::outputs::content::wide_integer;

/// The white-space style of one non-empty JSON object. A `depth` argument counts levels below that
/// object's members.
pub(super) struct Layout<'a> {
    /// The line end and indentation before a member. None if all are on one line.
    margin: Option<(&'static str, &'a str)>,
    /// The indentation that each level adds.
    step: &'a str,
    spaced: bool,
    /// When writing parts of a cell: the notebook format whose rules split texts into
    /// lists of lines.
    splitting: Option<Format>,
}

impl<'a> Layout<'a> {
    pub fn of(text: &'a str, object: &Object, step: &'a str) -> Self {
        let Some(first) = object.members.first() else {
            return Self { margin: None, step, spaced: false, splitting: None };
        };
        let before = &text[..first.key.start];
        let lead = &before[before.trim_ascii_end().len()..];
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| lead.contains(end));
        let indent = lead.rsplit(['\r', '\n']).next().unwrap_or_default();
        let spaced = text[first.key.end..first.value.start].ends_with(' ');
        Self { margin: line_end.map(|end| (end, indent)), step, spaced, splitting: None }
    }

    pub fn indent(&self) -> &'a str {
        self.margin.map_or("", |(_, indent)| indent)
    }

    pub fn step(&self) -> &'a str {
        self.step
    }

    /// A layout that splits texts into lines while writing them, since a list of a million lines is
    /// costly to hold.
    pub fn splitting(&self, format: Format) -> Self {
        Self { splitting: Some(format), ..*self }
    }

    pub fn render(&self, value: &Value, depth: usize) -> String {
        let mut out = String::new();
        self.value(&mut out, value, depth, &mut Vec::new());
        out
    }

    /// Renders `value` as JSON, for use as the object's member `name`.
    pub fn render_member(&self, name: &str, value: &Value) -> String {
        let mut out = String::new();
        self.value(&mut out, value, 0, &mut vec![name]);
        out
    }

    /// The text before a member's value: its quoted name and a colon.
    pub fn key(&self, name: &str) -> String {
        format!("{}:{}", Value::from(name), if self.spaced { " " } else { "" })
    }

    /// The text between two items: a comma, and any white space after it.
    pub fn comma(&self, depth: usize) -> String {
        let comma = if self.spaced && self.margin.is_none() { ", " } else { "," };
        comma.to_owned() + &self.new_line(depth)
    }

    fn new_line(&self, depth: usize) -> String {
        let line = |(end, indent)| format!("{end}{indent}{}", self.step.repeat(depth));
        self.margin.map(line).unwrap_or_default()
    }

    /// Writes a value. `keys` is the path of member names that leads to it.
    fn value<'v>(&self, out: &mut String, value: &'v Value, depth: usize, keys: &mut Vec<&'v str>) {
        match value {
            Value::Array(items) => self.list(out, ['[', ']'], items, depth, |out, item| {
                self.value(out, item, depth + 1, keys);
            }),
            Value::Object(members) => {
                let mut sorted: Vec<_> = members.iter().collect();
                sorted.sort_by_key(|(name, _)| *name);
                self.list(out, ['{', '}'], sorted, depth, |out, (name, value)| {
                    out.push_str(&self.key(name));
                    keys.push(name);
                    match (value, self.splitting.filter(|format| format.is_lines(keys))) {
                        (Value::String(text), Some(format)) => {
                            self.list(out, ['[', ']'], format.lines(text), depth + 1, quote);
                        }
                        _ => self.value(out, value, depth + 1, keys),
                    }
                    keys.pop();
                });
            }
            scalar => match wide_integer(scalar) {
                Some(digits) => out.push_str(digits),
                None => write!(out, "{scalar}").expect("a String takes any text"),
            },
        }
    }

    fn list<T>(
        &self,
        out: &mut String,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = T>,
        depth: usize,
        mut write: impl FnMut(&mut String, T),
    ) {
        out.push(open);
        let mut items = items.into_iter();
        if let Some(first) = items.next() {
            let comma = self.comma(depth + 1);
            out.push_str(&self.new_line(depth + 1));
            write(out, first);
            for item in items {
                out.push_str(&comma);
                write(out, item);
            }
            out.push_str(&self.new_line(depth));
        }
        out.push(close);
    }
}

fn quote(out: &mut String, text: &str) {
    write!(out, "{}", Value::from(text)).expect("a String takes any text");
}

/// The original text around the items of one JSON list: the opening bracket, each comma and the
/// closing bracket, with their white space.
#[derive(Clone, Debug, Default)]
pub(super) struct List(Vec<String>);

impl List {
    pub fn of(text: &str, list: &Span, items: &[Span]) -> Self {
        let starts = [list.start].into_iter().chain(items.iter().map(|item| item.end));
        let ends = items.iter().map(|item| item.start).chain([list.end]);
        Self(starts.zip(ends).map(|(start, end)| text[start..end].to_owned()).collect())
    }

    /// Writes the list with these items. Any white space that the old list has no example of comes
    /// from `layout`.
    pub fn write<'a>(
        &self,
        out: &mut String,
        mut items: impl Iterator<Item = &'a str>,
        layout: &Layout,
        depth: usize,
    ) {
        let Some(first) = items.next() else {
            return out.push_str(if let [empty] = &self.0[..] { empty } else { "[]" });
        };
        let (open, commas, close) = match &self.0[..] {
            [open, commas @ .., close] => (open.clone(), commas, close.clone()),
            _ => {
                (format!("[{}", layout.new_line(depth + 1)), &[][..], layout.new_line(depth) + "]")
            }
        };
        let usual = match (commas.last(), &open[1..]) {
            (Some(last), _) => last.clone(),
            (None, "") => layout.comma(depth + 1),
            (None, lead) => format!(",{lead}"),
        };
        out.extend([&open, first]);
        for (item, comma) in items.zip(commas.iter().chain(std::iter::repeat(&usual))) {
            out.extend([comma, item]);
        }
        out.push_str(&close);
    }
}
