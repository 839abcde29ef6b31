//! Copies between folders of this machine, by the rules of a transfer.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base::roots::Roots;
use base::{Code, Error, Result, files};

use crate::hashes::{Hashes, read_start};
use crate::manifest::{
    Digest, Digests, File, Found, Reason, Skipped, Version, folders_of, is_plain,
};
use crate::names::fits_here;
use crate::plan::Send;
use crate::publish::{Destination, remove_emptied};
use crate::request::Limits;
use crate::selection::{Filter, Selection};
use crate::skipped::with_note;
use crate::stage::write_error;
use crate::{credentials, ignore_files, os, scan};

const TRIES: usize = 3;

pub struct Snapshot {
    pub files: usize,
    pub bytes: u64,
    pub skipped: Vec<Skipped>,
    pub left: Vec<(String, Reason)>,
}

/// Copies the selected files into a new folder, retrying any file that changes while it is copied.
/// `is_wanted` is checked before each file, and cancels the copying by returning false.
pub fn snapshot(
    source: &Path,
    filter: &Filter,
    roots: &Roots,
    into: &Path,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Snapshot> {
    filter.check_source(source)?;
    let selection = ignore_files::selection(source, filter, roots)?;
    let mut walk = scan::walk(source, &selection, roots, &Limits::default())?;
    files::check_room(into, walk.files.iter().map(|(_, size)| size).sum())?;
    let (mut copied, mut bytes) = (Vec::new(), 0);
    let mut buffer = vec![0; credentials::EXAMINED_BYTES];
    for (path, _) in std::mem::take(&mut walk.files) {
        if !is_wanted() {
            return Err(Error::new(Code::NotSubmitted, "the copying was cancelled"));
        }
        let to = into.join(&path);
        let size = copy_unchanging(&source.join(&path), &to)?;
        // Check the copy for credentials, not the original, which may have changed by now.
        let start = os::open_to_read(&to).and_then(|copy| read_start(copy, &mut buffer));
        let start = start.map_err(|cause| Error::io("read", &to, cause))?;
        if filter.outgoing && credentials::is_in(start, size) {
            files::remove(&to)?;
            remove_emptied(into, &path);
            walk.withhold(credentials::BY_CONTENT, source, path);
        } else {
            copied.push(path);
            bytes += size;
        }
    }
    let skipped = walk.skipped.into_list();
    if copied.is_empty() {
        return Err(nothing_to_send(source, &skipped));
    }
    flush(into, copied.iter())?;
    let mut files = copied.len();
    for other in walk.others {
        let to = into.join(&other.path);
        make_parent(&to)?;
        let made = match &other.link {
            Some(target) => os::make_link(target, &to).map(|()| files += 1),
            None => fs::create_dir(&to),
        };
        match made {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                remove_emptied(into, &other.path);
                walk.left.push((other.path, Reason::LinksUnsupported));
            }
            made => made.map_err(|cause| write_error(&to, cause))?,
        }
    }
    Ok(Snapshot { files, bytes, skipped, left: walk.left })
}

/// Lists the selected files without reading them. The returned digest changes whenever a file does.
pub fn version(source: &Path, filter: &Filter, roots: &Roots) -> Result<(Digest, Snapshot)> {
    filter.check_source(source)?;
    let selection = ignore_files::selection(source, filter, roots)?;
    let walk = scan::walk(source, &selection, roots, &Limits::default())?;
    let skipped = walk.skipped.into_list();
    if walk.files.is_empty() {
        return Err(nothing_to_send(source, &skipped));
    }
    let mut lines = Vec::new();
    for (path, _) in &walk.files {
        let stamp = source.join(path).symlink_metadata().ok().map(|found| os::stamp(&found));
        lines.push(format!("{path:?} {stamp:?}"));
    }
    lines.extend(walk.others.iter().map(|other| format!("{:?} {:?}", other.path, other.link)));
    lines.sort_unstable();
    let (files, bytes) = (walk.files.len(), walk.files.iter().map(|(_, size)| size).sum());
    Ok((Digest::of(lines.join("\n")), Snapshot { files, bytes, skipped, left: walk.left }))
}

fn nothing_to_send(source: &Path, skipped: &[Skipped]) -> Error {
    let message = format!("{} has no file to send", source.display());
    with_note(Error::new(Code::EmptySelection, message).with("skipped", skipped), skipped)
}

/// Why [`snapshot`] would leave out `path`, as a clause for an error message. `None` if the path
/// would be copied or does not exist.
pub fn why_skipped(source: &Path, filter: &Filter, roots: &Roots, path: &str) -> Option<String> {
    let real = source.join(path);
    if !is_plain(path) || real.symlink_metadata().is_err() {
        return None;
    }
    let selection = ignore_files::selection(source, filter, roots).ok()?;
    let as_credential = |rule: &str| format!("it was not sent, as keys never are ({rule})");
    let whole = if real.is_dir() { format!("{path}/") } else { path.to_owned() };
    for part in folders_of(path).chain([whole.as_str()]) {
        let place = source.join(part.trim_end_matches('/'));
        if let Some(name) = credentials::matching_name(&place, part.ends_with('/')) {
            return Some(as_credential(name));
        }
        if let Some(rule) = selection.skipping(part) {
            let remedy = match selection.is_from_ignore_file(rule) {
                true => "; name it in `data` or `include_ignored`",
                false => "",
            };
            return Some(format!("it was skipped by the rule `{}`{remedy}", selection.name(rule)));
        }
        if place.is_symlink() {
            return Some(format!("{part} is a link that leads out of `source`; name it in `data`"));
        }
    }
    let mut buffer = vec![0; credentials::EXAMINED_BYTES];
    let size = real.metadata().ok().filter(|it| it.is_file() && roots.allows(&real))?.len();
    let start = os::open_to_read(&real).and_then(|file| read_start(file, &mut buffer)).ok()?;
    credentials::is_in(start, size).then(|| as_credential(credentials::BY_CONTENT))
}

/// Copies a file, retrying if it changes during the copy. Returns its size.
fn copy_unchanging(from: &Path, to: &Path) -> Result<u64> {
    make_parent(to)?;
    check_room_for(from, to)?;
    let copy = || {
        let before = os::stamp(&from.symlink_metadata()?);
        // Delete an earlier try's copy, which may be read-only.
        let _ = fs::remove_file(to);
        let size = os::copy(from, to)?;
        Ok::<_, io::Error>((os::stamp(&from.symlink_metadata()?) == before).then_some(size))
    };
    for _ in 0..TRIES {
        if let Some(size) = copy().map_err(|cause| Error::io("copy", from, cause))? {
            return Ok(size);
        }
    }
    Err(Error::new(Code::TransferIncomplete, format!("{} keeps changing", from.display())))
}

/// Hard-links or copies each file of `set` that `to` lacks, so that a transfer into `to` need only
/// fetch the differences. Transfers replace files and never write into them, so a hard link is
/// safe.
pub fn lend(from: &Path, set: &Digests, to: &Path) -> Result<()> {
    for path in set.keys() {
        let target = to.join(path);
        // A failure, as when a file now stands where the folder was, only means a full download.
        if target.symlink_metadata().is_err() && make_parent(&target).is_ok() {
            let _ = link_or_copy(&from.join(path), &target);
        }
    }
    Ok(())
}

/// Recreates the folder `to` with the files of `set`, and adds each alias as another path to its
/// file, by hard link where possible. Aliases come from a runtime; the unusable ones are returned.
pub fn lay_out(
    from: &Path,
    set: &Digests,
    aliases: &BTreeMap<String, String>,
    to: &Path,
) -> Result<Vec<String>> {
    files::remove(to)?;
    lend(from, set, to)?;
    let allowed = Selection::new(&Filter { no_git: true, ..Filter::default() }, Vec::new())?;
    let mut unusable = Vec::new();
    for (alias, path) in aliases {
        let is_sound = is_plain(alias) && allowed.admits(alias) && alias.split('/').all(fits_here);
        let target = to.join(alias);
        // On a file system that ignores case, another file may already have this path.
        let is_free = target.symlink_metadata().is_err();
        if is_sound && is_free && set.contains_key(path) && make_parent(&target).is_ok() {
            link_or_copy(&from.join(path), &target).map_err(|it| write_error(&target, it))?;
        } else {
            unusable.push(alias.clone());
        }
    }
    Ok(unusable)
}

/// Deletes every file in `folder` that is not in `set`, and flushes the rest to disk. Only for
/// folders that colab-mcp owns.
pub fn keep_only(folder: &Path, set: &Digests) -> Result<()> {
    let (all, unlimited) = (Selection::new(&Filter::default(), Vec::new())?, Limits::default());
    let walk = scan::walk(folder, &all, &Roots::anywhere(), &unlimited)?;
    let mut extra = walk.files.iter().filter(|(path, _)| !set.contains_key(path));
    extra.try_for_each(|(path, _)| files::remove(&folder.join(path)))?;
    flush(folder, set.keys())
}

/// Puts a set of files into a folder that a person also uses.
#[derive(Clone)]
pub struct Delivery<'a> {
    pub from: &'a Path,
    pub set: &'a Digests,
    pub to: &'a Path,
    /// The sets of files that we delivered here earlier. Those files may be replaced or removed,
    /// unless someone has changed them.
    pub ours: &'a [Digests],
    /// The suffix added to the name of a user's file that is in the way of a delivered file.
    pub aside: String,
    /// Whether files may be hard-linked instead of copied, as `from` is about to be deleted.
    pub may_link: bool,
    /// The path of the hash cache file.
    pub hashes: PathBuf,
}

/// The files of `set` that `folder` lacks, or has with other content. `state` is the folder that
/// holds our hash caches.
pub fn not_in(folder: &Path, set: Digests, state: &Path) -> Digests {
    let paths: Vec<&str> = set.keys().map(String::as_str).collect();
    let found = scan::look(folder, &paths, &mut Hashes::of_folder(state, folder));
    let differing = set.into_iter().zip(found).filter(|((_, new), old)| old.digest() != Some(*new));
    differing.map(|(file, _)| file).collect()
}

impl Delivery<'_> {
    /// The files that a later delivery may replace or remove. An identical file that the user
    /// already had at the destination is not among them.
    pub fn claim(&self) -> Digests {
        let paths: Vec<&str> = self.set.keys().map(String::as_str).collect();
        let found = scan::look(self.to, &paths, &mut Hashes::load(self.hashes.clone()));
        let claimed =
            self.set.iter().zip(found).filter(|((path, new), old)| {
                old.digest() != Some(**new) || self.is_ours(path, **new)
            });
        claimed.map(|((path, digest), _)| (path.clone(), *digest)).collect()
    }

    fn is_ours(&self, path: &str, digest: Digest) -> bool {
        self.ours.iter().any(|set| set.get(path) == Some(&digest))
    }

    /// Copies every file to a staging folder and verifies it before changing the destination.
    /// Returns the new paths of files that were moved aside. If interrupted, it can be run again to
    /// finish.
    pub fn carry_out(&self) -> Result<Vec<PathBuf>> {
        fs::create_dir_all(self.to).map_err(|cause| write_error(self.to, cause))?;
        let stage = self.to.join(format!(".colab-mcp-part-{}", Digest::short(&[&self.aside])));
        let mut hashes = Hashes::load(self.hashes.clone());
        let outcome = files::remove(&stage).and_then(|()| self.through(&stage, &mut hashes));
        hashes.save();
        files::remove(&stage).and(outcome)
    }

    fn through(&self, stage: &Path, hashes: &mut Hashes) -> Result<Vec<PathBuf>> {
        let paths: Vec<&str> = self.set.keys().map(String::as_str).collect();
        let found = scan::look(self.to, &paths, hashes);
        let differing =
            self.set.iter().zip(found).filter(|((_, new), old)| old.digest() != Some(**new));
        let mut staged = Vec::new();
        for ((path, digest), _) in differing {
            staged.push(File::new(path.clone(), self.stage(path, *digest, stage, hashes)?));
        }
        flush(stage, staged.iter().map(|file| &file.path))?;

        let mut destination = Destination { root: self.to, hashes };
        let dropped = self.ours.iter().flatten().filter(|(path, _)| !self.set.contains_key(*path));
        for (path, digest) in dropped.filter(|(path, _)| self.to.join(path).is_file()) {
            // Ignore a refusal: a file that someone has changed since we delivered it must stay.
            let _ = destination.remove(path, *digest);
        }
        let mut set_aside = Vec::new();
        for file in &staged {
            let replaces = match scan::look(self.to, &[&file.path], destination.hashes)[0] {
                Found::Missing => None,
                Found::File(old) if self.is_ours(&file.path, old.digest) => Some(old),
                _ => self.move_aside(&file.path).map(|path| set_aside.push(path)).map(|()| None)?,
            };
            let send = Send { file, replaces, executable: file.version.executable };
            destination
                .rename(&stage.join(&file.path), &send)
                .map_err(|why| self.refused(&file.path, why))?;
        }
        Ok(set_aside)
    }

    fn stage(
        &self,
        path: &str,
        digest: Digest,
        stage: &Path,
        hashes: &mut Hashes,
    ) -> Result<Version> {
        let (from, part) = (self.from.join(path), stage.join(path));
        make_parent(&part)?;
        let copied = if self.may_link { link_or_copy(&from, &part) } else { copy(&from, &part) };
        match copied.and_then(|()| hashes.version(&part, &part.metadata()?)) {
            Ok(Some(version)) if version.digest == digest => Ok(version),
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(write_error(&part, cause)),
            _ => Err(Error::new(
                Code::PathNotFound,
                format!("{} is missing or changed", from.display()),
            )),
        }
    }

    fn move_aside(&self, path: &str) -> Result<PathBuf> {
        let mut above = crate::manifest::ancestors(path).map(|folder| self.to.join(folder));
        // Refuse if a parent is not a real folder: the user's link to a folder may lead anywhere.
        if above.any(|folder| folder.symlink_metadata().is_ok_and(|found| !found.is_dir())) {
            return Err(self.refused(path, Reason::InTheWay));
        }
        let names = (1..).map(|count| match count {
            1 => self.to.join(format!("{path}{}", self.aside)),
            _ => self.to.join(format!("{path}{}-{count}", self.aside)),
        });
        let free =
            names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        let old = self.to.join(path);
        fs::rename(&old, &free).map(|()| free).map_err(|cause| Error::io("move", &old, cause))
    }

    fn refused(&self, path: &str, why: Reason) -> Error {
        let (path, why) = (self.to.join(path), serde_json::json!(why));
        Error::new(Code::TransferIncomplete, format!("cannot write {}: {why}", path.display()))
    }
}

fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to).or_else(|_| copy(from, to))
}

/// Copies a file, unless that would leave the destination's disk nearly full.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if let Err(error) = check_room_for(from, to) {
        return Err(io::Error::new(ErrorKind::StorageFull, error.message()));
    }
    os::copy(from, to).map(drop)
}

fn check_room_for(from: &Path, to: &Path) -> Result<()> {
    files::check_room(to, from.metadata().map_or(0, |found| found.len()))
}

fn make_parent(path: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|cause| write_error(path, cause))
}

fn flush<'a>(folder: &Path, paths: impl Iterator<Item = &'a String>) -> Result<()> {
    let paths: Vec<PathBuf> = paths.map(|path| folder.join(path)).collect();
    os::flush(&paths).map_err(|cause| write_error(folder, cause))
}
