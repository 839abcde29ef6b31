//! The local copy of a run's journal: the files in which the runtime records the run's output.
//!
//! The files only grow, and hold the same bytes at the same offsets as on the runtime. Their
//! lengths therefore say where to resume copying, and any process may do the copying.

use std::fs::{DirEntry, File};
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::PathBuf;

use base::{Error, Result, files};
use model::{Cursor, JournalFile};

/// This much of each file is copied without checking for free space, so that a short command still
/// gives its answer on a nearly full disk.
const ALWAYS_COPIED_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct Output {
    folder: PathBuf,
}

impl Output {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The lengths of the local output files. They are measured in the reverse of the order in
    /// which they are copied, so that the events and data counted cover all the text counted.
    pub fn cursor(&self) -> Result<Cursor> {
        let length = |file: JournalFile| {
            let path = self.path(file.name());
            match path.metadata() {
                Ok(found) => Ok(found.len()),
                Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(0),
                Err(cause) => Err(Error::io("read", &path, cause)),
            }
        };
        let text = length(JournalFile::Text)?;
        let events = length(JournalFile::Events)?;
        let data = length(JournalFile::Data)?;
        Ok(Cursor { text, events, data, samples: length(JournalFile::Samples)? })
    }

    /// Writes bytes at `offset`, which must not lie past the file's end. Existing bytes are never
    /// overwritten, as the runtime sends zeros for any part that it has since freed.
    pub fn put(&self, file: JournalFile, offset: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let path = self.path(file.name());
        if offset + bytes.len() as u64 > ALWAYS_COPIED_BYTES {
            files::check_room(&path, bytes.len() as u64)?;
        }
        let mut file = files::open_private(&path)?;
        let written = file.metadata().and_then(|found| {
            let present = found.len().saturating_sub(offset).min(bytes.len() as u64);
            file.seek(SeekFrom::Start(offset + present))?;
            file.write_all(&bytes[present as usize..])
        });
        written.map_err(|cause| Error::io("write", &path, cause))
    }

    /// Opens an output file to read from `offset`. A file with no content yet may not exist.
    pub fn open(&self, file: JournalFile, offset: u64) -> Result<File> {
        let path = self.path(file.name());
        let opened =
            File::open(&path).and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
        opened.map_err(|cause| Error::io("read", &path, cause))
    }

    /// The total size of the run's local output files.
    pub fn bytes(&self) -> u64 {
        let sizes = self.files().filter_map(|file| file.metadata().ok());
        sizes.map(|found| found.len()).sum()
    }

    /// Deletes the run's output files, but not the other files in its folder, such as its source.
    pub fn delete(&self) -> Result<()> {
        self.files().try_for_each(|file| files::remove(&file.path()))?;
        // This removes the folder only if it is now empty.
        let _ = std::fs::remove_dir(&self.folder);
        Ok(())
    }

    /// The run's output files: its journal, and the pictures, files and metrics taken from it.
    fn files(&self) -> impl Iterator<Item = DirEntry> {
        let is_output = |name: &str| {
            name.starts_with("output-")
                || name.starts_with("metrics.")
                || JournalFile::ALL.iter().any(|file| file.name() == name)
        };
        let all = self.folder.read_dir().into_iter().flatten().flatten();
        all.filter(move |file| file.file_name().to_str().is_some_and(is_output))
    }

    /// Flushes the local output files to disk, which must happen before the runtime is released.
    /// Returns whether that worked.
    pub fn sync(&self) -> bool {
        let mut is_on_disk = true;
        for file in JournalFile::ALL {
            is_on_disk &= match File::options().write(true).open(self.path(file.name())) {
                Ok(file) => file.sync_data().is_ok(),
                Err(cause) => cause.kind() == ErrorKind::NotFound,
            };
        }
        is_on_disk
    }
}
