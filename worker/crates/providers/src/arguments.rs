//! Providers' own tool arguments and command-line flags.
//!
//! A provider declares them once, as a struct that implements [`Declared`]. A tool gets all
//! providers' arguments by flattening [`Arguments`] into its struct; a subcommand uses [`Flags`].

use std::borrow::Cow;

use base::{Error, Result};
use clap::{ArgMatches, Command};
use model::Options;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ALL;

/// The arguments of the providers that allocate runtimes. Both sessions and jobs take them.
pub type MachineArguments = Arguments<true>;
/// The arguments of the providers that attach to a server, which only a session takes.
pub type ServerArguments = Arguments<false>;
pub type MachineFlags = Flags<true>;
pub type ServerFlags = Flags<false>;

/// A provider's arguments. Each field is an argument of the tools, described by its doc comment,
/// and its `clap` attributes make it a flag. Every field must be optional.
pub(crate) trait Declared: DeserializeOwned + Serialize + JsonSchema + clap::Args {
    /// The checked options that are stored with a session or a job. A job's digest is a hash over
    /// their JSON, so a field that is added later must not be serialized while it is unset.
    type Options: Serialize;

    /// Checks the arguments. `None` if none was given.
    fn into_options(self) -> Result<Option<Self::Options>>;

    /// Does any work that only flags need before they become arguments, such as reading stdin.
    fn complete_flags(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A [`Declared`] type erased to function pointers, so that a provider's definition can hold it.
pub(crate) struct Declaration {
    schema: fn(&mut SchemaGenerator) -> Schema,
    store: fn(&Map<String, Value>, &str, &mut Options) -> Result<()>,
    add_flags: fn(Command) -> Command,
    read_flags: fn(&ArgMatches) -> Result<Value>,
}

impl Declaration {
    pub const fn of<T: Declared>() -> Self {
        Self {
            schema: T::json_schema,
            store: |given, provider, options| {
                let given = T::deserialize(given).map_err(|it| Error::invalid(it.to_string()))?;
                match given.into_options()? {
                    Some(checked) => options.set(provider, &checked),
                    None => Ok(()),
                }
            },
            add_flags: T::augment_args,
            read_flags: |matches| {
                let mut given = T::from_arg_matches(matches).map_err(Error::internal)?;
                given.complete_flags()?;
                serde_json::to_value(given).map_err(Error::internal)
            },
        }
    }

    /// The schema of each argument, by its name.
    fn properties(&self, generator: &mut SchemaGenerator) -> Map<String, Value> {
        match (self.schema)(generator).remove("properties") {
            Some(Value::Object(properties)) => properties,
            _ => Map::new(),
        }
    }
}

/// The name and argument declaration of each provider that allocates runtimes, or that does not.
fn declarations(allocates: bool) -> impl Iterator<Item = (&'static str, &'static Declaration)> {
    let chosen = ALL.iter().filter(move |definition| definition.facts.allocates == allocates);
    chosen.filter_map(|definition| Some((definition.facts.name, definition.arguments.as_ref()?)))
}

/// The provider-specific arguments of a tool call: all those that are not the tool's own.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Arguments<const ALLOCATES: bool>(Map<String, Value>);

impl<const ALLOCATES: bool> Arguments<ALLOCATES> {
    /// Checks the arguments, and adds them to `options`.
    pub fn add_to(&self, mut options: Options) -> Result<Options> {
        for (provider, declaration) in declarations(ALLOCATES) {
            (declaration.store)(&self.0, provider, &mut options)?;
        }
        Ok(options)
    }
}

impl<const ALLOCATES: bool> JsonSchema for Arguments<ALLOCATES> {
    fn schema_name() -> Cow<'static, str> {
        if ALLOCATES { "MachineArguments" } else { "ServerArguments" }.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        for (_, declaration) in declarations(ALLOCATES) {
            properties.extend(declaration.properties(generator));
        }
        json_schema!({"type": "object", "properties": properties})
    }
}

/// The provider-specific flags that a subcommand was given.
pub struct Flags<const ALLOCATES: bool>(ArgMatches);

impl<const ALLOCATES: bool> Flags<ALLOCATES> {
    /// Adds the flags to a tool's arguments, with null for one that was not given.
    pub fn add_to(&self, arguments: &mut Value) -> Result<()> {
        for (_, declaration) in declarations(ALLOCATES) {
            let Value::Object(given) = (declaration.read_flags)(&self.0)? else { continue };
            for (name, value) in given {
                arguments[name] = value;
            }
        }
        Ok(())
    }
}

impl<const ALLOCATES: bool> clap::Args for Flags<ALLOCATES> {
    fn augment_args(mut command: Command) -> Command {
        for (_, declaration) in declarations(ALLOCATES) {
            // Reset the help heading, or this provider's would also cover the flags that follow.
            command = (declaration.add_flags)(command).next_help_heading(None);
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ALLOCATES: bool> clap::FromArgMatches for Flags<ALLOCATES> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

/// The names of a provider's own arguments.
pub fn names_of(provider: &str) -> Vec<String> {
    let definition = ALL.iter().find(|definition| definition.facts.name == provider);
    let Some(declaration) = definition.and_then(|it| it.arguments.as_ref()) else {
        return Vec::new();
    };
    declaration.properties(&mut SchemaGenerator::default()).keys().cloned().collect()
}

/// Refuses options that are meant for any provider but this one.
pub(crate) fn refuse_those_of_others(provider: &str, options: &Options) -> Result<()> {
    let Some(other) = options.providers().find(|name| *name != provider) else { return Ok(()) };
    let names: Vec<String> = names_of(other).iter().map(|name| format!("`{name}`")).collect();
    let (names, verb) = (names.join(" and "), if names.len() == 1 { "is" } else { "are" });
    Err(Error::invalid(format!("{names} {verb} for the {other} provider, not for {provider}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn options(given: Value) -> Options {
        let options = MachineArguments::deserialize(&given).unwrap().add_to(Options::default());
        ServerArguments::deserialize(&given).unwrap().add_to(options.unwrap()).unwrap()
    }

    /// The digests of stored jobs cover this JSON, so it must not change.
    #[test]
    fn options_are_stored_as_the_first_release_stored_them() {
        let stored = |given| serde_json::to_string(&options(given)).unwrap();
        assert_eq!(stored(json!({"slurm": null, "url": " "})), r#"{"slurm":null,"jupyter":null}"#);
        assert_eq!(
            stored(json!({"slurm": {"modules": ["a"], "cpus": 2}})),
            concat!(
                r#"{"slurm":{"partition":null,"gres":null,"cpus":2,"mem_mb":null,"nodes":null,"#,
                r#""time_limit":null,"account":null,"qos":null,"modules":["a"]},"jupyter":null}"#
            )
        );
        assert_eq!(
            stored(json!({"url": "https://box.example/?token=its-token"})),
            r#"{"slurm":null,"jupyter":{"url":"https://box.example/","token":"its-token"}}"#
        );
    }

    #[test]
    fn options_of_another_provider_are_refused_by_their_names() {
        let refusal = |given| refuse_those_of_others("local", &options(given)).unwrap_err();
        assert_eq!(
            refusal(json!({"slurm": {}})).message(),
            "`slurm` is for the slurm provider, not for local"
        );
        assert_eq!(
            refusal(json!({"token": "its-token"})).message(),
            "`url` and `token` are for the jupyter provider, not for local"
        );
        assert_eq!(refuse_those_of_others("slurm", &options(json!({"slurm": {}}))), Ok(()));
    }
}
