//! Records which files were downloaded from a runtime, so that they are not fetched again before it
//! is released.
//!
//! Each pull writes a *receipt* that lists its files. If a receipt is lost, those files merely
//! count as unsaved again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use base::roots::Roots;
use serde::{Deserialize, Serialize};

use crate::hashes::Hashes;
use crate::manifest::Digest;
use crate::report::Report;
use crate::request::{Direction, Request};
use crate::{record, scan};

/// The size and the hash of files, by path.
pub type Versions = BTreeMap<String, (u64, Digest)>;

#[derive(Serialize, Deserialize)]
struct Receipt {
    local: PathBuf,
    remote: String,
    /// Whether the pull was of a single file, which `files` lists under its local name.
    single: bool,
    files: Versions,
}

/// Writes the list of files that this pull fetched (its receipt), replacing the list from the last
/// pull with the same request.
pub(crate) fn write(request: &Request, report: &Report) {
    let Some(folder) = &request.receipts else { return };
    if request.direction == Direction::Push || request.dry_run {
        return;
    }
    let files = report.files();
    let receipt = Receipt {
        local: request.local.clone(),
        remote: request.remote.clone(),
        single: report.single,
        files: files.map(|it| (it.path.clone(), (it.version.size, it.version.digest))).collect(),
    };
    let asked = serde_json::json!([request.local, request.remote, request.filter, request.only]);
    let path = folder.join(Digest::short(&[&asked.to_string()])).with_extension("json");
    if let Err(error) = record::replace(&path, |out| Ok(serde_json::to_writer(out, &receipt)?)) {
        tracing::warn!(exception = %error, "cannot note what a pull brought home");
    }
}

/// The pulled files whose local copy is unchanged, by their path from the runtime's root. `state`
/// is the folder that holds our hash caches. With `home`, only pulls into that folder count.
pub fn at_home(receipts: &Path, state: &Path, home: Option<&Path>) -> Versions {
    let mut all = Versions::new();
    for receipt in read_all(receipts) {
        if home.is_some_and(|home| !receipt.local.starts_with(home)) {
            continue;
        }
        let folder = match receipt.single {
            true => receipt.local.parent().unwrap_or(&receipt.local),
            false => &receipt.local,
        };
        let paths: Vec<&str> = receipt.files.keys().map(String::as_str).collect();
        let mut hashes = Hashes::of_folder(state, &receipt.local);
        let found = scan::look(folder, &paths, &mut hashes);
        hashes.save();
        for ((path, version), found) in receipt.files.iter().zip(found) {
            if found.digest() == Some(version.1) {
                all.insert(receipt.remote_path(path), *version);
            }
        }
    }
    all
}

/// The files that were pulled into `local` or a folder in it, by their path relative to `local`.
pub fn pulled_into(receipts: &Path, local: &Path) -> Versions {
    let (mut all, local) = (Versions::new(), Roots::anywhere().check(local).unwrap_or_default());
    for receipt in read_all(receipts) {
        let Ok(below) = receipt.local.strip_prefix(&local) else { continue };
        let folders: String = below.iter().map(|it| format!("{}/", it.display())).collect();
        if !receipt.single {
            all.extend(
                receipt.files.into_iter().map(|(path, it)| (format!("{folders}{path}"), it)),
            );
        }
    }
    all
}

/// Reads the receipts (each pull's list of files), oldest first, so that later versions override.
fn read_all(folder: &Path) -> impl Iterator<Item = Receipt> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().collect();
    entries.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    entries.into_iter().filter_map(|entry| {
        serde_json::from_reader(BufReader::new(File::open(entry.path()).ok()?)).ok()
    })
}

impl Receipt {
    fn remote_path(&self, path: &str) -> String {
        let whole =
            if self.single { self.remote.clone() } else { format!("{}/{path}", self.remote) };
        whole.strip_prefix("/content/").unwrap_or(&whole).to_owned()
    }
}
