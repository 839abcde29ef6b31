//! Stored records as tools and subcommands show them.

pub mod chunked;
mod download;
pub mod export;
pub mod job;
pub mod notebook;
pub mod process;
pub mod release;
pub mod run;
pub mod session;
pub mod source;
pub mod transfer;
pub mod unreadable;

/// Compute units as they are shown: estimates, to three places.
fn units(amount: f64) -> f64 {
    (amount * 1000.0).round() / 1000.0
}
