//! Changes a local destination. Each change first checks that the place holds
//! what the plan saw, and none passes through a link.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::hashes::Hashes;
use crate::manifest::{Digest, Reason, ancestors};
use crate::os;
use crate::plan::Send;

pub struct Destination<'a> {
    pub root: &'a Path,
    pub hashes: &'a mut Hashes,
}

impl From<io::Error> for Reason {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => Self::DestinationChanged,
            ErrorKind::InvalidFilename | ErrorKind::InvalidInput => Self::UnfitName,
            _ => Self::Unwritable,
        }
    }
}

impl Destination<'_> {
    /// Also removes the folders that this leaves empty.
    pub fn remove(&mut self, path: &str, digest: Digest) -> Result<(), Reason> {
        let target = self.reach(path)?;
        if self.expect(&target, Some(digest))?.is_some() {
            fs::remove_file(target)?;
        }
        let mut above: Vec<&str> = ancestors(path).collect();
        while above.pop().is_some_and(|folder| fs::remove_dir(self.root.join(folder)).is_ok()) {}
        Ok(())
    }

    pub fn rename(&mut self, part: &Path, send: &Send) -> Result<(), Reason> {
        let target = self.reach(&send.file.path)?;
        if send.replaces.is_none() && target.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            remove_empty(&target)?;
        }
        match self.replace(part, &target, send)? {
            // Another file system is mounted inside the folder.
            Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
                let mut beside = tempfile::Builder::new();
                let folder = target.parent().unwrap_or(self.root);
                let copy = beside.prefix(".colab-mcp-part-").tempfile_in(folder)?.into_temp_path();
                fs::copy(part, &copy)?;
                Ok(self.replace(&copy, &target, send)??)
            }
            renamed => Ok(renamed?),
        }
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

    /// The inner result is that of the rename itself.
    fn replace(
        &mut self,
        part: &Path,
        target: &Path,
        send: &Send,
    ) -> Result<io::Result<()>, Reason> {
        if let Some(old) = self.expect(target, send.replaces.map(|old| old.digest))? {
            fs::set_permissions(part, os::permissions(&old, send.executable))?;
            return Ok(fs::rename(part, target));
        }
        if send.executable == Some(true) {
            fs::set_permissions(part, os::permissions(&part.metadata()?, send.executable))?;
        }
        let mut part = TempPath::try_from_path(part)?;
        part.disable_cleanup(true);
        Ok(part.persist_noclobber(target).map_err(|failed| failed.error))
    }

    /// Makes the folders above a path, and refuses to pass through anything else.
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

    /// The file that is there, which must have this hash. A place may always be empty.
    fn expect(
        &mut self,
        target: &Path,
        digest: Option<Digest>,
    ) -> Result<Option<Metadata>, Reason> {
        let found = match target.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let is_expected = found.is_file()
            && digest.is_some()
            && self.hashes.version(target, &found)?.map(|it| it.digest) == digest
            // Hashing takes time, in which an editor may have put a new file in its place.
            && os::stamp(&target.symlink_metadata()?) == os::stamp(&found);
        if is_expected { Ok(Some(found)) } else { Err(Reason::DestinationChanged) }
    }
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
