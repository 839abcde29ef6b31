//! The durable record: SQLite in the state directory, with each run's output
//! as files beside it. Any number of processes on one host share it.

mod changes;
pub mod chunked;
mod database;
mod download;
mod export;
mod file;
pub mod history;
mod intent;
pub mod job;
pub mod notebook;
mod output;
mod overlay;
mod release;
mod reserve;
mod run;
mod schema;
mod session;
mod tables;
mod unreadable;

pub use changes::Changes;
pub use database::{Durability, Store};
pub use download::Download;
pub use export::{Export, ExportStatus, ExportTotals, Exports};
pub use intent::Intent;
pub use output::{Cursor, JournalFile, Output};
pub use release::{Expiry, FileSummary, Hold, Keep, Rescue, Saved, Trigger};
pub use run::{Exception, FailedCommand, Kind, Request, Run, State, Status, Streams};
pub use session::{Inheritance, KeepAliveHealth, Phase, Refusal, Session, Wish};
pub use tables::{Record, Tables};
pub use unreadable::Unreadable;
