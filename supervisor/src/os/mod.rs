//! What differs between operating systems: process groups, signals, a parent's death, file times.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;
use std::process::ExitStatus;

use tokio::process::{Child, Command};

pub use self::system::{Address, changed_at, exec, return_code, stop_requested, touch};

/// Whether a running binary cannot be replaced, as on Windows. Cargo's next build would try to.
pub const RUNNING_PINS_THE_FILE: bool = cfg!(windows);

/// A child process and its descendants that have not detached. Dropping this kills them all.
pub struct Group {
    pub child: Child,
    pub pid: u32,
    killed: bool,
}

impl Group {
    /// Call this on the main thread: Linux ties the child's life to the thread that started it.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        system::lead_group(command);
        let child = command.kill_on_drop(true).spawn()?;
        Ok(Self { pid: child.id().expect("it has not been waited for"), child, killed: false })
    }

    /// Kills every process left in the group, and returns once the child has exited.
    pub async fn end(&mut self) -> io::Result<ExitStatus> {
        self.kill();
        self.child.wait().await
    }

    fn kill(&mut self) {
        if !std::mem::replace(&mut self.killed, true) {
            system::kill_group(self.pid);
            let _ = self.child.start_kill();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
