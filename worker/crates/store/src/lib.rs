//! Persistent storage: a SQLite database in the state directory, with each run's output in files
//! beside it. Any number of processes on one host can share it.

mod changes;
mod chunked;
mod database;
mod error;
mod file;
pub mod history;
mod job;
mod notebook;
mod output;
mod overlay;
mod record;
mod reserve;
mod schema;
mod tables;
mod transfer;
mod unreadable;
mod waiting;

pub use changes::Changes;
pub use database::{Durability, Store};
pub use output::Output;
pub use record::Record;
pub use tables::Tables;
pub use unreadable::Unreadable;
pub use waiting::impatiently;
