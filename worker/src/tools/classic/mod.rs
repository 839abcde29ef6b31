//! Tools kept for compatibility with the original Python colab-mcp. Each is a thin adapter over the
//! services that the other tools use.

pub mod allocation_probe;
pub mod create_notebook;
pub mod execute_notebook;
pub mod inspect;
pub mod keepalive;
pub mod pause_notebook;
pub mod paused_notebooks;
pub mod process_export;
pub mod process_export_cleanup;
pub mod process_list;
pub mod process_output;
pub mod process_signal;
pub mod process_start;
pub mod process_status;
pub mod reconcile;
pub mod resume_notebook;
pub mod transfer_cleanup;
