use super::*;

type Tree = BTreeMap<String, Digest>;

const PATHS: [&str; 6] = ["a", "a/b", "a/b/c", "a/d", "e", "f/g"];

fn version(digest: Digest) -> Version {
    Version { size: 1, digest, executable: Some(false) }
}

fn look(tree: &Tree, path: &str) -> Found {
    let blocker = ancestors(path).enumerate().find_map(|(i, it)| Some((i + 1, *tree.get(it)?)));
    let inside = tree.keys().filter(|it| ancestors(it).any(|above| above == path)).count();
    match (tree.get(path), blocker) {
        (Some(digest), _) => Found::File(version(*digest)),
        (_, Some((depth, digest))) => Found::Behind(depth, digest),
        _ if inside > 0 => Found::Folder(inside),
        _ => Found::Missing,
    }
}

#[derive(Default)]
struct History {
    trees: [Tree; 2],
    bases: Bases,
    /// Content that a person has replaced or deleted, and so may be lost.
    given_up: HashSet<Digest>,
    written: Vec<Digest>,
}

impl History {
    /// Takes away whatever is at or in the way of `path`, and perhaps writes there.
    fn edit(&mut self, side: usize, path: &str, write: bool) {
        let related = |a: &str, b: &str| a == b || ancestors(a).any(|above| above == b);
        let taken = self.trees[side].extract_if(.., |it, _| related(it, path) || related(path, it));
        self.given_up.extend(taken.map(|(_, digest)| digest));
        if write {
            let digest = Digest::of(self.written.len().to_le_bytes());
            self.written.push(digest);
            self.trees[side].insert(path.to_owned(), digest);
        }
    }

    /// `cut_after` is how many changes are published before the worker dies.
    fn sync(&mut self, from: usize, delete: bool, cut_after: usize) -> Vec<String> {
        let file = |(path, digest): (&String, &Digest)| File::new(path.clone(), version(*digest));
        let source: Vec<File> = self.trees[from].iter().map(file).collect();
        let (bases, target) = (self.bases.clone(), &self.trees[1 - from]);
        let found: Vec<Found> = source.iter().map(|file| look(target, &file.path)).collect();
        let gone = bases.keys().filter(|path| !self.trees[from].contains_key(*path));
        let sides = Sides {
            direction: [Direction::Push, Direction::Pull][from],
            overwrite: false,
            delete,
            source: &source,
            found: &found,
            gone: gone.map(|path| (path.as_str(), look(target, path))).collect(),
            bases: &bases,
        };
        let plan = plan(&sides);
        self.amend(sides.before(&plan));
        let sends = plan.sends.iter().map(|it| (&*it.file.path, Some(it.file.version.digest)));
        let changes: Vec<_> = plan.removals.keys().map(|path| (*path, None)).chain(sends).collect();
        for &(path, digest) in changes.iter().take(cut_after) {
            let target = &mut self.trees[1 - from];
            assert!(matches!(look(target, path), Found::Missing | Found::File(_)), "{path}");
            match digest {
                Some(digest) => target.insert(path.to_owned(), digest),
                None => target.remove(path),
            };
        }
        if cut_after > changes.len() {
            self.amend(sides.after(&plan, &HashSet::new()));
        }
        let left = plan.left.iter().map(|(path, _)| path);
        left.chain(&plan.kept).map(|path| (*path).to_owned()).collect()
    }

    fn amend(&mut self, changes: Vec<(&str, Option<Base>)>) {
        for (path, base) in changes {
            match base {
                Some(base) => self.bases.insert(path.to_owned(), base),
                None => self.bases.remove(path),
            };
        }
    }
}

#[test]
fn any_history_of_edits_syncs_and_cuts_loses_no_edit() {
    for seed in 0..2000 {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), History::default());
        for _ in 0..40 {
            let side = random.usize(..2);
            match random.u8(..10) {
                0..5 => history.edit(side, random.choice(PATHS).unwrap(), random.u8(..4) > 0),
                5 => drop(history.sync(side, random.bool(), random.usize(..3))),
                _ => {
                    let named = history.sync(side, random.bool(), usize::MAX);
                    for (path, digest) in &history.trees[side] {
                        let arrived = history.trees[1 - side].get(path) == Some(digest);
                        assert!(arrived || named.contains(path), "seed {seed}: {path} unreported");
                    }
                }
            }
            for digest in history.written.iter().filter(|it| !history.given_up.contains(it)) {
                let is_held = history.trees.iter().flat_map(Tree::values).any(|it| it == digest);
                assert!(is_held, "seed {seed}: an edit was lost");
            }
        }
    }
}

#[test]
fn edits_on_one_side_never_conflict_even_after_cuts() {
    for seed in 0..500 {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), History::default());
        for _ in 0..20 {
            history.edit(0, random.choice(PATHS).unwrap(), random.u8(..4) > 0);
            assert_eq!(history.sync(0, true, random.usize(..4)), [""; 0], "seed {seed}");
        }
        history.sync(0, true, usize::MAX);
        assert_eq!(history.trees[0], history.trees[1], "seed {seed}");
    }
}

#[test]
fn a_record_from_an_earlier_allocation_deletes_nothing() {
    let mut history = History::default();
    history.edit(0, "e", true);
    history.sync(0, false, usize::MAX);
    history.trees[1].clear();
    history.bases.values_mut().for_each(|base| base.inherited = true);
    history.sync(1, true, usize::MAX);
    assert!(history.trees[0].contains_key("e"));
}
