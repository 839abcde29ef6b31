//! Finds the processes that hold our locks, and whether they are stopped, on Linux and macOS.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Above any pid.
const PID_LIMIT: libc::off_t = 1 << 30;

/// Opens the file in which lock holders register. Its folder is not created, so a command that
/// stores nothing leaves no trace.
pub fn open_holders_file(path: &Path) -> Option<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).ok()
}

/// Locks or unlocks the byte whose offset is our pid, and returns whether that worked.
pub fn lock_own_byte(file: &File, is_locked: bool) -> bool {
    let kind = if is_locked { libc::F_RDLCK } else { libc::F_UNLCK };
    let lock = byte_range(kind as _, std::process::id() as _, 1);
    // SAFETY: the descriptor is open, and this command reads one `flock`.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const lock) == 0 }
}

/// The pids of the other processes that have locked the byte at their own pid's offset.
pub fn byte_lockers(file: &File) -> Vec<u32> {
    let mut pids = Vec::new();
    // `F_GETLK` reports one lock per range, so the ranges on either side of it are queried next.
    let mut ranges = vec![(1, PID_LIMIT)];
    while let Some((start, end)) = ranges.pop() {
        if start >= end {
            continue;
        }
        let mut lock = byte_range(libc::F_WRLCK as _, start, end - start);
        // SAFETY: the descriptor is open, and this command reads and writes one `flock`.
        let asked = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &raw mut lock) };
        let is_unlocked = i64::from(lock.l_type) == i64::from(libc::F_UNLCK);
        // Our locks cover exactly one byte, so a lock of any other length is another program's.
        if asked != 0 || is_unlocked || lock.l_len != 1 {
            continue;
        }
        // The pid and the offset differ for a process in another container, which must be skipped.
        if libc::off_t::from(lock.l_pid) == lock.l_start {
            pids.push(lock.l_pid as u32);
        }
        ranges.extend([(start, lock.l_start), (lock.l_start + 1, end)]);
    }
    pids
}

fn byte_range(kind: libc::c_short, start: libc::off_t, length: libc::off_t) -> libc::flock {
    // SAFETY: `flock` is plain data, whose fields differ between systems.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (start, length);
    lock
}

/// The process's context switch count, which grows whenever it runs. `None` unless a signal or a
/// debugger has stopped the process.
#[cfg(not(target_os = "macos"))]
pub fn context_switches_if_stopped(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    if !field("State:")?.starts_with(['T', 't']) {
        return None;
    }
    field("voluntary_ctxt_switches:")?.parse().ok()
}

/// The process's context switch count, which grows whenever it runs. `None` unless a signal or a
/// debugger has stopped the process.
#[cfg(target_os = "macos")]
pub fn context_switches_if_stopped(pid: u32) -> Option<u64> {
    let size = size_of::<libc::proc_taskallinfo>() as libc::c_int;
    // SAFETY: the record is plain data, and the pointer is to a local of the stated size.
    let (written, found) = unsafe {
        let mut found: libc::proc_taskallinfo = std::mem::zeroed();
        let record = (&raw mut found).cast();
        (libc::proc_pidinfo(pid as _, libc::PROC_PIDTASKALLINFO, 0, record, size), found)
    };
    let is_stopped = written == size && found.pbsd.pbi_status == libc::SSTOP;
    is_stopped.then_some(found.ptinfo.pti_csw as u64)
}

pub fn kill(pid: u32) -> bool {
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(pid as libc::pid_t, libc::SIGKILL) == 0 }
}
