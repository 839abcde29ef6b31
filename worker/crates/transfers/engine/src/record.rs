//! The sync history: the content that both sides last held at each path, which tells which side
//! changed a file.
//!
//! Losing the history loses no data: files that differ are then reported as conflicts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::lock::FileLock;
use base::{Error, Result, files};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::manifest::Digest;
use crate::request::{Direction, Request};

const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Base {
    pub digest: Option<Digest>,
    pub executable: Option<bool>,
    /// The entry was made with an earlier runtime on the same disk, so it is not trusted to justify
    /// a deletion.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// The direction and hash of content that was being sent, and may have arrived, when a transfer
    /// was interrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sending: Option<(Direction, Digest)>,
}

pub type Bases = BTreeMap<String, Base>;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    allocation: String,
    files: Bases,
}

pub struct Record {
    file: PathBuf,
    allocation: String,
    /// The path of this sync's folder, relative to the top folder that the history file covers.
    prefix: String,
}

impl Record {
    /// The sync history for a request. Syncs of `project` and of `project/out` share one history
    /// file if the runtime's folders are nested in the same way.
    pub fn of(request: &Request) -> Self {
        let (mut local, mut remote) = (request.local.as_path(), request.remote.as_str());
        while let (Some(name), Some(parent)) = (local.file_name(), local.parent())
            && let Some((above, last)) = remote.rsplit_once('/')
            && name == last
        {
            (local, remote) = (parent, above);
        }
        let name = Digest::short(&[&request.disk, &local.to_string_lossy(), remote]);
        let prefix = request.remote[remote.len()..].split('/').skip(1).map(|it| format!("{it}/"));
        Self {
            file: request.state.join(format!("{name}.record")),
            allocation: request.allocation.clone(),
            prefix: prefix.collect(),
        }
    }

    pub fn load(&self) -> Bases {
        let files = self.read().files;
        if self.prefix.is_empty() {
            return files;
        }
        let within =
            |(path, base): (String, _)| Some((path.strip_prefix(&self.prefix)?.into(), base));
        files.into_iter().filter_map(within).collect()
    }

    /// Updates the history of only these paths, under a lock, as another sync may be updating
    /// others.
    pub async fn amend(&self, changes: Vec<(&str, Option<Base>)>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let _lock = FileLock::exclusive(&self.file.with_file_name("records.lock")).await?;
        block_in_place(|| {
            let mut stored = self.read();
            for (path, base) in changes {
                let path = format!("{}{path}", self.prefix);
                match base {
                    Some(base) => stored.files.insert(path, base),
                    None => stored.files.remove(&path),
                };
            }
            let written = replace(&self.file, |out| Ok(serde_json::to_writer(out, &stored)?));
            drop(stored);
            base::process::return_memory();
            written
        })
    }

    fn read(&self) -> Stored {
        let parse = |file| serde_json::from_reader(BufReader::new(file)).ok();
        let mut stored: Stored = File::open(&self.file).ok().and_then(parse).unwrap_or_default();
        if stored.allocation != self.allocation {
            stored.files.values_mut().for_each(|base| base.inherited = true);
            stored.allocation.clone_from(&self.allocation);
        }
        stored
    }
}

/// Atomically replaces one of our own state files, without flushing it to disk.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    files::create_private_folder(folder)?;
    let replace = || {
        let mut out = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        write(&mut out)?;
        files::publish(out.into_inner()?, path)
    };
    replace().map_err(|cause| Error::io("write", path, cause))
}

/// Deletes the sync histories, hash caches and reports that have not changed for `KEPT_FOR`.
pub fn prune(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        let is_lock = entry.path().extension().is_some_and(|ending| ending == "lock");
        if !is_lock && age.is_some_and(|age| age > KEPT_FOR) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
