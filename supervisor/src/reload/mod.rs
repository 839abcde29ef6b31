//! Builds, starts and checks the new worker for a reload. The old worker serves throughout.

mod refusal;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

pub use self::refusal::Refusal;
use crate::builds::{Build, BuildCache};
use crate::sources::{self, Scan, cargo, git};
use crate::worker::Candidate;

/// The time limit for a build, far above a cold build's. It ends one that is stuck on a lock.
const BUILD_LIMIT: Duration = Duration::from_secs(3600);

/// Where the worker that a reload or rollback switches to comes from.
pub enum Plan {
    /// A binary that exists already.
    Existing(Arc<Build>),
    Sources(Sources),
}

pub struct Sources {
    pub root: PathBuf,
    /// The checkout now in use. If `root` differs, it must pass a check that it is this project.
    pub known_root: Option<PathBuf>,
    pub expected_fingerprint: Option<String>,
    pub current: Arc<Build>,
}

/// A reload's progress, shared with the calls that wait for it.
#[derive(Default)]
pub struct Progress {
    pub step: RefCell<String>,
    pub fingerprint: OnceCell<String>,
}

pub struct Proven {
    pub candidate: Candidate,
    pub tool_count: usize,
    /// Whether cargo ran.
    pub built: bool,
}

/// Builds, starts and checks a new worker. Dropping the future kills cargo or the new worker, and
/// leaves nothing else changed.
pub async fn run(plan: Plan, progress: Rc<Progress>, debug: bool) -> Result<Proven, Refusal> {
    let (build, built) = match plan {
        Plan::Existing(build) => (build, false),
        Plan::Sources(sources) => obtain(sources, &progress).await?,
    };
    progress.enter("starting the new worker");
    let mut candidate = Candidate::start(build, debug).await?;
    progress.enter("checking the new worker");
    let tool_count = candidate.prove().await?;
    Ok(Proven { candidate, tool_count, built })
}

/// The folder that keeps the binaries that reloads build.
pub fn cache() -> Result<BuildCache, protocol::settings::Invalid> {
    Ok(BuildCache::at(protocol::settings::state_dir()?.join("workers")))
}

async fn obtain(sources: Sources, progress: &Progress) -> Result<(Arc<Build>, bool), Refusal> {
    let Sources { root, known_root, expected_fingerprint, current } = sources;
    progress.enter("reading the sources");
    if known_root.as_ref() != Some(&root) {
        let root = root.clone();
        blocking(move || {
            git::check_is_this_project(&root, known_root.as_deref())
                .map_err(|problem| Refusal::foreign_root(&root, &problem))
        })
        .await?;
    }
    if let Some(built) = cargo::last_built(&root) {
        let root = root.clone();
        blocking(move || sources::touch_restored(&root, built))
            .await
            .map_err(|error| Refusal::unreadable_sources(&error))?;
    }
    let before = scan(&root).await?;
    progress.fingerprint.get_or_init(|| before.fingerprint.clone());
    if let Some(expected) = expected_fingerprint.filter(|expected| *expected != before.fingerprint)
    {
        return Err(Refusal::stale_fingerprint(&expected, &before.fingerprint));
    }

    let (running, fingerprint) = (current.clone(), before.fingerprint.clone());
    if blocking(move || running.fingerprint() == Some(&fingerprint) && running.path().exists())
        .await
    {
        return Ok((current, false));
    }

    let (binary, fingerprint) = compile(&root, before, progress).await?;
    progress.enter("copying the binary");
    let cache = cache().map_err(|error| Refusal::not_stored(&error))?;
    let binary =
        blocking(move || cache.copy(&binary)).await.map_err(|error| Refusal::not_stored(&error))?;
    Ok((Arc::new(Build::new(binary, fingerprint)), true))
}

/// Returns a binary and the fingerprint of exactly the sources that it was built from.
async fn compile(
    root: &Path,
    mut before: Scan,
    progress: &Progress,
) -> Result<(PathBuf, String), Refusal> {
    // Build a second time if the sources were touched but not really edited: cargo may have updated
    // the lockfile, or a file may have been written and then put back.
    for _ in 0..2 {
        progress.enter("building");
        let build = cargo::build(root, |line| progress.enter(&format!("building: {line}")));
        let built =
            timeout(BUILD_LIMIT, build).await.map_err(|_| Refusal::build_hung(BUILD_LIMIT))?;
        let after = scan(root).await?;
        // Check for edits first, as a failed build's errors would be about files that have changed.
        if after.without_lockfile != before.without_lockfile {
            break;
        }
        let binary = built?;
        if after == before {
            return Ok((binary, after.fingerprint));
        }
        before = after;
    }
    Err(Refusal::sources_changed())
}

async fn scan(root: &Path) -> Result<Scan, Refusal> {
    let root = root.to_owned();
    blocking(move || sources::scan(&root))
        .await
        .map_err(|error| Refusal::unreadable_sources(&error))
}

/// Runs file I/O on another thread, so that it does not stall the relay.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Progress {
    fn enter(&self, step: &str) {
        self.step.replace(step.to_owned());
    }
}
