//! Transfers as work: they outlast the call that began them, a repeat joins
//! them, and they keep their runtime from being released under them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use agent_client::Lease;
use base::lock::FileLock;
use base::roots::Roots;
use base::time::{self, Timestamp};
use base::{Code, Error, Result, Settings, locked};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use model::Session;
use runs::Runs;
use scheduler::Scheduler;
use sessions::Sessions;
use store::{Durability, Store};
use sync::{Direction, Filter, Limits, Meter, Mode, Report, Request, Transport};

use crate::exports::Attempts;
use crate::link::{KernelLink, PeerLink, PeerPath};

const CONTENT: &str = "/content";
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long a result that no caller has heard waits for a repeat.
const RESULT_TTL: Duration = Duration::from_secs(600);
/// A repeat's pass that is this young serves the next repeat too, or else a
/// caller whose wait is shorter than a round trip would never hear an end.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// How a transfer's content travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Kernel,
    Webrtc,
}

#[derive(Clone)]
pub struct Transferred {
    pub report: Report,
    pub lease: Option<(Lease, Timestamp)>,
    /// If content went by WebRTC.
    pub peer: Option<PeerPath>,
}

/// A handle on a task that goes on without it.
#[derive(Clone)]
pub struct Running<T: Clone> {
    pub meter: Meter,
    outcome: Shared<BoxFuture<'static, Result<T>>>,
}

#[derive(Clone)]
pub struct Transfer {
    pub running: Running<Arc<Transferred>>,
    key: String,
    /// It ends with a pass that began after an earlier call's.
    is_repeat: bool,
    /// When its own pass first looked at the files.
    began: Arc<OnceLock<Instant>>,
}

pub struct Transfers {
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Arc<Store>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) attempts: Attempts,
    /// The transfers whose result has not been returned yet, by their request.
    unreturned: Mutex<HashMap<String, Transfer>>,
}

impl<T: Clone + Send + Sync + 'static> Running<T> {
    pub(crate) fn spawn(
        meter: Meter,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        let task = tokio::spawn(work);
        let outcome = task.map(|ended| ended.map_err(Error::internal)?).boxed().shared();
        Self { meter, outcome }
    }

    /// Cancel-safe: the task goes on.
    pub async fn finished(&self) -> Result<T> {
        self.outcome.clone().await
    }
}

impl Transfers {
    pub fn new(sessions: Arc<Sessions>, scheduler: Arc<Scheduler>, runs: Arc<Runs>) -> Arc<Self> {
        let (settings, store) = (sessions.settings.clone(), sessions.store.clone());
        let (attempts, unreturned) = Default::default();
        Arc::new(Self { settings, store, scheduler, sessions, runs, attempts, unreturned })
    }

    /// A transfer of everything, within the widest limits, that replaces nothing.
    pub fn transfer_request(
        &self,
        session: &Session,
        (direction, mode): (Direction, Mode),
        local: &Path,
        remote: &str,
        roots: Roots,
    ) -> Result<Request> {
        let image_folders = self.sessions.provider(&session.provider)?.facts().image_folders;
        // A sync with a disk that lasts may be of a large tree, and no release will ask about it.
        let has_receipts = session.loses_disk() || mode != Mode::Sync;
        Ok(Request {
            direction,
            mode,
            local: roots.check(local)?,
            remote: remote_path(session.root.as_deref(), remote)?,
            filter: Filter::default(),
            limits: Limits::default(),
            overwrite: false,
            delete: false,
            dry_run: false,
            unless: Default::default(),
            roots,
            state: self.settings.state_dir.join("sync"),
            disk: match (session.traits().keeps_root, &session.root) {
                (true, Some(root)) => format!("{}:{root}", session.owner.id),
                _ => session.id.clone(),
            },
            allocation: session.id.clone(),
            image_folders: image_folders.iter().map(|name| (*name).to_owned()).collect(),
            only: None,
            empty_folders: true,
            receipts: has_receipts.then(|| self.receipts_of(&session.id)),
        })
    }

    pub(crate) fn receipts_of(&self, session_id: &str) -> PathBuf {
        self.settings.state_dir.join("sync").join("receipts").join(session_id)
    }

    pub(crate) fn link(&self, session: &Session) -> Arc<dyn Transport> {
        let agent = self.sessions.agent(&session.id);
        Arc::new(KernelLink::new(agent, &self.settings, session, None))
    }

    /// Starts the transfer, or joins the same one. Files may have been edited
    /// since that began, so a call adds a pass unless one is still to come.
    pub fn join_transfer(
        self: &Arc<Self>,
        session: &Session,
        request: Request,
        route: Route,
        lease: Lease,
    ) -> Transfer {
        let key = format!("{request:?} {route:?}");
        let mut unreturned = locked(&self.unreturned);
        let earlier = unreturned.get(&key).cloned();
        let has_ended = |it: &Transfer| it.running.finished().now_or_never().is_some();
        let is_under_way = earlier.as_ref().is_some_and(|earlier| !has_ended(earlier));
        let is_fresh = |it: &&Transfer| {
            it.is_repeat && it.began.get().is_none_or(|at| at.elapsed() < FRESH_FOR)
        };
        if let Some(earlier) = earlier.as_ref().filter(|_| is_under_way).filter(is_fresh) {
            return earlier.clone();
        }
        let meter = earlier.as_ref().map(|it| it.running.meter.clone()).unwrap_or_default();
        let (transfers, session, is_repeat) = (self.clone(), session.clone(), earlier.is_some());
        let began = Arc::new(OnceLock::new());
        let beginning = began.clone();
        let running = Running::spawn(meter.clone(), async move {
            // No release may slip in between two passes.
            let _in_use = transfers.mark_moving(&session.id, request.direction).await?;
            let earlier = match earlier {
                Some(earlier) if is_under_way => Some(earlier.running.finished().await?),
                Some(earlier) => earlier.running.finished().await.ok(),
                None => None,
            };
            beginning.get_or_init(Instant::now);
            let mut done = transfers.transfer_by(route, &session, &request, lease, &meter).await?;
            if let Some(earlier) = earlier.filter(|_| !request.dry_run) {
                done.peer = done.peer.or(earlier.peer);
                done.report = done.report.after(Arc::unwrap_or_clone(earlier).report);
            }
            Ok(Arc::new(done))
        });
        let transfer = Transfer { running, key: key.clone(), is_repeat, began };
        unreturned.insert(key, transfer.clone());
        transfer
    }

    /// Waits for the result, which the next call with the same request then does not join.
    pub async fn take_result(&self, transfer: &Transfer) -> Result<Arc<Transferred>> {
        let outcome = transfer.running.finished().await;
        let is_same = |it: &Transfer| it.running.outcome.ptr_eq(&transfer.running.outcome);
        locked(&self.unreturned).retain(|key, it| *key != transfer.key || !is_same(it));
        outcome
    }

    /// For a caller that has stopped waiting.
    pub fn leave_transfer(self: &Arc<Self>, transfer: Transfer) {
        let transfers = self.clone();
        tokio::spawn(async move {
            let _ = transfer.running.finished().await;
            tokio::time::sleep(RESULT_TTL).await;
            let _ = transfers.take_result(&transfer).await;
        });
    }

    /// Dropping the future leaves a stage, which a repeat resumes.
    pub async fn transfer(
        &self,
        session: &Session,
        request: &Request,
        lease: Lease,
        meter: &Meter,
    ) -> Result<Transferred> {
        self.transfer_by(Route::Kernel, session, request, lease, meter).await
    }

    async fn transfer_by(
        &self,
        route: Route,
        session: &Session,
        request: &Request,
        lease: Lease,
        meter: &Meter,
    ) -> Result<Transferred> {
        let _in_use = self.mark_moving(&session.id, request.direction).await?;
        let agent = self.sessions.agent(&session.id);
        let link = Arc::new(KernelLink::new(agent, &self.settings, session, Some(lease.clone())));
        let peer = (route == Route::Webrtc).then(|| {
            let (settings, lease) = (&self.settings.webrtc, lease.clone());
            Arc::new(PeerLink::new(link.clone(), settings, session, lease, request.direction))
        });
        let transport = peer.clone().map_or(link.clone() as Arc<dyn Transport>, |peer| peer);
        if request.direction == Direction::Pull && !request.dry_run {
            // An export has to find its own place empty, and a file can hold no `.gitignore`.
            let parent = request.local.parent().filter(|_| request.mode != Mode::Sync);
            self.hide_from_git(parent.unwrap_or(&request.local));
        }
        // Boxed, as this future is large, and many others would each hold a copy on the stack.
        let report = Box::pin(sync::transfer(request, transport, meter)).await;
        // Neither a failing export's retries nor our own saving of files may keep a runtime.
        if report.is_ok() && request.only.is_none() && session.idle_limit().is_some() {
            self.sessions.update(&session.id, Durability::Lazy, |it| it.used_at = time::now())?;
        }
        let report = report.map_err(|error| error.with("session", &session.name))?;
        let expiry = link.lease_expires_at();
        expiry.map_or(Ok(()), |expiry| self.sessions.record_lease(&session.id, &lease, expiry))?;
        let peer = peer.and_then(|peer| peer.path());
        Ok(Transferred { report, lease: expiry.map(|expiry| (lease, expiry)), peer })
    }

    /// Waits until no files are on their way home.
    pub(crate) async fn pulls_finished(&self, session_id: &str) -> Result<()> {
        while self.is_moving(session_id, Direction::Pull)? {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    pub(crate) fn transfer_lock(&self, session_id: &str, direction: Direction) -> PathBuf {
        let name = if direction == Direction::Push { "pushes" } else { "pulls" };
        self.settings.lock_path(&format!("{session_id}.{name}"))
    }

    async fn mark_moving(&self, session_id: &str, direction: Direction) -> Result<FileLock> {
        let path = self.transfer_lock(session_id, direction);
        loop {
            match FileLock::try_shared(&path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOOK_EVERY / 10).await,
            }
        }
    }

    pub(crate) fn is_moving(&self, session_id: &str, direction: Direction) -> Result<bool> {
        let path = self.transfer_lock(session_id, direction);
        Ok(path.exists() && FileLock::try_exclusive(&path)?.is_none())
    }
}

/// A caller's path on a runtime, from `/content` and with no `.` or `..`. The
/// agent checks it again, with its links resolved.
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
