//! How large a reply is, and how to make any JSON fit.

use std::ops::Deref;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A size limit, in bytes, for part of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The default kind of limit. It counts bytes as sent, where the reply's JSON is escaped again
    /// inside a JSON string.
    Wire(usize),
    /// A limit that the caller gave. It counts only bytes of text, without JSON keys or escapes.
    Text(usize),
}

impl Room {
    /// The default size limit of a whole reply: 10 KB, less the JSON-RPC envelope.
    pub const WHOLE_REPLY: Self = Self::Wire(9_700);
    /// Bytes reserved for the fields that describe the output, which are added after it is cut.
    const SLACK: usize = 600;

    /// The space for a reply's main content: the caller's `limit` if given, else the default reply
    /// size minus the size of the reply's other `fields`.
    pub fn beside(fields: &impl Serialize, limit: Option<usize>) -> Self {
        match limit {
            Some(limit) => Self::Text(limit),
            None => Self::WHOLE_REPLY.less(Self::WHOLE_REPLY.size_of(fields) + Self::SLACK),
        }
    }

    pub fn is_default(self) -> bool {
        matches!(self, Self::Wire(_))
    }

    pub fn bytes(self) -> usize {
        let (Self::Wire(bytes) | Self::Text(bytes)) = self;
        bytes
    }

    pub fn resized(self, bytes: usize) -> Self {
        if self.is_default() { Self::Wire(bytes) } else { Self::Text(bytes) }
    }

    pub fn less(self, bytes: usize) -> Self {
        self.resized(self.bytes().saturating_sub(bytes))
    }

    /// Reserves `bytes` for JSON keys and truncation notices, unless this is a caller's limit,
    /// which does not count them.
    pub fn less_framing(self, bytes: usize) -> Self {
        if self.is_default() { self.less(bytes) } else { self }
    }

    pub fn text_size(self, text: &str) -> usize {
        if !self.is_default() {
            return text.len();
        }
        let escaped = text.bytes().map(|byte| match byte {
            b'"' | b'\\' => 4,
            b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 3,
            0..0x20 => 7,
            _ => 1,
        });
        escaped.sum()
    }

    pub fn size(self, value: &Value) -> usize {
        match (self, value) {
            (Self::Wire(_), value) => wire_size(value),
            (_, Value::String(text)) => text.len(),
            (_, Value::Array(items)) => items.iter().map(|item| self.size(item)).sum(),
            (_, Value::Object(fields)) => fields.values().map(|field| self.size(field)).sum(),
            _ => 0,
        }
    }

    /// The size of a result, or of part of one, once it is serialised.
    pub fn size_of(self, part: &impl Serialize) -> usize {
        self.size(&json!(part))
    }

    /// Returns as many of the first `items` as fit this size limit as a JSON list.
    pub fn first_that_fit<T: Serialize>(self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let (mut kept, mut used) = (Vec::new(), 0);
        for item in items {
            used += self.size_of(&item) + 1;
            if used > self.bytes() {
                break;
            }
            kept.push(item);
        }
        kept
    }

    pub fn holds(self, text: &str) -> bool {
        text.len() <= self.bytes() && self.text_size(text) <= self.bytes()
    }
}

/// Part of a result that has its own size limit. It serialises in shortened form, but dereferences
/// to the whole value.
#[derive(Clone)]
pub struct Shortened<T> {
    whole: T,
    json: Value,
}

impl<T: Serialize> Shortened<T> {
    pub fn new(whole: T, room: Room) -> Self {
        Self::by(whole, |json| {
            shrink(json, room);
        })
    }

    /// Like `new`, but shortens the value's JSON with `shorten` instead of [`shrink`].
    pub fn by(whole: T, shorten: impl FnOnce(&mut Value)) -> Self {
        let mut json = json!(whole);
        shorten(&mut json);
        Self { whole, json }
    }
}

impl<T> Deref for Shortened<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.whole
    }
}

impl<T> Serialize for Shortened<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

fn wire_size(value: &Value) -> usize {
    let json = value.to_string();
    json.len() + json.bytes().filter(|byte| matches!(byte, b'"' | b'\\')).count()
}

/// Finds the largest `n` up to `most` that `fits`, assuming that all smaller values fit too. Small
/// values are tried first, so the cost depends on the answer and not on `most`.
pub fn largest(most: usize, mut fits: impl FnMut(usize) -> bool) -> usize {
    let (mut good, mut bad) = (0, 1024.min(most));
    while fits(bad) {
        if bad == most {
            return most;
        }
        (good, bad) = (bad, most.min(4 * bad));
    }
    while bad - good > 1 {
        let middle = good + (bad - good) / 2;
        *(if fits(middle) { &mut good } else { &mut bad }) = middle;
    }
    good
}

/// Cuts the middle out of the largest strings and arrays until `value` fits `room`, leaving a
/// notice at each cut. Returns whether it cut anything.
pub fn shrink(value: &mut Value, room: Room) -> bool {
    const MARK: usize = 60;
    let size = room.size(value);
    if size <= room.bytes() {
        return false;
    }
    let content = room.less_framing(MARK);
    match value {
        Value::String(text) if text.len() > MARK => {
            let half = content.resized(content.bytes() / 2);
            let head = |n| &text[..text.floor_char_boundary(n)];
            let tail = |n| &text[text.ceil_char_boundary(text.len() - n)..];
            let head = head(largest(text.len() / 2, |n| half.holds(head(n))));
            let tail = tail(largest(text.len() / 2, |n| half.holds(tail(n))));
            let left_out = text.len() - head.len() - tail.len();
            *text = format!("{head}[colab-mcp: {left_out} bytes left out]{tail}");
        }
        Value::Array(items) => {
            // Shrink each item first. If the array is still too large, drop items from the middle.
            let fair =
                content.resized((content.bytes() / items.len().max(1)).max(content.bytes() / 4));
            for item in items.iter_mut() {
                shrink(item, fair.less_framing(1));
            }
            if room.size(&Value::Array(items.clone())) > room.bytes() {
                let (mut head, mut tail, mut left) = (0, 0, content.bytes());
                while head + tail < items.len() {
                    let next = if tail <= head { items.len() - 1 - tail } else { head };
                    let Some(rest) = left.checked_sub(room.size(&items[next]) + 1) else { break };
                    left = rest;
                    *(if tail <= head { &mut tail } else { &mut head }) += 1;
                }
                let mark = format!("[colab-mcp: {} items left out]", items.len() - head - tail);
                items.splice(head..items.len() - tail, [mark.into()]);
            }
        }
        Value::Object(fields) => {
            let mut sized: Vec<_> = fields.values_mut().map(|it| (room.size(it), it)).collect();
            sized.sort_by_key(|(size, _)| *size);
            let keys = size - sized.iter().map(|(size, _)| size).sum::<usize>();
            let (mut left, count) = (room.less(keys), sized.len());
            // Go from the smallest field up, so small fields stay whole and large ones share the
            // rest.
            for (done, (_, field)) in sized.into_iter().enumerate() {
                shrink(field, left.resized(left.bytes() / (count - done)));
                left = left.less(room.size(field));
            }
        }
        _ => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_size_of_text_is_that_of_json_inside_json() {
        let text: String = (0..=200u8).map(char::from).chain("é😀".chars()).collect();
        let twice = Value::from(Value::from(text.as_str()).to_string()).to_string();
        assert_eq!(Room::Wire(0).text_size(&text), twice.len() - r#""\"\"""#.len());
    }

    #[test]
    fn any_reply_is_made_to_fit_and_keeps_its_small_fields() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = |most: usize| -> String {
                let length = random.usize(..most);
                (0..length)
                    .map(|_| *random.choice(&['a', '"', '\n', '\0', '😀']).unwrap())
                    .collect()
            };
            let lines: Vec<String> = (0..seed * 3).map(|_| text(300)).collect();
            let mut reply =
                json!({"id": "r1", "a": text(20_000), "b": {"c": text(9_000), "d": lines}});
            shrink(&mut reply, Room::WHOLE_REPLY);
            assert!(wire_size(&reply) <= Room::WHOLE_REPLY.bytes(), "seed {seed}");
            assert_eq!(reply["id"], "r1", "seed {seed}");
        }
    }

    #[test]
    fn a_cut_keeps_the_start_and_the_end() {
        let mut text = Value::from(format!("start{}end", "x".repeat(500)));
        assert!(shrink(&mut text, Room::Text(10)));
        assert_eq!(text, "start[colab-mcp: 498 bytes left out]xxend");
    }
}
