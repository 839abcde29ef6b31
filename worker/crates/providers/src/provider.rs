//! What every provider must do, and the records that it answers with.

use async_trait::async_trait;
use base::time::Timestamp;
use base::{Code, Error, Result};
use model::{AllocationRequest, Hardware, Options, Owner, Runtime};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Addresses, Credentials, Facts, Host, Preemption, Queue};

/// Obtains, lists, keeps alive and releases Jupyter servers. It does not track pending requests or
/// decide anything about sessions: the `sessions` crate does that for all providers.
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

    /// Lists every runtime of the current owner, with fresh credentials. Absence from this list is
    /// the only proof that a runtime is gone, so a doubtful answer must be an error.
    async fn list(&self) -> Result<Listing>;

    /// Releases a runtime. Success means only that the request was accepted.
    async fn release(&self, endpoint: &str) -> Result<()>;

    /// Tells the provider that a runtime is still wanted. Fails if the runtime has gone.
    async fn ping(&self, endpoint: &str) -> Result<()>;

    /// What hardware can be requested, and any balance of compute units.
    async fn capacity(&self) -> Result<Capacity>;

    /// For `colab-mcp doctor`: one error for each thing that the provider needs and this machine
    /// lacks, with the remedy as its hint. Uses no network.
    async fn diagnose(&self) -> Vec<Error> {
        Vec::new()
    }

    /// The request's options with every default filled in, so later changes to defaults
    /// have no effect.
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

/// A callback that shows a line of progress to the waiting caller.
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
    /// Provider-specific fields, passed on to callers unchanged.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}
