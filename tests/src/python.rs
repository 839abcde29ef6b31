//! The environments that `scripts/setup` builds.

use std::path::PathBuf;
use std::process::Command;

use crate::{checkout, skip};

/// The interpreter of `colab`, `current` or `tools`, built now if it is missing.
pub fn python(name: &str) -> PathBuf {
    required(name).join("bin/python")
}

/// The folder of wheels that a job can install on top of `colab` or `training`.
pub(crate) fn wheels(image: &str) -> PathBuf {
    required(&format!("{image}-wheels"))
}

/// The interpreter of `cli` or `oldest`, which need a Python version that a
/// machine may lack. On `None` the test returns; the skip has been reported.
/// Under `CI=true` nothing may be skipped.
pub fn optional_python(name: &str) -> Option<PathBuf> {
    let found = find(name);
    if found.is_none() {
        skip(&format!("`scripts/setup {name}` found no fitting Python"));
    }
    found.map(|folder| folder.join("bin/python"))
}

fn required(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("`scripts/setup {name}` did not build its environment"))
}

fn find(name: &str) -> Option<PathBuf> {
    let folder = checkout().join("target/python").join(name);
    let complete = || folder.join(".complete").exists();
    if !complete() {
        let setup = Command::new(checkout().join("scripts/setup")).arg(name).status();
        assert!(setup.expect("cannot run scripts/setup").success(), "scripts/setup {name} failed");
    }
    complete().then_some(folder)
}
