//! Sessions: named runtimes, from their allocation to their release.
//!
//! This crate keeps the promises that no runtime leaks and that the bill has a ceiling, the same way
//! for every provider. It reaches runs and files only through [`SessionRuns`] and [`SessionFiles`].

mod allocate;
mod borrowed;
mod keepalive;
mod lifecycle;
mod machine;
mod pause;
mod presence;
mod reconcile;
mod release;
mod sessions;

pub use keepalive::is_ping_overdue;
pub use lifecycle::{Lifecycle, SessionFiles, SessionRuns, StartRequest, StopRequest};
pub use presence::runtime_is_gone;
pub use reconcile::Reconciliation;
pub use sessions::Sessions;
