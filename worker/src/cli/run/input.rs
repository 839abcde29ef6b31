//! What `colab-mcp run` was given, read and checked.

use std::path::PathBuf;

use base::roots::Roots;
use base::{Error, Result, files};
use base64::Engine;
use runs::notebooks::{NotebookRequest, Plan, Selection};
use runs::{Submission, Task};

use super::Args;
use crate::services::Services;

/// Far more than can be sent; a larger file is not even read.
const LARGEST_SCRIPT: u64 = 64 << 20;

pub struct Input {
    pub program: Program,
    pub output: Option<PathBuf>,
}

pub enum Program {
    Notebook(Plan),
    Script(Task),
}

/// Everything that can be wrong with the files is found before anything is allocated.
pub fn read(args: &Args, services: &Services) -> Result<Input> {
    sync::Filter { include: args.results.clone(), ..Default::default() }.check()?;
    match args.file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("ipynb") => notebook(args, services),
        Some("py") => script(args),
        _ => Err(Error::invalid(format!("{} is neither .ipynb nor .py", args.file.display()))),
    }
}

fn notebook(args: &Args, services: &Services) -> Result<Input> {
    if !args.arguments.is_empty() {
        return Err(Error::invalid("a notebook takes no arguments"));
    }
    let output = args.output.clone().unwrap_or_else(|| args.file.with_extension("executed.ipynb"));
    let roots = Roots::anywhere();
    let request = NotebookRequest {
        source: &roots.check(&args.file)?,
        output: &roots.check(&output)?,
        parameters: &Default::default(),
        stop_on_error: true,
        roots,
    };
    let plan = Plan::new(request, services.runs.notebooks.read(&args.file)?, &Selection::Whole)?;
    Ok(Input { program: Program::Notebook(plan), output: Some(output) })
}

fn script(args: &Args) -> Result<Input> {
    let path = &args.file;
    let found = path.metadata().map_err(|cause| Error::io("read", path, cause))?;
    // A device or a named pipe has no size, and may have no end.
    if !found.is_file() {
        return Err(Error::invalid(format!("{} is not a file", path.display())));
    }
    if found.len() > LARGEST_SCRIPT {
        return Err(Error::invalid(format!("{} is over {LARGEST_SCRIPT} bytes", path.display())));
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let argv = std::iter::once(name).chain(args.arguments.iter().cloned()).collect();
    let source = base64::engine::general_purpose::STANDARD.encode(bytes);
    let task = Task::Script { argv, source, environment: Default::default() };
    Submission::new(task.clone()).check_size()?;
    if let Some(output) = &args.output {
        if output.canonicalize().ok() == path.canonicalize().ok() {
            return Err(Error::invalid("--output would overwrite the script with its log"));
        }
        files::check_writable(output)?;
    }
    Ok(Input { program: Program::Script(task), output: args.output.clone() })
}
