//! The `JUPYTER_` settings.

use url::Url;

use super::{PREFIX, Variables};
use crate::{Code, Error, Result, Secret, http};

/// The server that the `jupyter` provider attaches to when a call names none.
#[derive(Clone, Debug)]
pub struct Jupyter {
    pub url: Option<Url>,
    /// For that URL and no other.
    pub token: Option<Secret>,
}

impl Jupyter {
    pub(super) fn parse(variables: &Variables) -> Result<Self> {
        // The values are not quoted, as either may hold the token.
        let invalid = |name: &str, fault: String| {
            Error::new(Code::InvalidSetting, format!("{PREFIX}{name} {fault}"))
        };
        let link = variables.text("JUPYTER_URL").map(|text| http::Link::parse(&text)).transpose();
        let link = link.map_err(|fault| invalid("JUPYTER_URL", fault))?;
        let token = variables.text("JUPYTER_TOKEN").map(|text| http::token(&text)).transpose();
        let token = token.map_err(|fault| invalid("JUPYTER_TOKEN", fault))?.flatten();
        let (url, in_link) = link.map(|link| (link.url, link.token)).unzip();
        Ok(Self { url, token: token.or(in_link.flatten()) })
    }
}
