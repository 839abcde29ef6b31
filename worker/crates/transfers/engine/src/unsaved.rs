//! Finds the files that only a runtime has: those created or changed there, and not yet downloaded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use base::Result;
use operations::FindUnsaved;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::manifest::{is_plain, untrustworthy};
use crate::pack::pack_list;
use crate::receipts::{self, Versions};
use crate::remote::Remote;
use crate::request::Request;
use crate::round::FRAME_BYTES;
use crate::selection::{Filter, Selection};
use crate::transport::Transport;

/// The names of caches and installed packages, which are not saved as they can be rebuilt. The
/// agent also recognises environments and caches by their marker files, whatever their names.
pub const CACHES: [&str; 14] = [
    "*.egg-info",
    "__pycache__",
    ".cache",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".venv",
    "node_modules",
    "site-packages",
    "unsloth_compiled_cache",
    // Hugging Face's downloads, under a `cache_dir` of the program's choice.
    "models--*--*",
    "datasets--*--*",
    ".colab-mcp-job",
];
/// gcloud's folder on Colab, which holds credentials and the image's own logs.
const GCLOUD: &str = "./.config";
/// The most files that are reported to the runtime as already downloaded, so that the list fits in
/// one message. The largest are chosen, and the others are merely fetched again.
const MOST_AT_HOME: usize = 120_000;
const HASH_DIGITS_SENT: usize = 32;

const SMALL_BYTES: u64 = 1 << 20;
const WEIGHTS: [&str; 19] = [
    "bin",
    "ckpt",
    "distcp",
    "ggml",
    "gguf",
    "h5",
    "joblib",
    "keras",
    "mlmodel",
    "model",
    "msgpack",
    "onnx",
    "pb",
    "pkl",
    "pt",
    "pth",
    "safetensors",
    "tflite",
    "weights",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsaved {
    /// The file's path from the runtime's root.
    pub path: String,
    pub size: u64,
    /// The modification time, in milliseconds since the epoch.
    pub modified: i64,
    /// Whether the path goes through a symbolic link, so that the content also has another path.
    pub is_linked: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub files: Vec<Unsaved>,
    /// How many unsaved files did not fit in `files`. The smallest are the ones left out.
    pub unlisted_files: u64,
    pub unlisted_bytes: u64,
    /// Google Drive is mounted, and may hold writes that it has not uploaded.
    pub has_drive: bool,
    /// The names of the live kernels.
    pub kernels: Vec<String>,
    /// The files that had already been downloaded, and so do not count as unsaved.
    #[serde(skip)]
    pub at_home: Versions,
}

/// Asks the runtime for its unsaved files, in one round trip unless the list is long. Only files
/// changed after `since` count: the end of set-up by the runtime's disk clock or, if `None`, when
/// the runtime became ours. If the request's filter has `places`, only those are searched. With
/// `home`, a file counts as saved only if it was pulled into that local folder.
pub async fn survey(
    request: &Request,
    since: Option<i64>,
    home: Option<&Path>,
    transport: Arc<dyn Transport>,
) -> Result<Survey> {
    let exclude = CACHES.map(str::to_owned).into();
    let (places, not_places) = (request.filter.places.clone(), vec![GCLOUD.to_owned()]);
    let filter = Filter { no_git: true, exclude, places, not_places, ..Filter::default() };
    let selection = Selection::new(&filter, Vec::new())?;
    let at_home = match &request.receipts {
        Some(folder) => block_in_place(|| receipts::at_home(folder, &request.state, home)),
        None => Versions::new(),
    };
    let mut largest: Vec<_> = at_home.iter().collect();
    largest.sort_by_key(|(_, (size, _))| Reverse(*size));
    let told: BTreeMap<_, _> = largest
        .into_iter()
        .take(MOST_AT_HOME)
        .map(|(path, (size, hash))| (path, (size, hash.to_string()[..HASH_DIGITS_SENT].to_owned())))
        .collect();

    let remote = Remote::new(request, transport, FRAME_BYTES[0]);
    let find = |page| FindUnsaved {
        rules: selection.for_runtime(),
        image_folders: request.image_folders.clone(),
        page,
        since,
    };
    let survey: Survey = remote.paged(find, Some(pack_list(&told)?)).await?;
    match survey.files.iter().find(|file| !is_plain(&file.path)) {
        Some(file) => Err(untrustworthy(format!("it lists the path {:?}", file.path))),
        None => Ok(Survey { at_home, ..survey }),
    }
}

/// A matcher for paths or globs relative to a folder, as in a job's `checkpoints` and `artifacts`.
pub struct Places(Option<Selection>);

impl Places {
    pub fn new(places: &[String]) -> Result<Self> {
        if places.is_empty() {
            return Ok(Self(None));
        }
        let filter = Filter { places: places.to_vec(), ..Filter::default() };
        Ok(Self(Some(Selection::new(&filter, Vec::new())?)))
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.as_ref().is_some_and(|selection| selection.admits(path))
    }
}

/// The order in which kinds of file are saved when not all of them fit the size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Weights,
    Small,
    Data,
    /// A path through a link. Its content is either saved under its real path or is not a result.
    Link,
}

impl Unsaved {
    pub fn is_small(&self) -> bool {
        self.size <= SMALL_BYTES
    }

    pub fn is_weights(&self) -> bool {
        self.rank() == Rank::Weights
    }

    fn rank(&self) -> Rank {
        let name = self.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        // Check every extension, for names such as `model.pth.tar` and
        // `ckpt-1.data-00000-of-00001`.
        let mut endings = name.split('.').skip(1);
        if self.is_linked {
            Rank::Link
        } else if endings.any(|it| WEIGHTS.contains(&it) || it.starts_with("data-0")) {
            Rank::Weights
        } else if self.is_small() {
            Rank::Small
        } else {
            Rank::Data
        }
    }
}

/// The files to save within `budget` bytes: weights, then small files, then data, and of each kind
/// the newest first. A file that does not fit is skipped, and later files are still considered.
pub fn within_budget(mut files: Vec<Unsaved>, mut budget: u64) -> Vec<Unsaved> {
    files.sort_by_cached_key(|file| (file.rank(), Reverse(file.modified)));
    files.retain(|file| {
        let fits = file.size <= budget;
        if fits {
            budget -= file.size;
        }
        fits
    });
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &[(&str, u64, i64)], budget_mb: u64) -> Vec<String> {
        let file = |&(path, kilobytes, modified): &(&str, u64, i64)| Unsaved {
            path: path.to_owned(),
            size: kilobytes * 1000,
            modified,
            is_linked: path.starts_with("last"),
        };
        let chosen = within_budget(files.iter().map(file).collect(), budget_mb * 1_000_000);
        chosen.into_iter().map(|file| file.path).collect()
    }

    #[test]
    fn weights_and_small_files_come_before_data_and_the_newest_first() {
        let files = [
            ("data/shard.tar", 40_000, 9),
            ("last.ckpt", 30_000, 5),
            ("out/old.pth.tar", 30_000, 1),
            ("out/config.json", 1, 0),
            ("out/new.safetensors", 30_000, 5),
            ("notes.csv", 5_000, 2),
        ];
        let all = ["out/new.safetensors", "out/old.pth.tar", "out/config.json", "data/shard.tar"];
        assert_eq!(chosen(&files, 1000), [&all[..], &["notes.csv", "last.ckpt"]].concat());
        assert_eq!(chosen(&files, 40), ["out/new.safetensors", "out/config.json", "notes.csv"]);
        assert!(chosen(&files, 0).is_empty());
    }
}
