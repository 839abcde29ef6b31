//! A server's entry, as each client wants it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::environment::{KnownVariables, SECRETS};
use crate::{Client, ServerCommand};

const AUTH: &str = "COLAB_MCP_AUTH";
const STARTUP_SECONDS: u32 = 30;
/// The timeout that the client should allow a tool call: the longest wait that one can ask for.
const CALL_SECONDS: u32 = *protocol::settings::WAIT_BOUNDS.end() as u32;
/// The longest server name. Clients prefix each tool's name with the server's, and drop a tool
/// whose full name is longer than 128 characters.
const LONGEST_NAME: usize = 64;

pub struct Registration {
    pub name: String,
    pub command: ServerCommand,
    /// Variables to write into the entry with their values. An empty value removes the variable.
    pub variables: BTreeMap<String, String>,
    pub known: KnownVariables,
}

impl Registration {
    /// Builds the entry for `client`, or a generic one. If `old` is a colab-mcp entry its variables
    /// are kept: they may set the state directory, without which the server loses its runtimes.
    pub fn entry(&self, client: Option<Client>, old: Option<&Value>) -> Value {
        let old = old.unwrap_or(&Value::Null);
        let here = |name| std::env::var(name).unwrap_or_default();
        let stored =
            self.variables.get(SECRETS).map(String::as_str).or(old["env"][SECRETS].as_str());
        let mut needed = self.known.needed(&format!("{},{}", stored.unwrap_or(""), here(SECRETS)));

        let auth = if here(AUTH).trim().eq_ignore_ascii_case("adc") { "adc" } else { "oauth2" };
        let mut variables = Map::from_iter([(AUTH.to_owned(), auth.into())]);
        let kept = old["env"].as_object().into_iter().flatten();
        variables.extend(
            kept.filter(|(name, _)| needed.contains(name) || is_ours(old))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        for (name, value) in &self.variables {
            match value.is_empty() {
                true => variables.shift_remove(name),
                false => variables.insert(name.clone(), json!(value)),
            };
        }

        let mut entry = json!({
            "command": self.command.program,
            "args": ServerCommand::ARGUMENTS,
            "env": variables,
        });
        if client == Some(Client::Claude) {
            entry["type"] = "stdio".into();
        }
        if matches!(client, Some(Client::Codex | Client::Grok)) {
            entry["startup_timeout_sec"] = STARTUP_SECONDS.into();
            entry["tool_timeout_sec"] = CALL_SECONDS.into();
        }
        if client == Some(Client::Codex) {
            let added = words(&old["env_vars"]).filter(|name| !needed.iter().any(|it| it == name));
            needed.extend(added.map(str::to_owned).collect::<Vec<_>>());
            entry["env_vars"] = needed.into();
        }
        entry
    }
}

/// Checks a server name, allowing only names that every client accepts.
pub fn parse_name(name: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    match is_plain && (1..=LONGEST_NAME).contains(&name.len()) {
        true => Ok(name.to_owned()),
        false => Err(format!("a name is 1 to {LONGEST_NAME} ASCII letters, digits, `-` and `_`")),
    }
}

/// Whether the entry starts some colab-mcp, directly or through a launcher.
pub(crate) fn is_ours(entry: &Value) -> bool {
    let mut argv = entry["command"].as_str().into_iter().chain(words(&entry["args"]));
    argv.any(|word| word.contains("colab-mcp"))
}

/// The keys and variables that `old` has and `new` lacks.
pub(crate) fn dropped(old: &Value, new: &Value) -> Vec<String> {
    let lacking = |old: &Value, new: &Value| -> Vec<String> {
        let keys = old.as_object().into_iter().flat_map(Map::keys);
        keys.filter(|key| new.get(key).is_none()).cloned().collect()
    };
    [lacking(old, new), lacking(&old["env"], &new["env"])].concat()
}

pub(crate) fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
