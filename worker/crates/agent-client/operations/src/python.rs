//! Generates the agent's `protocol.py` from the operations' JSON schemas, and tests that it is current.

use std::collections::BTreeMap;
use std::{env, fs};

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::Operation;

const PATH: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../../agent/colab_mcp_agent/protocol.py");

const HEADER: &str = r#""""The types of the worker's operations and of their replies.

scripts/reference generates this file from worker/crates/agent-client/operations, where each type
is explained. Import it only under `TYPE_CHECKING`, so that it costs the agent nothing.
"""

# fmt: off
# ruff: noqa: E501

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, Callable, Literal, TypedDict, TypeVar

from typing_extensions import NotRequired

from .common.attachments import Attachments

_Arguments = TypeVar("_Arguments")
_Reply = TypeVar("_Reply")

# A reply, and the buffers that go with it.
Answer = tuple[_Reply, list[bytes]]
Handler = Callable[[_Arguments, Attachments], Awaitable[Answer[_Reply]]]
"#;

pub struct Module {
    /// Arguments are described as Rust writes them, and replies as Rust reads them.
    arguments: SchemaGenerator,
    replies: SchemaGenerator,
    /// Each table of handlers, with the names of its operations and the types of their handlers.
    tables: BTreeMap<&'static str, Vec<(&'static str, String)>>,
}

impl Module {
    fn new() -> Self {
        Self {
            arguments: SchemaSettings::draft2020_12().for_serialize().into_generator(),
            replies: SchemaSettings::draft2020_12().for_deserialize().into_generator(),
            tables: BTreeMap::new(),
        }
    }

    pub fn add<O: Operation>(&mut self, table: &'static str) {
        let arguments = annotation(self.arguments.subschema_for::<O>().as_value());
        let reply = annotation(self.replies.subschema_for::<O::Reply>().as_value());
        let handler = format!("Handler[{arguments}, {reply}]");
        self.tables.entry(table).or_default().push((O::NAME, handler));
    }

    fn source(&self) -> String {
        let mut definitions = BTreeMap::new();
        for (name, schema) in self.arguments.definitions().iter().chain(self.replies.definitions())
        {
            let definition = definition(name, schema);
            if let Some(other) = definitions.insert(name, definition.clone()) {
                assert_eq!(definition, other, "`{name}` differs as an argument and as a reply");
            }
        }
        let mut parts: Vec<String> = definitions.into_values().collect();
        let mut names = Vec::new();
        for (table, handlers) in &self.tables {
            parts.push(class(table, handlers));
            names.extend(handlers.iter().map(|(name, _)| Value::from(*name)));
        }
        parts.push(format!("Name = {}\n", literal(&names)));
        format!("{HEADER}\n\n{}", parts.join("\n\n"))
    }
}

/// A struct becomes a `TypedDict`, and an enum an alias.
fn definition(name: &str, schema: &Value) -> String {
    if schema["type"] != "object" {
        return format!("{name} = {}\n", annotation(schema));
    }
    let mut fields = Vec::new();
    for (field, field_schema) in schema["properties"].as_object().into_iter().flatten() {
        let mut field_type = annotation(field_schema);
        if !items(&schema["required"]).iter().any(|required| required == field.as_str()) {
            field_type = format!("NotRequired[{field_type}]");
        }
        fields.push((field.as_str(), field_type));
    }
    class(name, &fields)
}

fn class(name: &str, fields: &[(&str, String)]) -> String {
    let mut source = format!("class {name}(TypedDict):\n");
    for (field, field_type) in fields {
        source += &format!("    {field}: {field_type}\n");
    }
    if fields.is_empty() {
        source += "    pass\n";
    }
    source
}

/// Panics on a kind of schema that no operation has needed so far.
fn annotation(schema: &Value) -> String {
    if *schema == true {
        return "Any".to_owned();
    }
    if let Some(reference) = schema["$ref"].as_str() {
        return reference.trim_start_matches("#/$defs/").to_owned();
    }
    let words = enum_words(schema);
    if !words.is_empty() {
        return literal(&words);
    }
    let alternatives: Vec<String> = match (&schema["anyOf"], &schema["type"]) {
        (Value::Array(schemas), _) => schemas.iter().map(annotation).collect(),
        (_, Value::Array(types)) => types.iter().map(|name| plain_type(name, schema)).collect(),
        (_, name) => vec![plain_type(name, schema)],
    };
    alternatives.join(" | ")
}

fn plain_type(name: &Value, schema: &Value) -> String {
    match name.as_str() {
        Some("null") => "None".to_owned(),
        Some("boolean") => "bool".to_owned(),
        Some("integer") => "int".to_owned(),
        Some("number") => "float".to_owned(),
        Some("string") => "str".to_owned(),
        Some("object") => format!("dict[str, {}]", annotation(&schema["additionalProperties"])),
        // A tuple arrives as a list, which unpacks in the same way.
        Some("array") if schema["prefixItems"].is_array() => {
            let parts: Vec<String> = items(&schema["prefixItems"]).iter().map(annotation).collect();
            format!("tuple[{}]", parts.join(", "))
        }
        Some("array") => format!("list[{}]", annotation(&schema["items"])),
        _ => panic!("there is no Python type for {schema}"),
    }
}

/// The values of an enum's schema. Variants with doc comments are in nested schemas of their own.
fn enum_words(schema: &Value) -> Vec<Value> {
    let mut words = items(&schema["enum"]).to_vec();
    words.extend(schema.get("const").cloned());
    for key in ["oneOf", "anyOf"] {
        words.extend(items(&schema[key]).iter().flat_map(enum_words));
    }
    words
}

fn literal(words: &[Value]) -> String {
    let words: Vec<String> = words.iter().map(Value::to_string).collect();
    format!("Literal[{}]", words.join(", "))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn the_agents_protocol_is_current() {
    let mut module = Module::new();
    crate::describe_all(&mut module);
    // No operation returns a sample, but keepers write them for the worker to read.
    module.replies.subschema_for::<model::Sample>();
    let generated = module.source();
    if env::var_os("COLAB_MCP_TEST_REGENERATE").is_some() {
        return fs::write(PATH, generated).unwrap();
    }
    let stored = fs::read_to_string(PATH).unwrap();
    let first = stored.lines().zip(generated.lines()).find(|(stored, fresh)| stored != fresh);
    assert!(
        stored == generated,
        "run scripts/reference: protocol.py is stale, first at {first:#?}"
    );
}
