//! Moves files between this machine and a session's runtime: syncs, exports, and the saving of
//! unsaved files before a release.
//!
//! This crate keeps the promise that we never destroy the only copy unannounced. The engine that
//! compares and copies files is the crate in `engine/`, and `webrtc/` is one of its transports.

mod browse;
mod downloads;
mod exports;
mod link;
pub mod rescue;
mod save_dir;
mod session_files;
mod transfers;
mod unsaved;

pub use exports::{export_request, is_same_place, new_export};
pub use rescue::describe as describe_files;
pub use transfers::{Route, Transferred, Transfers, remote_path};
pub use unsaved::keep_places;
