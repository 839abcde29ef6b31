//! This test process's temporary folder, and the janitor that outlives it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{checkout, python};

struct Scratch {
    root: PathBuf,
    /// Cleans up once its input closes, so even a killed test leaves nothing.
    _janitor: Child,
}

static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| {
    // Not TMPDIR: socket paths under here must stay within about 100 bytes.
    let root = tempfile::Builder::new().prefix("cm").tempdir_in("/tmp").unwrap();
    let root = root.keep().canonicalize().unwrap();
    let janitor = Command::new(python("colab"))
        .args(["-S", "-m", "standin.janitor"])
        .arg(&root)
        .current_dir(checkout().join("tests"))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("cannot start the janitor");
    Scratch { root, _janitor: janitor }
});

/// A new, empty folder outside any checkout.
pub(crate) fn folder(prefix: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let path = SCRATCH.root.join(format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir(&path).unwrap();
    path
}
