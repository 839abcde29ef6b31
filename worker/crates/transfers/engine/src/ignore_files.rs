//! Finds the `.gitignore` files that apply to a local source.

use std::fs;
use std::path::Path;

use base::roots::Roots;
use base::{Error, Result};

use crate::selection::{Filter, MOST_RULE_BYTES, Selection};

/// The filter's rules, and those of the `.gitignore` files in the source and above it.
pub fn selection(source: &Path, filter: &Filter, roots: &Roots) -> Result<Selection> {
    if !filter.reads_ignore_files() {
        return Selection::new(filter, Vec::new());
    }
    let top = repository_top(source).unwrap_or(source);
    // The path from there to the source, with a `/` after each name.
    let mut prefix = String::new();
    let mut files = Vec::new();
    for name in source.strip_prefix(top).unwrap_or(Path::new("")) {
        files.extend(read(top, &prefix)?);
        prefix = format!("{prefix}{}/", name.to_string_lossy());
    }

    // One depth at a time, so that an ignored folder, which may be a whole data set, is not entered.
    let strict = Filter { include_ignored: Vec::new(), ..filter.clone() };
    let mut selection = None;
    let mut level = vec![String::new()];
    while !level.is_empty() {
        let known = files.len();
        for folder in &level {
            files.extend(read(top, &format!("{prefix}{folder}"))?);
        }
        let current = match selection {
            Some(current) if files.len() == known => current,
            _ => Selection::in_repository(&strict, files.clone(), &prefix)?,
        };
        level = subfolders(source, &level, &current, roots);
        selection = Some(current);
    }
    match selection {
        Some(selection) if filter.include_ignored.is_empty() => Ok(selection),
        _ => Selection::in_repository(filter, files, &prefix),
    }
}

/// In a worktree or a submodule, `.git` is a file.
fn repository_top(source: &Path) -> Option<&Path> {
    source.ancestors().find(|folder| folder.join(".git").exists())
}

fn subfolders(source: &Path, level: &[String], within: &Selection, roots: &Roots) -> Vec<String> {
    let mut found = Vec::new();
    for folder in level {
        // The scan that follows reports a folder that cannot be read.
        for entry in fs::read_dir(source.join(folder)).into_iter().flatten().flatten() {
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let path = format!("{folder}{}/", entry.file_name().to_string_lossy());
            if within.skipping(&path).is_none() && roots.allows(&entry.path()) {
                found.push(path);
            }
        }
    }
    found
}

/// The path and the text of a folder's `.gitignore`. Like Git, this does not follow a link.
fn read(top: &Path, folder: &str) -> Result<Option<(String, String)>> {
    let path = format!("{folder}.gitignore");
    let real = top.join(&path);
    let size = match real.symlink_metadata() {
        Ok(found) if found.is_file() => found.len(),
        _ => return Ok(None),
    };
    if size > MOST_RULE_BYTES as u64 {
        let file = real.display();
        return Err(Error::invalid(format!(
            "{file} has {size} bytes; the limit is {MOST_RULE_BYTES}"
        )));
    }
    let bytes = fs::read(&real).map_err(|cause| Error::io("read", &real, cause))?;
    Ok(Some((path, String::from_utf8_lossy(&bytes).into_owned())))
}
