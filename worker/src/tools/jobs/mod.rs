//! The tool that submits a job.

pub mod job_start;
