//! A folder of worker binaries that several supervisors share.
//!
//! Each binary has its own subfolder. A supervisor holds a shared lock on a binary for as long as
//! it may start it. Adding and pruning lock the whole folder, so neither sees the other half done.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use protocol::os::create_private_folder;
use sha2::{Digest, Sha256};

use super::worker_file_name;
use crate::os;

const LOCK: &str = "lock";

#[derive(Clone)]
pub struct BuildCache {
    folder: PathBuf,
}

/// A worker binary that will not be pruned from the cache while this value exists.
pub struct Binary {
    pub path: PathBuf,
    _lock: Option<File>,
}

impl Binary {
    pub fn in_place(path: PathBuf) -> Self {
        Self { path, _lock: None }
    }
}

impl BuildCache {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Copies `source` into the cache, under its SHA-256. The copy keeps the modification time.
    pub fn copy(&self, source: &Path) -> io::Result<Binary> {
        // Hash and copy through one descriptor, in case another cargo replaces the file in between.
        let mut source = File::open(source)?;
        self.add(&sha256(&mut source)?, |path| copy(&mut source, path))
    }

    /// Hard-links `source` into this folder, which must be on the same file system, without reading
    /// it. On Windows it copies instead, as running the link would lock the original too.
    pub fn link(&self, source: &Path) -> io::Result<Binary> {
        let file = fs::metadata(source)?;
        let built = file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let name = format!("{}-{}", built.as_nanos(), file.len());
        self.add(&name, |path| match os::RUNNING_PINS_THE_FILE {
            true => copy(&mut File::open(source)?, path),
            false => fs::hard_link(source, path),
        })
    }

    /// Removes every cached binary that no supervisor has locked and no process is running.
    pub fn prune(&self) -> io::Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let _cache = self.lock()?;
        for entry in fs::read_dir(&self.folder)? {
            let folder = entry?.path();
            if folder.is_dir() && !is_in_use(&folder.join(worker_file_name())) {
                fs::remove_dir_all(folder)?;
            }
        }
        Ok(())
    }

    fn add(&self, name: &str, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<Binary> {
        let _cache = self.lock()?;
        let path = self.folder.join(name).join(worker_file_name());
        if !path.exists() {
            create_private_folder(&self.folder.join(name))?;
            create(&path)?;
        }
        let lock = File::open(&path)?;
        lock.lock_shared()?;
        Ok(Binary { path, _lock: Some(lock) })
    }

    fn lock(&self) -> io::Result<File> {
        create_private_folder(&self.folder)?;
        let lock =
            File::options().read(true).append(true).create(true).open(self.folder.join(LOCK))?;
        lock.lock()?;
        Ok(lock)
    }
}

fn is_in_use(binary: &Path) -> bool {
    let Ok(file) = File::open(binary) else { return false };
    // On Linux and Windows a running program, such as a detached `keepalive`, cannot be opened for
    // writing. On macOS it can, so there the program locks its own binary.
    file.try_lock().is_err() || OpenOptions::new().write(true).open(binary).is_err()
}

fn copy(source: &mut File, path: &Path) -> io::Result<()> {
    let staged = path.with_extension("part");
    let mut copy = File::create(&staged)?;
    source.rewind()?;
    io::copy(source, &mut copy)?;
    let original = source.metadata()?;
    copy.set_permissions(original.permissions())?;
    copy.set_modified(original.modified()?)?;
    drop(copy);
    protocol::os::patiently(|| fs::rename(&staged, path))
}

fn sha256(file: &mut File) -> io::Result<String> {
    let mut hash = Sha256::new();
    let mut buffer = vec![0; 256 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&buffer[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_stays_until_every_holder_has_let_go() {
        let folder = tempfile::tempdir().unwrap();
        let (source, cache) =
            (folder.path().join("built"), BuildCache::at(folder.path().join("cache")));
        fs::write(&source, "abc").unwrap();
        let (ours, theirs) = (cache.copy(&source).unwrap(), cache.copy(&source).unwrap());
        let path = ours.path.clone();
        let sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert!(path.parent().unwrap().ends_with(sha256_of_abc));
        assert_eq!(path, theirs.path);

        drop(ours);
        cache.prune().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"abc");
        drop(theirs);
        cache.prune().unwrap();
        assert!(!path.parent().unwrap().exists());
    }
}
