//! Queries over past runs.
