//! Decides which symbolic links may be transferred, and how their targets are written.
//!
//! A target is sent in its *direct form*: relative, with every `..` before the first name. Those
//! steps climb real folders, so no other link, present or future, can change where they end. The
//! agent's `files/symlinks.py` writes targets in the same way.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{MAIN_SEPARATOR, Path};

use base::roots::Roots;

use crate::credentials;
use crate::request::is_stage;

/// The most links to follow, as on Linux. A longer chain is treated as a loop.
const MOST_HOPS: usize = 40;
const LONGEST_TARGET: usize = 4095;

/// The target to send for the link at `path`. `None` if it leads out of `root` or to a private
/// file.
pub fn outgoing_target(root: &Path, path: &str, roots: &Roots) -> Option<String> {
    let end = resolve(root, path, |_| true)?;
    direct_target(root, path).filter(|_| !is_private(root, &end, roots))
}

/// The target of the link at `path`, rewritten as a relative path with every `..` first. `None` if
/// it points outside `root`.
pub fn direct_target(root: &Path, path: &str) -> Option<String> {
    let target = read(&root.join(path))?;
    let is_absolute = Path::new(&target).has_root();
    if !is_absolute && climbs_first(&target) {
        return place_named(path, &target).map(|_| target);
    }
    let folder = folder_of(path);
    let mut place = match is_absolute {
        true => from_root(root, &target)?,
        false => format!("{}/{target}", folder.join("/")),
    };
    if names(&place).any(|name| name == "..") {
        place = resolve(root, &place, |_| true)?;
    }
    let shared = names(&place).zip(&folder).take_while(|(a, b)| a == *b).count();
    let mut steps = vec![".."; folder.len() - shared];
    steps.extend(names(&place).skip(shared));
    Some(if steps.is_empty() { ".".to_owned() } else { steps.join("/") })
}

/// Checks that the symbolic links in a pull are safe to create in a local folder.
pub struct Guard<'a> {
    root: &'a Path,
    roots: &'a Roots,
    /// Caches, for each folder, whether everything reachable from it is inside the root.
    checked: HashMap<String, bool>,
}

impl<'a> Guard<'a> {
    pub fn new(root: &'a Path, roots: &'a Roots) -> Self {
        Self { root, roots, checked: HashMap::new() }
    }

    pub fn allows(&mut self, path: &str, target: &str) -> bool {
        let Some(place) = place_named(path, target) else { return false };
        if is_private(self.root, &place, self.roots) {
            return false;
        }
        // A link that already exists with this target gives no new access.
        if direct_target(self.root, path).as_deref() == Some(target) {
            return true;
        }
        let Some(end) = self.follow(&place) else { return false };
        if let Some(is_safe) = self.checked.get(&end) {
            return *is_safe;
        }
        let is_safe = self.is_closed(&end);
        self.checked.insert(end, is_safe);
        is_safe
    }

    fn follow(&self, place: &str) -> Option<String> {
        let end = resolve(self.root, place, climbs_first)?;
        (!is_private(self.root, &end, self.roots)).then_some(end)
    }

    /// Whether everything reachable from `place` is inside the root. If `place` holds one of the
    /// user's own links to the outside, a new link to `place` would let further links, from this
    /// pull or any other, escape through it.
    fn is_closed(&self, place: &str) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![place.to_owned()];
        while let Some(folder) = pending.pop() {
            if self.checked.get(&folder) == Some(&true) || !seen.insert(folder.clone()) {
                continue;
            }
            for entry in fs::read_dir(self.root.join(&folder)).into_iter().flatten().flatten() {
                let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { return false };
                if !self.roots.allows(&entry.path()) {
                    return false;
                }
                let inner = Path::new(&folder).join(&name);
                let inner = inner.to_string_lossy().into_owned();
                if kind.is_symlink() {
                    let Some(end) = self.follow(&inner) else { return false };
                    pending.push(end);
                } else if kind.is_dir() && name != ".git" {
                    pending.push(inner);
                }
            }
        }
        true
    }
}

/// Where a link at `path` with this `target` points, relative to the root. `None` unless the target
/// is relative, has every `..` first and stays inside the root.
fn place_named(path: &str, target: &str) -> Option<String> {
    let is_usable = (1..=LONGEST_TARGET).contains(&target.len()) && !target.contains('\0');
    if !is_usable || target.starts_with('/') || !climbs_first(target) {
        return None;
    }
    let mut place = folder_of(path);
    for name in names(target) {
        if name == ".." {
            place.pop()?;
        } else {
            place.push(name);
        }
    }
    Some(place.join("/"))
}

/// Resolves every link in `path`. `None` if it leaves the root at any step, or passes a link whose
/// target `may_pass` refuses. The resolved path need not exist.
fn resolve(root: &Path, path: &str, may_pass: fn(&str) -> bool) -> Option<String> {
    let mut pending: Vec<String> = names(path).rev().map(str::to_owned).collect();
    let (mut place, mut hops) = (Vec::new(), 0);
    while let Some(name) = pending.pop() {
        if name == ".." {
            place.pop()?;
            continue;
        }
        place.push(name);
        let real = root.join(place.join("/"));
        if !real.is_symlink() {
            continue;
        }
        let mut target = read(&real).filter(|target| hops < MOST_HOPS && may_pass(target))?;
        hops += 1;
        place.pop();
        if Path::new(&target).has_root() {
            target = from_root(root, &target)?;
            place.clear();
        }
        pending.extend(names(&target).rev().map(str::to_owned));
    }
    Some(place.join("/"))
}

/// Makes an absolute link target relative to the root. The target may reach the root by another
/// name, such as `/tmp` for `/private/tmp` on macOS.
fn from_root(root: &Path, target: &str) -> Option<String> {
    let target = Path::new(target);
    if let Ok(rest) = target.strip_prefix(root) {
        return with_slashes(rest);
    }
    let root = root.canonicalize().ok()?;
    let starts: Vec<&Path> = target.ancestors().collect();
    for start in starts.into_iter().rev() {
        if let Ok(inside) = start.canonicalize().ok()?.strip_prefix(&root) {
            return with_slashes(&inside.join(target.strip_prefix(start).ok()?));
        }
    }
    None
}

/// Whether the path is in `.git` or a staging folder, is named like a credential, or is off limits
/// to tools.
fn is_private(root: &Path, place: &str, roots: &Roots) -> bool {
    let real = root.join(place);
    names(place).any(|name| name.eq_ignore_ascii_case(".git") || is_stage(Path::new(name)))
        || credentials::matching_name(&real, true).is_some()
        || !roots.allows(&real)
}

fn climbs_first(target: &str) -> bool {
    names(target).skip_while(|name| *name == "..").all(|name| name != "..")
}

fn names(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

fn folder_of(path: &str) -> Vec<&str> {
    let mut folder: Vec<&str> = names(path).collect();
    folder.pop();
    folder
}

fn read(link: &Path) -> Option<String> {
    with_slashes(&fs::read_link(link).ok()?)
}

fn with_slashes(path: &Path) -> Option<String> {
    Some(path.to_str()?.replace(MAIN_SEPARATOR, "/"))
}
