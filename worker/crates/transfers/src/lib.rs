//! Moves files between this machine and a session's runtime: syncs, exports, and the saving of
//! unsaved files before a release.
//!
//! This crate keeps the promise that we never destroy the only copy unannounced. The engine that
//! compares and copies files is the crate in `engine/`, and `webrtc/` is one of its transports.

mod browse;
mod calls;
mod downloads;
mod driver;
mod exports;
mod link;
mod outcome;
mod record;
pub mod rescue;
mod save_dir;
mod session_files;
mod transfers;
mod unsaved;

pub use calls::Handle;
pub use exports::export_rule;
pub use outcome::Transferred;
pub use record::request_of;
pub use rescue::describe as describe_files;
pub use transfers::{Transfers, remote_path};
pub use unsaved::keep_places;
