//! What holds on every provider, and what is special to servers that someone else started.

mod bridge;
mod by_hand;
mod conformance;
mod jupyter;
pub mod servers;
