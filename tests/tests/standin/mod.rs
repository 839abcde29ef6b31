//! Proves the stand-in itself: Google's own CLI works against it, it refuses
//! what Google refuses, and each fault does what other tests rely on.

mod account;
mod control_plane;
mod faults;
mod google_cli;
mod runtime;
mod sign_in;
mod socket;
