//! Starts a session, runs its background task, and stops it.

mod background;
mod expiry;
mod phases;
mod start;
mod stop;
mod work;

use std::sync::Arc;

use scheduler::Scheduler;
pub use start::StartRequest;
pub use stop::StopRequest;
use store::Store;
pub use work::{SessionFiles, SessionRuns};

use crate::Sessions;

pub struct Lifecycle {
    settings: Arc<base::Settings>,
    store: Arc<Store>,
    scheduler: Arc<Scheduler>,
    sessions: Arc<Sessions>,
    runs: Arc<dyn SessionRuns>,
    files: Arc<dyn SessionFiles>,
}

impl Lifecycle {
    pub fn new(
        sessions: Arc<Sessions>,
        scheduler: Arc<Scheduler>,
        runs: Arc<dyn SessionRuns>,
        files: Arc<dyn SessionFiles>,
    ) -> Arc<Self> {
        let (settings, store) = (sessions.settings.clone(), sessions.store.clone());
        Arc::new(Self { settings, store, scheduler, sessions, runs, files })
    }
}
