//! New values set into the original text, laid out like their neighbours.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use serde_json::Value;

use super::json::{Object, Span};

/// The members to set in one object.
pub(super) type Changes = BTreeMap<&'static str, Value>;

/// `text` with each object's changes made, and every other byte as it was.
/// No changed value may hold another changed object.
pub(super) fn apply<'a>(
    text: &str,
    root: &Object,
    objects: impl Iterator<Item = (&'a Object, &'a Changes)>,
) -> String {
    let step = Layout::of(text, root, "").margin.map_or("", |(_, indent)| indent);
    let mut splices: Vec<(Span, String)> = Vec::new();
    for (object, changes) in objects.filter(|(_, changes)| !changes.is_empty()) {
        let layout = Layout::of(text, object, step);
        splices.extend(changes.iter().map(|(name, value)| layout.set(object, name, value)));
    }
    // Stable, so that members added at one place stay in order.
    splices.sort_by_key(|(span, _)| span.start);

    let added: usize = splices.iter().map(|(_, new)| new.len()).sum();
    let mut out = String::with_capacity(text.len() + added);
    let mut copied = 0;
    for (span, new) in splices {
        out.push_str(&text[copied..span.start]);
        out.push_str(&new);
        copied = span.end;
    }
    out + &text[copied..]
}

/// The white space of one object, which has at least one member.
struct Layout<'a> {
    /// The line end and indentation before a member. None if all are on one line.
    margin: Option<(&'static str, &'a str)>,
    /// The indentation that each level adds.
    step: &'a str,
    spaced: bool,
}

impl<'a> Layout<'a> {
    fn of(text: &'a str, object: &Object, step: &'a str) -> Self {
        let first = &object.members[0];
        let lead = &text[object.start + 1..first.key.start];
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| lead.contains(end));
        let indent = lead.rsplit(['\r', '\n']).next().unwrap_or_default();
        let spaced = text[first.key.end..first.value.start].ends_with(' ');
        Self { margin: line_end.map(|end| (end, indent)), step, spaced }
    }

    /// Replaces the member's value, or adds it where Jupyter's sorted keys would have it.
    fn set(&self, object: &Object, name: &str, value: &Value) -> (Span, String) {
        let mut out = String::new();
        if let Some(old) = object.get(name) {
            self.value(&mut out, value, 0);
            return (old.clone(), out);
        }
        let at = match object.members.iter().find(|member| member.name.as_str() > name) {
            Some(next) => {
                self.member(&mut out, name, value, 0);
                self.comma(&mut out, 0);
                next.key.start
            }
            None => {
                self.comma(&mut out, 0);
                self.member(&mut out, name, value, 0);
                object.members[object.members.len() - 1].value.end
            }
        };
        (at..at, out)
    }

    fn value(&self, out: &mut String, value: &Value, depth: usize) {
        match value {
            Value::Array(items) => {
                self.list(out, ['[', ']'], items, depth, |out, item| {
                    self.value(out, item, depth + 1);
                });
            }
            Value::Object(members) => {
                let mut sorted: Vec<_> = members.iter().collect();
                sorted.sort_by_key(|(name, _)| *name);
                self.list(out, ['{', '}'], &sorted, depth, |out, (name, value)| {
                    self.member(out, name, value, depth + 1);
                });
            }
            scalar => write!(out, "{scalar}").expect("a String takes any text"),
        }
    }

    fn list<T>(
        &self,
        out: &mut String,
        [open, close]: [char; 2],
        items: &[T],
        depth: usize,
        write: impl Fn(&mut String, &T),
    ) {
        out.push(open);
        if let [first, rest @ ..] = items {
            self.new_line(out, depth + 1);
            write(out, first);
            for item in rest {
                self.comma(out, depth + 1);
                write(out, item);
            }
            self.new_line(out, depth);
        }
        out.push(close);
    }

    fn member(&self, out: &mut String, name: &str, value: &Value, depth: usize) {
        self.value(out, &name.into(), depth);
        out.push_str(if self.spaced { ": " } else { ":" });
        self.value(out, value, depth);
    }

    fn comma(&self, out: &mut String, depth: usize) {
        out.push_str(if self.spaced && self.margin.is_none() { ", " } else { "," });
        self.new_line(out, depth);
    }

    fn new_line(&self, out: &mut String, depth: usize) {
        if let Some((line_end, indent)) = self.margin {
            out.extend([line_end, indent]);
            out.extend(std::iter::repeat_n(self.step, depth));
        }
    }
}
