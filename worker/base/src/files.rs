//! Files that only this user may read, and writes that are whole or absent.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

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
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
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
    create_private_dir(parent(path))?;
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path).map_err(|cause| Error::io("open", path, cause))
}

/// Replaces a private file in one step.
pub fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    create_private_dir(parent(path))?;
    replace(path, content, &tempfile::Builder::new(), None)
        .map_err(|cause| Error::io("write", path, cause))
}

/// Replaces one of the user's files in one step. It keeps its permissions, and
/// a symbolic link to it stays a link.
pub fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let permissions = target.metadata().ok().map(|found| found.permissions());
    let mut stage = tempfile::Builder::new();
    #[cfg(unix)]
    stage.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    std::fs::create_dir_all(parent(&target))
        .and_then(|()| replace(&target, content, &stage, permissions))
        .map_err(|cause| Error::io("write", path, cause))
}

/// Fails now if [`write_whole`] would fail later, when the content has been paid for.
pub fn check_writable(path: &Path) -> Result<()> {
    let absolute = absolute(path);
    let folder = absolute.ancestors().skip(1).find(|folder| folder.exists());
    let staged = match folder {
        _ if path.is_dir() => Err(std::io::ErrorKind::IsADirectory.into()),
        Some(folder) => tempfile::tempfile_in(folder).map(drop),
        None => Err(std::io::ErrorKind::NotFound.into()),
    };
    staged.map_err(|cause| Error::io("write", path, cause))
}

fn replace(
    path: &Path,
    content: &[u8],
    stage: &tempfile::Builder,
    permissions: Option<std::fs::Permissions>,
) -> std::io::Result<()> {
    // Stage beside the target: rename is atomic only within one file system.
    let mut staged = stage.tempfile_in(parent(path))?;
    staged.write_all(content)?;
    if let Some(permissions) = permissions {
        staged.as_file().set_permissions(permissions)?;
    }
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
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
}
