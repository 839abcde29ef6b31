//! Files that only this user may read, and writes that are whole or absent.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Creates a folder and its parents, closed to other users. On Windows the
/// profile's ACL does that.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true);
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(path).map_err(|cause| Error::io("create", path, cause))
}

/// Deletes a folder with all that it holds, if it is there.
pub fn remove_folder(path: &Path) -> Result<()> {
    match std::fs::remove_dir_all(path) {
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
    // Locks are polled, so the usual case is kept to one call.
    options.open(path).or_else(|_| {
        create_private_dir(parent(path))?;
        options.open(path).map_err(|cause| Error::io("open", path, cause))
    })
}

/// Replaces a private file in one step.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    create_private_dir(parent(path))?;
    stage(path, content, &tempfile::Builder::new(), None)
        .and_then(|staged| Ok(staged.persist(path).map(drop)?))
        .map_err(|cause| Error::io("write", path, cause))
}

/// Replaces one of the user's files in one step. It keeps its permissions, and
/// a symbolic link to it stays a link.
pub fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    let written = stage_beside(path, content)
        .and_then(|(staged, target)| Ok(staged.persist(target).map(drop)?));
    written.map_err(|cause| Error::io("write", path, cause))
}

/// As [`write_whole`], but only while the file still holds `expected`, or is still
/// absent if that is `None`. Returns whether it wrote.
pub fn write_unless_changed(path: &Path, content: &[u8], expected: Option<&[u8]>) -> Result<bool> {
    let write = || {
        let (staged, target) = stage_beside(path, content)?;
        let Some(expected) = expected else {
            return match staged.persist_noclobber(target) {
                Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => Ok(false),
                other => Ok(other.map(|_| true)?),
            };
        };
        if !holds(&target, expected)? {
            return Ok(false);
        }
        // Those who lock the file must not build on a version that may be taken back.
        #[cfg(target_os = "linux")]
        let _ = staged.as_file().try_lock();
        if !exchange(staged.path(), &target) {
            return Ok(staged.persist(target).map(|_| true)?);
        }
        // An exchange keeps what it displaced, so a write since the look above is not lost.
        if holds(staged.path(), expected).unwrap_or(false) {
            return Ok(true);
        }
        match holds(&target, content).unwrap_or(true) {
            true => Ok(staged.persist(target).map(|_| false)?),
            // The other writer has already saved again, and that is its latest.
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

/// Swaps two files in one step, where the file system can.
#[cfg(target_os = "linux")]
fn exchange(a: &Path, b: &Path) -> bool {
    let name = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
    let (Ok(a), Ok(b)) = (name(a), name(b)) else { return false };
    let (here, flags) = (libc::AT_FDCWD, libc::RENAME_EXCHANGE);
    // SAFETY: both names end in NUL and outlive the call.
    unsafe { libc::syscall(libc::SYS_renameat2, here, a.as_ptr(), here, b.as_ptr(), flags) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}

/// Fails now if [`write_whole`] would fail later, when the content has been paid for.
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

/// The content, ready to take the place of one of the user's files, and that place.
fn stage_beside(path: &Path, content: &[u8]) -> std::io::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let permissions = target.metadata().ok().map(|found| found.permissions());
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    std::fs::create_dir_all(parent(&target))?;
    Ok((stage(&target, content, &builder, permissions)?, target))
}

fn stage(
    path: &Path,
    content: &[u8],
    builder: &tempfile::Builder,
    permissions: Option<std::fs::Permissions>,
) -> std::io::Result<NamedTempFile> {
    // Stage beside the target: rename is atomic only within one file system.
    let mut staged = builder.tempfile_in(parent(path))?;
    if let Some(permissions) = permissions {
        staged.as_file().set_permissions(permissions)?;
    }
    staged.write_all(content)?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Expands a leading `~` and makes the path absolute.
pub fn absolute(path: &Path) -> PathBuf {
    let expanded = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    };
    std::path::absolute(&expanded).unwrap_or(expanded)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn private_files_and_their_folders_are_closed_to_others() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a/b/token");
        write_private(&path, b"x").unwrap();
        assert_eq!((mode(&path), mode(&dir.path().join("a"))), (0o600, 0o700));
    }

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
