//! Providers: the places that Jupyter servers come from.

mod hardware;
mod provider;

use std::sync::Arc;

use base::{Error, Result, Settings};
pub use hardware::{Accelerator, Hardware};
pub use provider::{AllocateError, Capacity, Consent, Listing, Owner, Provider, Request, Runtime};

pub const NAMES: &[&str] = &["colab", "local"];

/// The provider with this name. Opening one is cheap and does no I/O.
pub fn open(name: &str, _settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    Err(Error::invalid(format!("unknown provider `{name}`; choose from {}", NAMES.join(", "))))
}

/// Whether there are Google credentials to try. It asks no server.
pub fn signed_in(settings: &Settings) -> bool {
    settings.credentials.as_ref().is_some_and(|path| path.is_file())
}
