//! Jobs: programs that get their own runtimes, and go on from a checkpoint when one is lost.
//!
//! [`machine`] decides what a job does next, with no I/O. The driver carries that out.

mod attempt;
mod catch_up;
mod checkpoints;
mod clean;
mod command;
mod data;
mod declared;
mod driver;
mod environment;
mod folder;
mod foreground;
mod git;
mod intake;
mod logs;
pub mod machine;
mod notebook;
mod on_session;
mod project;
mod restore;
mod results;
mod scripts;
mod submit;
mod usual;

use std::fs::File;
use std::sync::{Arc, OnceLock};

use base::Settings;
pub use clean::{CleanedDisk, Leftover};
pub use foreground::Foreground;
pub use intake::left_out_warnings;
use model::RunId;
use runs::Runs;
use scheduler::Scheduler;
use sessions::{Lifecycle, Sessions};
use store::Store;
pub use submit::{JobRequest, Submitted};
use transfers::Transfers;

pub struct Jobs {
    settings: Arc<Settings>,
    store: Arc<Store>,
    scheduler: Arc<Scheduler>,
    sessions: Arc<Sessions>,
    lifecycle: Arc<Lifecycle>,
    runs: Arc<Runs>,
    transfers: Arc<Transfers>,
    /// The job whose command this process is, and the locked file that tells others so.
    foreground: OnceLock<(RunId, File)>,
}

impl Jobs {
    pub fn new(
        sessions: Arc<Sessions>,
        scheduler: Arc<Scheduler>,
        lifecycle: Arc<Lifecycle>,
        runs: Arc<Runs>,
        transfers: Arc<Transfers>,
    ) -> Arc<Self> {
        let (settings, store) = (sessions.settings.clone(), sessions.store.clone());
        let foreground = OnceLock::new();
        Arc::new(Self {
            settings,
            store,
            scheduler,
            sessions,
            lifecycle,
            runs,
            transfers,
            foreground,
        })
    }
}
