//! Providers: the places that Jupyter servers come from.
//!
//! Each provider is a folder with a [`Definition`], which is listed in `ALL`. No provider uses
//! another. What they share is in the modules beside them.

// The providers.
mod colab;
mod jupyter;
mod local;
mod slurm;

// What a provider declares and implements.
pub mod arguments;
mod capabilities;
mod definition;
mod provider;
pub mod settings;

// What providers share.
mod key;
mod launch;
mod openssh;
mod programs;
mod records;

use std::sync::Arc;

use base::{Error, Result, Settings};
pub use capabilities::{
    Addresses, Consent, Credentials, Host, HostScript, Preemption, Queue, ScriptOutcome,
};
pub use colab::auth::{self, signed_in};
use definition::Definition;
pub use definition::Facts;
use model::AllocationRequest;
pub use openssh::tunnel::serve as serve_tunnel;
pub use provider::{AllocateError, Capacity, Listing, Provider, Report, was_not_reached};

static ALL: &[&Definition] =
    &[&colab::DEFINITION, &local::DEFINITION, &slurm::DEFINITION, &jupyter::DEFINITION];

pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|definition| definition.facts.name).collect()
}

/// The provider with this name. Opening one is cheap and does no I/O.
///
/// The settings must come from [`settings::parse`].
pub fn open(name: &str, settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    let Some(definition) = ALL.iter().find(|definition| definition.facts.name == name) else {
        let known = names().join(", ");
        return Err(Error::invalid(format!("unknown provider `{name}`; choose from {known}")));
    };
    Ok((definition.open)(settings))
}

/// Every provider, whether or not tools may use it.
pub fn all(settings: &Arc<Settings>) -> impl Iterator<Item = Arc<dyn Provider>> {
    ALL.iter().map(move |definition| (definition.open)(settings))
}

/// The providers that tools may use.
pub fn enabled(settings: &Arc<Settings>) -> impl Iterator<Item = Arc<dyn Provider>> {
    all(settings).filter(move |provider| settings.enables(provider.facts().name))
}

/// Refuses a request that the provider can never meet, or that has options for another provider.
/// Does no I/O.
pub fn check_request(provider: &dyn Provider, request: &AllocationRequest) -> Result<()> {
    arguments::refuse_those_of_others(provider.facts().name, &request.options)?;
    provider.check(request)
}

/// Whether a person has yet to sign in before the provider can allocate. Uses no network.
pub fn needs_sign_in(provider: &dyn Provider, settings: &Settings) -> bool {
    provider.facts().uses_sign_in && !signed_in(settings)
}
