//! The system calls behind [`files`](crate::files), [`frozen`](crate::frozen) and
//! [`process`](crate::process).

#[cfg(unix)]
mod holders;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

#[cfg(unix)]
pub(crate) use self::holders::*;
pub(crate) use self::system::*;

/// A disk's free and total bytes. `free` counts only what this user may use.
pub(crate) struct DiskSpace {
    pub free: u64,
    pub total: u64,
}
