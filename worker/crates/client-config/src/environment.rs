//! The variables that the server needs from its client.

use base::settings::{self, PREFIX};
use base::{Error, Result};

pub const SECRETS: &str = "COLAB_MCP_SECRETS";
/// Whoever has this URL can post to its channel.
pub const NOTIFY_URL: &str = "COLAB_MCP_NOTIFY_URL";

/// The variables that the server reads whichever provider it uses: for proxies and root
/// certificates, for cargo in a reload, and for the user's folders.
const GENERAL: &str = "HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy NO_PROXY \
    no_proxy SSL_CERT_FILE SSL_CERT_DIR CARGO_HOME RUSTUP_HOME XDG_CACHE_HOME XDG_CONFIG_HOME \
    XDG_DATA_HOME XDG_RUNTIME_DIR";

/// The variables that the server reads.
pub struct KnownVariables {
    /// The full name of every setting.
    pub settings: Vec<String>,
    /// The other environment variables that the providers need, besides their settings.
    pub for_providers: Vec<&'static str>,
}

impl KnownVariables {
    /// The names of all variables that the client must pass on, including those that `secrets`, the
    /// value of `COLAB_MCP_SECRETS`, lists.
    pub fn needed(&self, secrets: &str) -> Vec<String> {
        let mut names = self.settings.clone();
        for name in GENERAL
            .split(' ')
            .chain(self.for_providers.iter().copied())
            .chain(settings::items(secrets))
        {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        names
    }

    /// Whether the variable's name starts with `COLAB_MCP_` but is not a known setting.
    pub fn is_misspelt(&self, name: &str) -> bool {
        name.starts_with(PREFIX)
            && name != protocol::SUPERVISOR_PATH_VARIABLE
            && self.settings.iter().all(|setting| setting != name)
    }

    /// Reads `NAME=VALUE`. No error quotes the text, which may be a secret.
    pub fn parse_assignment(&self, assignment: &str) -> Result<(String, String)> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        match assignment.split_once('=').filter(|(name, _)| is_name(name)) {
            None => Err(Error::invalid("--env takes NAME=VALUE")),
            Some((name, _)) if self.is_misspelt(name) => {
                Err(Error::invalid(format!("{name} is no setting"))
                    .with_hint("docs/settings.md lists the settings."))
            }
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        }
    }
}

/// Whether a variable looks secret, and so must not be written to a client's configuration file.
/// `secrets` is the value of `COLAB_MCP_SECRETS`.
pub fn is_secret(name: &str, value: &str, secrets: &str) -> bool {
    const WORDS: [&str; 4] = ["TOKEN", "KEY", "SECRET", "PASSWORD"];
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let is_proxy = name.to_uppercase().ends_with("_PROXY");
    settings::items(secrets).any(|secret| secret == name)
        || name == NOTIFY_URL
        || name.to_uppercase().split('_').any(|word| WORDS.contains(&word))
        || authority.or(is_proxy.then_some(value)).is_some_and(|it| it.contains('@'))
        || value.contains("token=")
        || value.contains("\"credential\"")
}
