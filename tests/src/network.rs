//! A network namespace, so that daemons can take fixed ports and reach nothing else.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, thread};

/// A namespace belongs to a thread, so the test's own thread never enters this one.
pub struct Network(File);

impl Network {
    /// Needs root.
    pub fn new() -> io::Result<Self> {
        let make = || {
            leave()?;
            let mut ip = Command::new("ip");
            ip.args(["link", "set", "lo", "up"]).env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin");
            ip.status()?.success().then_some(()).ok_or_else(|| io::Error::other("`ip` failed"))?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        thread::spawn(make).join().unwrap()
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            enter(self.0.as_raw_fd()).expect("cannot enter the network namespace");
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(inside).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub fn hold(&self, command: &mut Command) {
        let namespace = self.0.try_clone().unwrap();
        // SAFETY: setns is async-signal-safe, and the closure touches nothing else.
        unsafe { command.pre_exec(move || enter(namespace.as_raw_fd())) };
    }
}

#[cfg(target_os = "linux")]
fn leave() -> io::Result<()> {
    // SAFETY: `unshare` takes no pointers.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNET) })
}

#[cfg(target_os = "linux")]
fn enter(namespace: RawFd) -> io::Result<()> {
    // SAFETY: `setns` takes no pointers.
    checked(unsafe { libc::setns(namespace, libc::CLONE_NEWNET) })
}

#[cfg(target_os = "linux")]
fn checked(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn leave() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn enter(_namespace: RawFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
