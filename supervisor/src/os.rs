//! What differs between operating systems: process groups, signals, a parent's death, file times.

use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;
use std::{fs, io};

use tokio::process::{Child, Command};

/// A child and whatever it started without detaching. Dropping it kills them all.
pub struct Group {
    pub child: Child,
    pub pid: u32,
    killed: bool,
}

impl Group {
    /// Call this on the main thread: Linux ties the child's life to the thread that started it.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        // In case we are killed. Not SIGKILL: a worker has duties to leave to a detached process.
        #[cfg(target_os = "linux")]
        // SAFETY: prctl is async-signal-safe, and the closure touches no memory.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
                Ok(())
            });
        }
        let child = command.kill_on_drop(true).spawn()?;
        Ok(Self { pid: child.id().expect("it has not been waited for"), child, killed: false })
    }

    /// Kills whatever is left, and returns once the child is gone.
    pub async fn end(&mut self) -> io::Result<ExitStatus> {
        self.kill();
        self.child.wait().await
    }

    fn kill(&mut self) {
        if !std::mem::replace(&mut self.killed, true) {
            #[cfg(unix)]
            // SAFETY: a plain system call, on the group that `spawn` made.
            unsafe {
                libc::killpg(self.pid as libc::pid_t, libc::SIGKILL);
            }
            let _ = self.child.start_kill();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The exit code, or -N for signal N.
pub fn return_code(status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Some(-signal);
    }
    status.code()
}

/// When a file was last written or, on Unix, moved into place or given another time.
pub fn changed_at(file: &fs::Metadata) -> io::Result<SystemTime> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let since = std::time::Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Ok(file.modified()?.max(SystemTime::UNIX_EPOCH + since))
    }
    #[cfg(not(unix))]
    file.modified()
}

/// Dates a file now, by its file system's clock, which on a network may not be ours.
pub fn touch(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::fd::AsRawFd;
        let file = fs::File::open(path)?;
        // SAFETY: the descriptor is open, and a null pointer asks for the present time.
        match unsafe { libc::futimens(file.as_raw_fd(), std::ptr::null()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
    #[cfg(not(unix))]
    fs::File::options().write(true).open(path)?.set_modified(SystemTime::now())
}

/// Replaces this process with `command`, as nearly as the system allows. Returns only on failure.
pub fn exec(command: &mut std::process::Command) -> io::Error {
    #[cfg(unix)]
    return std::os::unix::process::CommandExt::exec(command);
    #[cfg(not(unix))]
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// Resolves, with the reason, when this process should end without waiting for anything.
#[cfg(unix)]
pub fn stop_requested() -> io::Result<impl Future<Output = &'static str>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let parent = std::os::unix::process::parent_id();
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
            _ = hangup.recv() => "SIGHUP",
            // Under a container's first process there is no parent to outlive.
            () = death_of(parent), if parent > 1 => "the parent process ended",
        }
    })
}

/// A parent's death shows here as the end of input.
#[cfg(not(unix))]
pub fn stop_requested() -> io::Result<impl Future<Output = &'static str>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        "Ctrl-C"
    })
}

/// Not `PR_SET_PDEATHSIG`, which also fires when the client's thread that started us ends.
#[cfg(unix)]
async fn death_of(parent: u32) {
    use tokio::io::{Interest, unix::AsyncFd};

    let is_alive = || std::os::unix::process::parent_id() == parent;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    let register = |exit| unsafe { AsyncFd::register_with_interest(exit, Interest::READABLE) };
    if let Some(Ok(exit)) = readable_at_exit(parent).map(register)
        && is_alive()
        && exit.readable().await.is_ok()
    {
        return;
    }
    while is_alive() {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
}

#[cfg(target_os = "linux")]
fn readable_at_exit(pid: u32) -> Option<std::os::fd::OwnedFd> {
    // SAFETY: pidfd_open takes no pointers, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = libc::syscall(libc::SYS_pidfd_open, pid as libc::pid_t, 0);
        (fd >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(fd as _))
    }
}

#[cfg(target_os = "macos")]
fn readable_at_exit(pid: u32) -> Option<std::os::fd::OwnedFd> {
    use std::ptr::{null, null_mut};

    let change = libc::kevent {
        ident: pid as usize,
        filter: libc::EVFILT_PROC,
        flags: libc::EV_ADD,
        fflags: libc::NOTE_EXIT,
        data: 0,
        udata: null_mut(),
    };
    // SAFETY: kqueue returns a new descriptor that nothing else owns, and kevent reads one change.
    unsafe {
        let fd = libc::kqueue();
        let queue = (fd >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(fd))?;
        (libc::kevent(fd, &change, 1, null_mut(), 0, null()) == 0).then_some(queue)
    }
}

#[cfg(all(unix, not(any(target_os = "linux", target_os = "macos"))))]
fn readable_at_exit(_: u32) -> Option<std::os::fd::OwnedFd> {
    None
}
