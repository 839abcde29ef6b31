//! Reads and edits `mcpServers` in a JSON file. The parser only finds offsets; edits are spliced
//! into the original text.

use std::borrow::Cow;

use jsonc_parser::ast::{self, Object, ObjectProp};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, parse_to_ast};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Servers, at, line_ending};

const SERVERS: &str = "mcpServers";

pub fn servers(text: &str, comments: bool) -> Result<Servers, String> {
    let text = without_half_characters(text);
    let Some(root) = parse(&text, comments)? else { return Ok(Servers::new()) };
    match property(&root, SERVERS).map(|it| (it.start(), it.value.clone().into())) {
        None | Some((_, Value::Null)) => Ok(Servers::new()),
        Some((_, Value::Object(servers))) => Ok(servers),
        Some((start, _)) => Err(at(&text, start, format!("`{SERVERS}` is not an object"))),
    }
}

pub fn put(text: &str, comments: bool, name: &str, entry: &Value) -> Result<String, String> {
    let readable = without_half_characters(text);
    let Some(root) = parse(&readable, comments)? else {
        let ending = line_ending(text);
        let lead = if text.is_empty() || text.ends_with('\n') { "" } else { ending };
        return put(&format!("{text}{lead}{{}}{ending}"), comments, name, entry);
    };
    let step = root.properties.first().map(|first| indent(text, first.start()));
    let step = step.filter(|step| !step.is_empty()).unwrap_or("  ");
    Ok(match property(&root, SERVERS).and_then(|it| it.value.as_object()) {
        Some(servers) => set(text, servers, name, entry, step),
        None => set(text, &root, SERVERS, &json!({name: entry}), step),
    })
}

/// The text with `key` set in this object. `step` is one level of indentation.
fn set(text: &str, object: &Object, key: &str, value: &Value, step: &str) -> String {
    let ending = line_ending(text);
    let outer = indent(text, object.start());
    let inner = format!("{outer}{step}");
    let pretty = format!("{value:#}");
    let lines = pretty.lines().map(|line| {
        let content = line.trim_start();
        step.repeat((line.len() - content.len()) / 2) + content
    });
    let value = lines.collect::<Vec<_>>().join(&format!("{ending}{inner}"));
    if let Some(old) = property(object, key) {
        return [&text[..old.value.start()], &value, &text[old.value.end()..]].concat();
    }

    // Put the comma right after the last value, and the new key after any comment that follows it.
    let close = object.end() - 1;
    let end = text[..close].trim_end().len();
    let (last, comma) = object.properties.last().map_or((end, ""), |it| (it.end(), ","));
    let added = format!("{ending}{inner}{}: {value}", Value::from(key));
    let tail = match end < close {
        true => text[end..].to_owned(),
        false => [ending, outer, &text[close..]].concat(),
    };
    [&text[..last], comma, &text[last..end], &added, &tail].concat()
}

/// Parses the file's root object. `None` if the text holds no JSON value at all.
fn parse(text: &str, comments: bool) -> Result<Option<Object<'_>>, String> {
    let strict = ParseOptions {
        allow_comments: comments,
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let collect = CollectOptions { comments: CommentCollectionStrategy::Separate, tokens: false };
    let parsed = parse_to_ast(text, &collect, &strict)
        .map_err(|error| at(text, error.range().start, error.kind()))?;
    let root = match parsed.value {
        None => return Ok(None),
        Some(ast::Value::Object(root)) => root,
        Some(other) => return Err(at(text, other.start(), "it is not a JSON object")),
    };
    // Even with strict options, the parser above accepts text that clients refuse, such as a line
    // break in a string. So check with `serde_json` too.
    if parsed.comments.is_none_or(|found| found.is_empty()) {
        serde_json::from_str::<&RawValue>(text).map_err(|error| error.to_string())?;
    }
    Ok(Some(root))
}

/// Finds a property by name. If the name is repeated the last one wins, as in JavaScript.
fn property<'a>(object: &'a Object, name: &str) -> Option<&'a ObjectProp<'a>> {
    object.properties.iter().rfind(|property| property.name.as_str() == name)
}

/// The indentation of the line that contains `offset`.
fn indent(text: &str, offset: usize) -> &str {
    let line = &text[text[..offset].rfind('\n').map_or(0, |end| end + 1)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// Replaces each escaped lone surrogate with `\ufffd`, which is as long, so offsets still hold.
/// JavaScript writes one when it cuts a string within a character, and the parser refuses it.
fn without_half_characters(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut readable, mut at) = (Cow::Borrowed(text), 0);
    while let Some(found) = text.get(at..).and_then(|rest| rest.find('\\')) {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                readable.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 1 + usize::from(text[at + 1..].starts_with('\\')),
        };
    }
    readable
}
