//! Lists the agent's Python files for embedding in the binary, so that no list is kept by hand.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

const PACKAGE: &str = "../../agent/colab_mcp_agent";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PACKAGE}");
    let mut names = Vec::new();
    list_python_files("", &mut names)?;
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

/// Adds the package-relative path of each Python file under `folder`, which is empty or ends with
/// `/`.
fn list_python_files(folder: &str, paths: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(Path::new(PACKAGE).join(folder))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list_python_files(&format!("{folder}{name}/"), paths)?;
        } else if name.ends_with(".py") {
            paths.push(format!("{folder}{name}"));
        }
    }
    Ok(())
}
