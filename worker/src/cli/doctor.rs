//! `colab-mcp doctor`: what is set up, and each problem with its remedy.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use base::secret::scrub;
use base::{Code, Error, Result, Settings, files};
use client_config::{Client, Problem, ServerCommand};
use providers::Provider;
use serde_json::{Map, Value, json};

use crate::services::Services;

#[derive(clap::Args)]
pub struct Args {
    /// Also check that Colab answers, by listing the account's runtimes. Allocates nothing
    #[arg(long)]
    live: bool,
}

#[derive(Default)]
struct Findings {
    /// Problems that stop the server from working.
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    /// The settings that each of this server's entries in an MCP client's configuration would run
    /// with, if that client were started from this shell.
    servers: Vec<Arc<Settings>>,
}

pub async fn run(args: Args, settings: Result<Arc<Settings>>) -> Result<ExitCode> {
    let mut findings = Findings::default();
    let state_dir = protocol::settings::state_dir().unwrap_or_default();
    let command = findings.unless_error(ServerCommand::find(&state_dir));
    let argv = command.as_ref().map(|it| [&[&*it.program][..], &ServerCommand::ARGUMENTS].concat());
    let mut report = json!({
        "oauth_token_present": settings.as_ref().is_ok_and(|it| providers::signed_in(it)),
        "notify_url_present": settings.as_ref().is_ok_and(|it| it.notify_url.is_some()),
        "codex": path_of(Client::Codex),
        "claude": path_of(Client::Claude),
        "grok": path_of(Client::Grok),
        "server_command": argv,
        "colab_mcp_version": env!("CARGO_PKG_VERSION"),
        "operating_system": operating_system(),
        "registered": command.as_ref().map(|command| findings.check_clients(command)),
    });

    findings.check_spelling();
    let own = findings.unless_error(settings.clone());
    let servers = std::mem::take(&mut findings.servers);
    let of_a_server =
        servers.iter().flat_map(providers::enabled).find(|it| it.facts().uses_sign_in);
    for settings in if servers.is_empty() { Vec::from_iter(own) } else { servers } {
        findings.check_state(&settings);
        for provider in providers::enabled(&settings) {
            findings.errors.extend(provider.diagnose().await.into_iter().map(Problem::from));
        }
        findings.check_secrets(&settings);
        if settings.notify_url.is_some() {
            report["notify_url_present"] = true.into();
        }
    }
    if args.live {
        let count = count_assignments(of_a_server, settings).await;
        report["colab_api_reachable"] = count.is_ok().into();
        match count {
            Ok(count) => report["live_assignment_count"] = count.into(),
            Err(error) => {
                report["colab_api_error"] = scrub(&error.to_string()).into();
                findings.errors.push(error.into());
            }
        }
    }
    report["problems"] = findings.to_json();
    let _ = writeln!(std::io::stdout(), "{report:#}");
    Ok(if findings.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Findings {
    /// Checks each MCP client's configuration, and returns the names under which it lists this
    /// server.
    fn check_clients(&mut self, command: &ServerCommand) -> Map<String, Value> {
        let mut registered = Map::new();
        for client in Client::ALL {
            let review = client_config::review(client, command, &super::known_variables());
            self.warnings.extend(review.problems);
            for (name, variables) in &review.entries {
                self.check_settings(client, name, variables);
            }
            if !review.entries.is_empty() {
                let names = review.entries.into_iter().map(|(name, _)| name);
                registered.insert(client.name().to_owned(), names.collect());
            }
        }
        if registered.is_empty() {
            let client = Client::ALL.into_iter().find(|client| client.program().is_some());
            self.warnings.push(Problem::new(
                "no client's own file lists this server",
                format!(
                    "Run `colab-mcp install {}`, unless a plugin or a project starts it.",
                    client.map_or("json", Client::name)
                ),
            ));
        }
        registered
    }

    fn check_settings(&mut self, client: Client, name: &str, variables: &BTreeMap<String, String>) {
        match super::settings_with(variables) {
            Ok(settings) => self.servers.push(settings),
            // This shell's own settings give the same error, which is reported separately.
            Err(error) if super::settings().is_err_and(|own| own == error) => {}
            Err(error) => self.errors.push(Problem::new(
                format!("`{name}` in {} has a bad setting: {}", client.title(), error.message()),
                format!("Correct it in {}.", client.config().unwrap_or_default().display()),
            )),
        }
    }

    fn check_spelling(&mut self) {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let known = super::known_variables();
        self.warnings.extend(names.filter(|name| known.is_misspelt(name)).map(|name| {
            let remedy = "Correct or unset it; docs/settings.md lists the settings.";
            Problem::new(format!("{name} is set, and is no setting"), remedy)
        }));
    }

    fn check_state(&mut self, settings: &Arc<Settings>) {
        let writable = files::check_writable(&settings.state_dir.join("any")).map_err(|_| {
            let message = format!("cannot write in {}", settings.state_dir.display());
            Error::new(Code::LocalIo, message)
                .with_hint("Make it a folder that you can write in, or set COLAB_MCP_STATE_DIR.")
        });
        let services = Services::new(settings.clone());
        if self.unless_error(writable).is_some() && services.has_store() {
            let unreadable = self.unless_error(services.sessions.unreadable());
            self.warnings.extend(unreadable.iter().flatten().map(|it| it.error().into()));
        }
    }

    fn check_secrets(&mut self, settings: &Settings) {
        let unset = settings.secrets.iter().filter(|(_, value)| value.is_none());
        self.warnings.extend(unset.map(|(name, _)| {
            let problem = format!("{name} is listed in COLAB_MCP_SECRETS, and is not set");
            Problem::new(problem, "Export it where the client starts.")
        }));
    }

    fn unless_error<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error.into())).ok()
    }

    fn to_json(&self) -> Value {
        let groups = [("error", &self.errors), ("warning", &self.warnings)];
        let all = groups.into_iter().flat_map(|(level, found)| {
            // Several servers may have the same problem, so list each problem once.
            let first = found.iter().enumerate().filter(|(at, it)| !found[..*at].contains(it));
            first.map(move |(_, it)| {
                json!({"level": level, "problem": scrub(&it.problem), "remedy": it.remedy})
            })
        });
        all.collect()
    }
}

/// Counts the signed-in account's runtimes. Uses `of_a_server`, the provider as an MCP client's
/// entry configures it, or else this shell's settings.
async fn count_assignments(
    of_a_server: Option<Arc<dyn Provider>>,
    settings: Result<Arc<Settings>>,
) -> Result<usize> {
    let provider = match of_a_server {
        Some(provider) => provider,
        None => providers::all(&settings?)
            .find(|provider| provider.facts().uses_sign_in)
            .ok_or_else(|| Error::internal("no provider uses the sign-in"))?,
    };
    Ok(provider.list().await?.runtimes.len())
}

fn path_of(client: Client) -> Option<String> {
    client.program().map(|path| path.display().to_string())
}

/// The name of the OS, spelled as in the original Python colab-mcp.
fn operating_system() -> &'static str {
    match std::env::consts::OS {
        "linux" => "Linux",
        "macos" => "Darwin",
        "windows" => "Windows",
        other => other,
    }
}
