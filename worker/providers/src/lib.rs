//! Providers: the places that Jupyter servers come from.

pub mod auth;
mod colab;
mod hardware;
mod local;
mod programs;
mod provider;
mod web;

use std::sync::Arc;

pub use auth::signed_in;
use base::{Error, Result, Settings};
pub use hardware::{Accelerator, Hardware};
pub use provider::{AllocateError, Capacity, Consent, Listing, Owner, Provider, Request, Runtime};

pub const NAMES: &[&str] = &["colab", "local"];

/// The provider with this name. Opening one is cheap and does no I/O.
pub fn open(name: &str, settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    Ok(match name {
        "colab" => Arc::new(colab::Colab::new(settings)),
        "local" => Arc::new(local::Local::new(settings)),
        _ => {
            let known = NAMES.join(", ");
            return Err(Error::invalid(format!("unknown provider `{name}`; choose from {known}")));
        }
    })
}
