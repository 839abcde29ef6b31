//! Applies a transfer's changes to a local destination. Each change first checks that the path
//! still holds what the plan saw, and no change follows a link.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::hashes::Hashes;
use crate::manifest::{Digest, Reason, ancestors};
use crate::plan::Send;
use crate::{os, scan};

const BESIDE: &str = ".colab-mcp-part-";

pub struct Destination<'a> {
    pub root: &'a Path,
    pub hashes: &'a mut Hashes,
}

impl From<io::Error> for Reason {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => Self::DestinationChanged,
            ErrorKind::InvalidFilename | ErrorKind::InvalidInput => Self::UnfitName,
            ErrorKind::Unsupported => Self::LinksUnsupported,
            _ => Self::Unwritable,
        }
    }
}

impl Destination<'_> {
    /// Removes a path if it still has this hash, and any folders that this leaves empty.
    pub fn remove(&mut self, path: &str, digest: Digest) -> Result<(), Reason> {
        let target = self.reach(path)?;
        if path.ends_with('/') {
            fs::remove_dir(target)?;
        } else if self.expect(path, Some(digest))?.is_some() {
            fs::remove_file(target)?;
        }
        remove_emptied(self.root, path.trim_end_matches('/'));
        Ok(())
    }

    /// Moves the staged file `part` into place. For a link or an empty folder, which has no staged
    /// file, it creates the entry instead.
    pub fn rename(&mut self, part: &Path, send: &Send) -> Result<(), Reason> {
        let target = self.reach(&send.file.path)?;
        if send.file.is_folder() {
            return Ok(());
        }
        if send.replaces.is_none() && target.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            remove_empty(&target)?;
        }
        if let Some(link) = &send.file.link {
            return self.link(link, &target, send);
        }
        match self.replace(part, &target, send)? {
            // Another file system is mounted inside the folder.
            Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
                let mut beside = tempfile::Builder::new();
                let folder = target.parent().unwrap_or(self.root);
                let copy = beside.prefix(BESIDE).tempfile_in(folder)?.into_temp_path();
                os::copy(part, &copy)?;
                self.replace(&copy, &target, send)??;
            }
            renamed => renamed?,
        }
        self.hashes.forget(&target);
        Ok(())
    }

    /// Creates or replaces a symbolic link. It is made directly in its final folder, since its
    /// relative target could lead outside the destination from the staging folder.
    fn link(&mut self, link: &str, target: &Path, send: &Send) -> Result<(), Reason> {
        if self.expect(&send.file.path, send.replaces.map(|old| old.digest))?.is_none() {
            return Ok(os::make_link(link, target)?);
        }
        let folder = target.parent().unwrap_or(self.root);
        let make = |path: &Path| os::make_link(link, path);
        let beside = tempfile::Builder::new().prefix(BESIDE).make_in(folder, make)?;
        Ok(beside.persist(target).map_err(|failed| failed.error)?)
    }

    pub fn set_mode(&mut self, path: &str, executable: bool) -> Result<(), Reason> {
        let target = self.reach(path)?;
        match target.symlink_metadata()? {
            old if old.is_file() => {
                Ok(fs::set_permissions(target, os::permissions(&old, Some(executable)))?)
            }
            _ => Err(Reason::DestinationChanged),
        }
    }

    /// Renames `part` to `target`, if the target still holds what the plan saw. The inner result is
    /// that of the rename itself.
    fn replace(
        &mut self,
        part: &Path,
        target: &Path,
        send: &Send,
    ) -> Result<io::Result<()>, Reason> {
        if let Some(old) = self.expect(&send.file.path, send.replaces.map(|old| old.digest))? {
            // Keep the old file's permissions, unless it is a link, whose permissions allow
            // everything.
            let model = if old.is_file() { old } else { part.metadata()? };
            fs::set_permissions(part, os::permissions(&model, send.executable))?;
            return Ok(fs::rename(part, target));
        }
        if send.executable == Some(true) {
            fs::set_permissions(part, os::permissions(&part.metadata()?, send.executable))?;
        }
        let mut part = TempPath::try_from_path(part)?;
        part.disable_cleanup(true);
        Ok(part.persist_noclobber(target).map_err(|failed| failed.error))
    }

    /// Creates the folders above `path`, and returns its full path. Fails if a file or link is in
    /// the way.
    fn reach(&self, path: &str) -> Result<PathBuf, Reason> {
        for folder in ancestors(path).map(|folder| self.root.join(folder)) {
            match folder.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(Reason::DestinationChanged),
                Err(_) => fs::create_dir(folder)?,
            }
        }
        Ok(self.root.join(path))
    }

    /// The metadata of the file or link at `path`, which must have this hash. A missing file is
    /// always accepted.
    fn expect(&mut self, path: &str, digest: Option<Digest>) -> Result<Option<Metadata>, Reason> {
        let target = self.root.join(path);
        let found = match target.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let is_expected = digest.is_some()
            && scan::identify(self.root, path, &found, self.hashes)?.digest() == digest
            // Hashing takes time, in which an editor may have put a new file in its place.
            && os::stamp(&target.symlink_metadata()?) == os::stamp(&found);
        if is_expected { Ok(Some(found)) } else { Err(Reason::DestinationChanged) }
    }
}

/// Removes the folders above a deleted path, innermost first, until one is not empty.
pub fn remove_emptied(root: &Path, path: &str) {
    let mut above: Vec<&str> = ancestors(path).collect();
    while above.pop().is_some_and(|folder| fs::remove_dir(root.join(folder)).is_ok()) {}
}

/// Removes a tree of folders, and fails if there is a file in it.
pub fn remove_empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
