//! Writes a cell's new source as JSON, keeping the old escapes and line splits in unchanged parts.

use std::collections::HashMap;

use serde_json::Value;

use super::format::Format;
use super::json::{self, Json};
use super::layout::{Layout, List};

/// The JSON for `new`, to replace the JSON `old`. A string stays a string, and a list stays a list.
pub(super) fn rewrite(old: &str, new: &str, format: Format, layout: &Layout) -> String {
    let whole = 0..old.len();
    let Some(spans) = Json::of(old).array(&whole) else { return respell(old, new) };
    let raws: Vec<&str> = spans.iter().map(|span| &old[span.clone()]).collect();
    let texts: Vec<String> = raws.iter().map(|raw| json::string(raw).unwrap_or_default()).collect();

    let (head, lines, tail) = match format {
        Format::V4 => {
            let (head, middle, tail) = kept_ends(&texts, new);
            (head, format.lines(middle).collect::<Vec<_>>(), tail)
        }
        Format::V3 if texts.len() > 1 && format.is_bare(&texts) && !new.contains('\r') => {
            (0, new.split('\n').collect(), 0)
        }
        Format::V3 => (0, format.lines(new).collect(), 0),
    };
    let changed = head..raws.len() - tail;
    let spellings: HashMap<&str, &str> =
        changed.clone().map(|at| (&*texts[at], raws[at])).collect();
    let spell = |(at, line): (usize, &&str)| match spellings.get(line) {
        Some(raw) if texts.get(head + at).is_none_or(|same| same != line) => (*raw).to_owned(),
        _ => respell(raws[changed.clone()].get(at).unwrap_or(&r#""""#), line),
    };
    let middle: Vec<String> = lines.iter().enumerate().map(spell).collect();

    let (before, after) = (raws[..head].iter().copied(), raws[changed.end..].iter().copied());
    let items = before.chain(middle.iter().map(String::as_str)).chain(after);
    let mut out = String::new();
    List::of(old, &whole, &spans).write(&mut out, items, layout, 0);
    out
}

/// Returns how many old items match the start of `new`, the text in the middle, and how many match
/// its end. Editors disagree on where a line ends, so splitting all of `new` again could change
/// lines that were not edited.
fn kept_ends<'a>(items: &[String], mut new: &'a str) -> (usize, &'a str, usize) {
    let (mut head, mut tail) = (0, 0);
    let mut rest = new;
    for (count, item) in (1..).zip(items) {
        let Some(after) = rest.strip_prefix(item.as_str()) else { break };
        rest = after;
        if item.ends_with('\n') || rest.is_empty() {
            (head, new) = (count, rest);
        }
    }
    rest = new;
    for (count, item) in (1..).zip(items[head..].iter().rev()) {
        let Some(before) = rest.strip_suffix(item.as_str()) else { break };
        rest = before;
        if rest.ends_with('\n') || rest.is_empty() {
            (tail, new) = (count, rest);
        }
    }
    (head, new, tail)
}

/// Encodes `new` as a JSON string, keeping the old string `raw`'s escapes in their common prefix
/// and suffix.
fn respell(raw: &str, new: &str) -> String {
    let old = json::string(raw).unwrap_or_default();
    let shared = |(a, b): (char, char)| (a == b).then_some(a.len_utf8());
    let head: usize = old.chars().zip(new.chars()).map_while(shared).sum();
    let backwards = old[head..].chars().rev().zip(new[head..].chars().rev());
    let tail: usize = backwards.map_while(shared).sum();

    let start = skip(raw, 1, &old[..head]);
    let end = skip(raw, start, &old[head..old.len() - tail]);
    let quoted = Value::from(&new[head..new.len() - tail]).to_string();
    [&raw[..start], &quoted[1..quoted.len() - 1], &raw[end..]].concat()
}

/// The offset in the JSON string `raw` just past the encoding of `text`, which starts at `from`.
fn skip(raw: &str, from: usize, text: &str) -> usize {
    text.chars().fold(from, |at, character| match raw.as_bytes()[at..] {
        [b'\\', b'u', ..] => at + 6 * character.len_utf16(),
        [b'\\', ..] => at + 2,
        _ => at + character.len_utf8(),
    })
}
