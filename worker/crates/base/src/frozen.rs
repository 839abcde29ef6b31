//! Kills a process of ours that stays stopped, as by `kill -STOP`, while it holds a lock.
//!
//! Its locks cannot safely be taken from it: it would wake in the middle of what they guard, and
//! SQLite's cannot be taken at all. Its death frees them all, and every task survives a crash.
//!
//! While a process holds anything, it also locks the byte of one shared file whose offset is its
//! pid. The system therefore says which processes are holders, and which of them are stopped. A
//! process looks at them only when it is refused a lock, so nothing polls for this alone.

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
/// A longer gap between looks counts as only this much. We may have been stopped too, along with
/// the whole machine, and then the holder is about to be continued.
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

/// Names the file that the holders share. A process that has not called this neither kills nor is
/// killed. Nothing is opened until this process holds something.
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

/// Tells the other processes whether this one holds anything, and returns whether that worked.
/// Only one thread may be in here at a time.
pub(crate) fn mark_as_holder(is_holder: bool) -> bool {
    if HOLDERS_FILE.get().is_none()
        && let Some(file) = HOLDERS_PATH.get().and_then(|path| os::open_holders_file(path))
    {
        HOLDERS_FILE.get_or_init(|| file);
    }
    HOLDERS_FILE.get().is_some_and(|file| os::lock_own_byte(file, is_holder))
}

fn stopped_holders() -> Vec<Stopped> {
    // This opens the file, if nothing has yet.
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
