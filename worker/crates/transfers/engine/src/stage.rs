//! Assembles pulled files in a staging folder, and verifies their hashes.
//!
//! A staged file (a *part*) is written from start to end, so its length is where an interrupted
//! transfer resumes. Its name is derived from the file's path and hash.

use std::fs;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use base::{Code, Error, Result};
use sha2::{Digest as _, Sha256};

use crate::delta::Step;
use crate::frames::{Item, Piece};
use crate::manifest::{Digest, File};
use crate::{hashes, os};

pub struct Stage {
    pub folder: PathBuf,
    /// The staged file that the last `write` left unfinished, and its hash so far.
    open: Option<(fs::File, Sha256)>,
    buffer: Vec<u8>,
}

impl Stage {
    pub fn new(folder: PathBuf) -> Result<Self> {
        if folder.is_symlink() {
            return Err(Error::io("use", &folder, io::Error::other("it is a symbolic link")));
        }
        Ok(Self { folder, open: None, buffer: vec![0; 256 << 10] })
    }

    pub fn part(&self, file: &File) -> PathBuf {
        self.folder.join(format!("{}{}", Digest::short(&[&file.path]), file.version.digest))
    }

    /// Sets how many bytes of each item earlier attempts staged, and deletes all other staged
    /// files.
    pub fn resume(&self, items: &mut [Item]) -> Result<()> {
        let Ok(entries) = fs::read_dir(&self.folder) else { return Ok(()) };
        let mut spare: std::collections::HashSet<_> =
            entries.flatten().map(|it| it.path()).collect();
        for item in items {
            let part = self.part(item.send.file);
            let length = part.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
            if let Some(length) = length.filter(|length| *length <= item.send.file.version.size) {
                item.staged = length;
                spare.remove(&part);
            }
        }
        spare.iter().try_for_each(|path| base::files::remove(path))
    }

    /// Appends a piece to the staged file, consuming its bytes from the front of `content`. Once
    /// the file is complete, sets its time to `modified` and returns whether it has the expected
    /// hash.
    pub fn write(
        &mut self,
        file: &File,
        modified: Option<i64>,
        piece: &Piece,
        old: &Path,
        content: &mut &[u8],
    ) -> Result<Option<bool>> {
        let part = self.part(file);
        let mut write = || {
            let (mut out, mut hash) = match self.open.take() {
                Some(open) => open,
                None => self.reopen(&part, piece.at)?,
            };
            let (mut at, mut old_file) = (piece.at, None);
            for &Step(from, length) in &piece.steps {
                at += length;
                let Some(from) = from else {
                    let bytes = content.split_off(..length as usize).unwrap_or_default();
                    hash.update(bytes);
                    out.write_all(bytes)?;
                    continue;
                };
                let old_file = old_file.get_or_insert_with(|| os::open_to_read(old).ok());
                for done in (0..length).step_by(self.buffer.len()) {
                    let size = (length - done).min(self.buffer.len() as u64) as usize;
                    let bytes = &mut self.buffer[..size];
                    read_or_zero(old_file.as_ref(), from + done, bytes);
                    hash.update(&bytes);
                    out.write_all(bytes)?;
                }
            }
            if at < file.version.size {
                self.open = Some((out, hash));
                return Ok(None);
            }
            if let Some(modified) = modified {
                os::set_modified(&out, modified);
            }
            drop(out);
            let is_whole = Digest(hash.finalize().into()) == file.version.digest;
            if !is_whole {
                fs::remove_file(&part)?;
            }
            Ok(Some(is_whole))
        };
        write().map_err(|cause| write_error(&part, cause))
    }

    fn reopen(&mut self, part: &Path, at: u64) -> io::Result<(fs::File, Sha256)> {
        let mut options = fs::File::options();
        let out = os::open(options.read(true).write(true).create(true).truncate(at == 0), part)?;
        let mut hash = Sha256::new();
        hashes::feed(&mut hash, (&out).take(at), &mut self.buffer)?;
        Ok((out, hash))
    }
}

/// Reads `bytes` at offset `at`. If the file has gone or shrunk, zeros are used instead, and the
/// result then fails its hash check.
pub fn read_or_zero(file: Option<&fs::File>, at: u64, bytes: &mut [u8]) {
    let read =
        |mut file: &fs::File| file.seek(SeekFrom::Start(at)).and_then(|_| file.read_exact(bytes));
    if file.map(read).is_none_or(|read| read.is_err()) {
        bytes.fill(0);
    }
}

pub fn write_error(path: &Path, cause: io::Error) -> Error {
    if !matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
        return Error::io("write", path, cause);
    }
    let free = base::files::free_bytes(path).unwrap_or_default();
    Error::new(
        Code::DiskFull,
        format!("this machine's disk is full: {free} bytes are free ({cause})"),
    )
    .with("free_bytes", free)
}
