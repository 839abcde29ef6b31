//! The tools that move and browse files.

pub mod browse;
pub mod workspace_sync;
