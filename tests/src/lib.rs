//! The harness for tests that drive the real binaries.
//!
//! ```no_run
//! use colab_mcp_tests::{World, json};
//!
//! let world = World::colab();
//! let client = world.client();
//! client.call("colab_start", json!({"session": "a"}));
//! assert_eq!(world.standin().assignments().len(), 1);
//! assert_eq!(client.fail("colab_stop", json!({"session": 7})).code, "invalid_argument");
//! ```
//!
//! Everything here panics on failure, and every wait ends at [`DEADLINE`].

mod binaries;
mod client;
mod cluster;
pub mod copy;
mod disk;
pub mod fake;
pub mod folders;
pub mod http;
mod network;
pub mod process;
mod program;
mod python;
mod reply;
mod scratch;
mod session;
mod standin;
mod tripwire;
mod wait;
mod world;

use std::path::Path;

pub use binaries::{Binaries, binaries};
pub use client::{Call, Client, Era};
pub use cluster::Cluster;
pub use disk::{Disk, Full};
pub use network::Network;
pub use program::{Finished, Program};
pub use python::{optional_python, python};
pub use reply::{Reply, ToolError};
pub use serde_json::{Value, json};
pub use session::{AT_GATE, Session, assert_has, printed, text};
pub use standin::*;
pub use wait::{DEADLINE, eventually, eventually_some};
pub use world::World;

/// The root of the checkout under test.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Reports that the running test cannot run here. Under `CI=true` that fails it.
pub fn skip(reason: &str) {
    use std::io::Write;

    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // `eprintln!` would be captured, and hidden, in a passing test.
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Locks a mutex even if an assertion failed while it was held, so that
/// cleanup still runs.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
