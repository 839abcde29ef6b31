//! What joins the crates below: each folder adds its methods to [`Work`].

mod duties;
mod import;
pub mod job;
pub mod notebooks;
mod session;
mod suspension;
mod transfers;

use std::path::PathBuf;
use std::sync::Arc;

use base::{Code, Error, Settings};
pub use duties::{Duties, Role, keep_alive};
use runs::Runs;
use runtime::{Agents, Sessions};
pub use session::{StartRequest, StopRequest, describe_files, keep_places};
pub use suspension::hand_over_when_suspended;
use tokio::sync::Notify;
pub use transfers::exports::{export_request, is_same_place, new_export};
pub use transfers::{Route, Transferred, remote_path};

pub struct Work {
    pub settings: Arc<Settings>,
    pub sessions: Arc<Sessions>,
    pub agents: Arc<Agents>,
    pub runs: Runs,
    transfers: transfers::Transfers,
    attempts: transfers::exports::Attempts,
    imported: import::Imported,
    /// Tells the duties to look at the store. With nothing in it, they do not poll.
    news: Notify,
}

impl Work {
    pub fn new(settings: Arc<Settings>) -> Arc<Self> {
        let sessions = Sessions::new(settings.clone());
        let agents = Agents::new(sessions.clone());
        Arc::new(Self {
            runs: Runs::new(sessions.clone(), agents.clone()),
            settings,
            sessions,
            agents,
            transfers: Default::default(),
            attempts: Default::default(),
            imported: Default::default(),
            news: Notify::new(),
        })
    }

    pub fn wake_duties(&self) {
        self.news.notify_one();
    }

    /// One of the locks of a session or a job.
    fn lock_of(&self, id: &str, name: &str) -> PathBuf {
        self.settings.lock_path(&format!("{id}.{name}"))
    }
}

/// Whether the session's machine went with all that was on it, so that no repeat can help.
pub fn runtime_is_gone(error: &Error) -> bool {
    matches!(error.code(), Code::AssignmentGone | Code::RuntimeReplaced)
}
