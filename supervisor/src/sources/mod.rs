//! The files that a worker is built from, and their fingerprint.

pub mod cargo;
mod diagnostics;
pub mod git;
pub mod watch;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::os;

/// The most by which an ordinary save leaves a file's ctime after its mtime, as
/// some editors rename.
const ONE_SAVE: Duration = Duration::from_millis(100);

const LOCKFILE: &str = "Cargo.lock";

/// The files and folders in a checkout's root that the worker's build reads. Any may be absent.
const INPUTS: [&str; 7] = [
    ".cargo",
    LOCKFILE,
    "Cargo.toml",
    "protocol",
    "rust-toolchain",
    "rust-toolchain.toml",
    "worker",
];

#[derive(Debug, PartialEq)]
pub struct Scan {
    /// SHA-256 over each file's relative path and content.
    pub fingerprint: String,
    /// The same hash without `Cargo.lock`, which a build may itself rewrite.
    pub without_lockfile: String,
    /// When a source last changed.
    pub newest: SystemTime,
}

pub fn is_checkout(root: &Path) -> bool {
    root.join("Cargo.toml").is_file() && root.join("worker/Cargo.toml").is_file()
}

pub fn scan(root: &Path) -> io::Result<Scan> {
    let (mut all, mut without_lockfile) = (Sha256::new(), Sha256::new());
    let mut newest = UNIX_EPOCH;
    for (file, _) in files(root)? {
        // Read the timestamp after the content, so that it is never older than the content.
        let read = |path: &Path| Ok((fs::read(path)?, os::changed_at(&fs::metadata(path)?)?));
        let Some((content, modified)) = unless_gone(&root.join(&file), read)? else { continue };
        let name: Vec<_> = file.iter().map(OsStr::as_encoded_bytes).collect();
        let entry = [name.join(&b'/').as_slice(), b"\0", &Sha256::digest(content)].concat();
        all.update(&entry);
        if file != Path::new(LOCKFILE) {
            without_lockfile.update(&entry);
        }
        newest = newest.max(modified);
    }
    Ok(Scan {
        fingerprint: hex::encode(all.finalize()),
        without_lockfile: hex::encode(without_lockfile.finalize()),
        newest,
    })
}

/// The latest modification time of any source file, which is what cargo goes by. Reads no content.
pub fn newest(root: &Path) -> io::Result<SystemTime> {
    Ok(files(root)?.into_iter().map(|(_, modified)| modified).max().unwrap_or(UNIX_EPOCH))
}

/// Cargo goes by modification times, so it overlooks a file that was restored from a backup, and
/// would call the old binary current. This touches the files that were restored after `built`.
pub fn touch_restored(root: &Path, built: SystemTime) -> io::Result<()> {
    for (file, modified) in files(root)? {
        unless_gone(&root.join(file), |path| {
            let changed = os::changed_at(&fs::metadata(path)?)?;
            if changed >= built && changed > modified + ONE_SAVE { os::touch(path) } else { Ok(()) }
        })?;
    }
    Ok(())
}

/// Whether a path, relative to the checkout, is a source file or a folder that could hold one.
fn is_source(path: &Path) -> bool {
    let mut names = path.iter();
    names.next().is_some_and(|top| INPUTS.iter().any(|input| top == *input))
        && names.all(|name| !is_litter(&name.to_string_lossy()))
}

/// Whether this names a file or folder that an editor, interpreter or linter left among sources.
fn is_litter(name: &str) -> bool {
    name.starts_with(['.', '#']) || name.ends_with('~') || ["__pycache__", "target"].contains(&name)
}

fn files(root: &Path) -> io::Result<Vec<(PathBuf, SystemTime)>> {
    if !is_checkout(root) {
        return Err(io::Error::other(format!("{} is not a checkout of colab-mcp", root.display())));
    }
    let mut files = Vec::new();
    let mut pending = Vec::from(INPUTS.map(PathBuf::from));
    while let Some(relative) = pending.pop() {
        let path = root.join(&relative);
        // Links are followed, as the compiler follows them; the system refuses a cycle.
        let Some(metadata) = unless_gone(&path, |path| fs::metadata(path))? else { continue };
        if metadata.is_file() {
            files.push((relative, metadata.modified()?));
        } else if metadata.is_dir() {
            for entry in unless_gone(&path, |path| fs::read_dir(path))?.into_iter().flatten() {
                pending
                    .extend(Some(relative.join(entry?.file_name())).filter(|path| is_source(path)));
            }
        }
    }
    files.sort();
    Ok(files)
}

/// Returns `None` for a missing file, as an editor may remove one. Other errors name the path.
fn unless_gone<T>(path: &Path, read: impl Fn(&Path) -> io::Result<T>) -> io::Result<Option<T>> {
    match read(path) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, file: &str, content: &str) {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), content).unwrap();
    }

    fn checkout() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "Cargo.toml", "");
        write(root.path(), "worker/Cargo.toml", "");
        root
    }

    #[test]
    fn the_fingerprint_follows_the_workers_sources_and_nothing_else() {
        let root = checkout();
        for (file, counts) in [
            ("worker/crates/store/src/lib.rs", true),
            ("worker/agent/keeper.py", true),
            ("worker/odd name é.rs", true),
            ("protocol/src/lib.rs", true),
            (".cargo/config.toml", true),
            ("Cargo.lock", true),
            ("Cargo.toml", true),
            ("README.md", false),
            ("supervisor/src/main.rs", false),
            ("target/debug/colab-mcp-worker", false),
            ("worker/agent/__pycache__/keeper.pyc", false),
            ("worker/src/.main.rs.swp", false),
            ("worker/src/main.rs~", false),
        ] {
            let before = scan(root.path()).unwrap();
            write(root.path(), file, "edited");
            let after = scan(root.path()).unwrap();
            assert_eq!(before.fingerprint != after.fingerprint, counts, "{file}");
            let edited = before.without_lockfile != after.without_lockfile;
            assert_eq!(edited, counts && file != LOCKFILE, "{file}");
        }
    }

    #[test]
    fn the_fingerprint_depends_on_names_but_not_on_the_checkouts_place() {
        let fingerprint_with = |file| {
            let root = checkout();
            write(root.path(), file, "same");
            scan(root.path()).unwrap().fingerprint
        };
        assert_eq!(fingerprint_with("worker/a.rs"), fingerprint_with("worker/a.rs"));
        assert_ne!(fingerprint_with("worker/a.rs"), fingerprint_with("worker/b.rs"));
    }
}
