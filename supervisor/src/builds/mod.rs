//! Worker binaries: where each came from, where it is kept, and which to start next.

mod cache;
mod lineage;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{env, fs, io};

pub use self::cache::{Binary, BuildCache};
pub use self::lineage::{Lineage, Recovery};
use crate::sources;

/// Where this supervisor runs from.
pub struct Home {
    /// The "sibling": the worker binary in the same folder as the supervisor's. It may not exist.
    pub sibling: PathBuf,
    /// Set if the supervisor is cargo's own output, `<checkout>/target/<profile>/colab-mcp`.
    pub checkout: Option<PathBuf>,
}

impl Home {
    pub fn find() -> io::Result<Self> {
        let supervisor = supervisor_path()?;
        let target = supervisor.ancestors().nth(2).filter(|folder| folder.ends_with("target"));
        let checkout = target.and_then(Path::parent).filter(|root| sources::is_checkout(root));
        Ok(Self {
            sibling: supervisor.with_file_name(worker_file_name()),
            checkout: checkout.map(Path::to_owned),
        })
    }

    /// In a checkout, the folder of links or copies that workers run from. Each cargo build
    /// replaces the worker binary in `target`, but a worker's own file must stay put: the worker
    /// starts detached processes from it, and a rollback returns to it.
    pub fn cache(&self) -> Option<BuildCache> {
        self.checkout
            .as_ref()
            .map(|_| BuildCache::at(self.sibling.with_file_name("colab-mcp-workers")))
    }

    /// The worker build to start with: the binary beside the supervisor. This reads no sources and
    /// hashes nothing, as the client is waiting for its first list of tools.
    pub fn first_build(&self) -> Build {
        let linked = self.cache().and_then(|cache| cache.link(&self.sibling).ok());
        let binary = linked.unwrap_or_else(|| Binary::in_place(self.sibling.clone()));
        let found_in = self.checkout.clone().zip(self.sibling_current_at());
        Build { binary, fingerprint: OnceLock::new(), found_in }
    }

    /// The cargo profile that builds the worker binary beside the supervisor, in a checkout.
    pub fn profile(&self) -> String {
        let folder = self.sibling.parent().and_then(Path::file_name).unwrap_or_default();
        if folder == "debug" { "dev".to_owned() } else { folder.to_string_lossy().into_owned() }
    }

    /// Whether the worker binary beside the supervisor is `build`'s file, or the original of it.
    pub fn sibling_is(&self, build: &Build) -> bool {
        let mark = |path: &Path| fs::metadata(path).map(|file| (file.len(), file.modified().ok()));
        mark(&self.sibling).ok() == mark(build.path()).ok()
    }

    /// When the worker binary beside the supervisor was last known to match the sources. `None` if
    /// it does not exist.
    pub fn sibling_current_at(&self) -> Option<SystemTime> {
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        modified(&self.sibling).and_then(|built| modified(&self.stamp()).max(Some(built)))
    }

    /// Records that the worker binary matched the sources at `time`. Cargo does not rewrite a
    /// binary after an edit that does not affect it, so its own timestamp would look
    /// stale for ever.
    pub fn record_sibling_current_at(&self, time: SystemTime) -> io::Result<()> {
        fs::File::create(self.stamp())?.set_modified(time)
    }

    fn stamp(&self) -> PathBuf {
        self.sibling.with_extension("current")
    }
}

/// A worker binary, and the sources that it was built from.
pub struct Build {
    binary: Binary,
    fingerprint: OnceLock<Option<String>>,
    /// For a binary that this supervisor did not build: its checkout, and when it was last known to
    /// match the sources there.
    found_in: Option<(PathBuf, SystemTime)>,
}

impl Build {
    pub fn new(binary: Binary, fingerprint: String) -> Self {
        Self { binary, fingerprint: OnceLock::from(Some(fingerprint)), found_in: None }
    }

    pub fn path(&self) -> &Path {
        &self.binary.path
    }

    /// The hash of the sources that the binary was built from, if known. For a binary that we did
    /// not build, the first call scans the sources, and uses their hash if none is newer.
    pub fn fingerprint(&self) -> Option<&str> {
        let infer = || {
            let (root, current_at) = self.found_in.as_ref()?;
            let scan = sources::scan(root).ok()?;
            (scan.newest <= *current_at).then_some(scan.fingerprint)
        };
        self.fingerprint.get_or_init(infer).as_deref()
    }
}

/// Two builds are equal if their binaries have the same path, whatever their sources.
impl PartialEq for Build {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path()
    }
}

/// A command for the worker binary at `path`, which is told where its supervisor is.
pub fn worker_command(path: &Path) -> Command {
    let mut command = Command::new(path);
    if let Ok(supervisor) = supervisor_path() {
        command.env(protocol::SUPERVISOR_PATH_VARIABLE, supervisor);
    }
    command
}

/// The path of this executable. It is cached, since Linux reports another name once the file has
/// been replaced.
fn supervisor_path() -> io::Result<&'static Path> {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = PATH.get() {
        return Ok(path);
    }
    // macOS reports the symbolic link that we were started through, not the file.
    let path = protocol::os::real_path(&env::current_exe()?);
    Ok(PATH.get_or_init(|| path))
}

fn worker_file_name() -> String {
    format!("{}{}", protocol::WORKER_PACKAGE, env::consts::EXE_SUFFIX)
}
