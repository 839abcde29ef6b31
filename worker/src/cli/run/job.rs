//! What `colab-mcp run` was given, read and checked.

use std::path::{Path, PathBuf};

use base::{Code, Error, Result, files};
use base64::Engine;
use notebook::Document;
use runs::{Submission, Task};
use runtime::DEFAULT_KERNEL;

use super::Args;

const LARGEST_FILE: u64 = Document::MAX_BYTES as u64;

pub struct Job {
    pub task: Task,
    /// With the index of each cell that is run.
    pub notebook: Option<(Document, Vec<usize>)>,
    pub output: Option<PathBuf>,
}

/// Everything that can be wrong with the files is found before anything is allocated.
pub fn read(args: &Args) -> Result<Job> {
    let path = &args.file;
    let size = path.metadata().map_err(|cause| Error::io("read", path, cause))?.len();
    if size > LARGEST_FILE {
        return Err(Error::invalid(format!("{} is over {LARGEST_FILE} bytes", path.display())));
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let job = if extension == "ipynb" {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::new(Code::InvalidNotebook, format!("{}: {cause}", path.display()))
        };
        let mut document = Document::parse(&bytes).map_err(|cause| invalid(&cause))?;
        let is_python = |name: &String| name.to_lowercase().contains("python");
        if let Some(language) = document.language().filter(|name| !is_python(name)) {
            return Err(
                invalid(&format!("it is in {language}")).with_hint("Only Python can be run.")
            );
        }
        let (blank, code): (Vec<_>, Vec<_>) =
            document.code_cells().into_iter().partition(|(_, code)| code.trim().is_empty());
        blank.into_iter().for_each(|(index, _)| document.set_outputs(index, Vec::new(), None));
        let (indexes, cells) = code.into_iter().unzip();
        Job {
            task: Task::Notebook {
                kernel: DEFAULT_KERNEL.to_owned(),
                cells,
                stop_on_error: true,
                may_raise: Vec::new(),
            },
            notebook: Some((document, indexes)),
            output: args.output.clone().or_else(|| Some(path.with_extension("executed.ipynb"))),
        }
    } else if extension == "py" {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let argv = std::iter::once(name).chain(args.arguments.iter().cloned()).collect();
        let source = base64::engine::general_purpose::STANDARD.encode(bytes);
        Job { task: Task::Script { argv, source }, notebook: None, output: args.output.clone() }
    } else {
        return Err(Error::invalid(format!("{} is neither .ipynb nor .py", path.display())));
    };
    if job.notebook.is_some() && !args.arguments.is_empty() {
        return Err(Error::invalid("a notebook takes no arguments"));
    }
    Submission::new(job.task.clone()).check_size()?;
    sync::Filter { include: args.results.clone(), ..Default::default() }.check()?;
    job.output
        .as_deref()
        .map_or(Ok(()), |output| check_output(output, path, job.notebook.is_some()))?;
    Ok(job)
}

fn check_output(output: &Path, input: &Path, may_replace_input: bool) -> Result<()> {
    if !may_replace_input && output.canonicalize().ok() == input.canonicalize().ok() {
        return Err(Error::invalid("--output would overwrite the script with its log"));
    }
    files::check_writable(output)
}
