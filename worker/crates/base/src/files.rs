//! Private files, and atomic writes.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use protocol::os::patiently;
use protocol::settings::{expand_home, variable};
use tempfile::NamedTempFile;

use crate::{Error, Result, os};

/// Copying leaves this much disk space free, or a twentieth of the disk if that is less.
const LARGEST_RESERVE: u64 = 256_000_000;

/// Creates a folder and its parents, closed to other users.
pub fn create_private_folder(path: &Path) -> Result<()> {
    protocol::os::create_private_folder(path).map_err(|cause| Error::io("create", path, cause))
}

/// Deletes a folder with all that it holds, if it is there.
pub fn remove_folder(path: &Path) -> Result<()> {
    match patiently(|| std::fs::remove_dir_all(path)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        other => other.map_err(|cause| Error::io("delete", path, cause)),
    }
}

/// Deletes a file, a link or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_file() => {
            std::fs::remove_file(path).map_err(|cause| Error::io("delete", path, cause))
        }
        _ => remove_folder(path),
    }
}

/// Opens a file to read and write, keeping its content. If it is new, it and
/// any missing parents are private.
pub fn open_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Lock files are opened on every poll, so the folder is created only if the first open fails.
    options.open(path).or_else(|_| {
        create_private_folder(parent(path))?;
        options.open(path).map_err(|cause| Error::io("open", path, cause))
    })
}

/// Atomically writes or replaces a file that only this user can read.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    create_private_folder(parent(path))?;
    stage(path, |file| file.write_all(content), &tempfile::Builder::new(), None)
        .and_then(|staged| publish(staged, path))
        .map_err(|cause| Error::io("write", path, cause))
}

/// Atomically replaces one of the user's files. The file keeps its permissions, and a symbolic link
/// to it stays a link.
pub fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    write_whole_with(path, |file| file.write_all(content))
}

/// As [`write_whole`], for content that is too large to hold in memory.
pub fn write_whole_with(
    path: &Path,
    write: impl FnOnce(&mut File) -> std::io::Result<()>,
) -> Result<()> {
    let written = stage_beside(path, write).and_then(|(staged, target)| publish(staged, &target));
    written.map_err(|cause| Error::io("write", path, cause))
}

/// As [`write_whole`], but only while the file still holds `expected`, or is still
/// absent if that is `None`. Returns whether it wrote.
pub fn write_unless_changed(path: &Path, content: &[u8], expected: Option<&[u8]>) -> Result<bool> {
    let write = || {
        let (staged, target) = stage_beside(path, |file| file.write_all(content))?;
        let Some(expected) = expected else {
            return match staged.persist_noclobber(target) {
                Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                other => Ok(other.map(|_| true)?),
            };
        };
        if !holds(&target, expected)? {
            return Ok(false);
        }
        // Lock the new file, so that other writers that take the lock do not build on a version
        // that may be rolled back. Not on Windows, where a lock would block readers.
        if cfg!(unix) {
            let _ = staged.as_file().try_lock();
        }
        if !os::exchange(staged.path(), &target) {
            return publish_if(staged, &target, || holds(&target, expected));
        }
        // The exchange left the old file at the temporary path. If someone wrote to that file after
        // the check above, it is put back.
        if holds(staged.path(), expected).unwrap_or(false) {
            return Ok(true);
        }
        match holds(&target, content).unwrap_or(true) {
            true => publish(staged, &target).map(|()| false),
            // The other writer has saved again since the exchange, so keep that newer file.
            false => Ok(false),
        }
    };
    write().map_err(|cause| Error::io("write", path, cause))
}

fn holds(path: &Path, mut expected: &[u8]) -> std::io::Result<bool> {
    let mut file = match File::open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
        other => other?,
    };
    let mut buffer = vec![0; 128 << 10];
    loop {
        let count = file.read(&mut buffer)?;
        match expected.strip_prefix(&buffer[..count]) {
            Some(rest) if count > 0 => expected = rest,
            rest => return Ok(rest.is_some_and(<[u8]>::is_empty)),
        }
    }
}

/// Renames a temporary file over `target`, even if `target` is open for reading.
pub fn publish(staged: NamedTempFile, target: &Path) -> std::io::Result<()> {
    publish_if(staged, target, || Ok(true)).map(drop)
}

/// Like [`publish`], but checks `is_wanted` before each try, as the process that blocks the rename
/// may be writing the file.
fn publish_if(
    staged: NamedTempFile,
    target: &Path,
    is_wanted: impl Fn() -> std::io::Result<bool>,
) -> std::io::Result<bool> {
    // Not `persist`, which on Windows cannot replace a file that is open.
    let (_open, path) = staged.keep()?;
    let published = patiently(|| match is_wanted()? {
        true => std::fs::rename(&path, target).map(|()| true),
        false => Ok(false),
    });
    if !matches!(published, Ok(true)) {
        let _ = std::fs::remove_file(&path);
    }
    published
}

/// Moves a file or folder that has just been written, which a virus scanner may still have open.
pub fn rename(from: &Path, to: &Path) -> std::io::Result<()> {
    patiently(|| std::fs::rename(from, to))
}

/// Flushes files that are on one drive. On macOS the slow part is emptying the drive's cache, so
/// that is done once, with the last file.
pub fn flush_all(files: impl Iterator<Item = std::io::Result<File>>) -> std::io::Result<()> {
    let mut last = None;
    for file in files {
        last.replace(file?).as_ref().map_or(Ok(()), os::send_to_drive)?;
    }
    last.as_ref().map_or(Ok(()), os::flush)
}

/// The free disk space at a path, which need not exist yet.
pub fn free_bytes(path: &Path) -> Option<u64> {
    Some(disk_space(path)?.free)
}

/// How many bytes we may copy to a path: the free space, less a reserve that is left for our own
/// records and for other programs. `None` if the file system does not say.
pub fn room_to_copy(path: &Path) -> Option<u64> {
    let space = disk_space(path)?;
    Some(space.free.saturating_sub(LARGEST_RESERVE.min(space.total / 20)))
}

/// Returns a disk-full error if `bytes` is more than [`room_to_copy`] allows at `path`.
pub fn check_room(path: &Path, bytes: u64) -> Result<()> {
    match room_to_copy(path) {
        Some(room) if room < bytes => {
            let why = format!("its disk is nearly full: {bytes} bytes are needed, and {room} fit");
            Err(Error::io("write", path, std::io::Error::new(ErrorKind::StorageFull, why)))
        }
        _ => Ok(()),
    }
}

fn disk_space(path: &Path) -> Option<os::DiskSpace> {
    os::disk_space(absolute(path).ancestors().find(|folder| folder.is_dir())?)
}

/// Checks that [`write_whole`] could write here, before paid compute produces the content.
pub fn check_writable(path: &Path) -> Result<()> {
    let absolute = absolute(path);
    let folder = absolute.ancestors().skip(1).find(|folder| folder.exists());
    let staged = match folder {
        _ if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Some(folder) => tempfile::tempfile_in(folder).map(drop),
        None => Err(ErrorKind::NotFound.into()),
    };
    staged.map_err(|cause| Error::io("write", path, cause))
}

/// Writes the content to a temporary file beside the target. Returns that file and the target's
/// real path.
fn stage_beside(
    path: &Path,
    write: impl FnOnce(&mut File) -> std::io::Result<()>,
) -> std::io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let permissions = target.metadata().ok().map(|found| found.permissions());
    let mut builder = tempfile::Builder::new();
    if let Some(usual) = os::usual_permissions() {
        builder.permissions(usual);
    }
    std::fs::create_dir_all(parent(&target))?;
    Ok((stage(&target, write, &builder, permissions)?, target))
}

fn stage(
    path: &Path,
    write: impl FnOnce(&mut File) -> std::io::Result<()>,
    builder: &tempfile::Builder,
    permissions: Option<std::fs::Permissions>,
) -> std::io::Result<NamedTempFile> {
    // Stage beside the target: rename is atomic only within one file system.
    let mut staged = builder.tempfile_in(parent(path))?;
    if let Some(permissions) = permissions {
        staged.as_file().set_permissions(permissions)?;
    }
    write(staged.as_file_mut())?;
    os::flush(staged.as_file())?;
    Ok(staged)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Expands a leading `~` and makes the path absolute.
pub fn absolute(path: &Path) -> PathBuf {
    let expanded = expand_home(path).unwrap_or_else(|| path.to_owned());
    std::path::absolute(&expanded).unwrap_or(expanded)
}

/// Reads an absolute path from another program's environment variable. `None` if the variable is
/// unset or empty.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    variable(name).map(|value| absolute(Path::new(&value)))
}

#[cfg(test)]
mod tests {
    #[cfg(unix)]
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[cfg(unix)]
    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[cfg(unix)]
    #[test]
    fn private_files_and_their_folders_are_closed_to_others() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a/b/token");
        write_private(&path, b"x").unwrap();
        assert_eq!((mode(&path), mode(&dir.path().join("a"))), (0o600, 0o700));
    }

    #[cfg(unix)]
    #[test]
    fn a_replaced_file_keeps_its_mode_and_its_links() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        std::fs::write(&file, "old").unwrap();
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
        symlink(&file, &link).unwrap();
        write_whole(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!((std::fs::read(&file).unwrap(), mode(&file)), (b"new".to_vec(), 0o640));
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_private_file_is_replaced_under_its_reader() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a/b/token");
        write_private(&path, b"old").unwrap();
        let reader = File::open(&path).unwrap();
        write_private(&path, b"new").unwrap();
        assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert!(free_bytes(&path.join("not/yet")).is_some_and(|free| free > 0));
    }

    #[test]
    fn a_stage_that_is_not_published_is_not_left_behind() {
        let dir = tempfile::tempdir().unwrap();
        let (stage, target) = (|| NamedTempFile::new_in(&dir).unwrap(), dir.path().join("folder"));
        std::fs::create_dir(&target).unwrap();
        assert!(publish(stage(), &target).is_err());
        assert!(!publish_if(stage(), &dir.path().join("file"), || Ok(false)).unwrap());
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_file_that_is_not_as_expected_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let write = |new: &str, old: Option<&str>| {
            write_unless_changed(&path, new.as_bytes(), old.map(str::as_bytes)).unwrap()
        };
        assert!(!write("a", Some("")) && !path.exists());
        assert!(write("one", None));
        for old in [None, Some(""), Some("on"), Some("one!"), Some("eno")] {
            assert!(!write("lost", old), "{old:?}");
        }
        assert!(write("two", Some("one")));
        assert_eq!(std::fs::read(&path).unwrap(), b"two");
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
