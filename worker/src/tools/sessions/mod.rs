//! The tools that start, list and stop sessions.

pub mod capacity;
pub mod health;
pub mod list;
pub mod start;
pub mod stop;
