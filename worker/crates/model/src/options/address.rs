//! The `jupyter` provider's options: a URL and a token.

use base::http::{self, Link};
use base::{Error, Result, Secret};
use serde::{Deserialize, Serialize};
use url::Url;

/// What a caller gave. Either part may be left to the settings, or to the session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    pub url: Option<Url>,
    pub token: Option<Secret>,
}

impl Address {
    /// The provider that takes an address.
    pub const PROVIDER: &str = "jupyter";

    /// `None` if neither is given. A `token` wins over one in the URL.
    pub fn parse(url: Option<&str>, token: Option<&str>) -> Result<Option<Self>> {
        // The token first, so that it is masked even if the URL is refused.
        let token = token.map(http::token).transpose();
        let link = url.filter(|text| !text.trim().is_empty()).map(Link::parse).transpose();
        let token = token.map_err(|fault| Error::invalid(format!("`token` {fault}")))?.flatten();
        let link = link.map_err(|fault| Error::invalid(format!("`url` {fault}")))?;
        let (url, in_link) = link.map(|link| (link.url, link.token)).unzip();
        let address = Self { url, token: token.or(in_link.flatten()) };
        Ok((address != Self::default()).then_some(address))
    }
}
