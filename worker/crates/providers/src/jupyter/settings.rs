//! The `JUPYTER_` settings.

use std::sync::Arc;

use base::settings::{PREFIX, Section, Topic, Variables};
use base::{Code, Error, Result, Secret, http};
use url::Url;

pub const TOPICS: &[Topic] = base::settings_table! {
    ["Other providers"]
    JUPYTER_URL = "": "The default server of the [`jupyter` provider](jupyter.md), and the only one that is given secrets",
    JUPYTER_TOKEN = "": "The token of the server at `COLAB_MCP_JUPYTER_URL`",
};

/// The server to attach to when a call names none.
#[derive(Debug)]
pub struct JupyterSettings {
    pub url: Option<Url>,
    /// The token, which is sent only to `url`.
    pub token: Option<Secret>,
}

pub fn parse(variables: &Variables) -> Result<Arc<dyn Section>> {
    // Errors do not quote the settings' values, as either one may hold the token.
    let invalid = |name: &str, fault: String| {
        Error::new(Code::InvalidSetting, format!("{PREFIX}{name} {fault}"))
    };
    let link = variables.text("JUPYTER_URL").map(|text| http::Link::parse(&text)).transpose();
    let link = link.map_err(|fault| invalid("JUPYTER_URL", fault))?;
    let token = variables.text("JUPYTER_TOKEN").map(|text| http::token(&text)).transpose();
    let token = token.map_err(|fault| invalid("JUPYTER_TOKEN", fault))?.flatten();
    let (url, in_link) = link.map(|link| (link.url, link.token)).unzip();
    Ok(Arc::new(JupyterSettings { url, token: token.or(in_link.flatten()) }))
}

impl Section for JupyterSettings {}
