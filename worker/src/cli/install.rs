//! `colab-mcp install`: registering this server with a client.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use base::{Error, Result, Settings};
use clap::builder::PossibleValuesParser;
use client_config::environment::{self, SECRETS};
use client_config::{Client, Outcome, Registration, ServerCommand};
use serde_json::json;

use super::terminal::inert;

#[derive(clap::Args)]
pub struct Args {
    /// The MCP client to register with; `json` prints an entry for any other client
    #[arg(value_parser = PossibleValuesParser::new(
        Client::ALL.map(Client::name).into_iter().chain(["json"])
    ))]
    client: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// The name of this server's entry in the client's configuration
    #[arg(long, default_value = "colab", value_parser = client_config::parse_name)]
    name: String,
    /// Replace an existing entry that has the same name
    #[arg(long)]
    force: bool,
    /// An environment variable to store in the client's entry for this server; secrets are refused.
    /// With --force, `NAME=` removes a stored variable
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
}

/// The checked `install` options, with the settings that the registered server will have.
pub struct Plan {
    pub settings: Arc<Settings>,
    registration: Registration,
    force: bool,
}

pub fn run(args: Args) -> Result<()> {
    let plan = Plan::new(args.options)?;
    if let Some(client) = Client::named(&args.client) {
        client_config::check(client)?;
        plan.install(client)?;
        if plan.lacks_sign_in() {
            println!("To use Colab, sign in with `colab-mcp auth`.");
        }
        return Ok(());
    }
    plan.make_lasting()?;
    let servers = json!({&plan.registration.name: plan.registration.entry(None, None)});
    let _ = writeln!(std::io::stdout(), "{:#}", json!({"mcpServers": servers}));
    plan.note_unstored("the client");
    Ok(())
}

impl Plan {
    pub fn new(options: Options) -> Result<Self> {
        let known = super::known_variables();
        let variables = options.env.iter().map(|assignment| known.parse_assignment(assignment));
        let variables: BTreeMap<String, String> = variables.collect::<Result<_>>()?;
        let secrets = variables.get(SECRETS).cloned().into_iter().chain(std::env::var(SECRETS));
        let secrets = secrets.collect::<Vec<_>>().join(",");
        let is_secret = |(name, value): &(&String, &String)| {
            !value.is_empty() && environment::is_secret(name, value, &secrets)
        };
        if let Some((name, _)) = variables.iter().find(is_secret) {
            let message =
                format!("{name} holds a secret, which is never written to a client's file");
            let mut hint = "Export it where the client starts.".to_owned();
            if name != environment::NOTIFY_URL {
                hint += &format!(" For code on a runtime, add `--env {SECRETS}={name}`.");
            }
            return Err(Error::invalid(message).with_hint(hint));
        }
        let settings = super::settings_with(&variables)?;
        let command = ServerCommand::find(&settings.state_dir)?;
        let registration = Registration { name: options.name, command, variables, known };
        Ok(Self { settings, registration, force: options.force })
    }

    pub fn install(&self, client: Client) -> Result<()> {
        self.make_lasting()?;
        let outcome = client_config::register(client, &self.registration, self.force)?;
        let (name, title, file) = (&self.registration.name, client.title(), client.config()?);
        let file = file.display();
        match outcome {
            Outcome::Added => println!("Added `{name}` to {file}. Restart {title} to use it."),
            Outcome::Replaced { dropped } => {
                println!("Replaced `{name}` in {file}. Restart {title} to use it.");
                if !dropped.is_empty() {
                    println!("Dropped from the old entry: {}.", inert(&dropped.join(", ")));
                }
            }
            Outcome::Kept { is_same: true } => println!("`{name}` is already in {file}."),
            Outcome::Kept { is_same: false } => {
                println!("A different `{name}` is already in {file}, and was left alone.");
                println!("--force replaces it, and --name adds this one beside it.");
                return Ok(());
            }
        }
        self.note_unstored(title);
        Ok(())
    }

    pub fn uses_sign_in(&self) -> bool {
        providers::enabled(&self.settings).any(|provider| provider.facts().uses_sign_in)
    }

    fn lacks_sign_in(&self) -> bool {
        self.uses_sign_in() && !providers::signed_in(&self.settings)
    }

    fn make_lasting(&self) -> Result<()> {
        let command = &self.registration.command;
        command.make_lasting()?;
        if command.cached.is_some() {
            eprintln!("This colab-mcp runs from a cache, so it was copied to {}.", command.program);
        }
        Ok(())
    }

    /// Warns about settings that this shell's environment has but the client's entry lacks, since
    /// the user might assume that they were registered.
    fn note_unstored(&self, client: &str) {
        let entry = self.registration.entry(None, None);
        let unstored: Vec<&str> = self
            .registration
            .known
            .settings
            .iter()
            .map(String::as_str)
            .filter(|name| protocol::settings::variable(name).is_some())
            .filter(|name| entry["env"].get(name).is_none())
            .collect();
        if !unstored.is_empty() {
            eprintln!(
                "Set here, and so to be set where {client} starts or stored with --env: {}.",
                unstored.join(", ")
            );
        }
    }
}
