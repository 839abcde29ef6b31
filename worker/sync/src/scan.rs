//! Lists a local source, and looks at the places in a local destination.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::Path;

use base::roots::Roots;
use base::{Code, Error, Result};

use crate::credentials;
use crate::hashes::Hashes;
use crate::manifest::{File, Found, Manifest, Reason, SkipKind, ancestors};
use crate::request::Limits;
use crate::selection::Selection;
use crate::skipped::SkipCounter;

/// Counting goes on past a limit, for the error's figure, but not for ever.
const MOST_COUNTED: usize = Limits::MOST_FILES + 1;

#[derive(Default)]
pub struct Walk {
    /// By path and size.
    pub files: Vec<(String, u64)>,
    pub skipped: SkipCounter,
    /// The credentials among the skipped. A folder ends with `/`.
    pub withheld: HashSet<String>,
    pub left: Vec<(String, Reason)>,
}

/// Also returns [`Walk::withheld`]. Limits are checked before anything is hashed.
pub fn scan(
    root: &Path,
    selection: &Selection,
    roots: &Roots,
    limits: &Limits,
    hashes: &mut Hashes,
) -> Result<(Manifest, HashSet<String>)> {
    let mut walk = walk(root, selection, roots, limits)?;
    let mut listed = std::mem::take(&mut walk.files);
    listed.sort();
    let mut files = Vec::with_capacity(listed.len());
    for (path, _) in listed {
        let real = root.join(&path);
        match real.symlink_metadata().and_then(|metadata| hashes.examine(&real, &metadata)) {
            Ok(Some(found)) if found.is_credential && selection.outgoing => {
                walk.withhold(credentials::BY_CONTENT, root, path);
            }
            Ok(Some(found)) => files.push(File { path, version: found.version, savings: 0.0 }),
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                walk.left.push((path, Reason::Unreadable));
            }
            _ => walk.left.push((path, Reason::Changing)),
        }
    }
    Ok((Manifest { files, skipped: walk.skipped.into_list(), left: walk.left }, walk.withheld))
}

pub fn walk(root: &Path, selection: &Selection, roots: &Roots, limits: &Limits) -> Result<Walk> {
    let walk = walk_all(root, selection, roots)?;
    let at_least = if walk.files.len() >= MOST_COUNTED { "at least " } else { "" };
    limits.check(at_least, walk.files.len(), walk.files.iter().map(|(_, size)| size).sum())?;
    Ok(walk)
}

fn walk_all(root: &Path, selection: &Selection, roots: &Roots) -> Result<Walk> {
    if !root.is_dir() {
        let message = format!("{} is not a folder", root.display());
        return Err(Error::new(Code::PathNotFound, message).with("path", root.to_string_lossy()));
    }
    let (mut walk, mut folders) = (Walk::default(), vec![String::new()]);
    while let Some(folder) = folders.pop().filter(|_| walk.files.len() < MOST_COUNTED) {
        let entries = fs::read_dir(root.join(&folder)).and_then(Iterator::collect);
        let entries: Vec<DirEntry> = entries.unwrap_or_else(|_| {
            walk.left.push((folder.trim_end_matches('/').to_owned(), Reason::Unreadable));
            Vec::new()
        });
        for entry in entries {
            let (name, kind) = (entry.file_name(), entry.file_type().ok());
            let is_folder = kind.is_some_and(|kind| kind.is_dir());
            let end = if is_folder { "/" } else { "" };
            let path = format!("{folder}{}{end}", name.to_string_lossy());
            if selection.outgoing
                && let Some(name) = credentials::matching_name(&entry.path(), is_folder)
            {
                walk.withhold(name, root, path);
                continue;
            }
            if let Some(rule) = selection.skipping(&path) {
                let is_ignored = selection.is_from_ignore_file(rule);
                let kind = if is_ignored { SkipKind::Ignored } else { SkipKind::Other };
                walk.skipped.add(kind, selection.name(rule), root, &path);
                continue;
            }
            let reason = match kind {
                _ if name.to_str().is_none() => Reason::NotUtf8,
                _ if !roots.allows(&entry.path()) => Reason::LocalRoots,
                Some(_) if is_folder => {
                    folders.push(path);
                    continue;
                }
                Some(kind) if kind.is_file() => {
                    walk.files.push((path, entry.metadata().map_or(0, |it| it.len())));
                    continue;
                }
                Some(kind) if kind.is_symlink() => Reason::Symlink,
                Some(_) => Reason::SpecialFile,
                None => Reason::Unreadable,
            };
            walk.left.push((path.trim_end_matches('/').to_owned(), reason));
        }
    }
    Ok(walk)
}

impl Walk {
    pub fn withhold(&mut self, rule: &str, root: &Path, path: String) {
        self.skipped.add(SkipKind::Credential, format!("always: {rule}"), root, &path);
        self.withheld.insert(path);
    }
}

/// What stands at each path. No link is followed.
pub fn look(root: &Path, paths: &[&str], hashes: &mut Hashes) -> Vec<Found> {
    let mut folders = HashSet::new();
    let look = |path| match look_at(root, path, &mut folders, hashes) {
        Ok(found) => found.unwrap_or(Found::Unreadable),
        // A name that is too long cannot be there, and is reported when it is written.
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
            Found::Missing
        }
        Err(_) => Found::Unreadable,
    };
    paths.iter().copied().map(look).collect()
}

fn look_at<'a>(
    root: &Path,
    path: &'a str,
    folders: &mut HashSet<&'a str>,
    hashes: &mut Hashes,
) -> io::Result<Option<Found>> {
    for (index, above) in ancestors(path).enumerate() {
        if folders.contains(above) {
            continue;
        }
        let real = root.join(above);
        match real.symlink_metadata()? {
            metadata if metadata.is_dir() => folders.insert(above),
            metadata if metadata.is_file() => {
                let version = hashes.version(&real, &metadata)?;
                return Ok(version.map(|version| Found::Behind(index + 1, version.digest)));
            }
            _ => return Ok(Some(Found::Other)),
        };
    }
    let real = root.join(path);
    Ok(match real.symlink_metadata()? {
        metadata if metadata.is_file() => hashes.version(&real, &metadata)?.map(Found::File),
        metadata if metadata.is_dir() => Some(Found::Folder(count_files(&real)?)),
        _ => Some(Found::Other),
    })
}

pub fn count_files(root: &Path) -> io::Result<usize> {
    let (mut count, mut folders) = (0, vec![root.to_owned()]);
    while let Some(folder) = folders.pop().filter(|_| count < MOST_COUNTED) {
        for entry in fs::read_dir(folder)? {
            match entry? {
                entry if entry.file_type()?.is_dir() => folders.push(entry.path()),
                _ => count += 1,
            }
        }
    }
    Ok(count)
}
