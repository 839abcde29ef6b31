//! The plain records that the worker's crates share, with the rules that need no I/O.
//!
//! Most are stored as JSON, so a field's name and meaning are part of the store's format. Sessions
//! and runs are the exception: each is stored through a flat row type, in its `row.rs`.

mod alert;
mod cause;
pub mod chunked;
mod export;
mod hardware;
mod hold;
mod id;
mod intent;
pub mod job;
mod journal;
mod lease;
pub mod notebook;
mod notice;
mod options;
mod release;
mod run;
mod runtime;
mod sample;
mod server;
mod session;
mod summary;
mod transfer;

pub use alert::{Alert, AlertKind};
pub use cause::Cause;
pub use export::{Download, Export, ExportOrigin, ExportStatus, ExportView, LegacyExports};
pub use hardware::{Accelerator, Hardware};
pub use hold::{FailedTry, Hold};
pub use id::{RunId, SessionId};
pub use intent::Intent;
pub use journal::{Cursor, JournalFile};
pub use lease::Lease;
pub use notice::{Notice, Notices};
pub use options::Options;
pub use release::{Expiry, FileSummary, Keep, LONGEST_RENTAL, Rescue, Saved, Trigger};
pub use run::{
    Command, Completion, CredentialRequest, Ending, Exception, Execution, FailedCommand, Run,
    RunKind, State, Status, Streams,
};
pub use runtime::{AllocationRequest, Loss, Owner, Runtime, Traits};
pub use sample::{GpuUsage, Sample, Scalars, Usage};
pub use server::{Access, Server};
pub use session::{
    Allocation, Gone, HeldStop, IssuedLease, KeepAliveHealth, MachineInfo, Ownership, Phase,
    Refusal, Session, SessionSpec, SessionState, Start, Stop, usable,
};
pub use summary::{Latest, Number, Resource, Steps, Summary};
pub use transfer::{Purpose, Route, Transfer, TransferProgress, TransferTotals};
