//! The system calls for Windows.

use std::fs::{File, Permissions};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_BREAKAWAY_OK, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW,
};

use super::DiskSpace;

/// Detaches the child. The MCP client may have put us in a job object that is killed when the
/// client exits, so the child breaks away from the job if that is allowed. Asking to break away
/// when it is forbidden would stop the child from starting.
pub fn detach(command: &mut Command) {
    let may_leave = job_limits() & JOB_OBJECT_LIMIT_BREAKAWAY_OK != 0;
    let leave = if may_leave { CREATE_BREAKAWAY_FROM_JOB } else { 0 };
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW | leave);
}

pub fn detached_can_outlive_client() -> bool {
    let exits = JOB_OBJECT_LIMIT_BREAKAWAY_OK | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    job_limits() & (JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | exits)
        != JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
}

/// The limit flags of this process's job object, or 0 if it is not in one.
fn job_limits() -> u32 {
    let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&job) as u32);
    // SAFETY: the pointer is to a local of the stated size, which stays zeroed if the call fails.
    unsafe {
        QueryInformationJobObject(null_mut(), class, (&raw mut job).cast(), size, null_mut())
    };
    job.BasicLimitInformation.LimitFlags
}

/// Does nothing, as a Windows console has no key that suspends a process.
pub fn suspend() {}

/// Returns `None`: Windows has no signal that stops a process, so lock holders are neither tracked
/// nor killed.
pub fn open_holders_file(_: &Path) -> Option<File> {
    None
}

pub fn lock_own_byte(_: &File, _: bool) -> bool {
    false
}

pub fn byte_lockers(_: &File) -> Vec<u32> {
    Vec::new()
}

pub fn context_switches_if_stopped(_: u32) -> Option<u64> {
    None
}

pub fn kill(_: u32) -> bool {
    false
}

pub fn exchange(_: &Path, _: &Path) -> bool {
    false
}

pub fn flush(file: &File) -> io::Result<()> {
    file.sync_all()
}

pub fn send_to_drive(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Returns `None`, as a new file inherits its folder's permissions.
pub fn usual_permissions() -> Option<Permissions> {
    None
}

pub fn disk_space(folder: &Path) -> Option<DiskSpace> {
    // Windows requires the path of a network share to end in a backslash.
    let name: Vec<u16> = folder.join("").as_os_str().encode_wide().chain([0]).collect();
    let (mut free, mut total) = (0, 0);
    // SAFETY: the name ends in NUL, and the figure that we do not want may be null.
    (unsafe { GetDiskFreeSpaceExW(name.as_ptr(), &mut free, &mut total, null_mut()) } != 0)
        .then_some(DiskSpace { free, total })
}
