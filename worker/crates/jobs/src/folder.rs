//! A job's private folder in the state directory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use agent_client::operations::Attributes;
use base::roots::Roots;
use base::{Error, Result, Settings, files};
use model::job::{Checkpoint, Job};
use model::{Owner, Run, RunId, SessionSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sync::{Digest, Digests};

use crate::foreground::Foreground;
use crate::logs::Logs;
use crate::project::Project;

const PLAN: &str = "plan.json";
/// The file name for a plan with features that an earlier version would get wrong. Such a version,
/// if it runs beside us, finds no `plan.json` and so leaves the job alone.
const NEWER_PLAN: &str = "plan-2.json";
const DELIVERED: &str = "delivered.json";
const LOGS: &str = "logs.json";

/// What a job is to run. It holds the values of environment variables, so its file is deleted when
/// the job ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub checkpoints: Vec<String>,
    /// The job gave no `checkpoints`, so default patterns such as `*.pt` select them.
    #[serde(default)]
    pub usual_checkpoints: bool,
    pub artifacts: Vec<String>,
    pub has_source: bool,
    pub provider: String,
    pub owner: Owner,
    #[serde(rename = "wish")]
    pub spec: SessionSpec,
    /// The local folders that the caller may use.
    pub roots: Roots,
    #[serde(default)]
    pub project: Project,
    /// On a runtime that holds other work, the folder under `/content` that has all of the job's.
    #[serde(default)]
    pub area: Option<String>,
    #[serde(default)]
    pub foreground: Option<Foreground>,
}

impl Plan {
    /// The program's working directory.
    pub fn workdir(&self) -> String {
        match (&self.foreground, &self.area) {
            (None, _) => self.beside("job"),
            (Some(_), Some(area)) => format!("/content/{area}"),
            (Some(_), None) => "/content".to_owned(),
        }
    }

    /// Whether the program runs in the user's own folder, so that no file is to move.
    pub fn is_in_place(&self) -> bool {
        self.foreground.is_some() && self.spec.root.is_some()
    }

    /// The runtime path of `name`, a sibling of the job's working directory.
    pub fn beside(&self, name: &str) -> String {
        match &self.area {
            Some(area) => format!("/content/{area}/{name}"),
            None => format!("/content/{name}"),
        }
    }
}

/// The files and metadata of one checkpoint of a job.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Set {
    pub files: Digests,
    /// Symbolic links, which are made again on a new runtime.
    pub links: BTreeMap<String, String>,
    /// Other paths that reach one of `files` through `links`. `output_dir` gets a copy at each.
    #[serde(default)]
    pub aliases: BTreeMap<String, String>,
    /// When each file was written, in nanoseconds since the epoch.
    pub times: BTreeMap<String, i64>,
    #[serde(default)]
    pub attributes: Attributes,
    /// The `checkpoints` patterns that selected the files. Empty if the defaults were used.
    pub places: Vec<String>,
}

/// What a job has put in `output_dir` as its checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Delivered {
    /// The id of the checkpoint that has been completely copied to `output_dir`, if any.
    pub id: Option<String>,
    /// The files that the job wrote to `output_dir`, and may therefore replace.
    pub ours: Vec<Digests>,
}

impl Plan {
    pub fn has_checkpoints(&self) -> bool {
        self.usual_checkpoints || !self.checkpoints.is_empty()
    }
}

impl Set {
    /// Whether this checkpoint has a file that is missing from `other`, or differs there.
    pub fn adds_to(&self, other: &Digests) -> bool {
        self.files.iter().any(|(path, digest)| other.get(path) != Some(digest))
    }

    /// A hash of the set's paths and contents. The agent computes the same id.
    pub fn id(&self) -> String {
        let entries = self.files.iter().map(|(path, digest)| format!("{path}\0{digest}\0"));
        Digest::of(entries.collect::<String>()).to_string()
    }

    /// The files as they appear in `output_dir`: the set's own, and a copy for each alias.
    pub fn with_aliases(&self) -> Digests {
        let mut all = self.files.clone();
        for (alias, path) in &self.aliases {
            if let Some(digest) = self.files.get(path) {
                all.entry(alias.clone()).or_insert(*digest);
            }
        }
        all
    }

    /// Whether this checkpoint has a file at `path`, or any file under it.
    pub fn has_any_at(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        let next = self.files.range(folder.clone()..).next();
        self.files.contains_key(path) || next.is_some_and(|(file, _)| file.starts_with(&folder))
    }

    /// The symbolic links that point outside the job's folder. The checkpoint holds the linked
    /// files under the link's own path.
    pub fn carried_links(&self) -> Vec<&String> {
        self.links.keys().filter(|link| self.has_any_at(link)).collect()
    }

    /// The real paths of the files behind [`Self::carried_links`], relative to the runtime's root.
    pub fn carried_files(&self, job_folder: &str) -> BTreeSet<String> {
        let mut real_paths = BTreeSet::new();
        for link in self.carried_links() {
            let below = self.files.keys().filter_map(|path| path.strip_prefix(link.as_str()));
            for rest in below.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                let path = format!("{job_folder}/{link}/../{}{rest}", self.links[link]);
                let path = transfers::remote_path(None, &path).unwrap_or_default();
                real_paths.extend(path.strip_prefix("/content/").map(str::to_owned));
            }
        }
        real_paths
    }
}

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn all(settings: &Settings) -> PathBuf {
        settings.state_dir.join("jobs")
    }

    pub fn of(settings: &Settings, id: &RunId) -> Self {
        Self(Self::all(settings).join(&**id))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn source(&self) -> PathBuf {
        self.0.join("source")
    }

    /// The temporary folder that the source is copied into, before it is renamed to
    /// [`Self::source`].
    pub fn partial_source(&self) -> PathBuf {
        self.0.join("source.part")
    }

    /// The copy of the notebook that the job runs.
    pub fn notebook(&self) -> PathBuf {
        self.0.join("notebook.ipynb")
    }

    pub fn keep_notebook(&self, original: &Path) -> Result<()> {
        let content = std::fs::read(original).map_err(|it| Error::io("read", original, it))?;
        files::write_private(&self.notebook(), &content)
    }

    /// The file that lists what is still to be copied into this folder. It exists until that is
    /// done.
    pub fn intake(&self) -> PathBuf {
        self.0.join("intake.json")
    }

    /// The folder that a checkpoint is downloaded into. Once verified, it is renamed into `sets/`.
    pub fn incoming(&self) -> PathBuf {
        self.0.join("incoming")
    }

    pub fn set(&self, id: &str) -> PathBuf {
        self.0.join("sets").join(id)
    }

    /// The temporary folder in which a checkpoint's links are expanded to files for `output_dir`.
    pub fn layout(&self) -> PathBuf {
        self.sync_state().join("layout")
    }

    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    /// The folder that the program's log files are downloaded into.
    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn read_logs(&self) -> Logs {
        read(&self.sync_state().join(LOGS)).unwrap_or_default()
    }

    pub fn write_logs(&self, logs: &Logs) -> Result<()> {
        write(&self.sync_state().join(LOGS), logs)
    }

    pub fn sync_state(&self) -> PathBuf {
        self.0.join("sync")
    }

    /// The file that a foreground job's command keeps locked.
    pub fn command_lock(&self) -> PathBuf {
        self.0.join("command.lock")
    }

    pub fn plan(&self) -> Result<Plan> {
        let newer = self.0.join(NEWER_PLAN);
        read(&if newer.exists() { newer } else { self.0.join(PLAN) })
    }

    pub fn write_plan(&self, plan: &Plan) -> Result<()> {
        let is_newer =
            plan.area.is_some() || plan.foreground.is_some() || plan.project.needs_this_version();
        write(&self.0.join(if is_newer { NEWER_PLAN } else { PLAN }), plan)
    }

    pub fn read_set(&self, id: &str) -> Result<Set> {
        read(&self.set(id).with_extension("json"))
    }

    pub fn write_set(&self, set: &Set) -> Result<()> {
        write(&self.set(&set.id()).with_extension("json"), set)
    }

    pub fn delivered(&self) -> Delivered {
        read(&self.0.join(DELIVERED)).unwrap_or_default()
    }

    pub fn write_delivered(&self, delivered: &Delivered) -> Result<()> {
        write(&self.0.join(DELIVERED), delivered)
    }

    /// The files of a foreground job's source, as they were sent.
    pub fn sent(&self) -> PathBuf {
        self.sync_state().join("sent.json")
    }

    /// The artifacts that have been fetched, with their size.
    pub fn fetched(&self) -> PathBuf {
        self.sync_state().join("artifacts.json")
    }

    /// Deletes all stored checkpoints except `kept`. Call it only once the job's record refers to
    /// no other checkpoint.
    pub fn drop_other_sets(&self, kept: &[&Option<Checkpoint>]) -> Result<()> {
        let entries = std::fs::read_dir(self.0.join("sets")).into_iter().flatten().flatten();
        let ids: Vec<&OsStr> = kept.iter().copied().flatten().map(|it| it.id.as_ref()).collect();
        let is_kept = |path: &PathBuf| path.file_stem().is_some_and(|id| ids.contains(&id));
        let mut others = entries.map(|it| it.path()).filter(|path| !is_kept(path));
        others.try_for_each(|path| files::remove(&path))
    }

    pub fn is_tidy(&self) -> bool {
        !self.0.join(PLAN).exists() && !self.0.join(NEWER_PLAN).exists()
    }

    /// The job's private folders that still hold results missing from `output_dir`.
    pub fn undelivered(&self, job: &Job) -> Vec<PathBuf> {
        let delivered = self.delivered().id;
        let checkpoint = job.checkpoint.as_ref().filter(|it| delivered.as_ref() != Some(&it.id));
        let artifacts = (!job.results.delivered).then(|| self.artifacts());
        let logs = (!self.read_logs().undelivered().is_empty()).then(|| self.logs());
        let folders =
            checkpoint.map(|it| self.set(&it.id)).into_iter().chain(artifacts).chain(logs);
        let has_files = |folder: &PathBuf| {
            let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            entries.any(|entry| !sync::is_stage(&entry.path()))
        };
        folders.filter(has_files).collect()
    }

    /// Deletes an ended job's private files. Keeps the file list of its last checkpoint, for
    /// `resume_from`, and any result that did not reach `output_dir`.
    pub fn tidy(&self, run: &Run) {
        let Some(job) = run.job() else { return };
        let set = job.checkpoint.as_ref().map(|checkpoint| self.set(&checkpoint.id));
        let (spent, kept) = (
            [
                self.intake(),
                self.partial_source(),
                self.source(),
                self.notebook(),
                self.incoming(),
                self.artifacts(),
                self.logs(),
                self.sync_state(),
                self.command_lock(),
            ],
            self.undelivered(job),
        );
        if let Err(error) = self.drop_other_sets(&[&job.checkpoint]) {
            tracing::warn!(exception = %error, "cannot delete a job's earlier checkpoint");
        }
        let spent = spent.into_iter().chain(set).filter(|path| !kept.contains(path));
        for path in spent.chain([self.0.join(PLAN), self.0.join(NEWER_PLAN)]) {
            if let Err(error) = files::remove(&path) {
                tracing::warn!(exception = %error, "cannot tidy up after a job");
            }
        }
        // This removes the folder only if it is empty.
        let _ = std::fs::remove_dir(&self.0);
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parsed = std::fs::read(path).and_then(|json| Ok(serde_json::from_slice(&json)?));
    parsed.map_err(|cause| Error::io("read", path, cause))
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    files::write_private(path, &serde_json::to_vec(value).map_err(Error::internal)?)
}
