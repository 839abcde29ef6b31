//! The tools that read, edit and run notebooks.

pub mod notebook_edit;
pub mod notebook_read;
pub mod notebook_run;
