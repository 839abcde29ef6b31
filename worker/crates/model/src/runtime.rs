//! A runtime as its provider describes it, and the request that asks for one.

use std::path::PathBuf;

use base::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Hardware, Options, Server};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AllocationRequest {
    /// The session's name. It can be any text, so never use it unescaped in a path or a command.
    pub session: String,
    pub hardware: Hardware,
    /// An absolute local folder to serve as `/content`.
    pub root: Option<PathBuf>,
    /// The working directory of the MCP server that asked for the runtime.
    #[serde(default)]
    pub project: PathBuf,
    #[serde(default)]
    pub options: Options,
}

/// Why a provider took a runtime away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// One word, such as `walltime`.
    pub cause: String,
    pub message: String,
    pub log_tail: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// The provider's name for the runtime, unique among that provider's runtimes.
    pub endpoint: String,
    /// The hardware that the provider gave, which may differ from what was asked for.
    pub hardware: Hardware,
    pub server: Server,
    /// When the Jupyter server's token expires. Listing the provider's runtimes gives a new token.
    pub token_expires_at: Option<Timestamp>,
    /// The real folder behind `/content`, unless `COLAB_MCP_ROOT` is set in the runtime's kernels.
    pub root: Option<String>,
    #[serde(default)]
    pub traits: Traits,
}

/// Properties of a runtime that higher layers check, so that they need not know its provider.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    /// When the provider will reclaim the runtime, if that is known.
    pub ends_at: Option<Timestamp>,
    /// The server's `/files` route serves the whole disk.
    pub serves_files: bool,
    /// The runtime's root folder is on a persistent disk, so its files survive a release.
    pub keeps_root: bool,
    /// Someone else started the Jupyter server. Providers set this; other code should check for the
    /// resulting [`crate::Ownership::Borrowed`] instead.
    pub borrowed: bool,
    /// The server's URL came only from a tool argument and not from the user's settings, so the
    /// server is never sent secrets.
    #[serde(rename = "unvouched")]
    pub is_untrusted: bool,
    /// Provider-specific facts about the runtime, shown to callers unchanged.
    pub details: Map<String, Value>,
}

/// An account at a provider. Whether a runtime is ours to release is [`crate::Ownership`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// Stable across sign-ins, and not a secret.
    pub id: String,
    /// For people: an email address or a host name.
    pub label: String,
}
