//! Linux and macOS.

use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::Listener;
use protocol::link;
use tempfile::TempDir;
use tokio::process::Command;

/// A socket in a private folder, since not every system honours a mode on the socket itself.
pub struct Address {
    pub name: String,
    _folder: TempDir,
}

impl Address {
    pub fn listen() -> io::Result<(Self, Listener)> {
        // A socket's path may be only about 100 bytes, which the temporary folder can exceed.
        Self::listen_in(&std::env::temp_dir())
            .or_else(|_| Self::listen_in("/tmp".as_ref()))
            // A full disk has no room for a new folder, so fall back on `/dev/shm`, in memory.
            .or_else(|cause| Self::listen_in("/dev/shm".as_ref()).map_err(|_| cause))
    }

    fn listen_in(parent: &Path) -> io::Result<(Self, Listener)> {
        let mut builder = tempfile::Builder::new();
        builder.permissions(PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("colab-mcp-").rand_bytes(12).tempdir_in(parent)?;
        let path = folder.path().join("socket").into_os_string();
        let name = path.into_string().map_err(|_| io::Error::other("the path is not UTF-8"))?;
        let listener = ListenerOptions::new().name(link::name(&name)?).create_tokio()?;
        Ok((Self { name, _folder: folder }, listener))
    }
}

pub fn lead_group(command: &mut Command) {
    command.process_group(0);
    // Signal the child if the supervisor is killed. SIGTERM lets a worker hand its background tasks
    // to a detached process. On other systems a worker notices that its socket has closed.
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe, and the closure touches no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
            Ok(())
        });
    }
}

pub fn kill_group(leader: u32) {
    // SAFETY: a plain system call, on a group that `lead_group` made.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

/// The exit code, or -N for signal N.
pub fn return_code(status: ExitStatus) -> Option<i32> {
    status.signal().map(|signal| -signal).or(status.code())
}

/// When a file was last written, renamed or had its times set: the later of its mtime and ctime.
pub fn changed_at(file: &fs::Metadata) -> io::Result<SystemTime> {
    let since = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    Ok(file.modified()?.max(SystemTime::UNIX_EPOCH + since))
}

/// Sets a file's times to now, by its file system's clock, which on a network may not be ours.
pub fn touch(path: &Path) -> io::Result<()> {
    let file = fs::File::open(path)?;
    // SAFETY: the descriptor is open, and a null pointer asks for the present time.
    match unsafe { libc::futimens(file.as_raw_fd(), std::ptr::null()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Replaces this process with `command`. Returns only on failure.
pub fn exec(command: &mut std::process::Command) -> io::Error {
    command.exec()
}

/// Resolves, with the reason, when this process should end without waiting for anything.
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
            // A parent with pid 1 is a container's init, which we cannot outlive: no need to watch.
            () = death_of(parent), if parent > 1 => "the parent process ended",
        }
    })
}

/// Waits for the parent to exit. `PR_SET_PDEATHSIG` would not do, because it also fires when the
/// client's thread that started us ends.
async fn death_of(parent: u32) {
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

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
        tokio::time::sleep(Duration::from_secs(2)).await;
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

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn readable_at_exit(_: u32) -> Option<std::os::fd::OwnedFd> {
    None
}
