//! The services for sessions, runs, transfers and jobs, wired together once per process. Tools and
//! subcommands call them.

use std::sync::Arc;

use base::Settings;
use jobs::Jobs;
use monitor::Notifier;
use runs::Runs;
use scheduler::{Scheduler, TaskSource};
use sessions::{Lifecycle, Sessions};
use store::{Changes, Store};
use transfers::Transfers;

pub struct Services {
    pub settings: Arc<Settings>,
    pub scheduler: Arc<Scheduler>,
    pub sessions: Arc<Sessions>,
    pub lifecycle: Arc<Lifecycle>,
    pub runs: Arc<Runs>,
    pub transfers: Arc<Transfers>,
    pub jobs: Arc<Jobs>,
    /// `None` if no URL is set for notices.
    pub notifier: Option<Arc<Notifier>>,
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
        let mut sources: Vec<Arc<dyn TaskSource>> =
            vec![jobs.clone(), lifecycle.clone(), runs.clone(), transfers.clone()];
        // The notifier is asked last, since the end of any other work may make a notice due.
        let notifier = Notifier::new(settings.clone(), store.clone(), runs.clone());
        if let Some(notifier) = &notifier {
            sources.push(notifier.clone());
        }
        scheduler.set_sources(sources);
        Arc::new(Self {
            settings,
            scheduler,
            sessions,
            lifecycle,
            runs,
            transfers,
            jobs,
            notifier,
            store,
        })
    }

    /// Subscribes to changes of any live record.
    pub fn changes(&self) -> Changes {
        self.store.changes(Store::ANY)
    }

    /// Whether the store's database file exists yet. Even reading a record would create it.
    pub fn has_store(&self) -> bool {
        self.store.exists()
    }
}
