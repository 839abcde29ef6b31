//! Sessions: named runtimes, and the agent that works for us on each.
//!
//! This crate keeps the promise that no runtime leaks, the same way for every
//! provider. It knows nothing of runs or tools.

mod agent;
mod agents;
mod allocate;
mod keepalive;
mod lease;
mod presence;
mod reconcile;
mod release;
mod sessions;

pub use agent::{Agent, CallError, DEFAULT_KERNEL, Lane, Operation, Reply};
pub use agents::Agents;
pub use allocate::UNANSWERED_FOR;
pub use keepalive::is_ping_overdue;
pub use lease::Lease;
pub use reconcile::Survey;
pub use sessions::{Sessions, usable};
