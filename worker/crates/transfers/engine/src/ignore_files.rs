//! Finds the ignore files that Git would apply to a local source.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Error, Result};

use crate::ignore_rules::{IgnoreFile, IgnoreRules, MOST_RULE_BYTES};
use crate::selection::{Filter, Selection};

/// Combines the filter's rules with those of the ignore files in and above the source folder.
pub fn selection(source: &Path, filter: &Filter, roots: &Roots) -> Result<Selection> {
    if !filter.reads_ignore_files() {
        return Selection::new(filter, Vec::new());
    }
    let (prefix, files) = files_above(source)?;
    // Git reads no `.gitignore` inside an ignored folder, so search without `include_ignored`.
    let strict = Filter { include_ignored: Vec::new(), ..filter.clone() };
    let mut selection = Selection::with_ignores(&strict, IgnoreRules::above(&prefix, files)?)?;
    let mut pending = vec![String::new()];
    while let Some(folder) = pending.pop() {
        if let Some(text) = read_gitignore(&source.join(&folder))? {
            let (folder, name) = (format!("{prefix}{folder}"), format!("{folder}.gitignore"));
            selection.ignores.add(IgnoreFile { folder, name, text })?;
        }
        pending.extend(subfolders(source, &folder, &selection, roots));
    }
    if filter.include_ignored.is_empty() {
        return Ok(selection);
    }
    Selection::with_ignores(filter, selection.ignores)
}

/// The path from the top of the source's repository to the source, with a `/` after each name,
/// and the ignore files that apply from outside the source, weakest first.
fn files_above(source: &Path) -> Result<(String, Vec<IgnoreFile>)> {
    let (mut prefix, mut files) = (String::new(), Vec::new());
    let Some(top) = source.ancestors().find(|folder| folder.join(".git").exists()) else {
        return Ok((prefix, files));
    };
    let names = source.strip_prefix(top).unwrap_or(Path::new(""));
    let mut steps_up = names.iter().count();

    if let Some(path) = ignore::gitignore::gitconfig_excludes_path()
        && let Some(text) = read(&path, path.metadata())?
    {
        files.push(IgnoreFile { folder: String::new(), name: path.display().to_string(), text });
    }
    let exclude = common_git_folder(top).join("info/exclude");
    if let Some(text) = read(&exclude, exclude.metadata())? {
        let name = "../".repeat(steps_up) + ".git/info/exclude";
        files.push(IgnoreFile { folder: String::new(), name, text });
    }
    for next in names {
        if let Some(text) = read_gitignore(&top.join(&prefix))? {
            let name = "../".repeat(steps_up) + ".gitignore";
            files.push(IgnoreFile { folder: prefix.clone(), name, text });
        }
        prefix = format!("{prefix}{}/", next.to_string_lossy());
        steps_up -= 1;
    }
    Ok((prefix, files))
}

/// The Git folder that all of a repository's worktrees share. In a worktree or a submodule, `.git`
/// is a file that names the real folder, whose `commondir` may name the shared one.
fn common_git_folder(top: &Path) -> PathBuf {
    let text_of = |path: &Path| read(path, path.metadata()).ok().flatten().unwrap_or_default();
    let git = top.join(".git");
    match text_of(&git).strip_prefix("gitdir:") {
        Some(named) => {
            let own = top.join(named.trim());
            own.join(text_of(&own.join("commondir")).trim())
        }
        None => git,
    }
}

/// The subfolders that are not skipped. An ignored folder may be a whole data set, and is not
/// entered.
fn subfolders(source: &Path, folder: &str, within: &Selection, roots: &Roots) -> Vec<String> {
    let mut found = Vec::new();
    // Errors are ignored here, as the scan that follows reports unreadable folders.
    for entry in fs::read_dir(source.join(folder)).into_iter().flatten().flatten() {
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let path = format!("{folder}{}/", entry.file_name().to_string_lossy());
        if within.skipping(&path).is_none() && roots.allows(&entry.path()) {
            found.push(path);
        }
    }
    found
}

/// Like Git, this does not follow a `.gitignore` that is a link.
fn read_gitignore(folder: &Path) -> Result<Option<String>> {
    let path = folder.join(".gitignore");
    read(&path, path.symlink_metadata())
}

/// The text at a path, if `metadata` shows a regular file there.
fn read(path: &Path, metadata: io::Result<Metadata>) -> Result<Option<String>> {
    let size = match metadata {
        Ok(found) if found.is_file() => found.len(),
        _ => return Ok(None),
    };
    if size > MOST_RULE_BYTES as u64 {
        let file = path.display();
        return Err(Error::invalid(format!(
            "{file} has {size} bytes; the limit is {MOST_RULE_BYTES}"
        )));
    }
    let bytes = fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
