//! Builds the worker.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, io};

use protocol::WORKER_PACKAGE;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::diagnostics::Diagnostics;
use crate::os::Group;
use crate::text::tail;

const STDERR_KEPT: usize = 4000;

pub enum Failure {
    NoCargo,
    /// Cargo could not be run or read.
    Io(io::Error),
    /// The first compiler errors, as many as fit in a reply, and how many there were in all.
    Compiler {
        errors: Vec<Value>,
        total: usize,
    },
    /// The end of cargo's stderr, for a failure outside the compiler, as of a manifest or download.
    Cargo(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// `cargo build` of the worker, into the checkout's own target directory. `None` without cargo.
pub fn command(root: &Path, profile: &str) -> Option<Command> {
    let mut command = Command::new(find()?);
    command.args(["build", "-p", WORKER_PACKAGE, "--profile", profile, "--target-dir"]);
    command.arg(root.join("target")).current_dir(root).stdin(Stdio::null());
    // Remove the variables that `cargo run` set for this process. Build scripts watch them, so they
    // would force a full rebuild each time.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    Some(command)
}

/// When [`build`] last made a binary in this checkout.
pub fn last_built(root: &Path) -> Option<SystemTime> {
    let binary = root.join("target/debug").join(WORKER_PACKAGE);
    binary.with_extension(env::consts::EXE_EXTENSION).metadata().ok()?.modified().ok()
}

/// Builds with the dev profile, which is quickest after an edit, and returns the binary's path.
/// `progress` receives cargo's status lines. Dropping this kills cargo and its compilers.
pub async fn build(root: &Path, progress: impl Fn(&str)) -> Result<PathBuf, Failure> {
    let mut command = tokio::process::Command::from(command(root, "dev").ok_or(Failure::NoCargo)?);
    command.args(["--message-format", "json", "--color", "never"]);
    let mut cargo = Group::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;

    let mut binary = None;
    let mut diagnostics = Diagnostics::default();
    let stdout = each_line(cargo.child.stdout.take(), |line| {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        if message["reason"] == "compiler-message" {
            diagnostics.add(&message["message"]);
        } else if let Some(path) = message["executable"].as_str()
            && message["target"]["name"] == WORKER_PACKAGE
        {
            binary = Some(PathBuf::from(path));
        }
    });
    let mut said = String::new();
    let stderr = each_line(cargo.child.stderr.take(), |line| {
        if ["Blocking", "Compiling", "Downloading"]
            .iter()
            .any(|verb| line.trim_start().starts_with(verb))
        {
            progress(line.trim());
        } else {
            said = tail(&format!("{said}{line}\n"), STDERR_KEPT);
        }
    });
    tokio::try_join!(stdout, stderr)?;

    let status = cargo.child.wait().await?;
    match (binary, diagnostics.finish()) {
        (Some(binary), _) if status.success() => Ok(binary),
        (_, (errors, total @ 1..)) => Err(Failure::Compiler { errors, total }),
        _ => Err(Failure::Cargo(format!("{said}({status})"))),
    }
}

async fn each_line(
    pipe: Option<impl AsyncRead + Unpin>,
    mut read: impl FnMut(&str),
) -> io::Result<()> {
    let mut lines = BufReader::new(pipe.expect("it was piped")).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        read(&String::from_utf8_lossy(&line));
    }
    Ok(())
}

/// Finds cargo on `PATH` or in cargo's home, as a desktop client does not pass on the shell's PATH.
fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let cargo_home = protocol::settings::variable("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    env::split_paths(&path)
        .chain(cargo_home.map(|home| home.join("bin")))
        .map(|folder| folder.join(format!("cargo{}", env::consts::EXE_SUFFIX)))
        .find(|cargo| cargo.is_absolute() && cargo.is_file())
}
