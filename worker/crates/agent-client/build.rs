//! Lists the agent's files for embedding, so that a new one needs no mention.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const PACKAGE: &str = "../../agent/colab_mcp_agent";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PACKAGE}");
    let mut names = Vec::new();
    for entry in fs::read_dir(PACKAGE)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.ends_with(".py") && !name.starts_with('.'));
    names.sort();

    let mut list = String::new();
    for name in names {
        let path = format!("/{PACKAGE}/{name}");
        writeln!(
            list,
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),"
        )?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("agent_files.rs"), format!("&[{list}]"))?;
    Ok(())
}
