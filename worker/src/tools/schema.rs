//! Builds JSON schemas from the tools' argument structs, simplified so that every MCP client
//! accepts them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

/// The schema that [`super::check`] enforces.
pub fn accepted<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The one JSON type that the tool list gives for `schema`: its first type other than null.
pub fn type_of(schema: &Value) -> &str {
    types(schema).find(|name| *name != "null").unwrap_or_default()
}

/// Every JSON type that `schema` accepts.
pub fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let listed = schema["type"].as_array().into_iter().flatten();
    listed.chain([&schema["type"]]).filter_map(Value::as_str)
}

/// The properties that have no default and cannot be left out.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names.filter(|name| schema["properties"][name].get("default").is_none())
}

/// The schema's description, which comes from a doc comment, joined into one line.
pub fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

/// Simplifies a schema for the tool list: one type per property, and only basic keywords.
pub fn published(schema: &Value) -> Map<String, Value> {
    let mut plain = plain(schema);
    plain.shift_remove("description");
    plain.entry("properties").or_insert(json!({}));
    plain
}

fn plain(schema: &Value) -> Map<String, Value> {
    let mut fields = Map::from_iter([("type".to_owned(), type_of(schema).into())]);
    let mut put = |key: &str, value: Value| fields.insert(key.to_owned(), value);
    if schema.get("description").is_some() {
        put("description", (description(schema) + &limits(schema)).into());
    }
    if let Some(choices) = schema["enum"].as_array() {
        put("enum", choices.iter().filter(|choice| !choice.is_null()).cloned().collect());
    }
    for key in ["items", "additionalProperties"] {
        schema
            .get(key)
            .filter(|inner| inner.is_object())
            .map(|inner| put(key, plain(inner).into()));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let each = properties.iter().map(|(name, inner)| (name.clone(), Value::from(plain(inner))));
        put("properties", each.collect());
    }
    if required(schema).next().is_some() {
        put("required", required(schema).collect());
    }
    fields
}

/// Describes a property's bounds and default in words, as some clients strip them from a schema.
fn limits(schema: &Value) -> String {
    let mut words = String::new();
    if let (Some(least), Some(most)) = (schema.get("minimum"), schema.get("maximum")) {
        words += &format!(" From {least} to {most}.");
    }
    for (key, unit) in [("maxItems", "items"), ("maxLength", "bytes")] {
        words.extend(schema.get(key).map(|most| format!(" Max {most} {unit}.")));
    }
    let is_empty = |default: &Value| [Value::Null, json!([]), json!({})].contains(default);
    match schema.get("default").filter(|default| !is_empty(default)) {
        // Quote this value, as "Default default." would look like a typo.
        Some(Value::String(name)) if name == "default" => words += " Default `default`.",
        Some(Value::String(word)) => words += &format!(" Default {word}."),
        Some(default) => words += &format!(" Default {default}."),
        None => {}
    }
    words
}
