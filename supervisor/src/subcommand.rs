//! Hands a subcommand to the worker, so that new ones never need a new supervisor.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::Path;
use std::time::SystemTime;

use crate::builds::{self, Build, Home};
use crate::sources::{self, cargo};
use crate::{connector, os};

/// Replaces this process with the worker, run with `arguments`. Returns only with an error.
pub fn run(arguments: &[OsString]) -> Result<Infallible, String> {
    let home = Home::find().map_err(|error| format!("cannot find its own binary: {error}"))?;
    if let Some(root) = &home.checkout {
        refresh(&home, root)?;
    }
    // On Windows, run a copy. The subcommand may leave a detached process running for days, which
    // would keep the next build from replacing the binary.
    let shelved = os::RUNNING_PINS_THE_FILE.then(|| home.first_build());
    if let Some(cache) = shelved.as_ref().and(home.cache()) {
        let _ = cache.prune();
    }
    let worker = shelved.as_ref().map_or(home.sibling.as_path(), Build::path);
    let error = os::exec(builds::worker_command(worker).args(arguments));
    Err(format!(
        "cannot run {}: {error}\nhint: install colab-mcp and colab-mcp-worker in the same folder",
        home.sibling.display()
    ))
}

/// Builds the worker beside this supervisor, with the same profile, if it is missing or stale.
fn refresh(home: &Home, root: &Path) -> Result<(), String> {
    let began = SystemTime::now();
    let newest =
        sources::newest(root).map_err(|error| format!("cannot read the sources: {error}"))?;
    let current_at = home.sibling_current_at();
    if current_at
        .is_some_and(|current_at| newest <= current_at || connector::check_enabled().is_err())
    {
        return Ok(());
    }

    let Some(mut cargo) = cargo::command(root, &home.profile()) else {
        if current_at.is_none() {
            return Err(
                "the worker has not been built, and cargo was not found\nhint: install Rust".into(),
            );
        }
        eprintln!("colab-mcp: the worker is older than its sources, but cargo was not found");
        return Ok(());
    };
    // Send cargo's output to stderr, as stdout belongs to the subcommand.
    let built = cargo
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| format!("cannot run cargo: {error}"))?;
    if !built.success() {
        let hint = "fix the errors above, or set COLAB_MCP_HOT_RELOAD=off to use the last build";
        return Err(format!("the worker did not build\nhint: {hint}"));
    }
    // Ignore a failure to record the build's time: it only means that cargo runs again next time.
    let _ = home.record_sibling_current_at(began);
    Ok(())
}
