//! The text of one JSON object, changed a member at a time with all else left as it is.

use std::sync::Arc;

use serde_json::Value;

use super::json::{Json, Object, Span};
use super::layout::{Layout, List};

/// One JSON object, which always has at least one member. A `path` argument names a member, then a
/// member of that member, and so on.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// The object's text is at `span` in this string. Offsets in `object` are relative to that
    /// span.
    file: Arc<String>,
    span: Span,
    object: Object,
    /// The indentation that each level of the file adds.
    step: String,
}

impl Piece {
    /// Makes a piece from text that is known to be an object.
    pub fn new(text: String, step: &str) -> Self {
        let object = Json::of(&text).object(&(0..text.len())).expect("the text is an object");
        Self { span: 0..text.len(), file: text.into(), object, step: step.to_owned() }
    }

    /// Makes a piece from the object at `span` in a file.
    pub fn cut(file: &Arc<String>, span: &Span, mut object: Object, step: &str) -> Self {
        object.shift(0, -(span.start as isize));
        Self { file: file.clone(), span: span.clone(), object, step: step.to_owned() }
    }

    pub fn text(&self) -> &str {
        &self.file[self.span.clone()]
    }

    pub fn object(&self) -> &Object {
        &self.object
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout::of(self.text(), &self.object, &self.step)
    }

    /// The JSON text of the value at `path`.
    pub fn raw(&self, path: &[&str]) -> Option<&str> {
        let outer = &self.text()[self.object.get(path[0])?.clone()];
        path[1..].iter().try_fold(outer, |raw, name| {
            Some(&raw[Json::of(raw).object(&(0..raw.len()))?.get(name)?.clone()])
        })
    }

    pub fn string(&self, path: &[&str]) -> Option<String> {
        self.raw(path).and_then(super::json::string)
    }

    pub fn value(&self, path: &[&str]) -> Option<Value> {
        self.raw(path).map(super::json::value)
    }

    pub fn set(&mut self, path: &[&str], value: &Value) {
        self.change(path, &|_, layout| layout.render(value, 0));
    }

    /// Appends the JSON that `item` renders to the list at `path`, creating the list if need be.
    pub fn push(&mut self, path: &[&str], item: impl Fn(&Layout) -> String) {
        self.change(path, &|old, layout| {
            let old = old.filter(|raw| raw.starts_with('[')).unwrap_or("[]");
            let (span, last, mut out) = (0..old.len(), item(layout), String::new());
            let items = Json::of(old).array(&span).unwrap_or_default();
            let texts = items.iter().map(|item| &old[item.clone()]).chain([last.as_str()]);
            List::of(old, &span, &items).write(&mut out, texts, layout, 0);
            out
        });
    }

    pub fn add_missing(&mut self, members: Vec<(&str, Value)>) {
        for (name, value) in members {
            if self.object.get(name).is_none() {
                self.set(&[name], &value);
            }
        }
    }

    /// Replaces a member's value, or adds it where Jupyter's sorted keys would have it.
    pub fn set_raw(&mut self, name: &str, raw: &str) {
        if let Some(old) = self.object.get(name).cloned() {
            self.object.shift(old.end, raw.len() as isize - old.len() as isize);
            let text = self.spliced(old, raw);
            (self.span, self.file) = (0..text.len(), text.into());
            return;
        }
        let (layout, members) = (self.layout(), &self.object.members);
        let (member, comma) = (layout.key(name) + raw, layout.comma(0));
        let (at, added) = match members.iter().find(|member| member.name.as_str() > name) {
            Some(next) => (next.key.start, member + &comma),
            None => (members[members.len() - 1].value.end, comma + &member),
        };
        self.splice(at..at, &added);
    }

    /// Removes a member, which must not be the object's only one.
    pub fn remove(&mut self, name: &str) {
        while let Some(at) = self.object.members.iter().position(|member| member.name == name) {
            let members = &self.object.members;
            let span = match members.get(at + 1) {
                Some(next) => members[at].key.start..next.key.start,
                None => members[at - 1].value.end..members[at].value.end,
            };
            self.splice(span, "");
        }
    }

    /// Replaces the JSON text at `path` with what `edit` returns. `edit` is given the old text, if
    /// any.
    fn change(&mut self, path: &[&str], edit: &dyn Fn(Option<&str>, &Layout) -> String) {
        let (name, old) = (path[0], self.raw(&path[..1]));
        let raw = match path.get(1) {
            None => edit(old, &self.layout()),
            Some(next) => {
                let is_filled = |raw: &&str| raw.starts_with('{') && raw.contains('"');
                let begun = || self.layout().render(&Value::from_iter([(*next, Value::Null)]), 0);
                let text = old.filter(is_filled).map_or_else(begun, str::to_owned);
                let mut inner = Self::new(text, &self.step);
                inner.change(&path[1..], edit);
                inner.text().to_owned()
            }
        };
        self.set_raw(name, &raw);
    }

    fn splice(&mut self, span: Span, new: &str) {
        *self = Self::new(self.spliced(span, new), &self.step);
    }

    fn spliced(&self, span: Span, new: &str) -> String {
        [&self.text()[..span.start], new, &self.text()[span.end..]].concat()
    }
}
