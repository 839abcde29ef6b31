//! What every provider must do, and the records that it answers with.

use async_trait::async_trait;
use base::time::Timestamp;
use base::{Code, Error, Result};
use model::{AllocationRequest, Hardware, Options, Owner, Runtime};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Addresses, Credentials, Facts, Host, Preemption, Queue};

/// Obtains, lists, keeps and releases Jupyter servers. It stores no intent and
/// decides nothing about sessions: that is written once, above it.
///
/// Every method bounds its own requests, and is cancel-safe in the sense that
/// whatever a dropped `allocate` has made can be found by its key.
#[async_trait]
pub trait Provider: Send + Sync {
    fn facts(&self) -> &'static Facts;

    /// Refuses a request that this provider can never meet, with no I/O.
    /// Callers use [`crate::check_request`], which also refuses other providers' options.
    fn check(&self, request: &AllocationRequest) -> Result<()>;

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

    /// Every runtime of the current owner, with fresh credentials. Absence from
    /// here is the only proof that one is gone, so a doubtful answer is an error.
    async fn list(&self) -> Result<Listing>;

    /// Releases a runtime. Success means only that the request was accepted.
    async fn release(&self, endpoint: &str) -> Result<()>;

    /// Tells the provider that a runtime is still wanted. Fails if the runtime has gone.
    async fn ping(&self, endpoint: &str) -> Result<()>;

    /// What can be asked for.
    async fn capacity(&self) -> Result<Capacity>;

    /// What is missing on this machine, each with its remedy as the hint, for `colab-mcp doctor`.
    /// Uses no network.
    async fn diagnose(&self) -> Vec<Error> {
        Vec::new()
    }

    /// The request's options with every default filled in, so that they mean the same later.
    fn pin_options(&self, request: &AllocationRequest) -> Result<Options> {
        Ok(request.options.clone())
    }

    /// Roughly how many compute units the hardware costs in an hour, if that is known.
    fn units_per_hour(&self, _hardware: &Hardware) -> Option<f64> {
        Some(0.0)
    }

    // A provider that has one of these capabilities returns `Some(self)`.

    fn queue(&self) -> Option<&dyn Queue> {
        None
    }

    fn preemption(&self) -> Option<&dyn Preemption> {
        None
    }

    fn addresses(&self) -> Option<&dyn Addresses> {
        None
    }

    fn host(&self) -> Option<&dyn Host> {
        None
    }

    fn credentials(&self) -> Option<&dyn Credentials> {
        None
    }
}

/// Whether the error is a failure to reach the provider, and so says nothing of a runtime.
pub fn was_not_reached(error: &Error) -> bool {
    matches!(error.code(), Code::ProviderUnreachable | Code::SshFailed)
}

/// Shows a line of progress to whoever waits.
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
    /// The account whose credentials this listing was made with.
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
