//! The shared handle on settings, store and providers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base::lock::FileLock;
use base::{Code, Error, Result, Settings, locked};
use providers::Provider;
use store::{Durability, Phase, Session, Store, Unreadable};

/// Holds only what can be rebuilt: all that matters is in the store.
pub struct Sessions {
    pub settings: Arc<Settings>,
    pub store: Store,
    /// The folder that this process runs in, which stands for the user's project.
    pub project: String,
    providers: Mutex<HashMap<String, Arc<dyn Provider>>>,
}

impl Sessions {
    /// Opens nothing yet.
    pub fn new(settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            store: Store::new(&settings.state_dir),
            project: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
            settings,
            providers: Mutex::default(),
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

    pub fn tracked(&self) -> Result<Vec<Session>> {
        self.store.read(|tables| tables.sessions())
    }

    /// The records that [`Self::tracked`] and the other lists of live work leave out.
    pub fn unreadable(&self) -> Result<Vec<Unreadable>> {
        self.store.read(|tables| tables.unreadable())
    }

    /// Fails if the session has work that a stop would end without knowing what it is.
    pub(crate) fn check_runs_are_readable(&self, id: &str) -> Result<()> {
        let is_its_run = |it: &Unreadable| it.is_run() && it.record["session_id"] == id;
        match self.unreadable()?.into_iter().find(is_its_run) {
            Some(run) => Err(run.error().with_hint(
                "It may still be running. Stop the session with the newer colab-mcp that wrote \
                 the record, or call colab_stop with force=true.",
            )),
            None => Ok(()),
        }
    }

    pub fn get(&self, id: &str) -> Result<Session> {
        let session = self.store.read(|tables| tables.get(id))?;
        session.ok_or_else(|| Error::new(Code::SessionNotFound, format!("no session has id {id}")))
    }

    pub fn update(
        &self,
        id: &str,
        durability: Durability,
        change: impl FnOnce(&mut Session),
    ) -> Result<Session> {
        self.store.write(durability, |tables| tables.update(id, change))
    }

    /// Starts the idle clock again, for a caller who is using the session.
    pub fn touch(&self, session: &Session) -> Result<()> {
        if session.idle_limit().is_some() || session.hold.is_some() {
            self.update(&session.id, Durability::Lazy, |it| it.mark_used(self.settings.hold))?;
        }
        Ok(())
    }

    /// Only the holder of this lock may allocate or release for the session.
    pub fn try_lifecycle(&self, session_id: &str) -> Result<Option<FileLock>> {
        FileLock::try_exclusive(&self.settings.lock_path(&format!("{session_id}.lifecycle")))
    }
}

/// The session, if there is any point in trying to reach its runtime.
pub fn usable(session: Session) -> Result<Session> {
    let name = &session.name;
    let error = if session.phase == Phase::Ended {
        Error::new(Code::AssignmentGone, format!("session `{name}` has been stopped"))
    } else if let Some(loss) = &session.loss {
        let message = format!("the runtime of `{name}` is gone: {}", loss.message);
        Error::new(Code::AssignmentGone, message)
            .with("cause", &loss.cause)
            .with("log_tail", &loss.log_tail)
    } else if session.gone_at.is_some() {
        let message = format!("the runtime of `{name}` is gone: its provider no longer lists it");
        Error::new(Code::AssignmentGone, message)
    } else if session.replaced_at.is_some() {
        let message = format!("the machine behind `{name}` is no longer the one that we set up");
        Error::new(Code::RuntimeReplaced, message).with("probable_cause", "runtime_recycled")
    } else {
        return Ok(session);
    };
    Err(error.with("session", name))
}
