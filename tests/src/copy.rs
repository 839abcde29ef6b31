//! A copy of this checkout, for tests and benchmarks that edit the worker and build it for real.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::checkout;

/// It is kept between runs and has its own target directory, so a build compiles only what
/// changed and never touches the binaries under test. One user has it at a time.
pub struct CheckoutCopy {
    pub root: PathBuf,
    _lock: File,
}

impl CheckoutCopy {
    /// Waits for the copy, and undoes any earlier user's edits.
    pub fn take() -> Self {
        let root = checkout().join("target/checkout-copy");
        fs::create_dir_all(&root).unwrap();
        let lock = File::create(root.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        mirror(checkout(), &root);
        if !root.join("target").exists() {
            borrow_dependencies(&root.join("target"));
        }
        Self { root, _lock: lock }
    }

    /// Replaces the one occurrence of `old` in a file.
    #[track_caller]
    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.root.join(file)).unwrap();
        assert_eq!(text.matches(old).count(), 1, "{file} must hold `{old}` exactly once");
        fs::write(self.root.join(file), text.replace(old, new)).unwrap();
    }
}

/// Writes only the files that differ, since cargo rebuilds whatever has a new time.
fn mirror(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    let is_source =
        |name: &String| !name.starts_with('.') && name != "target" && name != "__pycache__";
    for name in names(to).filter(is_source).filter(|name| !from.join(name).exists()) {
        fs::remove_file(to.join(&name)).or_else(|_| fs::remove_dir_all(to.join(&name))).unwrap();
    }
    for name in names(from).filter(is_source) {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            mirror(&from, &to);
        } else if let Ok(content) = fs::read(&from)
            && fs::read(&to).ok().as_ref() != Some(&content)
        {
            fs::write(&to, content).unwrap();
        }
    }
}

/// Starts a target directory with the other people's crates that the main one has compiled.
/// Cargo builds whatever it then finds missing, so this can only save time.
fn borrow_dependencies(target: &Path) {
    let staged = target.with_file_name(".target");
    let _ = fs::remove_dir_all(&staged);
    for folder in [".fingerprint", "build", "deps"] {
        let (from, to) =
            (checkout().join("target/debug").join(folder), staged.join("debug").join(folder));
        fs::create_dir_all(&to).unwrap();
        let is_library = |name: &String| folder != "deps" || name.starts_with("lib");
        let wanted: Vec<_> =
            names(&from).filter(|name| is_library(name) && !name.contains("colab")).collect();
        if !wanted.is_empty() {
            // With their times, which cargo compares.
            Command::new("cp").arg("-Rp").args(wanted).arg(&to).current_dir(from).status().unwrap();
        }
    }
    fs::rename(staged, target).unwrap();
}

fn names(folder: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.unwrap().file_name().into_string().ok())
}
