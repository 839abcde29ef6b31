//! Children that outlive this process, and the moments at which it may be suspended.

use std::process::Command;
use std::sync::Mutex;

pub use protocol::os::heap::return_memory;

use crate::{locked, os};

/// How many [`Unsuspendable`]s exist.
static UNSUSPENDABLE: Mutex<usize> = Mutex::new(0);

/// Makes the command start in a session of its own, out of reach of the
/// signals that clients send to the server's process group.
pub fn detach(command: &mut Command) -> &mut Command {
    os::detach(command);
    command
}

/// False under a Windows client that ends, as it exits, all that its server has started.
pub fn can_outlive_client() -> bool {
    os::detached_can_outlive_client()
}

/// Kept with anything that other processes may wait for, such as a lock or a transaction.
/// A suspended process would keep them waiting for ever.
#[derive(Debug)]
pub struct Unsuspendable(());

impl Unsuspendable {
    pub fn begin() -> Self {
        *locked(&UNSUSPENDABLE) += 1;
        Self(())
    }

    pub fn any_exists() -> bool {
        *locked(&UNSUSPENDABLE) > 0
    }
}

impl Drop for Unsuspendable {
    fn drop(&mut self) {
        *locked(&UNSUSPENDABLE) -= 1;
    }
}

/// Suspends this process as Ctrl+Z would, and returns true once it is continued.
/// Returns false at once while an [`Unsuspendable`] exists.
pub fn try_suspend() -> bool {
    // Held throughout, so that no other thread begins one in the meantime.
    let count = locked(&UNSUSPENDABLE);
    if *count == 0 {
        os::suspend();
    }
    *count == 0
}
