//! Starts runs (cells, notebooks and processes), and copies their output to this machine.
//!
//! This crate guarantees that work goes on when nobody watches it, and that nothing runs twice. It
//! knows nothing of tools.

mod cells;
mod follower;
#[cfg(test)]
mod fuzzing;
mod history;
mod kernels;
mod metrics;
pub mod notebooks;
mod pace;
mod pattern;
mod progress;
mod prune;
mod registry;
mod replay;
mod session_runs;
mod setup;
mod submission;
mod text;
mod transcript;
mod watch;

pub use agent_client::operations::{ActiveRun, NamespaceAction, Signal};
pub use cells::CellSummary;
pub use history::RunFilter;
pub use metrics::Metrics;
pub use pace::Pace;
pub use pattern::Pattern;
pub use progress::Progress;
pub use registry::Runs;
pub use replay::{CellOutputs, Replay};
pub use submission::{MAX_KEPT_BYTES, Submission, Task};
pub use text::{Match, Text};
pub use transcript::{Message, Piece, Stream, Transcript};
pub use watch::Watch;
