//! The tools that run code and commands, and that wait for, read and cancel any run.

pub mod execute;
pub mod kernel;
pub mod run_cancel;
pub mod run_chunked;
pub mod run_command;
pub mod run_metrics;
pub mod run_output;
pub mod run_status;
