//! A Jupyter server's address and credentials.

use std::path::PathBuf;

use base::Secret;
use serde::{Deserialize, Serialize};
use url::Url;

/// How the token must be sent to a Jupyter server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Jupyter's own `Authorization: token ...`.
    Token(Secret),
    /// A header that a proxy in front of the server checks.
    Header { name: String, token: Secret },
}

impl Access {
    pub fn token(&self) -> &Secret {
        let (Self::Token(token) | Self::Header { token, .. }) = self;
        token
    }

    pub fn forget(&mut self) {
        let (Self::Token(token) | Self::Header { token, .. }) = self;
        *token = Secret::new("");
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: Url,
    pub access: Access,
    /// The kernelspec to start kernels from. If unset, the server's default is used.
    #[serde(default)]
    pub kernelspec: Option<String>,
    /// The server speaks plain HTTP on our own network, so no proxy must be used.
    #[serde(default)]
    pub direct: bool,
    /// A lock file that our process holds while it listens at `url`. If the lock is free, another
    /// program may have taken the port, so the token must not be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_lock: Option<PathBuf>,
}

impl Server {
    pub fn new(url: Url, access: Access) -> Self {
        Self { url, access, kernelspec: None, direct: false, port_lock: None }
    }
}
