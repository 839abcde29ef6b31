//! Waits for a database that another process has locked, without blocking this process's other
//! tasks.
//!
//! SQLite's own busy wait would tie up the connection and an async thread. So SQLite is told never
//! to wait, and a transaction that cannot begin is retried here, on a thread of its own.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base::{Code, Error, Result, frozen, locked};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::error::locked_error;

/// How long to wait for a locked database. A stopped process of ours is killed sooner, so its lock
/// never makes a call fail.
const LONG_WAIT: Duration = frozen::KILL_AFTER.saturating_add(Duration::from_secs(10));
const SHORT_WAIT: Duration = Duration::from_secs(3);
/// How many callers may wait for `LONG_WAIT` at once. Each takes one of Tokio's 16 blocking
/// threads, so any more get only `SHORT_WAIT`.
const MOST_LONG_WAITERS: usize = 12;
/// If the database has not refused us for this long, the next refusal starts a new wait.
const FORGET_AFTER: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

tokio::task_local! {
    static IS_IMPATIENT: ();
}

/// Runs `work` with a short wait for the store: its transactions fail with `store_locked` once the
/// store has been locked for a few seconds. Tasks that it spawns wait as long as usual.
pub fn impatiently<F: Future>(work: F) -> impl Future<Output = F::Output> {
    IS_IMPATIENT.scope((), work)
}

/// The threads of this process that wait for one database.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    count: usize,
    /// When the database was found locked. All waiters share this, so that a call with several
    /// transactions waits out the limit only once.
    refusals: Option<Refusals>,
}

struct Refusals {
    first: Instant,
    last: Instant,
}

impl Waiters {
    /// Repeats `attempt` while it fails with `store_locked`, up to a limit.
    pub fn retry<T>(&self, path: &Path, attempt: impl Fn() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(error) if error.code() == Code::StoreLocked => {}
            outcome => return outcome,
        }
        let waiter = Waiter::join(self);
        let is_short = waiter.place > MOST_LONG_WAITERS || IS_IMPATIENT.try_with(|()| ()).is_ok();
        let limit = if is_short { SHORT_WAIT } else { LONG_WAIT };
        off_async_thread(|| {
            loop {
                frozen::kill_frozen_holders();
                let locked_for = self.note_refusal();
                if locked_for >= limit {
                    return Err(name_the_holder(path));
                }
                std::thread::sleep(pause(locked_for));
                match attempt() {
                    Err(error) if error.code() == Code::StoreLocked => {}
                    outcome => {
                        self.note_unlocked();
                        return outcome;
                    }
                }
            }
        })
    }

    pub fn note_unlocked(&self) {
        locked(&self.0).refusals = None;
    }

    /// Returns how long the database has been locked, as far as this process has seen.
    fn note_refusal(&self) -> Duration {
        let (mut state, now) = (locked(&self.0), Instant::now());
        let first = match &state.refusals {
            Some(refusals) if now - refusals.last < FORGET_AFTER => refusals.first,
            _ => now,
        };
        state.refusals = Some(Refusals { first, last: now });
        now - first
    }
}

/// Counts as one of the waiters until it is dropped.
struct Waiter<'a> {
    waiters: &'a Waiters,
    /// This waiter's position among the waiters, counted from 1.
    place: usize,
}

impl<'a> Waiter<'a> {
    fn join(waiters: &'a Waiters) -> Self {
        let mut state = locked(&waiters.0);
        state.count += 1;
        Self { waiters, place: state.count }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        locked(&self.waiters.0).count -= 1;
    }
}

/// The pause before the next try. It has jitter, so that two processes do not collide again.
fn pause(locked_for: Duration) -> Duration {
    let jitter = Duration::from_micros(u64::from(locked_for.subsec_nanos() % 1500));
    (locked_for / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) + jitter
}

/// Runs the blocking `wait`, after moving this thread's async tasks, if any, to another thread.
fn off_async_thread<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}

fn name_the_holder(path: &Path) -> Error {
    match write_locker(path) {
        Some((pid, name)) => {
            locked_error(path, &format!("process {pid} ({name})")).with("holder_pid", pid)
        }
        None => locked_error(path, "another process"),
    }
}

/// The pid and name of the process that holds the database's write lock. This reads `/proc/locks`,
/// since opening and closing the database files would drop SQLite's locks on them.
#[cfg(target_os = "linux")]
fn write_locker(path: &Path) -> Option<(u32, String)> {
    use std::fs::read_to_string;
    use std::os::unix::fs::MetadataExt;

    let files = [path.to_owned(), path.with_extension("sqlite3-shm")];
    let inodes = files.map(|file| file.metadata().ok().map(|found| format!(":{}", found.ino())));
    for line in read_to_string("/proc/locks").ok()?.lines() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if let [_, "POSIX", _, "WRITE", pid, file, ..] = fields[..]
            && inodes.iter().flatten().any(|inode| file.ends_with(inode))
        {
            let name = read_to_string(format!("/proc/{pid}/comm")).ok()?;
            return Some((pid.parse().ok()?, name.trim().to_owned()));
        }
    }
    None
}

/// Only Linux lists who holds a lock.
#[cfg(not(target_os = "linux"))]
fn write_locker(_path: &Path) -> Option<(u32, String)> {
    None
}
