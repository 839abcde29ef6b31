//! The services for sessions, runs, transfers and jobs, wired together once per process. Tools and
//! subcommands call them.

use std::sync::Arc;

use base::Settings;
use jobs::Jobs;
use runs::Runs;
use scheduler::Scheduler;
use sessions::{Lifecycle, Sessions};
use store::Store;
use transfers::Transfers;

pub struct Services {
    pub settings: Arc<Settings>,
    pub scheduler: Arc<Scheduler>,
    pub sessions: Arc<Sessions>,
    pub lifecycle: Arc<Lifecycle>,
    pub runs: Arc<Runs>,
    pub transfers: Arc<Transfers>,
    pub jobs: Arc<Jobs>,
    store: Arc<Store>,
}

impl Services {
    /// Builds the services without opening the store or any connection.
    pub fn new(settings: Arc<Settings>) -> Arc<Self> {
        base::frozen::set_holders_file(settings.lock_path("holders"));
        let store = Arc::new(Store::new(&settings.state_dir));
        let scheduler = Scheduler::new(settings.clone(), store.clone());
        let sessions = Sessions::new(settings.clone(), store.clone());
        let runs = Runs::new(sessions.clone());
        let transfers = Transfers::new(sessions.clone(), scheduler.clone(), runs.clone());
        let lifecycle =
            Lifecycle::new(sessions.clone(), scheduler.clone(), runs.clone(), transfers.clone());
        let jobs = Jobs::new(
            sessions.clone(),
            scheduler.clone(),
            lifecycle.clone(),
            runs.clone(),
            transfers.clone(),
        );
        // They are asked in this order whether work is pending. One job's record answers that,
        // while the lifecycle reads every session's.
        scheduler.set_sources(vec![
            jobs.clone(),
            lifecycle.clone(),
            runs.clone(),
            transfers.clone(),
        ]);
        Arc::new(Self { settings, scheduler, sessions, lifecycle, runs, transfers, jobs, store })
    }

    /// Whether the store's database file exists yet. Even reading a record would create it.
    pub fn has_store(&self) -> bool {
        self.store.exists()
    }
}
