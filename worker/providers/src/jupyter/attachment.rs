//! Our use of a borrowed server. It is all that there is to allocate, list and release.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base::{Code, Error, Result, Secret, files};
use jupyter::{Access, Server};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{Accelerator, Hardware, Runtime, Traits};

/// What it has is not known until the agent looks, and is not ours to choose.
pub const AS_IT_IS: Hardware = Hardware { accelerator: Accelerator::NONE, high_memory: false };
const ENDPOINT_PREFIX: &str = "jupyter-";

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub server: Server,
    /// The settings name its URL.
    pub is_vouched: bool,
    /// The token is from the settings, so it must stay with this URL.
    has_our_token: bool,
}

impl Attachment {
    pub fn with_our_token(url: Url, token: &Secret) -> Self {
        Self { has_our_token: true, ..Self::with_callers_token(url, Some(token), true) }
    }

    pub fn with_callers_token(url: Url, token: Option<&Secret>, is_vouched: bool) -> Self {
        let access = Access::Token(token.cloned().unwrap_or_else(|| Secret::new("")));
        Self { server: Server::new(url, access), is_vouched, has_our_token: false }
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
            traits: Traits { borrowed: true, unvouched: !self.is_vouched, ..Traits::default() },
        }
    }
}

pub fn endpoint(key: &str) -> Result<String> {
    Ok(format!("{ENDPOINT_PREFIX}{}", crate::provider::parse_key(key)?.simple()))
}

/// A private file for each attachment, named by its endpoint.
pub struct Attachments(PathBuf);

impl Attachments {
    pub fn under(state_dir: &Path) -> Self {
        Self(state_dir.join("jupyter"))
    }

    pub fn get(&self, endpoint: &str) -> Result<Option<Attachment>> {
        let path = self.path(endpoint)?;
        let json = match std::fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|cause| Error::io("read", &path, cause))?,
        };
        // The parser's own words could quote the token.
        let damaged = |_| Error::new(Code::LocalIo, format!("{} is damaged", path.display()));
        serde_json::from_slice(&json).map_err(damaged)
    }

    pub fn put(&self, endpoint: &str, attachment: &Attachment) -> Result<()> {
        let json = serde_json::to_vec(attachment).map_err(Error::internal)?;
        files::write_private(&self.path(endpoint)?, &json)
    }

    pub fn remove(&self, endpoint: &str) -> Result<()> {
        files::remove(&self.path(endpoint)?)
    }

    pub fn endpoints(&self) -> Result<Vec<String>> {
        let mut names = crate::local::names_in(&self.0)?;
        names.retain(|name| self.path(name).is_ok());
        Ok(names)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let key = name.strip_prefix(ENDPOINT_PREFIX).unwrap_or_default();
        let unknown = |_| Error::invalid(format!("`{name}` is not a jupyter runtime"));
        endpoint(key).map(|name| self.0.join(name)).map_err(unknown)
    }
}
