//! What differs between operating systems.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// File metadata that changes whenever the file does, within the resolution of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: Duration,
    /// The inode's change time. Unlike `modified`, no program can set it back.
    pub changed: Duration,
}

pub fn stamp(metadata: &Metadata) -> Stamp {
    let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
    let modified = modified.unwrap_or_default();
    #[cfg(unix)]
    let (inode, changed) =
        (metadata.ino(), Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32));
    #[cfg(not(unix))]
    let (inode, changed) = (0, modified);
    Stamp { inode, size: metadata.len(), modified, changed }
}

/// The modification time in nanoseconds since 1970, which covers the years 1678 to 2262.
pub fn modified(metadata: &Metadata) -> i64 {
    let nanoseconds = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    match metadata.modified().unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH) {
        Ok(since) => nanoseconds(since),
        Err(before) => -nanoseconds(before.duration()),
    }
}

/// Sets the modification time. Errors are ignored, as some file systems refuse to set it.
pub fn set_modified(file: &File, nanoseconds: i64) {
    let span = Duration::from_nanos(nanoseconds.unsigned_abs());
    let _ = file.set_modified(if nanoseconds < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span });
}

/// Like [`std::fs::copy`], and keeps the modification time, as Windows does by itself.
pub fn copy(from: &Path, to: &Path) -> io::Result<u64> {
    let size = std::fs::copy(from, to)?;
    if let (Ok(original), Ok(copy)) = (from.metadata(), open_to_read(to)) {
        set_modified(&copy, modified(&original));
    }
    Ok(size)
}

/// Whether symbolic links are created here. On Windows that needs a privilege, and knowing whether
/// the target is a folder.
pub const MAKES_LINKS: bool = cfg!(unix);

#[cfg(unix)]
pub fn make_link(target: &str, path: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path).map_err(|cause| match cause.raw_os_error() {
        // FAT and some network file systems return these errors, as they have no links.
        Some(libc::EPERM | libc::EOPNOTSUPP) => io::ErrorKind::Unsupported.into(),
        _ => cause,
    })
}

#[cfg(not(unix))]
pub fn make_link(_target: &str, _path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(unix)]
pub fn is_executable(metadata: &Metadata) -> Option<bool> {
    Some(metadata.mode() & 0o100 != 0)
}

#[cfg(not(unix))]
pub fn is_executable(_metadata: &Metadata) -> Option<bool> {
    None
}

/// The file's permissions, with the executable bit set for whoever may read it, cleared, or (for
/// `None`) unchanged.
#[cfg(unix)]
pub fn permissions(metadata: &Metadata, executable: Option<bool>) -> Permissions {
    let mode = metadata.mode() & 0o777;
    Permissions::from_mode(match executable {
        Some(true) => mode | (mode & 0o444) >> 2,
        Some(false) => mode & !0o111,
        None => mode,
    })
}

#[cfg(not(unix))]
pub fn permissions(metadata: &Metadata, _executable: Option<bool>) -> Permissions {
    metadata.permissions()
}

/// Opens a file. If a link or a named pipe has replaced it, this neither follows nor blocks.
pub fn open(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    // Check by hand on Windows, whose no-follow flag would stop OneDrive from fetching the content.
    if cfg!(windows) && path.is_symlink() {
        return Err(io::Error::other("it is a link"));
    }
    options.open(path)
}

pub fn open_to_read(path: &Path) -> io::Result<File> {
    open(File::options().read(true), path)
}

/// Flushes files to disk. For many files it is quicker to flush their whole file system.
pub fn flush(paths: &[std::path::PathBuf]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if paths.len() > 64 {
        let file = File::open(&paths[0])?;
        // SAFETY: the descriptor is open for the whole call.
        return match unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(&file)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
    }
    // Windows flushes only what is open for writing, which a read-only file cannot be.
    let is_read_only = |path: &Path| path.metadata().is_ok_and(|it| it.permissions().readonly());
    let paths = paths.iter().filter(|path| !(cfg!(windows) && is_read_only(path)));
    base::files::flush_all(
        paths.map(|path| open(File::options().read(true).write(cfg!(windows)), path)),
    )
}
