//! Providers: the places that Jupyter servers come from.

mod hardware;
mod local;
mod programs;
mod provider;

use std::sync::Arc;

use base::{Error, Result, Settings};
pub use hardware::{Accelerator, Hardware};
pub use provider::{AllocateError, Capacity, Consent, Listing, Owner, Provider, Request, Runtime};

pub const NAMES: &[&str] = &["colab", "local"];

/// The provider with this name. Opening one is cheap and does no I/O.
pub fn open(name: &str, settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    Ok(match name {
        "local" => Arc::new(local::Local::new(settings)),
        _ => {
            let known = NAMES.join(", ");
            return Err(Error::invalid(format!("unknown provider `{name}`; choose from {known}")));
        }
    })
}

/// Whether there are Google credentials to try. It asks no server.
pub fn signed_in(settings: &Settings) -> bool {
    settings.credentials.as_ref().is_some_and(|path| path.is_file())
}
