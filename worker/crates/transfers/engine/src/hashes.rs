//! A cache of local files' hashes, keyed by path, inode, size and timestamps.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use sha2::{Digest as _, Sha256};

use crate::manifest::{Digest, Version};
use crate::os::{self, Stamp};
use crate::{credentials, record};

/// The hash of a file changed this recently is not cached, as the file could be written again
/// without its timestamps changing.
const CLOCK_TICK: Duration = Duration::from_secs(2);
const TRIES: usize = 3;
const MOST_KEPT: usize = 200_000;

/// An entry of the cache file is a key, one of these two bytes, and the digest.
const ORDINARY: u8 = b'o';
const CREDENTIAL: u8 = b'c';

type Key = [u8; 15];

#[derive(Clone, Copy)]
struct Entry {
    digest: Digest,
    is_credential: bool,
    /// Whether this transfer has used the entry.
    is_used: bool,
}

/// The result of reading a file once: its version, and whether it is a credential.
pub struct Examined {
    pub version: Version,
    /// Whether the file holds a private key or an account's credentials.
    pub is_credential: bool,
}

pub struct Hashes {
    file: PathBuf,
    known: HashMap<Key, Entry>,
    grown: bool,
    buffer: Vec<u8>,
}

impl Hashes {
    /// Loads the cached hashes of `folder`, which are kept in our `state` folder.
    pub fn of_folder(state: &Path, folder: &Path) -> Self {
        Self::load(state.join(format!("{}.hashes", Digest::short(&[&folder.to_string_lossy()]))))
    }

    pub fn load(file: PathBuf) -> Self {
        let bytes = std::fs::read(&file).unwrap_or_default();
        let entries = bytes.as_chunks::<48>().0.iter().filter_map(|entry| {
            let is_credential = match entry[size_of::<Key>()] {
                ORDINARY => false,
                CREDENTIAL => true,
                _ => return None,
            };
            let digest = Digest(*entry.last_chunk()?);
            Some((*entry.first_chunk()?, Entry { digest, is_credential, is_used: false }))
        });
        let buffer = vec![0; credentials::EXAMINED_BYTES];
        Self { known: entries.collect(), file, grown: false, buffer }
    }

    /// Writes the cache file if it has changed. Errors are ignored, as they only cost hashing
    /// again.
    pub fn save(&self) {
        if self.grown {
            let has_room = self.known.len() <= MOST_KEPT;
            let _ = record::replace(&self.file, |out| {
                for (key, entry) in self.known.iter().filter(|(_, it)| has_room || it.is_used) {
                    out.write_all(key)?;
                    out.write_all(&[if entry.is_credential { CREDENTIAL } else { ORDINARY }])?;
                    out.write_all(&entry.digest.0)?;
                }
                Ok(())
            });
        }
    }

    /// Drops the cached hash of a file that has just been put in place. Windows has no change time,
    /// so there the file could be mistaken for an earlier one with the same size and modification
    /// time.
    pub fn forget(&mut self, path: &Path) {
        if cfg!(windows)
            && let Ok(metadata) = path.symlink_metadata()
        {
            self.grown |= self.known.remove(&key(path, os::stamp(&metadata))).is_some();
        }
    }

    /// The file's version, or `None` if it keeps changing while it is read.
    pub fn version(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Option<Version>> {
        Ok(self.examine(path, metadata)?.map(|examined| examined.version))
    }

    /// Like [`Self::version`], but also says whether the file is a credential. The same bytes are
    /// hashed and searched, so both results describe one version. An unchanged file is not read
    /// again.
    pub fn examine(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Option<Examined>> {
        let examined = |metadata: &Metadata, entry: Entry| Examined {
            version: Version {
                size: metadata.len(),
                digest: entry.digest,
                executable: os::is_executable(metadata),
            },
            is_credential: entry.is_credential,
        };
        if let Some(entry) = self.known.get_mut(&key(path, os::stamp(metadata))) {
            entry.is_used = true;
            return Ok(Some(examined(metadata, *entry)));
        }
        for _ in 0..TRIES {
            let began = UNIX_EPOCH.elapsed().unwrap_or_default();
            let file = os::open_to_read(path)?;
            let before = file.metadata()?;
            let stamp = os::stamp(&before);
            let mut content = (&file).take(stamp.size);
            let start = read_start(&mut content, &mut self.buffer)?;
            let is_credential = credentials::is_in(start, stamp.size);
            let mut hash = Sha256::new_with_prefix(start);
            let size = start.len() as u64 + feed(&mut hash, content, &mut self.buffer)?;
            if before.is_file() && size == stamp.size && os::stamp(&file.metadata()?) == stamp {
                let digest = Digest(hash.finalize().into());
                let entry = Entry { digest, is_credential, is_used: true };
                if stamp.changed < began.saturating_sub(CLOCK_TICK) {
                    self.known.insert(key(path, stamp), entry);
                    self.grown = true;
                }
                return Ok(Some(examined(&before, entry)));
            }
        }
        Ok(None)
    }
}

/// Reads until the buffer is full or the source ends.
pub fn read_start(mut source: impl Read, buffer: &mut [u8]) -> io::Result<&[u8]> {
    let mut length = 0;
    while let count @ 1.. = source.read(&mut buffer[length..])? {
        length += count;
    }
    Ok(&buffer[..length])
}

/// Feeds all of `source` into `hash`, and returns the number of bytes read.
pub fn feed(hash: &mut Sha256, mut source: impl Read, buffer: &mut [u8]) -> io::Result<u64> {
    let mut size = 0;
    while let count @ 1.. = source.read(buffer)? {
        hash.update(&buffer[..count]);
        size += count as u64;
    }
    Ok(size)
}

fn key(path: &Path, Stamp { inode, size, modified, changed }: Stamp) -> Key {
    let mut hash = Sha256::new_with_prefix(credentials::CONTENT_RULES_VERSION);
    hash.update(path.as_os_str().as_encoded_bytes());
    for number in [inode.into(), size.into(), modified.as_nanos(), changed.as_nanos()] {
        hash.update(u128::to_le_bytes(number));
    }
    let mut key = Key::default();
    key.copy_from_slice(&hash.finalize()[..size_of::<Key>()]);
    key
}
