//! Parameters, as the cell of assignments that papermill would inject.
//!
//! A name is checked and a value is encoded as a literal, so neither can become code.

use std::fmt::Write;
use std::sync::LazyLock;

use base::{Error, Result};
use regex::Regex;
use serde_json::{Map, Value};

pub type Parameters = Map<String, Value>;

const RESERVED: &str = "False None True __debug__ and as assert async await break class continue \
    def del elif else except finally for from global if import in is lambda nonlocal not or pass \
    raise return try while with yield";

pub fn check(parameters: &Parameters) -> Result<()> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[\p{XID_Start}_]\p{XID_Continue}*$").expect("the pattern is valid")
    });
    let is_name = |name: &str| NAME.is_match(name) && RESERVED.split(' ').all(|it| it != name);
    match parameters.keys().find(|name| !is_name(name)) {
        Some(name) => {
            let message = format!("`parameters` key {name:?} is not a Python variable name");
            Err(Error::invalid(message).with("argument", "parameters"))
        }
        None => Ok(()),
    }
}

/// The source of the cell that assigns these parameters, which must have passed [`check`].
pub fn source(parameters: &Parameters) -> String {
    let mut source = "# Parameters".to_owned();
    for (name, value) in parameters {
        source.extend(["\n", name, " = "]);
        literal(&mut source, value);
    }
    source
}

fn literal(out: &mut String, value: &Value) {
    let comma = |index| if index == 0 { "" } else { ", " };
    match value {
        Value::Null => out.push_str("None"),
        Value::Bool(true) => out.push_str("True"),
        Value::Bool(false) => out.push_str("False"),
        Value::Number(number) => out.push_str(&number.to_string()),
        Value::String(text) => string(out, text),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(comma(index));
                literal(out, item);
            }
            out.push(']');
        }
        Value::Object(fields) => {
            out.push('{');
            for (index, (key, field)) in fields.iter().enumerate() {
                out.push_str(comma(index));
                string(out, key);
                out.push_str(": ");
                literal(out, field);
            }
            out.push('}');
        }
    }
}

/// Writes a Python string literal on one line, since IPython rewrites lines that look like magics
/// or prompts.
fn string(out: &mut String, text: &str) {
    out.push('"');
    for character in text.chars() {
        let _ = match character {
            '"' | '\\' => write!(out, "\\{character}"),
            '\n' => write!(out, "\\n"),
            ' '..='~' => write!(out, "{character}"),
            _ if character.is_alphanumeric() => write!(out, "{character}"),
            '\0'..='\u{ffff}' => write!(out, "\\u{:04x}", u32::from(character)),
            _ => write!(out, "\\U{:08x}", u32::from(character)),
        };
    }
    out.push('"');
}
