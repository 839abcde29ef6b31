//! The shared handle on settings, store and providers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use agent_client::{Agent, Connections, SessionRecords};
use base::lock::FileLock;
use base::time;
use base::{Code, Result, Settings, locked};
use model::{IssuedLease, Lease, Phase, Session, SessionId, usable};
use providers::Provider;
use store::{Durability, Store, Unreadable};

/// The entry point for session operations. It holds only what can be rebuilt, as all lasting state
/// is in the store.
pub struct Sessions {
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    /// The folder that this process runs in, which stands for the user's project.
    pub project: String,
    providers: Mutex<HashMap<String, Arc<dyn Provider>>>,
    connections: Connections,
}

impl Sessions {
    /// Creates the handle without opening any provider or connection.
    pub fn new(settings: Arc<Settings>, store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            project: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
            settings,
            providers: Mutex::default(),
            connections: Connections::default(),
        })
    }

    pub fn provider(&self, name: &str) -> Result<Arc<dyn Provider>> {
        let mut providers = locked(&self.providers);
        if let Some(provider) = providers.get(name) {
            return Ok(provider.clone());
        }
        let provider = providers::open(name, &self.settings)?;
        providers.insert(name.to_owned(), provider.clone());
        Ok(provider)
    }

    /// The agent on a session's runtime. It connects when it is first called.
    pub fn agent(self: &Arc<Self>, session_id: &SessionId) -> Agent {
        let records = SessionRecords { store: self.store.clone(), presence: self.clone() };
        self.connections.agent(records, session_id)
    }

    /// Closes this process's sockets to the runtimes of all sessions that are not in `tracked`.
    pub(crate) fn disconnect_all_but(&self, tracked: &[Session]) {
        self.connections.keep_only(tracked);
    }

    /// Opens connections to the ready sessions ahead of the first call. Writes nothing to the
    /// store.
    pub async fn connect_early(self: &Arc<Self>) {
        if !self.store.is_current() {
            return;
        }
        let mut ready = self.tracked().unwrap_or_default();
        ready.retain(|it| it.phase() == Phase::Ready && usable(it.clone()).is_ok());
        let connect = async |session: &Session| {
            if let Err(error) = self.agent(&session.id).warm(session).await {
                tracing::debug!(session = session.name, exception = %error, "not connected early");
            }
        };
        futures_util::future::join_all(ready.iter().map(connect)).await;
    }

    pub fn tracked(&self) -> Result<Vec<Session>> {
        self.store.read(|tables| tables.sessions())
    }

    /// The session that has this name, or that had it last.
    pub fn newest_named(&self, name: &str) -> Result<Option<Session>> {
        Ok(self.store.read(|tables| tables.sessions_named(name, 1))?.pop())
    }

    /// The session that was last started from this project.
    pub fn newest_of_project(&self) -> Result<Option<Session>> {
        self.store.read(|tables| tables.last_session(&self.project))
    }

    /// This project's last sessions that a limit ended, newest first.
    pub fn expired(&self, limit: u32) -> Result<Vec<Session>> {
        self.store.read(|tables| tables.expired_sessions(&self.project, limit))
    }

    /// The stored records that this version cannot parse, which [`Self::tracked`] and the other
    /// lists therefore omit.
    pub fn unreadable(&self) -> Result<Vec<Unreadable>> {
        self.store.read(|tables| tables.unreadable())
    }

    /// Fails if one of the session's runs has an unreadable record, as stopping would end unknown
    /// work.
    pub(crate) fn check_runs_are_readable(&self, id: &SessionId) -> Result<()> {
        let is_its_run = |it: &Unreadable| it.is_run() && it.record["session_id"] == **id;
        match self.unreadable()?.into_iter().find(is_its_run) {
            Some(run) => Err(run.error().with_hint(
                "It may still be running. Stop the session with the newer colab-mcp that wrote \
                 the record, or call colab_stop with force=true.",
            )),
            None => Ok(()),
        }
    }

    pub fn get(&self, id: &SessionId) -> Result<Session> {
        self.store.session(id)
    }

    pub fn update(
        &self,
        id: &SessionId,
        durability: Durability,
        change: impl FnOnce(&mut Session),
    ) -> Result<Session> {
        self.store.update_session(id, durability, change)
    }

    /// Waits until `reached` returns true for the stored session.
    pub async fn until(&self, id: &SessionId, reached: impl Fn(&Session) -> bool) -> Result<()> {
        let mut changes = self.store.changes(id);
        while !reached(&self.get(id)?) {
            changes.next().await;
        }
        Ok(())
    }

    /// Notes the session's newest lease, which its status shows.
    pub fn record_lease(&self, session_id: &SessionId, lease: &Lease) -> Result<()> {
        if lease.is_new {
            let issued = IssuedLease { issued_at: time::now(), expires_at: lease.expires_at };
            self.store.update_allocation(session_id, Durability::Lazy, |it| {
                it.last_lease = Some(issued)
            })?;
        }
        Ok(())
    }

    /// Starts the idle clock again, for a caller who is using the session.
    pub fn touch(&self, session: &Session) -> Result<()> {
        if session.idle_limit().is_none() && session.hold().is_none() {
            return Ok(());
        }
        match self.update(&session.id, Durability::Lazy, |it| it.mark_used(self.settings.hold)) {
            // Ignore a locked store, so that read-only calls work. Others fail at their next write.
            Err(error) if error.code() == Code::StoreLocked => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Tries to take the session's lifecycle lock. Only its holder may allocate or release a
    /// runtime.
    pub fn try_lifecycle(&self, session_id: &SessionId) -> Result<Option<FileLock>> {
        FileLock::try_exclusive(&self.settings.lock_of(session_id, "lifecycle"))
    }
}
