//! The record that we are using someone else's server. Allocating, listing and releasing act only
//! on these records.

use std::path::{Path, PathBuf};

use base::{Error, Result, Secret, files};
use model::{Access, Hardware, Runtime, Server, Traits};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{key, records};

/// Placeholder hardware for an attached server. We cannot choose its hardware, which is unknown
/// until the agent looks.
pub const AS_IT_IS: Hardware = Hardware::CPU;
const ENDPOINT_PREFIX: &str = "jupyter-";

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub server: Server,
    /// Whether this URL is the one in the settings. If only a caller gave it, it is not trusted.
    pub is_trusted: bool,
    /// Whether the token came from the settings, in which case it is never sent to another URL.
    has_our_token: bool,
}

impl Attachment {
    pub fn with_our_token(url: Url, token: &Secret) -> Self {
        Self { has_our_token: true, ..Self::with_callers_token(url, Some(token), true) }
    }

    pub fn with_callers_token(url: Url, token: Option<&Secret>, is_trusted: bool) -> Self {
        let access = Access::Token(token.cloned().unwrap_or_else(|| Secret::new("")));
        Self { server: Server::new(url, access), is_trusted, has_our_token: false }
    }

    pub fn callers_token(&self) -> Option<&Secret> {
        (!self.has_our_token).then(|| self.server.access.token())
    }

    pub fn runtime(self, endpoint: &str) -> Runtime {
        Runtime {
            endpoint: endpoint.to_owned(),
            hardware: AS_IT_IS,
            server: self.server,
            token_expires_at: None,
            root: None,
            traits: Traits { borrowed: true, is_untrusted: !self.is_trusted, ..Traits::default() },
        }
    }
}

pub fn endpoint(key: &str) -> Result<String> {
    Ok(format!("{ENDPOINT_PREFIX}{}", key::plain(key)?))
}

/// The folder of attached servers' records: one private file for each, named by its endpoint.
pub struct Attachments(PathBuf);

impl Attachments {
    pub fn under(state_dir: &Path) -> Self {
        Self(state_dir.join("jupyter"))
    }

    pub fn get(&self, endpoint: &str) -> Result<Option<Attachment>> {
        records::read(&self.path(endpoint)?)
    }

    pub fn put(&self, endpoint: &str, attachment: &Attachment) -> Result<()> {
        records::write(&self.path(endpoint)?, attachment)
    }

    pub fn remove(&self, endpoint: &str) -> Result<()> {
        files::remove(&self.path(endpoint)?)
    }

    pub fn endpoints(&self) -> Result<Vec<String>> {
        let mut names = records::names_in(&self.0)?;
        names.retain(|name| self.path(name).is_ok());
        Ok(names)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let key = name.strip_prefix(ENDPOINT_PREFIX).unwrap_or_default();
        let unknown = |_| Error::invalid(format!("`{name}` is not a jupyter runtime"));
        endpoint(key).map(|name| self.0.join(name)).map_err(unknown)
    }
}
