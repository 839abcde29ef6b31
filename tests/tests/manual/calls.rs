//! Tool calls, against the schemas that a client is given. The server accepts more than those say,
//! but a strict client sends no more.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use colab_mcp_tests::{Value, json};
use regex::Regex;

use super::page::Page;

/// `colab_stop {"force": true}`
static WITH_JSON: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(colab_\w+)\s+\{").unwrap());
/// `colab_stop force=true`, as a reply's `next` has it, or "`colab_stop` with `force=true`".
static WITH_PAIRS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(colab_\w+)(?: |`\swith\s`)(\w+=[^`\n]*)").unwrap());

pub struct Schemas(BTreeMap<String, Value>);

impl Schemas {
    pub fn new(tools: Vec<Value>) -> Self {
        let entry = |it: Value| (it["name"].as_str().unwrap().into(), it["inputSchema"].clone());
        Self(tools.into_iter().map(entry).collect())
    }

    pub fn faults(&self, page: &Page) -> Vec<String> {
        let mut faults = Vec::new();
        for code in page.code() {
            for call in WITH_JSON.captures_iter(code) {
                faults.extend(self.fault(&call[1], &code[call.get(0).unwrap().end() - 1..]));
            }
        }
        for call in WITH_PAIRS.captures_iter(&page.text) {
            // Such a mention may leave out what is required.
            let outcome = self.schema(&call[1]).and_then(|it| members(it, &pairs(&call[2]), ""));
            faults.extend(outcome.err().map(|fault| format!("{}: {fault}", &call[1])));
        }
        faults
    }

    /// What is wrong with a call whose arguments are the JSON at the start of `text`.
    pub fn fault(&self, tool: &str, text: &str) -> Option<String> {
        let outcome = match leading_json(text) {
            Some((arguments, _)) => self.schema(tool).and_then(|it| check(it, &arguments, "")),
            None => Err("the arguments are not JSON".into()),
        };
        outcome.err().map(|fault| format!("{tool}: {fault}"))
    }

    fn schema(&self, tool: &str) -> Result<&Value, String> {
        self.0.get(tool).ok_or_else(|| format!("no tool is named `{tool}`"))
    }
}

/// The value that a text begins with, and the rest of the text.
fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// `a=1 b=word` as an object.
fn pairs(mut text: &str) -> Value {
    let mut object = json!({});
    while let Some((name, rest)) = text.split_once('=').filter(|it| !it.0.trim().contains(' ')) {
        let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
        (object[name.trim()], text) = leading_json(rest).unwrap_or((word.into(), after));
    }
    object
}

fn check(schema: &Value, value: &Value, name: &str) -> Result<(), String> {
    // What a free-form object holds has no schema.
    let Some(wanted) = schema["type"].as_str() else { return Ok(()) };
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        return Err(format!("`{name}` must be one of {}, not {value}", schema["enum"]));
    }
    match (wanted, value) {
        ("string", Value::String(_)) | ("number", Value::Number(_)) => Ok(()),
        ("boolean", Value::Bool(_)) => Ok(()),
        ("integer", _) if value.is_i64() => Ok(()),
        ("array", Value::Array(items)) => (items.iter().zip(0..))
            .try_for_each(|(item, at)| check(&schema["items"], item, &format!("{name}[{at}]"))),
        ("object", Value::Object(given)) => {
            let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
            let required = schema["required"].as_array().into_iter().flatten();
            match required.filter_map(Value::as_str).find(|key| !given.contains_key(*key)) {
                Some(key) => Err(format!("`{prefix}{key}` is required")),
                None => members(schema, value, &prefix),
            }
        }
        _ => Err(format!("`{name}` must be of type {wanted}, not {value}")),
    }
}

fn members(schema: &Value, object: &Value, prefix: &str) -> Result<(), String> {
    object.as_object().unwrap().iter().try_for_each(|(key, value)| {
        let inner = match schema.get("properties") {
            Some(properties) => properties.get(key),
            None => Some(&schema["additionalProperties"]),
        };
        let name = format!("{prefix}{key}");
        check(inner.ok_or_else(|| format!("`{name}` is not an argument"))?, value, &name)
    })
}
