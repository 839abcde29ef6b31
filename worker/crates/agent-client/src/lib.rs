//! The client of the agent, which is the Python that works for us on each runtime.
//!
//! It installs the agent, sends it operations, and reconnects by itself. It knows nothing of what
//! the operations are for.

mod agent;
mod borrowed;
mod connection;
mod dial;
mod first_contact;
mod http;
mod kernel;
mod lease;
mod operation;
mod package;
mod records;

pub use agent::{Agent, Connections};
pub use borrowed::check_fingerprint;
pub use kernel::DEFAULT_KERNEL;
pub use lease::Lease;
pub use operation::{CallError, Lane, Operation, Reply};
pub use records::{Presence, SessionRecords};
