//! Arguments and helper functions that several tools share.

pub mod arguments;
pub mod downloads;
mod failure;
pub mod launch;
pub mod machine;
pub mod notebook;
pub mod outputs;
pub mod selectors;
pub mod signal;
pub mod stopping;
pub mod successor;
pub mod task_id;
pub mod transfer;
pub mod until;
