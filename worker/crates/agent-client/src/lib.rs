//! The client of the agent, which is the Python that works for us on each runtime.
//!
//! It installs the agent, sends it operations, and reconnects by itself. It knows nothing of what
//! the operations are for. Their types are in [`operations`].

mod agent;
mod borrowed;
mod connection;
mod dial;
mod envelope;
mod first_contact;
mod http;
mod kernel;
mod package;
mod records;
mod reply;

pub use agent::{Agent, Connections};
pub use borrowed::check_fingerprint;
pub use envelope::{Envelope, Secrets};
pub use kernel::DEFAULT_KERNEL;
pub use operations;
pub use records::{Presence, SessionRecords};
pub use reply::{CallError, Reply};
