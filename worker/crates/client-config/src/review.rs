//! What is wrong with the entries that a client has for this server.

use std::collections::BTreeMap;
use std::path::Path;

use base::Error;
use protocol::os::real_path;
use serde_json::Value;

use crate::config::Config;
use crate::entry::{is_ours, words};
use crate::environment::{KnownVariables, SECRETS};
use crate::{Client, ServerCommand};

#[derive(Debug, Default)]
pub struct Review {
    /// The name of each colab-mcp entry in the client's file, with the variables that
    /// the entry sets.
    pub entries: Vec<(String, BTreeMap<String, String>)>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub problem: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: remedy.into() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::new(error.message(), error.hint())
    }
}

/// Checks the client's entries for this server. It starts no program and writes no file.
pub fn review(client: Client, command: &ServerCommand, known: &KnownVariables) -> Review {
    let config = match Config::read(client) {
        Ok(config) => config,
        Err(error) => return Review { entries: Vec::new(), problems: vec![error.into()] },
    };
    let mut review = Review::default();
    for (name, entry) in config.servers.iter().filter(|(_, entry)| is_ours(entry)) {
        let by_hand = format!("Correct it in {}.", config.path.display());
        let again = match crate::parse_name(name) {
            Ok(name) => format!("Run `colab-mcp install {} --name {name} --force`.", client.name()),
            Err(_) => by_hand.clone(),
        };
        let mut found = |fault: String, remedy: &str| {
            let problem = format!("`{name}` in {} {fault}", client.title());
            review.problems.push(Problem::new(problem, remedy));
        };

        let program = entry["command"].as_str().unwrap_or_default();
        match crate::find_program(program) {
            None => found(format!("starts {program}, which cannot be run"), &again),
            Some(path) if real_path(&path) != real_path(Path::new(&command.program)) => {
                found(format!("starts {program}, not this colab-mcp"), &again);
            }
            Some(_) if words(&entry["args"]).all(|word| word != "serve") => {
                found("lacks the argument `serve`".to_owned(), &again);
            }
            Some(_) => {}
        }
        if entry["enabled"] == false {
            found("has `enabled = false`".to_owned(), &by_hand);
        }

        let variables = variables(entry);
        for name in variables.keys().filter(|name| known.is_misspelt(name)) {
            found(format!("sets {name}, which is no setting"), &by_hand);
        }
        let withheld = withheld(entry, &variables, known);
        if client == Client::Codex && !withheld.is_empty() {
            found(format!("is not given {}, which Codex drops", withheld.join(", ")), &again);
        }
        review.entries.push((name.clone(), variables));
    }
    review
}

/// The variables that the entry sets, except those with a `${...}` that the client would expand.
fn variables(entry: &Value) -> BTreeMap<String, String> {
    let pairs = entry["env"].as_object().into_iter().flatten();
    let texts = pairs.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())));
    texts.filter(|(_, value)| !value.contains("${")).collect()
}

/// The needed variables that are set in this environment, but that the entry neither sets nor
/// forwards by name.
fn withheld(
    entry: &Value,
    variables: &BTreeMap<String, String>,
    known: &KnownVariables,
) -> Vec<String> {
    let secrets = variables.get(SECRETS).cloned().or_else(|| std::env::var(SECRETS).ok());
    let mut names = known.needed(&secrets.unwrap_or_default());
    names.retain(|name| {
        protocol::settings::variable(name).is_some()
            && !variables.contains_key(name)
            && words(&entry["env_vars"]).all(|passed| passed != name)
    });
    names
}
