//! The transfer service, and the single compare-and-copy step that every transfer is built on.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result, Settings, time};
use model::{Lease, Route, Session, SessionId};
use runs::Runs;
use scheduler::Scheduler;
use sessions::Sessions;
use store::{Durability, Store};
use sync::{Direction, Filter, Limits, Meter, Mode, Request, Transport};

use crate::Transferred;
use crate::link::{KernelLink, PeerLink};

const CONTENT: &str = "/content";
/// How often to try the lock that says whether a session's files are moving.
pub(crate) const TRY_LOCK_EVERY: Duration = Duration::from_millis(50);

pub struct Transfers {
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Arc<Store>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) runs: Arc<Runs>,
}

impl Transfers {
    pub fn new(sessions: Arc<Sessions>, scheduler: Arc<Scheduler>, runs: Arc<Runs>) -> Arc<Self> {
        let (settings, store) = (sessions.settings.clone(), sessions.store.clone());
        Arc::new(Self { settings, store, scheduler, sessions, runs })
    }

    /// A default request: it selects all files, has the widest limits and overwrites nothing.
    pub fn transfer_request(
        &self,
        session: &Session,
        (direction, mode): (Direction, Mode),
        local: &Path,
        remote: &str,
        roots: Roots,
    ) -> Result<Request> {
        let image_folders = self.sessions.provider(&session.provider)?.facts().image_folders;
        // Receipts record which files were downloaded, so that a stop knows what is unsaved. Skip
        // them for a sync with a persistent disk: the tree may be large, and no stop will check it.
        let has_receipts = session.loses_disk() || mode != Mode::Sync;
        Ok(Request {
            direction,
            mode,
            local: roots.check(local)?,
            remote: remote_path(session.root(), remote)?,
            filter: Filter::default(),
            limits: Limits::default(),
            overwrite: false,
            delete: false,
            dry_run: false,
            unless: Default::default(),
            roots,
            state: self.settings.state_dir.join("sync"),
            disk: match (session.traits().keeps_root, session.root()) {
                (true, Some(root)) => format!("{}:{root}", session.account.id),
                _ => session.id.to_string(),
            },
            allocation: session.id.to_string(),
            image_folders: image_folders.iter().map(|name| (*name).to_owned()).collect(),
            only: None,
            empty_folders: true,
            receipts: has_receipts.then(|| self.receipts_of(&session.id)),
        })
    }

    pub(crate) fn receipts_of(&self, session_id: &SessionId) -> PathBuf {
        self.settings.state_dir.join("sync").join("receipts").join(&**session_id)
    }

    pub(crate) fn link(&self, session: &Session) -> Arc<dyn Transport> {
        let agent = self.sessions.agent(&session.id);
        Arc::new(KernelLink::new(agent, &self.settings, session))
    }

    /// Compares and copies once without storing a run, for work that is tracked elsewhere, such as
    /// a job's checkpoint. Dropping the future leaves partial files, which a repeat resumes.
    pub async fn transfer(
        &self,
        session: &Session,
        request: &Request,
        meter: &Meter,
    ) -> Result<Transferred> {
        self.transfer_by(Route::Kernel, session, request, None, meter).await
    }

    pub(crate) async fn transfer_by(
        &self,
        route: Route,
        session: &Session,
        request: &Request,
        lease: Option<Lease>,
        meter: &Meter,
    ) -> Result<Transferred> {
        let _in_use = self.mark_moving(&session.id, request.direction).await?;
        let agent = self.sessions.agent(&session.id);
        let link = Arc::new(KernelLink::new(agent, &self.settings, session));
        let peer = (route == Route::Webrtc).then(|| {
            let (settings, lease) = (&self.settings.webrtc, lease.clone());
            Arc::new(PeerLink::new(link.clone(), settings, session, lease, request.direction))
        });
        let transport = peer.clone().map_or(link.clone() as Arc<dyn Transport>, |peer| peer);
        if request.direction == Direction::Pull && !request.dry_run {
            // Except in a sync, put the `.gitignore` in the parent folder: an export needs its
            // destination to be empty, and the destination may be a file.
            let parent = request.local.parent().filter(|_| request.mode != Mode::Sync);
            self.hide_from_git(parent.unwrap_or(&request.local));
        }
        // Boxed, as this future is large, and many others would each hold a copy on the stack.
        let report = Box::pin(sync::transfer(request, transport, meter)).await;
        // Reset the idle timer, but not after a failure or our own automatic saving of files.
        // Neither should keep a runtime alive.
        if report.is_ok() && request.only.is_none() && session.idle_limit().is_some() {
            self.sessions.update(&session.id, Durability::Lazy, |it| it.used_at = time::now())?;
        }
        let report = report.map_err(|error| error.with("session", &session.name))?;
        if let Some(lease) = &lease {
            self.sessions.record_lease(&session.id, lease)?;
        }
        let peer = peer.and_then(|peer| peer.path());
        Ok(Transferred { lease, peer, ..report.into() })
    }

    pub(crate) fn transfer_lock(&self, session_id: &SessionId, direction: Direction) -> PathBuf {
        let name = if direction == Direction::Push { "pushes" } else { "pulls" };
        self.settings.lock_path(&format!("{session_id}.{name}"))
    }

    async fn mark_moving(&self, session_id: &SessionId, direction: Direction) -> Result<FileLock> {
        let path = self.transfer_lock(session_id, direction);
        loop {
            match FileLock::try_shared(&path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(TRY_LOCK_EVERY / 10).await,
            }
        }
    }

    pub(crate) fn is_moving(&self, session_id: &SessionId, direction: Direction) -> Result<bool> {
        let path = self.transfer_lock(session_id, direction);
        Ok(path.exists() && FileLock::try_exclusive(&path)?.is_none())
    }
}

/// Normalises a caller's runtime path, so that it starts at `/content` and has no `.` or `..`. The
/// agent checks it again after resolving links.
pub fn remote_path(root: Option<&str>, given: &str) -> Result<String> {
    base::roots::check_length(given.len())?;
    if given.contains('\0') {
        return Err(Error::invalid("a path holds a NUL character"));
    }
    let outside = || {
        let message = format!("`{given}` leads outside {CONTENT}");
        Error::new(Code::PathOutsideRoot, message).with("path", given)
    };
    let below =
        |root: &str| given.strip_prefix(root).filter(|it| it.is_empty() || it.starts_with('/'));
    let relative = match given.starts_with('/') {
        true => below(CONTENT).or_else(|| below(root?)).ok_or_else(outside)?,
        false => given,
    };
    let mut names = Vec::new();
    for name in relative.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop().ok_or_else(outside)?),
            name => names.push(name),
        }
    }
    Ok(names.iter().fold(CONTENT.to_owned(), |path, name| path + "/" + name))
}
