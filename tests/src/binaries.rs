//! The two binaries under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::{checkout, scratch};

const SUPERVISOR: &str = "colab-mcp";
const WORKER: &str = "colab-mcp-worker";

/// A pair side by side and outside any checkout, as an installation has them.
#[derive(Clone, Debug)]
pub struct Binaries {
    pub supervisor: PathBuf,
    pub worker: PathBuf,
}

impl Binaries {
    /// Copies the pair into `folder`, for a test that changes or moves them.
    pub fn copy_to(&self, folder: &Path) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        // By another process: a file that this one is writing leaks into its
        // threads' forks, and running it then fails with "text file busy".
        let copied = Command::new("cp").args([&self.supervisor, &self.worker]).arg(folder).status();
        assert!(copied.unwrap().success(), "cannot copy {self:?}");
        Self::inside(folder)
    }

    fn inside(folder: &Path) -> Self {
        Self { supervisor: folder.join(SUPERVISOR), worker: folder.join(WORKER) }
    }
}

/// This test process's private copy: of the pair in `COLAB_MCP_TEST_BINARIES`,
/// or else of a fresh `cargo build`.
pub fn binaries() -> &'static Binaries {
    static COPY: LazyLock<Result<Binaries, String>> = LazyLock::new(|| {
        let original = match env::var_os("COLAB_MCP_TEST_BINARIES") {
            Some(folder) => Binaries::inside(&checkout().join(folder)),
            None => build()?,
        };
        Ok(original.copy_to(&scratch::folder("bin")))
    });
    COPY.as_ref().unwrap_or_else(|errors| panic!("the binaries do not build:\n{errors}"))
}

fn build() -> Result<Binaries, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout()).args(["build", "--message-format=json-render-diagnostics"]);
    // Cargo sets these for the test. Build scripts watch them, so passing them
    // on would rebuild dependencies each time.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let supervisor = String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .find(|path| path.ends_with(SUPERVISOR))
        .ok_or("cargo reported no supervisor")?;
    Ok(Binaries::inside(supervisor.parent().unwrap()))
}
