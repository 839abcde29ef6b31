//! Providers: the places that Jupyter servers come from.
//!
//! No provider uses another. What they share is in the modules beside them.

pub mod auth;
mod colab;
mod jupyter;
mod key;
mod launch;
mod local;
mod programs;
mod provider;
mod records;
pub mod slurm;
mod web;

use std::sync::Arc;

pub use auth::signed_in;
use base::{Error, Result, Settings};
pub use provider::{AllocateError, Capacity, Consent, Listing, Provider, Report, was_not_reached};

type Open = fn(&Arc<Settings>) -> Arc<dyn Provider>;

const ALL: &[(&str, Open)] = &[
    ("colab", colab::open),
    ("local", local::open),
    ("slurm", slurm::open),
    ("jupyter", jupyter::open),
];

pub fn names() -> Vec<&'static str> {
    ALL.iter().map(|(name, _)| *name).collect()
}

/// The provider with this name. Opening one is cheap and does no I/O.
pub fn open(name: &str, settings: &Arc<Settings>) -> Result<Arc<dyn Provider>> {
    let Some((_, open)) = ALL.iter().find(|(known, _)| *known == name) else {
        let known = names().join(", ");
        return Err(Error::invalid(format!("unknown provider `{name}`; choose from {known}")));
    };
    Ok(open(settings))
}
