//! What only some providers can do. [`crate::Provider`] has a method that hands out each.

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
    /// Whether a request under this key is in the queue, or has come out of it. If so,
    /// `allocate` with the key only waits, for however long it takes.
    async fn has_request(&self, key: &str) -> Result<bool>;

    /// Takes a request out of the queue, and releases any runtime that it has brought.
    /// After a success, the key can bring no runtime any more.
    async fn withdraw(&self, key: &str) -> Result<()>;
}

/// The provider may take a runtime back, as at a time limit, and can say so.
#[async_trait]
pub trait Preemption: Send + Sync {
    /// Whether the provider has begun to take this runtime back. A provider may end the processes
    /// first, which would otherwise look as if the work had ended by itself.
    async fn is_revoking(&self, endpoint: &str) -> Result<bool>;

    /// Why a runtime that was missing from the last listing was taken, if that is known. No I/O.
    fn loss(&self, endpoint: &str) -> Option<Loss>;
}

/// The provider's options are a server's address, and a live session can be given a new one.
#[async_trait]
pub trait Addresses: Send + Sync {
    /// What the runtime would be at the address in `change`. It changes nothing.
    async fn try_address(&self, endpoint: &str, change: &Options) -> Result<Runtime>;

    /// Like `try_address`, but also stores the new address for the runtime.
    async fn readdress(&self, endpoint: &str, change: &Options) -> Result<Runtime>;

    /// A session's options after a change of address, such that they lead to `reached` again.
    fn after_change(
        &self,
        options: &Options,
        change: &Options,
        reached: &Server,
    ) -> Result<Options>;

    /// The options without the server's token, to be stored with a session that has ended.
    fn without_token(&self, options: &Options) -> Result<Options>;
}

/// Code on a runtime may ask for the user's credentials, as it does to mount Drive.
#[async_trait]
pub trait Credentials: Send + Sync {
    /// Hands credentials of this kind to the runtime.
    async fn authorize(&self, endpoint: &str, kind: &str) -> Result<Consent>;
}

/// A machine that sees the runtimes' lasting disk, and that can be reached with no runtime.
#[async_trait]
pub trait Host: Send + Sync {
    /// Whether packages are installed from here, as the runtimes may have no network.
    fn installs_for_runtimes(&self) -> bool;

    /// Runs a script to its end, with `COLAB_MCP_STORE` set as it is on the runtimes. Dropping the
    /// future kills it. Returns `None` if the Python that it asks for cannot run here.
    async fn run_script(&self, script: HostScript<'_>) -> Result<Option<ScriptOutcome>>;
}

pub struct HostScript<'a> {
    pub source: &'a str,
    /// The script's one argument.
    pub orders: &'a Value,
    /// The session whose Python is to run it. Otherwise any Python 3.6 or later may.
    pub like: Option<&'a Session>,
    pub cwd: Option<String>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct ScriptOutcome {
    pub succeeded: bool,
    /// What it printed, on both streams.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consent {
    Granted,
    /// A person must open this link first; then ask again.
    Needed(String),
}
