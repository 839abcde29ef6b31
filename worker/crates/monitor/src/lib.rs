//! Tells people and agents how runs are going.
//!
//! The `analysis` crate finds a run's metrics and alerts while the `runs` crate copies its output.
//! This crate turns the metrics into curves, pictures and tables, and posts webhook notices when a
//! run raises an alert or ends.

mod curve;
mod notices;
mod picture;
mod run_metrics;
mod table;
mod words;

pub use curve::{Curve, Statistics};
pub use notices::Notifier;
pub use picture::{Panel, draw};
pub use run_metrics::RunMetrics;
pub use table::save_csv;
pub use words::{describe, one_line};
