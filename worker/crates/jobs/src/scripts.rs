//! The Python scripts that jobs run on a runtime or on its host. Each takes its input as one JSON
//! argument, and prints its result as JSON on a marked line.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base::{Error, Result};
use base64::Engine;
use runs::Task;
use serde::de::DeserializeOwned;

const RESULT_MARK: &str = "colab-mcp result: ";

pub struct Script {
    name: &'static str,
    pub source: &'static str,
}

macro_rules! make_environment_files {
    ($($name:literal),*) => {
        BTreeMap::from([$(($name, include_str!(concat!("scripts/make_environment/", $name)))),*])
    };
}

/// The `make_environment` package as one script: a loader, then a call that hands it the files.
static INSTALL_SOURCE: LazyLock<String> = LazyLock::new(|| {
    let loader = include_str!("scripts/load_package.py");
    let files: BTreeMap<&str, &str> = make_environment_files![
        "__init__.py",
        "commands.py",
        "from_source.py",
        "git_version.py",
        "image.py",
        "inputs.py",
        "installers.py",
        "job.py",
        "layers.py",
        "main.py",
        "own.py",
        "poetry.py",
        "read_poetry.py",
        "requirements.py",
        "shared.py"
    ];
    // A JSON object of strings, as serde_json writes it, is also a Python dictionary.
    let files = serde_json::json!(files);
    // The files get a line of their own, since a traceback quotes the line with the call.
    format!("{loader}\nFILES = {files}\nrun_package('make_environment', FILES)\n")
});

pub static INSTALL: LazyLock<Script> =
    LazyLock::new(|| Script { name: "colab-mcp-install.py", source: INSTALL_SOURCE.as_str() });
pub const KERNEL: Script =
    Script { name: "colab-mcp-kernel.py", source: include_str!("scripts/kernel.py") };
pub const CLEAN: Script =
    Script { name: "colab-mcp-clean.py", source: include_str!("scripts/clean.py") };

impl Script {
    pub fn task(&self, orders: &serde_json::Value, environment: BTreeMap<String, String>) -> Task {
        Task::Script {
            argv: vec![self.name.to_owned(), orders.to_string()],
            source: base64::engine::general_purpose::STANDARD.encode(self.source),
            environment,
        }
    }
}

/// Reads a script's result from what it printed.
pub fn result<T: DeserializeOwned>(output: &str) -> Result<T> {
    let line = output.lines().rev().find_map(|line| line.strip_prefix(RESULT_MARK));
    let parsed = line.and_then(|json| serde_json::from_str(json).ok());
    parsed.ok_or_else(|| Error::internal(format!("a script gave no result: {}", tail(output))))
}

/// The end of a command's output, which says why it failed.
pub fn tail(output: &str) -> &str {
    const BYTES: usize = 1500;
    let output = output.trim();
    &output[output.ceil_char_boundary(output.len().saturating_sub(BYTES))..]
}
