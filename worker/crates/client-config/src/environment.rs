//! The variables that the server needs from its client.

use base::settings::{self, PREFIX};
use base::{Error, Result};

pub const SECRETS: &str = "COLAB_MCP_SECRETS";

/// What the server reads beside its settings, or the programs that it starts do: proxies and
/// roots, ssh and Slurm, cargo for a reload, gcloud's files, and a local runtime's needs.
const OTHERS: &str = "HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy NO_PROXY \
    no_proxy SSL_CERT_FILE SSL_CERT_DIR SSH_AUTH_SOCK KRB5CCNAME SLURM_CONF CARGO_HOME RUSTUP_HOME \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR GOOGLE_APPLICATION_CREDENTIALS \
    CLOUDSDK_CONFIG CUDA_VISIBLE_DEVICES LD_LIBRARY_PATH PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL";

/// The full name of every setting.
pub fn settings() -> impl Iterator<Item = String> {
    settings::all().map(|setting| format!("{PREFIX}{}", setting.name))
}

/// All that must reach the server, given the value of `COLAB_MCP_SECRETS`.
pub fn needed(secrets: &str) -> Vec<String> {
    let mut names: Vec<String> = settings().collect();
    for name in OTHERS.split(' ').chain(settings::items(secrets)) {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

/// Whether the name looks like one of our settings, and is none.
pub fn is_misspelt(name: &str) -> bool {
    name.starts_with(PREFIX)
        && name != protocol::SUPERVISOR_PATH_VARIABLE
        && settings().all(|setting| setting != name)
}

/// Reads `NAME=VALUE`. No error quotes the text, which may be a secret.
pub fn parse(assignment: &str) -> Result<(String, String)> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    match assignment.split_once('=').filter(|(name, _)| is_name(name)) {
        None => Err(Error::invalid("--env takes NAME=VALUE")),
        Some((name, _)) if is_misspelt(name) => {
            Err(Error::invalid(format!("{name} is no setting"))
                .with_hint("docs/settings.md lists the settings."))
        }
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
    }
}

/// Whether the value must stay out of a client's file, given the value of `COLAB_MCP_SECRETS`.
pub fn is_secret(name: &str, value: &str, secrets: &str) -> bool {
    const WORDS: [&str; 4] = ["TOKEN", "KEY", "SECRET", "PASSWORD"];
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let is_proxy = name.to_uppercase().ends_with("_PROXY");
    settings::items(secrets).any(|secret| secret == name)
        || name.to_uppercase().split('_').any(|word| WORDS.contains(&word))
        || authority.or(is_proxy.then_some(value)).is_some_and(|it| it.contains('@'))
        || value.contains("token=")
        || value.contains("\"credential\"")
}
