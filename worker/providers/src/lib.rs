//! Providers: the places that Jupyter servers come from.

pub mod auth;
mod colab;
mod hardware;
pub mod jupyter;
mod local;
mod programs;
mod provider;
pub mod slurm;
mod web;

use std::sync::Arc;

pub use auth::signed_in;
use base::{Error, Result, Settings};
pub use hardware::{Accelerator, Hardware};
pub use provider::{
    AllocateError, Capacity, Consent, Listing, Loss, Options, Owner, Provider, Request, Runtime,
    Traits, was_not_reached,
};

pub const NAMES: &[&str] = &["colab", "local", "slurm", "jupyter"];

/// The provider with this name. Opening one is cheap and does no I/O.
pub fn open(name: &str, settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    Ok(match name {
        "colab" => Arc::new(colab::Colab::new(settings)),
        "local" => Arc::new(local::Local::new(settings)),
        "slurm" => slurm::open(settings),
        "jupyter" => jupyter::open(settings),
        _ => {
            let known = NAMES.join(", ");
            return Err(Error::invalid(format!("unknown provider `{name}`; choose from {known}")));
        }
    })
}
