//! `colab-mcp setup`: signing in, then registering with each client.

use std::io::Write;
use std::process::{Command, Stdio};

use base::{Code, Error, Result, Settings};
use clap::builder::PossibleValuesParser;
use client_config::Client;
use providers::auth;

use super::install::{Options, Plan};

const CLI_PACKAGE: &str = "google-colab-cli";
/// Installers to try for Google's Colab CLI. Each puts it where our sign-in code looks for its
/// OAuth client.
const INSTALLERS: [(&str, &[&str]); 2] = [("uv", &["tool", "install"]), ("pipx", &["install"])];

#[derive(clap::Args)]
pub struct Args {
    /// The MCP clients to register this server with
    #[arg(
        value_name = "CLIENT",
        default_value = "codex",
        value_parser = PossibleValuesParser::new(Client::ALL.map(Client::name))
    )]
    clients: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// Print the sign-in link without opening a browser, to use it on another machine
    #[arg(long)]
    no_browser: bool,
    /// If signing in lacks an OAuth client, install Google's Colab CLI, which has one, without
    /// asking
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let plan = Plan::new(args.options)?;
    let clients: Vec<Client> = args.clients.iter().filter_map(|name| Client::named(name)).collect();
    // Check the clients first, so that nobody signs in only to learn that one is missing.
    clients.iter().try_for_each(|client| client_config::check(*client))?;
    if plan.uses_sign_in() {
        sign_in(&plan.settings, !args.no_browser, args.yes).await.inspect_err(|_| {
            eprintln!("Nothing was registered. `colab-mcp install` does that with no sign-in.");
        })?;
    }
    clients.into_iter().try_for_each(|client| plan.install(client))
}

async fn sign_in(settings: &Settings, use_browser: bool, yes: bool) -> Result<()> {
    let error = match auth::status(settings).await {
        Ok(account) => {
            super::auth::show(&account);
            return Ok(());
        }
        Err(error) => error,
    };
    if providers::was_not_reached(&error) {
        println!("There is a sign-in, which could not be checked: {}.", error.message());
        return Ok(());
    }
    // A setting names other credentials, which would override a new sign-in, so do not offer one.
    if auth::overriding_setting(settings).is_some() {
        return Err(error);
    }
    match super::auth::sign_in(settings, use_browser).await {
        Err(error) if error.detail("none_installed").is_some() && install_colab_cli(yes)? => {
            super::auth::sign_in(settings, use_browser).await
        }
        other => other,
    }
}

/// Offers to install Google's Colab CLI, and returns whether it was installed.
fn install_colab_cli(yes: bool) -> Result<bool> {
    let found = |(name, verb)| Some((name, client_config::find_program(name)?, verb));
    let Some((name, program, verb)) = INSTALLERS.into_iter().find_map(found) else {
        println!(
            "Neither uv nor pipx is on PATH, so Google's Colab CLI cannot be installed for you."
        );
        return Ok(false);
    };
    let line = format!("{name} {} {CLI_PACKAGE}", verb.join(" "));
    println!("Signing in needs an OAuth client. Google's Colab CLI has one.");
    if !yes && !agrees(&format!("Run `{line}`?")) {
        return Ok(false);
    }
    let status = Command::new(program).args(verb).arg(CLI_PACKAGE).stdin(Stdio::null()).status();
    let fault = match status {
        Ok(status) if status.success() => return Ok(true),
        Ok(status) => status.to_string(),
        Err(cause) => cause.to_string(),
    };
    Err(Error::new(Code::OauthClientMissing, format!("`{line}` failed: {fault}")))
}

/// Asks a yes/no question. An empty line means yes; the end of stdin means no, as nobody is there.
fn agrees(question: &str) -> bool {
    print!("{question} [Y/n] ");
    let _ = std::io::stdout().flush();
    let Some(Ok(answer)) = std::io::stdin().lines().next() else {
        println!("\nThere was no answer; --yes gives one.");
        return false;
    };
    ["", "y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
