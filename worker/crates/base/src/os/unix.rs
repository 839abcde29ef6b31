//! The system calls for Linux and macOS.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::DiskSpace;

pub fn detach(command: &mut Command) {
    // SAFETY: setsid is async-signal-safe, and the closure touches nothing else.
    unsafe {
        command.pre_exec(|| match libc::setsid() {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
}

pub fn detached_can_outlive_client() -> bool {
    true
}

/// Suspends this process with SIGTSTP's default action. Unlike SIGSTOP, the system ignores it if no
/// shell is left to continue the process.
pub fn suspend() {
    // SAFETY: all zeros is the default action, and the pointers are to locals.
    unsafe {
        let (default, mut ours): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &default, &mut ours);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &ours, std::ptr::null_mut());
    }
}

/// Atomically swaps two files. Returns false if that fails, or the file system cannot do it.
pub fn exchange(a: &Path, b: &Path) -> bool {
    let name = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let (Ok(a), Ok(b)) = (name(a), name(b)) else { return false };
    swap(&a, &b)
}

#[cfg(target_os = "linux")]
fn swap(a: &CString, b: &CString) -> bool {
    let (here, flags) = (libc::AT_FDCWD, libc::RENAME_EXCHANGE);
    // SAFETY: both names end in NUL and outlive the call.
    unsafe { libc::syscall(libc::SYS_renameat2, here, a.as_ptr(), here, b.as_ptr(), flags) == 0 }
}

#[cfg(target_os = "macos")]
fn swap(a: &CString, b: &CString) -> bool {
    // SAFETY: both names end in NUL and outlive the call.
    unsafe { libc::renamex_np(a.as_ptr(), b.as_ptr(), libc::RENAME_SWAP) == 0 }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn swap(_: &CString, _: &CString) -> bool {
    false
}

/// Flushes a file. On macOS `sync_all` also empties the drive's cache, which a network share
/// refuses, so this falls back to `fsync`.
pub fn flush(file: &File) -> io::Result<()> {
    match file.sync_all() {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOTSUP | libc::ENOTTY)) => {
            send_to_drive(file)
        }
        other => other,
    }
}

pub fn send_to_drive(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open for the whole call.
    match unsafe { libc::fsync(file.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The permissions of an ordinary new file before the umask. Temporary files default to private.
pub fn usual_permissions() -> Option<Permissions> {
    Some(Permissions::from_mode(0o666))
}

pub fn disk_space(folder: &Path) -> Option<DiskSpace> {
    let name = CString::new(folder.as_os_str().as_encoded_bytes()).ok()?;
    // SAFETY: `statvfs` is plain data, and both pointers are valid for the call.
    let found = unsafe {
        let mut found: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(name.as_ptr(), &mut found) == 0).then_some(found)
    };
    // Some network file systems report no size at all.
    let found = found.filter(|found| found.f_blocks > 0)?;
    let bytes = |blocks| u64::try_from(u128::from(blocks) * u128::from(found.f_frsize)).ok();
    Some(DiskSpace { free: bytes(found.f_bavail)?, total: bytes(found.f_blocks)? })
}
