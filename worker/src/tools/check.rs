//! Checks arguments against a tool's schema, and fills in its defaults.
//!
//! Clients often send a number, a list or an object as JSON text, and null for
//! "not given". Where the meaning is plain, that is accepted.

use base::{Error, Result};
use serde_json::{Map, Value};

use super::schema::{required, type_of, types};

/// The most items in a list or object argument whose schema sets no limit. It is high because a
/// notebook may have this many cells.
const MOST_ITEMS: usize = 100_000;

pub fn arguments(schema: &Value, arguments: Value) -> Result<Value> {
    match arguments {
        Value::Object(fields) => object(schema, fields, ""),
        other => {
            Err(Error::invalid(format!("the arguments must be an object, not {}", kind(&other))))
        }
    }
}

fn value(schema: &Value, given: Value, name: &str) -> Result<Value> {
    let wanted = match given {
        Value::Number(_) if types(schema).any(|it| it == "integer") => "integer",
        _ => type_of(schema),
    };
    let given = match given {
        Value::String(text) if wanted != "string" => {
            serde_json::from_str(&text).unwrap_or(text.into())
        }
        given => given,
    };
    let count = given.as_array().map(Vec::len).or(given.as_object().map(Map::len));
    if let Some(count) = count.filter(|it| *it > MOST_ITEMS && schema["maxItems"].is_null()) {
        return Err(invalid(name, format!("has {count} items; the limit is {MOST_ITEMS}")));
    }
    match (wanted, given) {
        ("string", Value::String(text)) => string(schema, text, name),
        ("boolean", Value::Bool(flag)) => Ok(flag.into()),
        ("number", Value::Number(number)) => within(schema, number.into(), name),
        ("integer", Value::Number(number)) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => {
            let whole = number.as_i64().or(number.as_f64().map(|float| float as i64));
            within(schema, whole.into(), name)
        }
        ("array", Value::Array(items)) => {
            counted(schema, items.len(), ["minItems", "maxItems", "items"], name)?;
            let check = |(index, item)| value(&schema["items"], item, &format!("{name}[{index}]"));
            items.into_iter().enumerate().map(check).collect()
        }
        // A free-form object holds the user's own data, so its values are passed on unconverted.
        ("object", Value::Object(fields)) if schema["additionalProperties"] == true => {
            Ok(fields.into())
        }
        ("object", Value::Object(fields)) => object(schema, fields, &format!("{name}.")),
        (wanted, given) => {
            let article = if wanted.starts_with(['a', 'i', 'o']) { "an" } else { "a" };
            Err(invalid(name, format!("must be {article} {wanted}, not {}", kind(&given))))
        }
    }
}

fn object(schema: &Value, given: Map<String, Value>, prefix: &str) -> Result<Value> {
    let none = Map::new();
    let properties = schema["properties"].as_object().unwrap_or(&none);
    let any_key = schema.get("additionalProperties").filter(|inner| inner.is_object());
    let mut checked = Map::new();
    for (key, given) in given {
        let name = format!("{prefix}{key}");
        let Some(inner) = properties.get(&key).or(any_key) else {
            let known: Vec<&str> = properties.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            return Err(invalid(&name, format!("is not an argument; it takes {known}")));
        };
        if !given.is_null() || any_key.is_some() {
            checked.insert(key, value(inner, given, &name)?);
        } else if types(inner).any(|it| it == "null") {
            // The schema allows null here, and it may mean something: a null `gpu` is CPU.
            checked.insert(key, given);
        }
    }
    if let Some(missing) = required(schema).find(|key| !checked.contains_key(*key)) {
        return Err(invalid(&format!("{prefix}{missing}"), "is required".to_owned()));
    }
    for (key, inner) in properties {
        if let Some(default) = inner.get("default").filter(|default| !default.is_null()) {
            checked.entry(key).or_insert_with(|| default.clone());
        }
    }
    Ok(checked.into())
}

fn string(schema: &Value, text: String, name: &str) -> Result<Value> {
    counted(schema, text.len(), ["minLength", "maxLength", "bytes"], name)?;
    let Some(choices) = schema["enum"].as_array() else { return Ok(text.into()) };
    let choices: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
    match choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text)) {
        Some(choice) => Ok((*choice).into()),
        None => Err(invalid(name, format!("must be one of {}, not `{text}`", choices.join(", ")))),
    }
}

fn within(schema: &Value, number: Value, name: &str) -> Result<Value> {
    let (least, most) = (&schema["minimum"], &schema["maximum"]);
    if least.is_number() && number.as_f64() < least.as_f64() {
        Err(invalid(name, format!("is {number}; it must be at least {least}")))
    } else if most.is_number() && number.as_f64() > most.as_f64() {
        Err(invalid(name, format!("is {number}; it must be at most {most}")))
    } else {
        Ok(number)
    }
}

fn counted(schema: &Value, count: usize, [least, most, unit]: [&str; 3], name: &str) -> Result<()> {
    match (schema[least].as_u64(), schema[most].as_u64()) {
        (Some(least), _) if (count as u64) < least => {
            Err(invalid(name, "must not be empty".into()))
        }
        (_, Some(most)) if count as u64 > most => {
            Err(invalid(name, format!("has {count} {unit}; the limit is {most}")))
        }
        _ => Ok(()),
    }
}

/// Names a value's type for an error. The value is never quoted, as it may be huge or private.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

fn invalid(name: &str, problem: String) -> Error {
    Error::invalid(format!("`{name}` {problem}")).with("argument", name)
}
