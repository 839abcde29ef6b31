//! Hashes of local files, remembered by size and time.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use sha2::{Digest as _, Sha256};

use crate::manifest::{Digest, Version};
use crate::os::{self, Stamp};
use crate::record;

/// A file written this recently may be written again without its times moving.
const CLOCK_TICK: Duration = Duration::from_secs(2);
const TRIES: usize = 3;
const MOST_KEPT: usize = 200_000;

type Key = [u8; 16];

pub struct Hashes {
    file: PathBuf,
    /// With whether this transfer has used the entry.
    known: HashMap<Key, (Digest, bool)>,
    grown: bool,
    buffer: Vec<u8>,
}

impl Hashes {
    pub fn load(file: PathBuf) -> Self {
        let bytes = std::fs::read(&file).unwrap_or_default();
        let entries = bytes.as_chunks::<48>().0.iter().filter_map(|entry| {
            Some((*entry.first_chunk()?, (Digest(*entry.last_chunk()?), false)))
        });
        Self { known: entries.collect(), file, grown: false, buffer: vec![0; 256 << 10] }
    }

    /// Best effort: all that a failure costs is hashing again.
    pub fn save(&self) {
        if self.grown {
            let has_room = self.known.len() <= MOST_KEPT;
            let kept = self.known.iter().filter(|(_, (_, used))| has_room || *used);
            let _ = record::replace(&self.file, |out| {
                kept.into_iter().try_for_each(|(key, (digest, _))| {
                    out.write_all(key).and_then(|()| out.write_all(&digest.0))
                })
            });
        }
    }

    /// `None` if the file does not hold still for as long as it takes to read.
    pub fn version(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Option<Version>> {
        let version = |metadata: &Metadata, digest| Version {
            size: metadata.len(),
            digest,
            executable: os::is_executable(metadata),
        };
        if let Some((digest, used)) = self.known.get_mut(&key(path, os::stamp(metadata))) {
            *used = true;
            return Ok(Some(version(metadata, *digest)));
        }
        for _ in 0..TRIES {
            let began = UNIX_EPOCH.elapsed().unwrap_or_default();
            let file = os::open_to_read(path)?;
            let before = file.metadata()?;
            let (stamp, mut hash) = (os::stamp(&before), Sha256::new());
            let size = feed(&mut hash, (&file).take(stamp.size), &mut self.buffer)?;
            if before.is_file() && size == stamp.size && os::stamp(&file.metadata()?) == stamp {
                let digest = Digest(hash.finalize().into());
                if stamp.changed < began.saturating_sub(CLOCK_TICK) {
                    self.known.insert(key(path, stamp), (digest, true));
                    self.grown = true;
                }
                return Ok(Some(version(&before, digest)));
            }
        }
        Ok(None)
    }
}

/// Hashes all that `source` has, and returns how much that was.
pub fn feed(hash: &mut Sha256, mut source: impl Read, buffer: &mut [u8]) -> io::Result<u64> {
    let mut size = 0;
    while let count @ 1.. = source.read(buffer)? {
        hash.update(&buffer[..count]);
        size += count as u64;
    }
    Ok(size)
}

fn key(path: &Path, Stamp { inode, size, modified, changed }: Stamp) -> Key {
    let mut hash = Sha256::new_with_prefix(path.as_os_str().as_encoded_bytes());
    for number in [inode.into(), size.into(), modified.as_nanos(), changed.as_nanos()] {
        hash.update(u128::to_le_bytes(number));
    }
    let mut key = Key::default();
    key.copy_from_slice(&hash.finalize()[..16]);
    key
}
