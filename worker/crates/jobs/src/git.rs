//! Records which commit a job's source was taken from, and how it differed.

use std::path::Path;

use base::{Result, files};
use git2::{Delta, DiffOptions, Patch, Repository};
use model::job::GitState;

/// The diff treats a larger file as binary. Once the diff is twice this size, further files are
/// only named.
const LARGEST_FILE: usize = 1 << 20;

/// The state of the repository that tracks `source`, if one does. Any diff is written to `file`.
pub fn record(source: &Path, snapshot: &Path, file: &Path) -> Result<Option<GitState>> {
    let (commit, diff) = match examine(source, snapshot) {
        Ok(Some(found)) => found,
        Ok(None) => return Ok(None),
        Err(error) => {
            tracing::debug!(exception = %error, "a job's source has no readable commit");
            return Ok(None);
        }
    };
    let dirty = !diff.is_empty();
    if dirty {
        files::write_private(file, base::secret::scrub(&diff).as_bytes())?;
    }
    Ok(Some(GitState { commit, dirty, diff: dirty.then(|| file.to_owned()) }))
}

fn examine(source: &Path, snapshot: &Path) -> Result<Option<(String, String)>, git2::Error> {
    let repository = Repository::discover(source)?;
    let top = repository.workdir().and_then(|top| base::roots::Roots::anywhere().check(top).ok());
    let Some(inside) = top.and_then(|top| source.strip_prefix(top).ok()) else { return Ok(None) };
    let commit = repository.head()?.peel_to_commit()?;
    let tree = commit.tree()?;
    let mut options = DiffOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).show_untracked_content(true);
    options.max_size(LARGEST_FILE as i64);
    if !inside.as_os_str().is_empty() {
        // Fail if the commit does not contain the source folder, as it then says nothing about it.
        tree.get_path(inside)?;
        options.pathspec(inside).disable_pathspec_match(true);
    }
    let changes = repository.diff_tree_to_workdir_with_index(Some(&tree), Some(&mut options))?;

    let mut diff = String::new();
    for (index, change) in changes.deltas().enumerate() {
        let Some(path) = change.new_file().path() else { continue };
        let relative = path.strip_prefix(inside).unwrap_or(path);
        let was_sent = snapshot.join(relative).symlink_metadata().is_ok();
        let is_new = matches!(change.status(), Delta::Untracked | Delta::Added);
        let is_deleted = change.status() == Delta::Deleted;
        // Omit the content of a file that was not sent, as it may be a credential. If it is also
        // new, it has no bearing on the job, so omit its name too.
        let patch = if (was_sent || is_deleted) && diff.len() < 2 * LARGEST_FILE {
            Patch::from_diff(&changes, index)?.map(|mut it| it.to_buf()).transpose()?
        } else if is_new && !was_sent {
            continue;
        } else {
            None
        };
        // The committed version may hold a credential that has since been removed from the file.
        let old = repository.find_blob(change.old_file().id()).ok();
        let is_secret = sync::is_credential_file(path)
            || old.is_some_and(|old| sync::holds_credential(old.content()));
        match patch.filter(|_| !is_secret) {
            Some(patch) => diff += &String::from_utf8_lossy(&patch),
            None => diff += &format!("# {path:?} differs too; its content is left out.\n"),
        }
    }
    Ok(Some((commit.id().to_string(), diff)))
}
