//! The local folders that tools may read and write.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, files};

/// Folders in the home folder that hold programs' credentials but are hidden by a flag, not a dot.
/// Each entry is the OS, the folder, and its subfolders that hold the user's own files.
const FLAGGED: [(&str, &str, &[&str]); 2] = [
    ("macos", "Library", &["CloudStorage", "Mobile Documents"]),
    ("windows", "AppData", &["Local/Temp"]),
];

/// The name prefix of the staging folders in which transfers assemble their files.
const STAGE_PREFIX: &str = ".colab-mcp-part-";

/// Which local paths tools may use. These rules are stored with background work, so that whichever
/// process does the work applies the original caller's rules. All paths here have their links
/// resolved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roots {
    /// The folders in `COLAB_MCP_LOCAL_ROOTS`. If there are any, all other folders are refused.
    listed: Vec<PathBuf>,
    /// colab-mcp's own files, which are refused even inside a folder in `listed`.
    private: Vec<PathBuf>,
    /// The home folder. If `listed` is empty, its hidden entries (such as `.ssh`) are refused.
    home: Option<PathBuf>,
    /// The working directory, if it is inside a hidden entry of the home folder. It stays allowed.
    project: Option<PathBuf>,
}

impl Roots {
    /// Allows every path. Use it for paths that a person typed, or that we chose or already
    /// checked.
    pub fn anywhere() -> Self {
        Self::default()
    }

    pub fn new(
        listed: &[PathBuf],
        private: &[PathBuf],
        home: Option<&Path>,
        project: Option<&Path>,
    ) -> Self {
        let all = |paths: &[PathBuf]| paths.iter().map(|path| resolve(path)).collect();
        let home = home.map(resolve);
        let project = project.map(resolve).filter(|it| is_hidden(it, home.as_deref()));
        Self { listed: all(listed), private: all(private), home, project }
    }

    /// Resolves a caller's path, and fails if tools may not use it.
    pub fn check(&self, path: &Path) -> Result<PathBuf> {
        check_length(path.as_os_str().len())?;
        let real = resolve(path);
        let problem = match real.to_str() {
            None => "is not valid UTF-8",
            Some(_) if self.allows(&real) => return Ok(real),
            Some(_) if self.private.iter().any(|it| is_inside(&real, it)) => {
                "is private to colab-mcp"
            }
            Some(_) if self.listed.is_empty() => "is in a hidden entry of the home folder",
            Some(_) => "is outside COLAB_MCP_LOCAL_ROOTS",
        };
        Err(Error::new(Code::LocalPathNotAllowed, format!("{} {problem}", real.display())))
    }

    /// Whether tools may use a path whose links are already resolved.
    pub fn allows(&self, real: &Path) -> bool {
        if self.private.iter().any(|private| is_inside(real, private)) {
            return false;
        }
        match self.listed.is_empty() {
            true if self.project.as_ref().is_some_and(|project| real.starts_with(project)) => true,
            true => !is_hidden(real, self.home.as_deref()),
            false => self.listed.iter().any(|root| real.starts_with(root)),
        }
    }
}

/// Whether a folder is the home folder or above it, and so holds far more than one project.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breadth {
    Ordinary,
    Home,
    AboveHome,
    FileSystemRoot,
}

/// Classifies a folder after resolving its path.
pub fn breadth(folder: &Path) -> Breadth {
    let folder = resolve(folder);
    if folder.parent().is_none() {
        return Breadth::FileSystemRoot;
    }
    let Some(home) = std::env::home_dir().filter(|home| home.is_absolute()) else {
        return Breadth::Ordinary;
    };
    let real_home = resolve(&home);
    if is_same_folder(&folder, &real_home) {
        return Breadth::Home;
    }
    // If the home folder is a link, check the folders above both the link and its target.
    if home.ancestors().chain(real_home.ancestors()).any(|above| is_same_folder(&folder, above)) {
        return Breadth::AboveHome;
    }
    // The home folder may also be mounted below `folder`, as it is below macOS's
    // `/System/Volumes/Data`.
    let tails = real_home.ancestors().filter_map(|above| real_home.strip_prefix(above).ok());
    for inside in tails.map(|tail| folder.join(tail)) {
        if is_same_folder(&inside, &real_home) && resolve(&inside).starts_with(&folder) {
            return Breadth::AboveHome;
        }
    }
    Breadth::Ordinary
}

fn is_same_folder(a: &Path, b: &Path) -> bool {
    #[cfg(unix)]
    if let (Ok(a), Ok(b)) = (a.metadata(), b.metadata()) {
        use std::os::unix::fs::MetadataExt;
        return (a.dev(), a.ino()) == (b.dev(), b.ino());
    }
    resolve(a) == resolve(b)
}

/// Rejects an overlong local or remote path, since resolving links takes quadratic time.
pub fn check_length(bytes: usize) -> Result<()> {
    /// The longest path that Windows allows. Other systems allow less.
    const LONGEST: usize = 32_767;
    match bytes <= LONGEST {
        true => Ok(()),
        false => Err(Error::invalid(format!("a path has {bytes} bytes; the limit is {LONGEST}"))),
    }
}

fn is_hidden(real: &Path, home: Option<&Path>) -> bool {
    let home = home.filter(|home| is_inside(real, home));
    home.is_some_and(|home| {
        let mut below = real.components();
        below.by_ref().take(home.components().count()).for_each(drop);
        is_hidden_on(std::env::consts::OS, below.as_path())
    })
}

/// Whether `below`, a path relative to the home folder, is hidden on this OS.
fn is_hidden_on(os: &str, below: &Path) -> bool {
    let is_flagged = |(system, folder, open): &(&str, &str, &[&str])| {
        *system == os
            && is_inside(below, Path::new(folder))
            && !open.iter().any(|place| below.starts_with(Path::new(folder).join(place)))
    };
    let starts_with =
        |start: &str| below.as_os_str().as_encoded_bytes().starts_with(start.as_bytes());
    // Allow our staging folders: a download to `~/model.pt` is staged in a hidden folder beside it.
    (starts_with(".") && !starts_with(STAGE_PREFIX)) || FLAGGED.iter().any(is_flagged)
}

/// Whether `path` is in `folder`. Case is ignored, as the file system may ignore it.
fn is_inside(path: &Path, folder: &Path) -> bool {
    let (path, folder) =
        (path.as_os_str().as_encoded_bytes(), folder.as_os_str().as_encoded_bytes());
    let is_separator = |byte: &u8| std::path::is_separator(char::from(*byte));
    path.split_at_checked(folder.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(folder)
            && (rest.first().is_none_or(is_separator) || folder.last().is_some_and(is_separator))
    })
}

/// The absolute path with every link followed, including links whose target does not exist.
fn resolve(path: &Path) -> PathBuf {
    fn follow(path: &Path, links_left: &mut u8) -> PathBuf {
        let mut real = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => drop(real.pop()),
                component => real.push(component),
            }
            if let (Ok(target), 1..) = (real.read_link(), *links_left) {
                *links_left -= 1;
                real.pop();
                real = follow(&real.join(target), links_left);
            }
        }
        real
    }
    // A name may also have another spelling, as `SSH~1` is `.ssh` on Windows.
    protocol::os::real_path(&follow(&files::absolute(path), &mut 64))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn no_link_or_dot_dot_leads_out_of_a_listed_root() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        std::fs::create_dir(&root).unwrap();
        std::os::unix::fs::symlink("../elsewhere", root.join("dangling")).unwrap();
        let roots = Roots::new(std::slice::from_ref(&root), &[root.join("state")], None, None);
        assert!(roots.check(&root.join("new/../a")).unwrap().ends_with("root/a"));
        for path in ["dangling/a", "new/../../a", "../root2", "state/a", "STATE"] {
            assert_eq!(
                roots.check(&root.join(path)).unwrap_err().code(),
                Code::LocalPathNotAllowed
            );
        }
    }

    #[test]
    fn each_system_closes_the_folder_in_which_it_keeps_credentials() {
        let closed_on = |below: &str| {
            let systems = ["linux", "macos", "windows"].into_iter();
            systems.filter(|os| is_hidden_on(os, Path::new(below))).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(closed_on(".ssh/id"), "linux macos windows");
        assert_eq!(closed_on("library/Keychains"), "macos");
        assert_eq!(closed_on("AppData/Roaming/gcloud"), "windows");
        for below in ["", "Library2", "a/Library", "Library/CloudStorage/a", "AppData/Local/Temp"] {
            assert_eq!(closed_on(below), "", "{below}");
        }
    }

    #[test]
    fn hidden_entries_of_home_are_closed_but_for_a_project_inside_one() {
        let home = Some(Path::new("/h"));
        let allows = |project: &str, path: &str| {
            Roots::new(&[], &[], home, Some(Path::new(project))).allows(Path::new(path))
        };
        assert!(
            allows("/h", "/h/a/.b") && allows("/h", "/h2/.a") && allows("/h/.a/b", "/h/.a/b/c")
        );
        assert!(
            !allows("/h", "/h/.ssh/id") && !allows("/", "/h/.a") && !allows("/h/.a/b", "/h/.a")
        );
    }
}
