//! Kills a process of ours that stays stopped, as by `kill -STOP`, while it holds a lock.
//!
//! Taking over the stopped process's locks would be unsafe: it could wake in the middle of the work
//! that they guard, and SQLite's lock cannot be taken at all. Killing it frees every lock, and
//! every background task survives a crash.
//!
//! While a process holds any lock, it also locks one byte of a shared file, at the offset of its
//! pid. The OS can therefore say which processes hold locks, and which of those are stopped. A
//! process checks only when it is refused a lock, so this adds no polling.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::process::Unsuspendable;
use crate::{locked, os};

/// How long a holder must be seen stopped, without having run in between, before it is killed.
pub const KILL_AFTER: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A longer gap between two checks counts as only this much stopped time. The whole machine may
/// have been paused, in which case the lock holder is about to resume too.
const LONGEST_COUNTED_GAP: Duration = Duration::from_secs(3);

static HOLDERS_PATH: OnceLock<PathBuf> = OnceLock::new();
/// Never closed, since closing any descriptor of a file drops the process's byte locks on it.
static HOLDERS_FILE: OnceLock<File> = OnceLock::new();
static LAST_LOOK: Mutex<Option<(Instant, StoppedTimes)>> = Mutex::new(None);

/// A stopped lock holder. `context_switches` changes if it runs, which restarts its timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stopped {
    pid: u32,
    context_switches: u64,
}

type StoppedTimes = HashMap<Stopped, Duration>;

/// Sets the shared file in which lock holders register. A process that has not called this neither
/// kills nor is killed. The file is not opened until this process takes a lock.
pub fn set_holders_file(path: PathBuf) {
    HOLDERS_PATH.get_or_init(|| path);
}

/// Kills holders that have been stopped for [`KILL_AFTER`]. Call it whenever a lock is refused; it
/// checks at most once a second.
pub fn kill_frozen_holders() {
    let mut last_look = locked(&LAST_LOOK);
    if last_look.as_ref().is_some_and(|(at, _)| at.elapsed() < LOOK_EVERY) {
        return;
    }
    let (looked_at, before) = last_look.take().unwrap_or((Instant::now(), HashMap::new()));
    let times = add_time(&before, stopped_holders(), looked_at.elapsed());
    for (holder, time) in &times {
        if *time >= KILL_AFTER && os::kill(holder.pid) {
            tracing::warn!(pid = holder.pid, "killed a process that was stopped with a lock held");
        }
    }
    *last_look = Some((Instant::now(), times));
}

pub fn is_any_holder_stopped() -> bool {
    !stopped_holders().is_empty()
}

/// Publishes to other colab-mcp processes whether this one holds a file lock or a store transaction.
/// Returns whether that worked. Must not be called from two threads at once.
pub(crate) fn mark_as_holder(is_holder: bool) -> bool {
    if HOLDERS_FILE.get().is_none()
        && let Some(file) = HOLDERS_PATH.get().and_then(|path| os::open_holders_file(path))
    {
        HOLDERS_FILE.get_or_init(|| file);
    }
    HOLDERS_FILE.get().is_some_and(|file| os::lock_own_byte(file, is_holder))
}

fn stopped_holders() -> Vec<Stopped> {
    // Creating the guard opens `HOLDERS_FILE`, if it is not open yet.
    let _unsuspendable = Unsuspendable::begin();
    let mut stopped = Vec::new();
    for pid in HOLDERS_FILE.get().map(os::byte_lockers).unwrap_or_default() {
        if let Some(context_switches) = os::context_switches_if_stopped(pid) {
            stopped.push(Stopped { pid, context_switches });
        }
    }
    stopped
}

/// Returns how long each holder in `now` has been seen stopped, given the totals `before` from a
/// check `gap` ago.
fn add_time(before: &StoppedTimes, now: Vec<Stopped>, gap: Duration) -> StoppedTimes {
    let mut times = HashMap::new();
    for holder in now {
        let time = before.get(&holder).map(|time| *time + gap.min(LONGEST_COUNTED_GAP));
        times.insert(holder, time.unwrap_or_default());
    }
    times
}
