//! Starts children that outlive this process, and delays Ctrl+Z while this process holds a lock.

use std::process::Command;
use std::sync::Mutex;

pub use protocol::os::heap::return_memory;

use crate::{frozen, locked, os};

static HELD: Mutex<Held> = Mutex::new(Held { count: 0, is_marked: false });

struct Held {
    /// How many [`Unsuspendable`]s exist.
    count: usize,
    /// Whether this process is marked as a lock holder in the file that other processes check.
    is_marked: bool,
}

/// Makes the command start in a session of its own, out of reach of the
/// signals that clients send to the server's process group.
pub fn detach(command: &mut Command) -> &mut Command {
    os::detach(command);
    command
}

/// False under a Windows client that, on exit, kills every process that its server started.
pub fn can_outlive_client() -> bool {
    os::detached_can_outlive_client()
}

/// A guard kept with anything that other processes may wait for, such as a lock or a transaction.
/// Ctrl+Z waits until no guard exists, and a process that stays [`frozen`] with one is killed.
#[derive(Debug)]
pub struct Unsuspendable(());

impl Unsuspendable {
    pub fn begin() -> Self {
        let mut held = locked(&HELD);
        held.count += 1;
        if !held.is_marked {
            held.is_marked = frozen::mark_as_holder(true);
        }
        Self(())
    }

    pub fn any_exists() -> bool {
        locked(&HELD).count > 0
    }
}

impl Drop for Unsuspendable {
    fn drop(&mut self) {
        let mut held = locked(&HELD);
        held.count -= 1;
        if held.count == 0 && held.is_marked {
            held.is_marked = !frozen::mark_as_holder(false);
        }
    }
}

/// Suspends this process as Ctrl+Z would, and returns true once it is continued.
/// Returns false at once while an [`Unsuspendable`] exists.
pub fn try_suspend() -> bool {
    // Keep the mutex throughout, so that no other thread creates a guard in the meantime.
    let held = locked(&HELD);
    if held.count == 0 {
        os::suspend();
    }
    held.count == 0
}
