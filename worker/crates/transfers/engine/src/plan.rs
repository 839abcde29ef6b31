//! Decides what to copy and delete, from the listings of both sides and the sync history. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::manifest::{Digest, File, Found, Reason, Version, ancestors};
use crate::record::{Base, Bases};
use crate::request::Direction;

pub struct Sides<'a> {
    pub direction: Direction,
    pub overwrite: bool,
    pub delete: bool,
    pub source: &'a [File],
    /// What the destination has at each of the source's paths.
    pub found: &'a [Found],
    /// The previously synced paths that the source no longer has, sorted, each with what the
    /// destination has there.
    pub gone: Vec<(&'a str, Found)>,
    pub bases: &'a Bases,
}

#[derive(Clone, Copy, Debug)]
pub struct Send<'a> {
    pub file: &'a File,
    /// The only version at the destination that this file may replace.
    pub replaces: Option<Version>,
    /// The executable bit to set. If `None`, the destination keeps its own.
    pub executable: Option<bool>,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    pub sends: Vec<Send<'a>>,
    /// Files to delete at the destination, each only if it still has the given hash.
    pub removals: BTreeMap<&'a str, Digest>,
    /// Files of which only the executable bit changes.
    pub modes: Vec<(&'a str, bool)>,
    pub same: Vec<&'a File>,
    /// Files that are kept because they changed only at the destination.
    pub kept: Vec<&'a str>,
    pub left: Vec<(&'a str, Reason)>,
    /// Previously synced paths that are gone from both sides, to drop from the sync history.
    pub forgotten: Vec<&'a str>,
}

pub fn plan<'a>(sides: &Sides<'a>) -> Plan<'a> {
    let mut plan = Plan::default();
    for (file, found) in sides.source.iter().zip(sides.found) {
        sides.place(file, *found, &mut plan);
    }
    let deleting = sides.delete && !sides.gone.is_empty();
    let respelled = if deleting { sides.by_lower_case() } else { HashMap::new() };
    for &(path, found) in &sides.gone {
        match found {
            Found::File(_) if !deleting || plan.removals.contains_key(path) => {}
            // The source renamed the file only in case. If the destination ignores case, deleting
            // the old name would delete the renamed file.
            Found::File(old) if respelled.get(&path.to_lowercase()) == Some(&old.digest) => {}
            Found::File(old) if !sides.is_unchanged(path, old.digest) => plan.kept.push(path),
            Found::File(old) if !sides.bases[path].inherited => {
                plan.removals.insert(path, old.digest);
            }
            Found::File(_) | Found::Other | Found::Unreadable => {}
            Found::Missing | Found::Folder(_) | Found::Behind(..) => plan.forgotten.push(path),
        }
    }
    plan.remake_emptied_folders();
    plan
}

impl Plan<'_> {
    /// Plans to make again any empty folder that the source still has, but that a removal would
    /// delete along with its last file.
    fn remake_emptied_folders(&mut self) {
        let is_emptied = |file: &mut &File| {
            let folder = file.path.as_str();
            file.is_folder()
                && self.removals.range(folder..).next().is_some_and(|it| it.0.starts_with(folder))
        };
        let emptied: Vec<&File> = self.same.extract_if(.., is_emptied).collect();
        if !emptied.is_empty() {
            let fresh = |file| Send { file, replaces: None, executable: None };
            self.sends.extend(emptied.into_iter().map(fresh));
            self.sends.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        }
    }
}

impl<'a> Sides<'a> {
    fn place(&self, file: &'a File, found: Found, plan: &mut Plan<'a>) {
        let (path, new) = (file.path.as_str(), file.version);
        let base = self.base(path, Some(new.digest), found.digest());
        let fresh = Send { file, replaces: None, executable: new.executable };
        match found {
            Found::Missing => plan.sends.push(fresh),
            Found::File(old) => {
                let agreed = self.bases.get(path).and_then(|base| base.executable);
                let executable =
                    new.executable.filter(|_| self.overwrite || new.executable != agreed);
                if old.digest == new.digest {
                    let differs = |wanted: &bool| old.executable == Some(!wanted);
                    plan.modes.extend(executable.filter(differs).map(|wanted| (path, wanted)));
                    plan.same.push(file);
                } else if self.overwrite || base == Some(old.digest) {
                    plan.sends.push(Send { file, replaces: Some(old), executable });
                } else if base == Some(new.digest) {
                    plan.kept.push(path);
                } else if base.is_some() {
                    plan.left.push((path, Reason::ChangedOnBothSides));
                } else {
                    plan.left.push((path, Reason::DiffersWithNoRecord));
                }
            }
            Found::Folder(_) if file.is_folder() => plan.same.push(file),
            // The destination has something else where the source has an empty folder, such as a
            // link to Drive at `data/`. Keeping that loses no content.
            Found::Other if file.is_folder() => plan.kept.push(path),
            Found::Unreadable => plan.left.push((path, Reason::Unreadable)),
            _ if base == Some(new.digest) && !self.overwrite => plan.kept.push(path),
            _ => match self.obstacles(path, found) {
                Some(obstacles) => {
                    plan.removals.extend(obstacles);
                    plan.sends.push(fresh);
                }
                None => plan.left.push((path, Reason::InTheWay)),
            },
        }
    }

    /// The destination files to delete where a file has become a folder, or a folder a file. `None`
    /// if any of them must be kept, as files that were never synced always are.
    fn obstacles(&self, path: &'a str, found: Found) -> Option<Vec<(&'a str, Digest)>> {
        let may_go = |path, digest| self.overwrite || self.is_unchanged(path, digest);
        match found {
            Found::Behind(depth, digest) => {
                let blocker = ancestors(path).nth(depth.checked_sub(1)?)?;
                may_go(blocker, digest).then(|| vec![(blocker, digest)])
            }
            Found::Folder(count) => {
                let prefix = format!("{path}/");
                let from = self.gone.partition_point(|(path, _)| *path < prefix.as_str());
                let inside = self.gone[from..].iter().take_while(|it| it.0.starts_with(&prefix));
                let inside = inside.filter(|(path, _)| !path.ends_with('/'));
                let files = inside.filter_map(|(path, found)| Some((*path, found.digest()?)));
                let going: Vec<_> = files.filter(|(path, digest)| may_go(path, *digest)).collect();
                (going.len() == count).then_some(going)
            }
            _ => None,
        }
    }

    /// Whether the destination's file is unchanged since the last sync, at a path that the source
    /// lacks.
    fn is_unchanged(&self, path: &str, digest: Digest) -> bool {
        self.base(path, None, Some(digest)) == Some(digest)
    }

    /// The hash of the content that both sides last held at `path`. After an interrupted transfer,
    /// it is inferred from what is now on the side that was being written.
    fn base(&self, path: &str, source: Option<Digest>, found: Option<Digest>) -> Option<Digest> {
        let base = self.bases.get(path)?;
        let Some((direction, sent)) = base.sending else { return base.digest };
        let written = if direction == self.direction { found } else { source };
        written.filter(|written| *written == sent || Some(*written) == base.digest)
    }

    fn by_lower_case(&self) -> HashMap<String, Digest> {
        let both = self.source.iter().zip(self.found);
        both.filter_map(|(file, found)| Some((file.path.to_lowercase(), found.digest()?))).collect()
    }

    /// The sync-history entries to store before staged files are moved into place.
    pub fn before(&self, plan: &Plan<'a>) -> Vec<(&'a str, Option<Base>)> {
        let sending = |send: &Send<'a>| {
            let (path, new) = (send.file.path.as_str(), send.file.version.digest);
            let base = Base {
                digest: self.base(path, Some(new), send.replaces.map(|old| old.digest)),
                sending: Some((self.direction, new)),
                ..self.bases.get(path).copied().unwrap_or_default()
            };
            (path, Some(base))
        };
        plan.sends.iter().map(sending).collect()
    }

    /// The sync-history entries to store once the plan has been carried out. The `refused` paths
    /// keep their old entries.
    pub fn after(&self, plan: &Plan<'a>, refused: &HashSet<&str>) -> Vec<(&'a str, Option<Base>)> {
        let agreed = |file: &'a File| {
            let Version { digest, executable, .. } = file.version;
            let base = Base { digest: Some(digest), executable, ..Base::default() };
            (file.path.as_str(), Some(base))
        };
        let same = plan.same.iter().copied().map(agreed);
        let news = same.filter(|(path, base)| self.bases.get(*path) != base.as_ref());
        let gone = plan.removals.keys().chain(&plan.forgotten).map(|path| (*path, None));
        let all = news.chain(plan.sends.iter().map(|send| agreed(send.file))).chain(gone);
        // A refused file was certainly not written, so its earlier history entry still holds.
        let settle = |(path, base)| match refused.contains(path) {
            true => (path, self.bases.get(path).copied()),
            false => (path, base),
        };
        all.map(settle).collect()
    }
}

#[cfg(test)]
mod tests;
