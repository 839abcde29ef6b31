//! The agent's Python, as it is embedded in this binary.

use std::sync::LazyLock;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub const BOOTSTRAP: &str = include_str!("../../../agent/bootstrap.py");

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/agent_files.rs"));

/// The name of the agent's package on a runtime, and the type of its Jupyter messages. It includes
/// a hash of the source, so that versions run side by side.
pub static NAME: LazyLock<String> = LazyLock::new(|| {
    let mut hash = Sha256::new();
    for (name, source) in FILES {
        for part in [name, "\0", source, "\0"] {
            hash.update(part);
        }
    }
    format!("colab_mcp_{}", hex::encode(&hash.finalize()[..8]))
});

pub fn files() -> Value {
    FILES
        .iter()
        .map(|(name, source)| ((*name).to_owned(), Value::from(*source)))
        .collect::<Map<_, _>>()
        .into()
}
