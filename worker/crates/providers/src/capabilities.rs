//! Optional capabilities of providers. [`crate::Provider`] has an accessor for each.

use std::collections::BTreeMap;

use async_trait::async_trait;
use base::Result;
use model::{Loss, Options, Runtime, Server, Session};
use serde::Deserialize;
use serde_json::Value;

/// For a provider whose requests may wait in a queue long after the process that made them has
/// gone.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Whether a request with this allocation key is queued, or has left the queue. If so, calling
    /// `allocate` with the key submits nothing and only waits, however long it takes.
    async fn has_request(&self, key: &str) -> Result<bool>;

    /// Cancels a queued request, and releases any runtime that it has already produced. Once this
    /// succeeds, the key can never produce a runtime.
    async fn withdraw(&self, key: &str) -> Result<()>;
}

/// For a provider that may take a runtime back, as at a time limit, and can report that it did.
#[async_trait]
pub trait Preemption: Send + Sync {
    /// Whether the provider has begun to take this runtime back. A provider may end the processes
    /// first, which would otherwise look as if the work had ended by itself.
    async fn is_revoking(&self, endpoint: &str) -> Result<bool>;

    /// Why a runtime that was missing from the last listing was taken, if that is known. No I/O.
    fn loss(&self, endpoint: &str) -> Option<Loss>;
}

/// For a provider whose options are a server's address, which can be changed for a live session.
#[async_trait]
pub trait Addresses: Send + Sync {
    /// Returns the runtime as reached at the address in `change`, without storing that address.
    async fn try_address(&self, endpoint: &str, change: &Options) -> Result<Runtime>;

    /// Like `try_address`, but also stores the new address for the runtime.
    async fn readdress(&self, endpoint: &str, change: &Options) -> Result<Runtime>;

    /// A session's `options` updated with the address `change`, so that they lead to `reached`.
    fn after_change(
        &self,
        options: &Options,
        change: &Options,
        reached: &Server,
    ) -> Result<Options>;

    /// The options without the server's token, to be stored with a session that has ended.
    fn without_token(&self, options: &Options) -> Result<Options>;
}

/// For a provider whose runtimes may ask for the user's credentials, as to mount Google Drive.
#[async_trait]
pub trait Credentials: Send + Sync {
    /// Hands credentials of this kind to the runtime.
    async fn authorize(&self, endpoint: &str, kind: &str) -> Result<Consent>;
}

/// A machine, such as a login node, that shares the runtimes' persistent disk and can be reached
/// without a runtime.
#[async_trait]
pub trait Host: Send + Sync {
    /// Whether packages are installed from this host, because the runtimes may have no network.
    fn installs_for_runtimes(&self) -> bool;

    /// Runs a script on the host, with `COLAB_MCP_STORE` set as on the runtimes. Dropping the
    /// future kills it. Returns `None` if the Python interpreter that it asks for cannot run
    /// on the host.
    async fn run_script(&self, script: HostScript<'_>) -> Result<Option<ScriptOutcome>>;
}

pub struct HostScript<'a> {
    pub source: &'a str,
    /// The script's one argument.
    pub orders: &'a Value,
    /// The session whose Python interpreter runs the script. If unset, any Python 3.6 or later may.
    pub like: Option<&'a Session>,
    pub cwd: Option<String>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct ScriptOutcome {
    pub succeeded: bool,
    /// What the script printed, on stdout and stderr.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consent {
    Granted,
    /// A person must open this link first; then ask again.
    Needed(String),
}
