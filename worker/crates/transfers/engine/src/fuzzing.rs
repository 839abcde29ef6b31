use fuzz::{Fuzz, Python};
use serde_json::json;

use crate::delta::{self, Signature, Step};
use crate::frames::{Frames, Item};
use crate::manifest::{Digest, File, Version};
use crate::pack::{pack, pack_list, unpack, unpack_list};
use crate::plan::Send;
use crate::remote::checked;
use crate::selection::Selection;
use crate::{Filter, Limits};

/// As in rsync: the agent hashes the blocks of its old file, we find those blocks in the new one and
/// send only the rest, and the agent rebuilds the file.
#[test]
fn a_bundle_of_a_delta_and_a_new_file_arrives_whole() {
    let text = "The quick brown fox jumps over the lazy dog, and then over 1234567890 others. ";
    let seed = format!("{}|{}", text.repeat(3), text.repeat(3));
    let mut python = Python::default();
    Fuzz { seeds: &[seed.as_bytes()], words: &[text], cases: 150, bytes_per_byte: 500 }.run(
        |input| {
            let Some(middle) = input.iter().position(|byte| *byte == b'|') else { return false };
            let (old, new, block) =
                (&input[..middle], &input[middle + 1..], 1 << (2 + input.len() % 5));
            let mut sign = |content: &[u8]| {
                hex::decode(
                    python.call("sign", json!([hex::encode(content), block])).as_str().unwrap(),
                )
            };
            let (size, sums) = (new.len() as u64, [sign(old).unwrap(), sign(new).unwrap()]);
            let [of_old, of_new] =
                sums.each_ref().map(|it| Signature { block, sums: it.as_chunks().0 });

            let mut pulled = Vec::new();
            for Step(from, length) in delta::to_pull(old, size, &of_new).unwrap() {
                let (source, at) = from.map_or((new, pulled.len()), |from| (old, from as usize));
                pulled.extend_from_slice(&source[at..][..length as usize]);
            }
            assert!(pulled == new, "the pull built another file");

            let version = Version { size, digest: Digest::of(new), executable: None };
            let files = ["changed", "new"].map(|path| File::new(path.into(), version));
            let steps = [delta::to_push(new, size, &of_old).unwrap(), vec![Step(None, size)]];
            let item = |(file, steps)| {
                let send = Send { file, replaces: None, executable: None };
                Item { send, staged: 0, steps, by_range: false }
            };
            let items: Vec<Item> = files.iter().zip(steps).map(item).collect();
            let frames = Frames::new(&items, 20 + input.len() / 4).map(|frame| {
                let pieces = frame.pieces.iter().map(|piece| {
                    let replaces = (piece.item == 0).then(|| Digest::of(old));
                    json!([
                        [files[piece.item].path, size, version.digest, replaces, null, 0, null],
                        piece.at,
                        piece.steps
                    ])
                });
                let head = json!({"pieces": Vec::from_iter(pieces), "removals": [], "modes": []});
                let ranges = frame.pieces.iter().flat_map(|piece| piece.ranges());
                let mut content: Vec<u8> = ranges
                    .flat_map(|(at, length)| &new[at as usize..][..length as usize])
                    .copied()
                    .collect();
                content.push(0); // Nothing is ever packed as nothing.
                [
                    hex::encode(pack_list(&head).unwrap()),
                    hex::encode(pack(&content, Some(-1.0)).unwrap()),
                ]
            });
            let built = python.call("receive", json!([hex::encode(old), Vec::from_iter(frames)]));
            assert_eq!(built, json!([{"changed": hex::encode(new), "new": hex::encode(new)}, []]));
            true
        },
    );
}

#[test]
fn no_list_from_a_runtime_leads_out_of_its_folder_or_past_a_limit() {
    let digest = Digest::of("");
    let mut files = ["a", "b/c"].map(|path| json!([path, [5, digest, true], 0.5, 1])).to_vec();
    files.push(json!(["b/d e", [0, Version::of_link("../a").digest, null], 0, 0, "../a"]));
    files.push(json!(["f/", [0, Version::EMPTY_FOLDER.digest, null], 0]));
    let skipped = json!([{"rule": 0, "count": 1, "examples": [".git/"]}]);
    let listing = json!({"real": "/r", "single": false, "files": files, "skipped": skipped, "left": [["l", "symlink"]]});
    let seeds = [listing.to_string().into_bytes(), pack_list(&listing).unwrap().into()];
    let selection =
        Selection::new(&Filter { no_git: true, ..Filter::default() }, Vec::new()).unwrap();
    let limits = Limits { max_files: 4, max_total_bytes: 100, ..Limits::default() };
    let words = ["..", "/", "../", ".git/", "a/", "b", "./"];
    Fuzz { seeds: &[&seeds[0], &seeds[1]], words: &words, cases: 2000, bytes_per_byte: 200 }.run(
        |input| {
            assert!(unpack(input, 10).unwrap_or_default().len() <= 11);
            let listing = serde_json::from_slice(input).or_else(|_| unpack_list(input));
            let Ok(source) = listing.and_then(|it| checked(it, &selection, &limits)) else {
                return false;
            };
            let files = source.manifest.files;
            assert!(files.len() <= 4 && files.iter().map(|it| it.version.size).sum::<u64>() <= 100);
            for path in
                files.iter().map(|it| &it.path).filter(|it| !(source.single && it.is_empty()))
            {
                assert!(
                    !path
                        .strip_suffix('/')
                        .unwrap_or(path)
                        .split('/')
                        .any(|name| ["", ".", "..", ".git"].contains(&name)),
                    "{path}"
                );
                assert!(
                    !files.iter().any(|other| other.path.starts_with(&format!("{path}/"))),
                    "{path}"
                );
            }
            true
        },
    );
}

/// Python's engine backtracks, so the paths include those that would make it try every split.
/// A place makes a rule for each folder above it, so its memory goes with the square of its depth.
#[test]
fn a_glob_selects_the_same_paths_on_both_sides() {
    let seeds: [&[u8]; 8] = [
        b"a/**\n!a/*/\n**/b\\ \n{a,b}\n/**/c/\n!/",
        b"*/a?bab.*\na??bab.pd\n\\!a\n*.\n[z-a]\na\\/",
        "***é[à-é]*\n!é".as_bytes(),
        b"*a*?b*.p[!a-c]",
        b"**/a/**/*b/**/c*",
        b"/a/[[:alpha:]+-9]*\n!a/b\\*",
        b"*a*a*a*a*a*a*a*a*b",
        b"**/*/**/*/**/a/**/a/**/?/**/a/**/b",
    ];
    let words = [
        "*", "**/", "/**", "?", "[", "]", "!", "-", "/", "a", "b", "*a", "**/a/", "[+-9]", "(",
        "|", "{", "}", "\\", " ", ".", "é", "\n", "\n!",
    ];
    let (long, deep) = ("a".repeat(250), "a/".repeat(100));
    let paths = [
        "a",
        "a/",
        "a/b",
        "a/b*",
        "ab",
        "aab.py",
        "x/aébab.pd",
        "a/x/ab/b/c",
        "a/b/a/b/c/",
        "a/a/a",
        "a\n/é",
        "a/éè",
        "a/b.",
        "a/b..",
        "a/b ",
        "{a,b}",
        "!a",
        &long,
        &deep,
    ];
    let mut python = Python::default();
    Fuzz { seeds: &seeds, words: &words, cases: 60, bytes_per_byte: 400_000 }.run(|input| {
        let glob = String::from_utf8_lossy(&input[..input.len().min(200)]).into_owned();
        let (globs, none) = (vec![glob.clone()], Filter::default);
        let ways = [
            (Filter { include: globs.clone(), ..none() }, vec![]),
            (Filter { exclude: globs.clone(), ..none() }, vec![]),
            (Filter { places: globs.clone(), ..none() }, vec![]),
            (
                Filter { include_ignored: globs, ..none() },
                vec![(".gitignore".to_owned(), "a/\n!b".to_owned())],
            ),
            (none(), vec![("a/.gitignore".to_owned(), glob.clone())]),
            (none(), vec![(".gitignore".to_owned(), glob)]),
        ];
        for (filter, ignore_files) in ways {
            match Selection::new(&filter, ignore_files) {
                Ok(selection) => assert_eq!(
                    python.call("skipping", json!([selection.for_runtime(), paths])),
                    json!(paths.map(|path| selection.skipping(path))),
                ),
                Err(error) => assert!(!error.message().contains("unusable"), "{error}"),
            }
        }
        true
    });
}
