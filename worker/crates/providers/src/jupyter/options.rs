//! This provider's arguments: a server's URL and token.

use base::http::{self, Link};
use base::{Error, Result, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::arguments::Declared;

#[derive(Deserialize, Serialize, JsonSchema, clap::Args)]
pub struct JupyterArguments {
    /// For jupyter: the server's link as pasted. An existing session switches to this link and
    /// keeps its work.
    #[arg(long, help = URL_HELP)]
    url: Option<String>,
    /// The Jupyter server's token, unless `url` has it.
    // The token has no flag, since that would show it in `ps`.
    #[arg(skip)]
    token: Option<String>,
}

const URL_HELP: &str =
    "A Jupyter server's link. `-` reads it from stdin, which keeps its token out of `ps`";

impl Declared for JupyterArguments {
    type Options = Address;

    fn into_options(self) -> Result<Option<Address>> {
        Address::parse(self.url.as_deref(), self.token.as_deref())
    }

    fn complete_flags(&mut self) -> Result<()> {
        let Some(url) = &mut self.url else { return Ok(()) };
        if url == "-" {
            let line = std::io::stdin().lines().next().transpose();
            let line =
                line.map_err(|cause| Error::invalid(format!("cannot read stdin: {cause}")))?;
            *url = line.unwrap_or_default();
        }
        // The tool would treat an empty URL as unset, and allocate from the default provider.
        if url.trim().is_empty() {
            return Err(Error::invalid("--url was given no link"));
        }
        Ok(())
    }
}

/// The URL and token that a caller gave. A missing part comes from the settings or the session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    pub url: Option<Url>,
    pub token: Option<Secret>,
}

impl Address {
    /// Parses a caller's URL and token; `None` if neither is given. `token` overrides one
    /// in the URL.
    pub fn parse(url: Option<&str>, token: Option<&str>) -> Result<Option<Self>> {
        // Parse the token first, so that it is registered for masking even if the URL is refused.
        let token = token.map(http::token).transpose();
        let link = url.filter(|text| !text.trim().is_empty()).map(Link::parse).transpose();
        let token = token.map_err(|fault| Error::invalid(format!("`token` {fault}")))?.flatten();
        let link = link.map_err(|fault| Error::invalid(format!("`url` {fault}")))?;
        let (url, in_link) = link.map(|link| (link.url, link.token)).unzip();
        let address = Self { url, token: token.or(in_link.flatten()) };
        Ok((address != Self::default()).then_some(address))
    }
}
