//! Chooses which of a runtime's unsaved files to download, in what order, and where to.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use base::{Code, Error, Result, files};
use indicatif::DecimalBytes;
use serde::{Deserialize, Serialize};
use sync::receipts::Versions;
use sync::unsaved::{self, Places, Survey, Unsaved};

use super::{Rescued, left_behind};

/// The size of a download batch. Batches that have arrived are kept if time runs out.
const BATCH_BYTES: u64 = 512 << 20;
const BATCH_FILES: usize = 20_000;
/// This many small files are saved before model weights. They take only seconds, and a model needs
/// its config.
const SMALL_FILES_FIRST: usize = 1000;
/// The subfolder of the results for files that a job wrote outside its working directory.
const OUTSIDE: &str = "_outside_job";
/// The `most_bytes` that saves as many files as the disk has room for, however long that takes.
pub const ALL_THAT_FIT: u64 = u64::MAX;

/// Which unsaved files to download from a runtime, and where to. Stored as a transfer's request.
#[derive(Serialize, Deserialize)]
pub struct RescuePlan {
    pub into: PathBuf,
    /// A job's working directory, relative to the runtime's root. Its files go directly into
    /// `into`, and the plan's globs are relative to it.
    pub top: Option<String>,
    /// The only folder to search, relative to the runtime's root. Set if the runtime is shared.
    pub within: Option<String>,
    /// If set, an earlier download counts as saved only if it went into this local folder.
    pub home: Option<PathBuf>,
    pub wanted: Wanted,
    /// The files not to download: by glob here, and by path from the runtime's root below.
    pub excluded_globs: Vec<String>,
    pub excluded_paths: BTreeSet<String>,
    /// The size limit. If unset, the caller asked for these files: all are saved however long that
    /// takes, or none if they do not fit on the disk.
    pub most_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    All,
    AllButLinks,
    /// The files that a caller has named with these globs.
    Matching(Vec<String>),
    /// The weights and the newest small files: a model with what it needs, but not a data set.
    Model,
}

impl RescuePlan {
    pub fn new(into: PathBuf, wanted: Wanted, most_bytes: Option<u64>) -> Self {
        let (top, within, home, excluded_globs, excluded_paths) = Default::default();
        Self { into, top, within, home, wanted, excluded_globs, excluded_paths, most_bytes }
    }

    /// Only a rescue that has a size limit has a time limit too.
    pub(super) fn has_time_limit(&self) -> bool {
        self.most_bytes.is_some_and(|most| most != ALL_THAT_FIT)
    }

    /// For a runtime path, returns the prefix to strip from it and the local folder to download it
    /// to.
    pub(super) fn route(&self, path: &str) -> (String, PathBuf) {
        match self.top.as_ref().map(|top| format!("{top}/")) {
            Some(prefix) if path.starts_with(&prefix) => (prefix, self.into.clone()),
            Some(_) => (String::new(), self.into.join(OUTSIDE)),
            None => (String::new(), self.into.clone()),
        }
    }

    /// The local path of a runtime file, relative to `into`.
    pub(super) fn local_path(&self, path: &str) -> String {
        match &self.top {
            None => path.to_owned(),
            Some(top) => match inside(top, path) {
                Some(relative) => relative.to_owned(),
                None => format!("{OUTSIDE}/{path}"),
            },
        }
    }
}

/// A [`RescuePlan`] with its globs compiled, which picks files from a list of unsaved files.
pub(super) struct Chooser<'a> {
    plan: &'a RescuePlan,
    named: Places,
    excluded: Places,
    /// The files that [`Wanted::Model`] selects. They are chosen once, from the first list of
    /// unsaved files, or each later list would add more small files.
    model: BTreeSet<String>,
}

impl<'a> Chooser<'a> {
    pub fn new(plan: &'a RescuePlan, survey: &Survey) -> Result<Self> {
        let (named, model) = match &plan.wanted {
            Wanted::Matching(globs) => (Places::new(globs)?, BTreeSet::new()),
            Wanted::Model => (Places::new(&[])?, model_files(&survey.files)),
            Wanted::All | Wanted::AllButLinks => (Places::new(&[])?, BTreeSet::new()),
        };
        Ok(Self { plan, named, excluded: Places::new(&plan.excluded_globs)?, model })
    }

    fn wants(&self, file: &Unsaved) -> bool {
        let from_top = match &self.plan.top {
            Some(top) => inside(top, &file.path),
            None => Some(file.path.as_str()),
        };
        let matches = |places: &Places| from_top.is_some_and(|path| places.contains(path));
        if matches(&self.excluded) || self.plan.excluded_paths.contains(&file.path) {
            return false;
        }
        match self.plan.wanted {
            Wanted::All => true,
            Wanted::AllButLinks => !file.is_linked,
            Wanted::Matching(_) => matches(&self.named),
            Wanted::Model => self.model.contains(&file.path),
        }
    }

    /// Whether failing to download this file makes the rescue incomplete. A link is optional unless
    /// a caller named it, as its content is handled under its real name.
    fn owes(&self, file: &Unsaved) -> bool {
        self.wants(file) && (matches!(self.plan.wanted, Wanted::Matching(_)) || !file.is_linked)
    }

    /// Builds a rescue's result from the final list of unsaved files. `shortfall`, the reason for
    /// missed files, is kept only if wanted files remain.
    pub fn outcome(&self, saved: Versions, survey: Survey, shortfall: Option<Error>) -> Rescued {
        let is_short = survey.files.iter().any(|file| self.owes(file)) || survey.unlisted_files > 0;
        let unexplained = || left_behind("they could not be copied, or keep changing".into());
        let shortfall = is_short.then(|| shortfall.unwrap_or_else(unexplained));
        Rescued { saved, remaining: survey, shortfall, interruption: None }
    }

    /// The files to pull next, in order. If any wanted file is passed over, `shortfall` says why.
    pub fn choose(
        &self,
        survey: &Survey,
        saved: &Versions,
        shortfall: &mut Option<Error>,
    ) -> Vec<Unsaved> {
        let plan = self.plan;
        let mut wanted = survey.files.clone();
        wanted.retain(|file| self.wants(file));
        let owed = wanted.iter().filter(|file| self.owes(file));
        let needed = owed.map(|file| file.size).fold(0, u64::saturating_add);
        let room = files::room_to_copy(&plan.into).unwrap_or(u64::MAX);
        // A file that is saved again replaces its earlier copy, and so is not counted twice.
        let mut spent: u64 = saved.values().map(|(size, _)| size).sum();
        for file in &wanted {
            spent -= saved.get(&plan.local_path(&file.path)).map_or(0, |(size, _)| *size);
        }
        let allowed = plan.most_bytes.map_or(u64::MAX, |most| most.saturating_sub(spent));
        if needed > room.min(allowed) {
            *shortfall = Some(if room < allowed {
                let (folder, room) = (plan.into.display(), DecimalBytes(room));
                Error::new(Code::DiskFull, format!("the disk of {folder} has room for only {room}"))
            } else {
                let most = DecimalBytes(plan.most_bytes.unwrap_or_default());
                left_behind(format!("they do not fit in COLAB_MCP_RESCUE_GB ({most})"))
            });
            if plan.most_bytes.is_none() {
                return Vec::new();
            }
        }
        let mut chosen = unsaved::within_budget(wanted, room.min(allowed));
        let mut small = 0;
        let mut first: Vec<Unsaved> = chosen
            .extract_if(.., |file| {
                small += usize::from(file.is_small());
                file.is_small() && small <= SMALL_FILES_FIRST
            })
            .collect();
        first.append(&mut chosen);
        first
    }
}

/// Returns `path` relative to `folder`, or `None` if it lies outside that folder.
pub fn inside<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')
}

fn model_files(files: &[Unsaved]) -> BTreeSet<String> {
    let mut small: Vec<&Unsaved> = files.iter().filter(|file| file.is_small()).collect();
    small.sort_by_key(|file| Reverse(file.modified));
    small.truncate(SMALL_FILES_FIRST);
    let weights = files.iter().filter(|file| file.is_weights());
    weights.chain(small).map(|file| file.path.clone()).collect()
}

/// Splits the files, in order, into batches that one transfer each can download.
pub(super) fn batches<'a>(files: &'a [Unsaved], plan: &RescuePlan) -> Vec<Vec<&'a Unsaved>> {
    let mut batches = Vec::new();
    let mut rest = files;
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(BATCH_FILES).take_while(|file| {
            bytes += file.size;
            bytes <= BATCH_BYTES
        });
        let (group, later) = rest.split_at(fitting.count().max(1));
        let (outside, inside) = group.iter().partition(|it| plan.route(&it.path).0.is_empty());
        batches.extend([inside, outside]);
        rest = later;
    }
    batches.retain(|batch: &Vec<_>| !batch.is_empty());
    batches
}
