//! Tells people and agents how runs are going.
//!
//! The `analysis` crate finds a run's metrics and alerts, as `runs` copies its journal. This crate
//! turns the metrics into curves, pictures and tables.

mod curve;
mod picture;
mod run_metrics;
mod table;

pub use curve::{Curve, Statistics};
pub use picture::{Panel, draw};
pub use run_metrics::RunMetrics;
pub use table::save_csv;
