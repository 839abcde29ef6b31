//! What a job runs: the user's project, and what can be known of it before a runtime is paid for.

use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Code, Error, Result};
use model::Session;
use model::job::{DataFolder, Declaration, Job};
use runs::notebooks::Parameters;
use serde::{Deserialize, Serialize};
use sync::Filter;

use crate::command;
use crate::declared::{self, Place};
use crate::driver::Driver;
use crate::environment::real_path;
use crate::folder::{Folder, Plan};

/// How much of a failed program's log is searched for the names of files that were not sent.
const SEARCHED_BYTES: u64 = 4000;
const MOST_EXPLAINED: usize = 3;
const GIVE_BOTH: &str = "Give the folder that holds both as `source`.";

/// What a job needs from the user's project. A job stored by an earlier version has the default
/// value, and its packages are installed by its session instead.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    /// The folder that the snapshot was taken from, and the rules that chose its files.
    pub source: Option<(PathBuf, Filter)>,
    /// Whether to install the dependencies that the project declares.
    pub installs: bool,
    pub packages: Vec<String>,
    pub setup: Vec<Vec<String>>,
    pub notebook: Option<Notebook>,
    pub data: Vec<DataFolder>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Notebook {
    /// Its path from the job's folder, and from `output_dir` for the executed copy. A foreground
    /// job has the executed copy's absolute path here.
    pub path: String,
    pub parameters: Parameters,
}

impl Project {
    /// Whether the job asks for something that an earlier version would silently leave out.
    pub fn needs_this_version(&self) -> bool {
        self.installs
            || !(self.packages.is_empty() && self.setup.is_empty() && self.data.is_empty())
            || self.notebook.is_some()
    }

    /// Patterns for the `data` folders, whose files are never checkpoints or artifacts.
    pub fn not_results(&self) -> Vec<String> {
        let data = self.data.iter().filter(|data| !data.path.starts_with("../"));
        data.map(|data| Filter::literal(&data.path)).collect()
    }

    pub fn is_data(&self, path: &str) -> bool {
        self.data.iter().any(|data| Path::new(path).starts_with(&data.path))
    }

    /// A readable name for the project, used to label the folder of its environment.
    pub fn name(&self) -> String {
        self.source.as_ref().map_or("job".to_owned(), |(folder, _)| plain_name(folder))
    }

    /// Explains which rule excluded `path` from the source snapshot, if the file exists and one
    /// did.
    fn why_not_sent(&self, path: &str, snapshot: &Path, roots: &Roots) -> Option<String> {
        let (source, filter) = self.source.as_ref()?;
        if snapshot.join(path).symlink_metadata().is_ok() {
            return None;
        }
        sync::local::why_skipped(source, filter, roots, path)
    }
}

/// The last component of a path, shortened and made safe for use as a folder name.
pub fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.chars().take(40).map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect()
}

/// Refuses a checkpoint inside a `data` folder, as those are shared by jobs and never downloaded.
pub fn check_checkpoints(plan: &Plan) -> Result<()> {
    match plan.checkpoints.iter().find(|it| plan.project.is_data(it.trim_start_matches("./"))) {
        Some(place) => Err(Error::invalid(format!("the checkpoint `{place}` is inside `data`"))
            .with_hint("Have the program save outside it, or name less in `data`.")),
        None => Ok(()),
    }
}

/// Refuses a command whose script will not be on the runtime.
pub fn check_script(plan: &Plan, folder: &Folder) -> Result<()> {
    let Some(script) = command::script(&plan.argv) else { return Ok(()) };
    let script = script.trim_start_matches("./");
    let project = &plan.project;
    // A set-up command may fetch or write the script.
    if project.is_data(script) || !project.setup.is_empty() || folder.source().join(script).exists()
    {
        return Ok(());
    }
    let (message, hint) = why_missing(plan, &folder.source(), script);
    let message = format!("`argv` runs {script}, but {message}");
    Err(Error::new(Code::PathNotFound, message).with("path", script).with_hint(hint))
}

/// Refuses a job whose install needs a file or folder that will not be on the runtime. Neither
/// `setup` nor `data` can supply one, as both come after the install. With `may_use_venv`, the
/// project's `.venv` may take the place of what it declares, so only `packages` is checked.
pub fn check_install(
    plan: &Plan,
    folder: &Folder,
    declared: Option<&Declaration>,
    may_use_venv: bool,
) -> Result<()> {
    let snapshot = folder.source();
    let missing = |needs: String, path: &str| {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        let is_outside = Path::new(path).starts_with("..");
        // Around a job's folder on an existing runtime, there may be files that we do not know of.
        let may_exist = if is_outside { plan.area.is_some() } else { snapshot.join(path).exists() };
        let (why, hint) = if plan.project.is_data(path) {
            let why = "it is inside `data`, which is put in place only after the install";
            (why.to_owned(), "Send it with `source` instead.")
        } else if may_exist || plan.is_in_place() {
            return Ok(());
        } else if is_outside {
            ("it is outside `source`".to_owned(), GIVE_BOTH)
        } else {
            why_missing(plan, &snapshot, path)
        };
        let message = format!("{needs} {path}, but {why}");
        Err(Error::new(Code::PathNotFound, message).with("path", path).with_hint(hint))
    };
    for list in command::requirement_lists(&plan.project.packages) {
        missing("`packages` names".to_owned(), list)?;
    }
    let ignores_sources = plan.environment.contains_key("UV_NO_SOURCES");
    let Some(declared) = declared.filter(|_| !may_use_venv && !ignores_sources) else {
        return Ok(());
    };
    for (name, place) in declared::local_dependencies(&snapshot, declared)? {
        match place {
            Place::Path(path) => missing(format!("pyproject.toml takes {name} from"), &path)?,
            Place::OuterWorkspace => {
                let message =
                    format!("pyproject.toml takes {name} from a workspace outside `source`");
                return Err(Error::new(Code::PathNotFound, message).with_hint(GIVE_BOTH));
            }
        }
    }
    Ok(())
}

/// Why `path` is not in the job's snapshot, and a hint for the caller.
fn why_missing(plan: &Plan, snapshot: &Path, path: &str) -> (String, &'static str) {
    if let Some(why) = plan.project.why_not_sent(path, snapshot, &plan.roots) {
        return (why, "Change what is sent, or name another file.");
    }
    match &plan.project.source {
        Some((source, _)) => (
            format!("{} has no such file", source.display()),
            "The job runs inside `source`, so give the path from there.",
        ),
        None => {
            ("the job has no `source`".to_owned(), "Give the folder that holds it as `source`.")
        }
    }
}

impl Driver {
    /// Calls [`Self::explain_skipped`] on the end of the program's log.
    pub(crate) fn explain_failed_program(&self, job: &Job, session: &Session) -> Result<()> {
        let Some(id) = job.attempt().and_then(|attempt| attempt.run_id.as_ref()) else {
            return Ok(());
        };
        let text = self.jobs.runs.transcript(&self.jobs.runs.get(id)?)?.text();
        let log = text.shown(text.len().saturating_sub(SEARCHED_BYTES)..text.len())?;
        self.explain_skipped(session, &log);
        Ok(())
    }

    /// Warns about files that a failed command's log mentions, and that our filters excluded from
    /// the upload.
    pub(crate) fn explain_skipped(&self, session: &Session, log: &str) {
        let workdir = format!("{}/", real_path(session, &self.plan.workdir()));
        // Installers name a local package by its URL.
        let log = log.replace(&format!("file://{workdir}"), "./").replace(&workdir, "./");
        let (project, snapshot) = (&self.plan.project, self.folder.source());
        tokio::task::block_in_place(|| {
            let mut warnings = Vec::new();
            for path in named_paths(&log) {
                if warnings.len() < MOST_EXPLAINED
                    && !project.is_data(&path)
                    && let Some(why) = project.why_not_sent(&path, &snapshot, &self.plan.roots)
                {
                    warnings.push(format!("The log names {path}, but {why}."));
                }
            }
            // This is only a hint, so a failure to store it must not hide the command's own.
            let _ = self.warn(warnings);
        });
    }
}

/// The words of a log that could be relative paths, and the paths of modules that failed to import.
/// Later lines come first, as they are the likeliest cause of the failure.
fn named_paths(log: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for line in log.lines().rev() {
        let quoted = line.split(['\'', '"', '`']).skip(1).step_by(2);
        let words = line.split(|it: char| it.is_whitespace() || "'\"`:,;()[]=".contains(it));
        // A plain word such as `data` is a path only if it is quoted.
        let mut found: Vec<String> = quoted
            .chain(words.filter(|word| word.trim_end_matches('.').contains(['/', '.'])))
            .map(|word| word.trim_start_matches("./").trim_end_matches(['.', '/']).to_owned())
            .collect();
        if let Some((_, module)) = line.split_once("No module named ") {
            let path = module.trim().trim_matches('\'').replace('.', "/");
            for top in ["", "src/"] {
                found.extend([format!("{top}{path}"), format!("{top}{path}.py")]);
            }
        }
        for path in found {
            let is_inside = !path.split('/').any(|name| matches!(name, "" | "." | ".."));
            if is_inside && !path.contains([':', '\\']) && !paths.contains(&path) {
                paths.push(path);
            }
        }
    }
    paths
}
