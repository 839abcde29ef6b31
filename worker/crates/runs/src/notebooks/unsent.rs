//! Explains a failure to import or open a file that is only on this machine.

use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use base::roots::Roots;
use model::{Exception, Run, Session};
use regex::Regex;

/// A file or folder that a run could not find on the runtime, but that is beside its code locally.
pub struct Unsent {
    /// The notebook's folder or, for a single cell, the project folder.
    pub folder: PathBuf,
    /// The missing path, relative to `folder`.
    pub name: String,
}

impl Unsent {
    pub fn find(run: &Run, session: &Session, roots: &Roots) -> Option<Self> {
        let folder = match run.notebook() {
            Some(notebook) => notebook.source.as_ref().unwrap_or(&notebook.path).parent()?,
            None => Path::new(&run.project),
        };
        let exception = run.state.exception.as_ref()?;
        let is_import = exception.ename == "ModuleNotFoundError";
        // For an import, a folder must hold Python: a log folder such as `wandb` may share a
        // library's name.
        let would_help = |path: PathBuf| {
            path.is_file() || if is_import { holds_python(&path) } else { path.is_dir() }
        };
        let is_here = |name: &String| {
            let is_inside =
                Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
            let can_be_sent = !sync::is_credential_file(&folder.join(name));
            is_inside && can_be_sent && roots.check(&folder.join(name)).is_ok_and(would_help)
        };
        let name = missed_names(exception, session).into_iter().find(is_here)?;
        Some(Self { folder: folder.to_owned(), name })
    }
}

fn holds_python(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|it| it == "py"))
}

/// The relative paths of the files or folders whose absence may have caused this exception.
fn missed_names(exception: &Exception, session: &Session) -> Vec<String> {
    static MODULE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^No module named '([\w.]+)'").expect("the pattern is valid"));
    // Matches the path in a "not found" message, as Python, NumPy and other libraries word it.
    static FILE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"['"`](.+?)['"`](?:$|[\s.,:])|^(.+) not found\.$"#)
            .expect("the pattern is valid")
    });
    if exception.ename == "ModuleNotFoundError" {
        let Some(found) = MODULE.captures(&exception.evalue) else { return Vec::new() };
        let path = found[1].replace('.', "/");
        return vec![format!("{path}.py"), path];
    }
    let is_about_a_file =
        exception.ename == "FileNotFoundError" || exception.evalue.contains("not found");
    let mut names = Vec::new();
    for found in FILE.captures_iter(&exception.evalue).filter(|_| is_about_a_file) {
        let Some(path) = found.iter().skip(1).flatten().next() else { continue };
        names.push(from_workdir(path.as_str(), session).to_owned());
    }
    names.retain(|name| !name.is_empty());
    names
}

/// Makes a path on the runtime relative to the session's working directory, if it is inside that.
fn from_workdir<'a>(path: &'a str, session: &Session) -> &'a str {
    let workdir = session.spec.workdir.as_deref().unwrap_or("/content");
    let real_workdir = workdir.replacen("/content", session.root().unwrap_or("/content"), 1);
    let inside = |folder: &str| path.strip_prefix(folder)?.strip_prefix('/');
    inside(&real_workdir).or_else(|| inside(workdir)).or_else(|| inside(".")).unwrap_or(path)
}
