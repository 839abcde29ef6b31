//! Lists the files of a local source, and checks what a local destination has at given paths.

use std::collections::HashSet;
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

use base::roots::Roots;
use base::{Code, Error, Result};

use crate::hashes::Hashes;
use crate::manifest::{File, Found, Manifest, Reason, SkipKind, Version, ancestors};
use crate::request::Limits;
use crate::selection::Selection;
use crate::skipped::SkipCounter;
use crate::{credentials, links, os};

/// Files are counted past the limit so that the error can give a figure, but only up to this
/// number.
const MOST_COUNTED: usize = Limits::MOST_FILES + 1;

#[derive(Default)]
pub struct Walk {
    /// Each file's path and size.
    pub files: Vec<(String, u64)>,
    /// The entries that have no content to read: links and empty folders.
    pub others: Vec<File>,
    pub skipped: SkipCounter,
    /// The skipped paths that are credentials. A folder's path ends with `/`.
    pub withheld: HashSet<String>,
    pub left: Vec<(String, Reason)>,
}

/// Lists and hashes the selected files, and also returns the skipped credentials' paths. Limits are
/// checked before anything is hashed.
pub fn scan(
    root: &Path,
    selection: &Selection,
    roots: &Roots,
    limits: &Limits,
    hashes: &mut Hashes,
) -> Result<(Manifest, HashSet<String>)> {
    let mut walk = walk(root, selection, roots, limits)?;
    let mut listed = std::mem::take(&mut walk.files);
    listed.sort_unstable();
    let mut files = Vec::with_capacity(listed.len() + walk.others.len());
    for (path, _) in listed {
        let real = root.join(&path);
        let examine = |metadata| Ok((hashes.examine(&real, &metadata)?, os::modified(&metadata)));
        match real.symlink_metadata().and_then(examine) {
            Ok((Some(found), _)) if found.is_credential && selection.outgoing => {
                walk.withhold(credentials::BY_CONTENT, root, path);
            }
            Ok((Some(found), modified)) => {
                files.push(File { modified, ..File::new(path, found.version) })
            }
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                walk.left.push((path, Reason::Unreadable));
            }
            _ => walk.left.push((path, Reason::Changing)),
        }
    }
    files.append(&mut walk.others);
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    let (skipped, left) = (walk.skipped.into_list(), walk.left);
    Ok((Manifest { files, skipped, left, ..Manifest::default() }, walk.withheld))
}

pub fn walk(root: &Path, selection: &Selection, roots: &Roots, limits: &Limits) -> Result<Walk> {
    let walk = walk_all(root, selection, roots)?;
    let at_least = if walk.count() >= MOST_COUNTED { "at least " } else { "" };
    limits.check(at_least, walk.count(), walk.files.iter().map(|(_, size)| size).sum())?;
    Ok(walk)
}

fn walk_all(root: &Path, selection: &Selection, roots: &Roots) -> Result<Walk> {
    if !root.is_dir() {
        let message = format!("{} is not a folder", root.display());
        return Err(Error::new(Code::PathNotFound, message).with("path", root.to_string_lossy()));
    }
    let (mut walk, mut folders) = (Walk::default(), vec![String::new()]);
    while let Some(folder) = folders.pop().filter(|_| walk.count() < MOST_COUNTED) {
        let entries = fs::read_dir(root.join(&folder)).and_then(Iterator::collect);
        let Ok::<Vec<DirEntry>, _>(entries) = entries else {
            walk.left.push((folder.trim_end_matches('/').to_owned(), Reason::Unreadable));
            continue;
        };
        if entries.is_empty() && !folder.is_empty() && is_selected(selection, &folder) {
            walk.others.push(File::new(folder.clone(), Version::EMPTY_FOLDER));
        }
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
                Some(kind) if kind.is_symlink() => match links::outgoing_target(root, &path, roots)
                {
                    Some(target) => {
                        walk.others.push(File::link(path, target));
                        continue;
                    }
                    None => Reason::Symlink,
                },
                Some(_) => Reason::SpecialFile,
                None => Reason::Unreadable,
            };
            walk.left.push((path.trim_end_matches('/').to_owned(), reason));
        }
    }
    Ok(walk)
}

/// Whether a file or empty folder is to be transferred. `include` lets a scan into folders only to
/// search them, so an empty folder must also match as a file of the same name would.
pub fn is_selected(selection: &Selection, path: &str) -> bool {
    selection.admits(path) && path.strip_suffix('/').is_none_or(|name| selection.admits(name))
}

impl Walk {
    fn count(&self) -> usize {
        self.files.len() + self.others.len()
    }

    pub fn withhold(&mut self, rule: &str, root: &Path, path: String) {
        self.skipped.add(SkipKind::Credential, format!("always: {rule}"), root, &path);
        self.withheld.insert(path);
    }
}

/// What is at each path under `root`. No link is followed.
pub fn look(root: &Path, paths: &[&str], hashes: &mut Hashes) -> Vec<Found> {
    let mut folders = HashSet::new();
    let look = |path| match look_at(root, path, &mut folders, hashes) {
        Ok(found) => found,
        // A name that is too long counts as missing. The error is reported when it is written.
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
) -> io::Result<Found> {
    for (index, above) in ancestors(path).enumerate() {
        if folders.contains(above) {
            continue;
        }
        let metadata = root.join(above).symlink_metadata()?;
        if !metadata.is_dir() {
            return Ok(match identify(root, above, &metadata, hashes)? {
                Found::File(version) => Found::Behind(index + 1, version.digest),
                other => other,
            });
        }
        folders.insert(above);
    }
    let real = root.join(path);
    if path.ends_with('/') {
        let is_empty = fs::read_dir(real)?.next().is_none();
        return Ok(if is_empty { Found::File(Version::EMPTY_FOLDER) } else { Found::Folder(1) });
    }
    match real.symlink_metadata()? {
        metadata if metadata.is_dir() => Ok(Found::Folder(count_files(&real)?)),
        metadata => identify(root, path, &metadata, hashes),
    }
}

/// Describes the file, link or special file at `path`, which must not be a folder.
pub fn identify(
    root: &Path,
    path: &str,
    metadata: &Metadata,
    hashes: &mut Hashes,
) -> io::Result<Found> {
    if metadata.is_file() {
        let version = hashes.version(&root.join(path), metadata)?;
        return Ok(version.map_or(Found::Unreadable, Found::File));
    }
    let target = links::direct_target(root, path);
    Ok(target.map_or(Found::Other, |target| Found::File(Version::of_link(&target))))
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
