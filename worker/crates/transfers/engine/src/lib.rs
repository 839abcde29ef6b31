//! Moves files between this machine and a runtime: it scans both sides, plans, copies into a
//! staging folder, verifies, and renames the files into place (*publishes* them).
//!
//! This crate guarantees that a file arrives whole or not at all, and trusts nothing that a runtime
//! says. It reaches a runtime only through a [`Transport`], and knows nothing of sessions, the
//! store or tools.

mod credentials;
mod delta;
mod engine;
mod frames;
#[cfg(test)]
mod fuzzing;
mod glob;
mod hashes;
mod ignore_files;
mod ignore_rules;
mod links;
pub mod local;
mod manifest;
mod names;
mod os;
mod pack;
mod plan;
mod publish;
mod pull;
mod push;
pub mod receipts;
mod record;
mod remote;
mod report;
mod request;
mod round;
mod scan;
mod selection;
mod skipped;
mod stage;
mod transport;
pub mod unsaved;

pub use credentials::{holds_credential, is_credential_file};
pub use engine::transfer;
pub use manifest::{Digest, Digests, File, Reason, Skipped, Version};
pub use names::fits_here;
pub use report::{Meter, Moved, Progress, Report, Stale};
pub use request::{Compression, Direction, Limits, Mode, Request, is_stage};
pub use selection::Filter;
pub use skipped::skipped_note;
pub use transport::{Answer, Message, Payload, Transport};
