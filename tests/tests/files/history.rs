//! Seeded histories of edits and syncs, on real disks.

use std::collections::HashSet;

use super::*;

const PATHS: [&str; 5] = ["a", "a/b", "a/b/c", "a/d", "e"];

/// Takes away whatever is at or in the way of `path`, and returns those files' contents.
fn clear(root: &Path, path: &str) -> Vec<Vec<u8>> {
    let related =
        |name: &String| Path::new(name).starts_with(path) || Path::new(path).starts_with(name);
    let taken: Vec<_> = tree(root).into_iter().filter(|(name, _)| related(name)).collect();
    taken.iter().for_each(|(name, _)| fs::remove_file(root.join(name)).unwrap());
    let _ = fs::remove_dir_all(root.join(path));
    taken.into_iter().map(|(_, content)| content).collect()
}

#[test]
fn a_file_is_whole_or_absent_and_no_edit_is_lost_in_any_history() {
    let mut pair = Pair::new();
    for seed in 1..=4 {
        let folder = format!("history{seed}");
        pair.local.set_file_name(&folder);
        pair.remote.set_file_name(&folder);
        write(&pair.local, "never empty", "");
        write(&pair.remote, "never empty", "");
        let (mut ever, mut wanted) = (HashSet::from([Vec::new()]), HashSet::new());
        for (step, dice) in noise(seed, 50 * 8).chunks(8).enumerate() {
            let roll = |die: usize, sides: usize| usize::from(dice[die]) % sides;
            let direction = ["push", "pull"][roll(0, 2)];
            let (side, path) = (pair.ends(direction).0, PATHS[roll(1, PATHS.len())]);
            if roll(2, 2) == 0 {
                // Large enough to move as a delta against whatever was there.
                let mut content = fs::read(side.join(path)).unwrap_or_else(|_| noise(seed, 80_000));
                let at = roll(3, 256) * content.len() / 256;
                content.splice(
                    at..content.len().min(at + roll(4, 256)),
                    noise(1000 * seed + step as u64, 200),
                );
                let replaced = clear(side, path);
                wanted.retain(|content| !replaced.contains(content));
                if roll(5, 4) > 0 {
                    write(side, path, &content);
                    ever.insert(content.clone());
                    wanted.insert(content);
                }
                continue;
            }
            let folders =
                json!({"local_folder": folder, "remote_folder": folder, "delete": roll(3, 2) == 0});
            let reply = pair.client.reply(SYNC, arguments(direction, folders));
            assert!(
                !reply.is_error() || reply.error().code == "sync_conflict",
                "seed {seed}: {reply:?}"
            );
            let held: HashSet<_> = [&pair.local, &pair.remote]
                .into_iter()
                .flat_map(|it| tree(it).into_values())
                .collect();
            assert!(held.is_subset(&ever), "seed {seed}, step {step}: a file is torn");
            assert!(wanted.is_subset(&held), "seed {seed}, step {step}: an edit was lost");
        }
    }
}
