//! What a provider must do, and the records that cross that line.

use async_trait::async_trait;
use base::time::Timestamp;
use base::{Code, Error, Result};
use model::{AllocationRequest, Hardware, Loss, Options, Owner, Runtime};
use serde::Serialize;
use serde_json::{Map, Value};

/// Obtains, lists, keeps and releases Jupyter servers. It stores no intent and
/// decides nothing about sessions: that is written once, above it.
///
/// Every method bounds its own requests, and is cancel-safe in the sense that
/// whatever a dropped `allocate` has made can be found by its key.
#[async_trait]
pub trait Provider: Send + Sync {
    /// What to allocate when the caller names no hardware.
    fn default_hardware(&self) -> Hardware;

    /// Refuses a request that this provider can never meet, with no I/O.
    fn check(&self, request: &AllocationRequest) -> Result<()>;

    /// False if it can only attach to servers that someone else started.
    fn allocates(&self) -> bool {
        true
    }

    /// Whether its runtimes bill until they are released, so that ours need limits by default.
    fn rents_runtimes(&self) -> bool {
        false
    }

    /// The folders that its image puts at a runtime's root, which are nobody's results.
    fn image_folders(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether its runtimes see all of this machine's files, under the same paths.
    fn shares_disk(&self) -> bool {
        false
    }

    /// Whether a person has yet to sign in before it can allocate. Uses no network.
    fn needs_sign_in(&self) -> bool {
        false
    }

    /// The request's options with every default filled in, so that they mean the same later.
    fn pin_options(&self, request: &AllocationRequest) -> Result<Options> {
        Ok(request.options.clone())
    }

    /// The account or machine that an allocation would now be made under.
    async fn owner(&self) -> Result<Owner>;

    /// Asks for a runtime once. Asking again with the same key, from any
    /// process, returns the same runtime and never makes a second.
    async fn allocate(
        &self,
        key: &str,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Runtime, AllocateError>;

    /// The runtime that `allocate` made for this key, if any. Never makes one.
    async fn find(&self, key: &str, request: &AllocationRequest) -> Result<Option<Runtime>>;

    /// Whether a request may wait here long after whoever made it has gone.
    fn has_queue(&self) -> bool {
        false
    }

    /// Whether a request under this key stands in a queue, or has come out of
    /// it. If so, `allocate` with the key only waits, for however long it takes.
    async fn has_queued(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }

    /// Takes a request out of the queue, and releases whatever it has brought.
    /// True means that nothing can come of the key any more.
    async fn withdraw(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }

    /// Every runtime of the current owner, with fresh credentials. Absence from
    /// here is the only proof that one is gone, so a doubtful answer is an error.
    async fn list(&self) -> Result<Listing>;

    /// Releases a runtime. Success means only that the request was accepted.
    async fn release(&self, endpoint: &str) -> Result<()>;

    /// Whether the provider has begun to take a runtime back. One that ends the
    /// processes first makes work look as if it had ended by itself.
    async fn is_revoking(&self, _endpoint: &str) -> Result<bool> {
        Ok(false)
    }

    /// Why a runtime that the last listing lacked was taken, if that is known. No I/O.
    fn loss(&self, _endpoint: &str) -> Option<Loss> {
        None
    }

    /// What a borrowed runtime would be at the address in `options`. It changes nothing.
    async fn try_address(&self, _endpoint: &str, _options: &Options) -> Result<Runtime> {
        Err(Error::new(Code::NotSupported, "this provider's runtimes have no address to change"))
    }

    /// As `try_address`, but the runtime is at that address from now on.
    async fn readdress(&self, endpoint: &str, options: &Options) -> Result<Runtime> {
        self.try_address(endpoint, options).await
    }

    async fn capacity(&self) -> Result<Capacity>;

    /// Whether the provider takes back a runtime that shows no activity.
    fn reclaims_idle(&self) -> bool {
        false
    }

    /// Tells the provider that a runtime is still wanted.
    async fn ping(&self, endpoint: &str) -> Result<()>;

    /// Hands the user's credentials to a runtime whose code asked for them.
    async fn authorize(&self, _endpoint: &str, kind: &str) -> Result<Consent> {
        Err(Error::new(Code::NotSupported, format!("this provider cannot grant `{kind}`")))
    }

    /// Roughly how many compute units the hardware costs in an hour, if that is known.
    fn units_per_hour(&self, _hardware: &Hardware) -> Option<f64> {
        Some(0.0)
    }
}

/// Whether the error is about the way to the provider, and so says nothing of a runtime.
pub fn was_not_reached(error: &Error) -> bool {
    matches!(error.code(), Code::ProviderUnreachable | Code::SshFailed)
}

/// Takes a line for the person who waits.
pub type Report<'r> = &'r (dyn for<'a> Fn(&'a str) + Send + Sync);

#[derive(Debug)]
pub enum AllocateError {
    /// This request made no runtime.
    Refused(Error),
    /// A runtime may exist; `find` or another `allocate` with the key will tell.
    Unanswered(Error),
}

#[derive(Clone, Debug)]
pub struct Listing {
    /// Whose credentials this very listing was made with.
    pub owner: Owner,
    pub runtimes: Vec<Runtime>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Capacity {
    pub eligible: Vec<String>,
    pub ineligible: Vec<String>,
    /// Paid compute units left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<f64>,
    /// Compute units that the whole account spends in an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burn_rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_units: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_units_refill_at: Option<Timestamp>,
    /// What only this provider has, shown to callers as it is.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consent {
    Granted,
    /// A person must open this link first; then ask again.
    Needed(String),
}
