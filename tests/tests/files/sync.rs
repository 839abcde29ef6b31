//! What a sync moves, and what it leaves.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use colab_mcp_tests::Route;

use super::*;

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

pub fn empty(pair: &Pair) {
    for folder in [&pair.local, &pair.remote] {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir(folder).unwrap();
    }
}

#[test]
fn odd_names_empty_files_deep_trees_and_the_run_bit_travel_both_ways() {
    let pair = Pair::without_executions();
    let deep = "d/".repeat(200) + "leaf";
    let odd = [
        "a b",
        "it's \"q\"",
        "new\nline",
        "日本語/файл😀",
        "-rf",
        "back\\slash",
        "$(x);%20#?",
        &deep,
    ];
    for direction in ["push", "pull"] {
        empty(&pair);
        let (from, to) = pair.ends(direction);
        odd.iter().for_each(|name| write(from, name, name));
        write(from, "empty", "");
        write(from, "run.sh", "#!/bin/sh\r\n");
        fs::set_permissions(from.join("run.sh"), PermissionsExt::from_mode(0o755)).unwrap();
        let first = pair.sync(direction, json!({}));
        pair.assert_equal();
        assert_eq!(
            (number(&first["files_transferred_count"]), &first["lease"]["status"]),
            (10, &json!("stable"))
        );
        assert_eq!((mode(to.join("run.sh")) & 0o100, mode(to.join("empty")) & 0o111), (0o100, 0));

        let (again, trips) = pair.round_trips(|| pair.sync(direction, json!({})));
        assert_eq!(trips, 1, "an unchanged {direction} is one round trip");
        assert_eq!((&again["files_transferred"], &again["wire_bytes"]), (&json!([]), &json!(0)));
        assert_eq!(
            (&again["data_transport"], &again["transfer_id"]),
            (&json!("none"), &Value::Null)
        );

        fs::set_permissions(from.join("run.sh"), PermissionsExt::from_mode(0o644)).unwrap();
        fs::set_permissions(to.join("a b"), PermissionsExt::from_mode(0o600)).unwrap();
        // The same size, and the same time to the nanosecond.
        let time = from.join("a b").metadata().unwrap().modified().unwrap();
        write(from, "a b", "xyz");
        fs::File::open(from.join("a b")).unwrap().set_modified(time).unwrap();
        fs::remove_file(from.join("empty")).unwrap();
        write(from, "empty/now/a folder", "x");
        fs::remove_dir_all(from.join("日本語")).unwrap();
        write(from, "日本語", "now a file");
        assert_eq!(pair.sync(direction, json!({}))["run_bits_changed"], json!(["run.sh"]));
        pair.assert_equal();
        assert_eq!((mode(to.join("run.sh")) & 0o111, mode(to.join("a b"))), (0, 0o600));

        write(from, OsStr::from_bytes(b"latin\xe9"), "x");
        symlink("/etc", from.join("link")).unwrap();
        let left = pair.sync(direction, json!({}));
        assert_eq!(reasons(&left["left_out"]), ["latin\u{fffd}: not_utf8", "link: symlink"]);
        assert!(to.join("link").symlink_metadata().is_err());
    }
}

#[test]
fn a_file_is_whole_or_absent_and_a_change_on_the_other_side_is_never_overwritten() {
    let pair = Pair::new();
    for direction in ["push", "pull"] {
        empty(&pair);
        let (from, to) = pair.ends(direction);
        for name in ["both", "there", "here", "gone", "gone/edited", "lost", "filtered.x"] {
            write(from, name.replace('/', "-"), format!("base of a {direction}"));
        }
        pair.sync(direction, json!({}));
        for (folder, name) in [(from, "both"), (from, "here"), (from, "new")] {
            write(folder, name, "source");
        }
        for name in ["both", "there", "new", "gone-edited", "extra"] {
            write(to, name, "destination");
        }
        for path in
            [from.join("gone"), from.join("gone-edited"), from.join("filtered.x"), to.join("lost")]
        {
            fs::remove_file(path).unwrap();
        }
        let options = json!({"delete": true, "exclude": ["*.x"]});

        let before = tree(to);
        let plan = pair.sync(direction, with(options.clone(), json!({"dry_run": true})));
        assert!(tree(to) == before, "a dry run wrote");
        let error = pair.refuse(direction, options);
        assert_eq!(error.code, "sync_conflict");
        for said in [&plan, &error.details] {
            let conflicts = ["both: changed_on_both_sides", "new: differs_with_no_record"];
            assert_eq!(reasons(&said["conflicts"]), conflicts);
            assert_eq!(said["changed_at_destination"], json!(["there", "gone-edited"]));
            assert_eq!(
                (&said["deleted"], number(&said["files_transferred_count"])),
                (&json!(["gone"]), 2)
            );
        }
        for name in ["both", "there", "new", "gone-edited", "extra"] {
            assert_eq!(text(to, name), "destination");
        }
        assert_eq!(text(to, "here"), "source");
        assert!(
            to.join("lost").exists() && to.join("filtered.x").exists() && !to.join("gone").exists()
        );

        let forced = pair.sync(direction, json!({"overwrite": true, "include": ["both"]}));
        assert_eq!((text(to, "both"), text(to, "new")), ("source".into(), "destination".into()));
        assert_eq!(forced["deletes_destination_extras"], false);
    }

    // A folder's record also serves the folders inside it.
    empty(&pair);
    write(&pair.local, "out/result", "1");
    pair.sync("push", json!({}));
    write(&pair.remote, "out/result", "2");
    pair.sync("pull", json!({"local_folder": "p/out", "remote_folder": "workspace/out"}));
    pair.assert_equal();
}

#[test]
fn the_reply_says_what_was_skipped_and_by_which_rule() {
    let pair = Pair::new();
    let fixed = ["a/.git/config", "a/b/venv/x", "a/.env.local", "a/__pycache__/m.pyc"];
    for direction in ["push", "pull"] {
        empty(&pair);
        let (from, to) = pair.ends(direction);
        for name in
            fixed.iter().chain(&["m.py", "a/n.py", "data/big", "a/x.log", "a/keep.log", "t.tmp"])
        {
            write(from, name, "x");
        }
        write(from, ".gitignore", "/data/\r\n*.log\r\n");
        write(from, "a/.gitignore", "!keep.log\n");
        let reply = pair.sync(direction, json!({"gitignore": true, "exclude": ["*.tmp"]}));
        assert_eq!(names(to), [".gitignore", "a/.gitignore", "a/keep.log", "a/n.py", "m.py"]);
        let rule = |path: &str| {
            let mut skipped = reply["skipped"].as_array().unwrap().iter();
            skipped.find(|it| it["examples"] == json!([path])).unwrap()["rule"].clone()
        };
        let rules = ["a/.git/", "a/.env.local", "t.tmp", "data/"].map(rule);
        assert_eq!(
            rules,
            ["always: .git", "always: .env.*", "exclude: *.tmp", ".gitignore: /data/"]
        );

        pair.sync(direction, json!({"gitignore": true, "include": ["data/**", "**/.env.*"]}));
        assert!(to.join("data/big").exists() && !to.join("a/.env.local").exists());
        assert_eq!(pair.refuse(direction, json!({"include": ["*.none"]})).code, "empty_selection");
        assert_eq!(pair.refuse(direction, json!({"include": ["../x"]})).code, "invalid_argument");

        write(from, "late", "x");
        for (limit, figure) in [("max_files", "has 9 files"), ("max_total_bytes", "has 32 bytes")] {
            let error = pair.refuse(direction, json!({limit: 2, "gitignore": false}));
            assert_eq!(error.code, "transfer_limit_exceeded");
            assert!(error.message.contains(figure) && error.message.contains(limit), "{error:?}");
        }
        assert!(!to.join("late").exists());
    }

    (0..1500).for_each(|n| write(&pair.local, format!("many/{n}"), noise(n, 1000)));
    let reply = pair.client.reply(SYNC, arguments("push", json!({"include": ["many/**"]})));
    assert!(reply.size() <= 10_000 && reply.json()["files_transferred_count"] == 1500);
    let lists = fs::read_to_string(reply.json()["full_lists"].as_str().unwrap()).unwrap();
    assert_eq!(lists.matches("files_transferred").count(), 1500);
    assert!(tree(&pair.local.join("many")) == tree(&pair.remote.join("many")));
}

#[test]
fn only_changed_blocks_move_and_compression_is_used_where_it_pays() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    let crossed = || (standin.traffic().bytes_up + standin.traffic().bytes_down) as usize;
    for (seed, direction) in [(1, "push"), (2, "pull")] {
        empty(&pair);
        let from = pair.ends(direction).0;
        let mut content = noise(seed, 12 * MIB + 5);
        write(from, "big #1?%41.bin", &content);
        let whole = pair.sync(direction, json!({}));
        assert_eq!(
            (number(&whole["wire_bytes"]), &whole["compression"]),
            (content.len(), &json!("none"))
        );
        let ranges =
            standin.requests_to(Route::Runtime).into_iter().filter(|it| it.status == Some(206));
        let (transport, ranges) = (whole["data_transport"].as_str().unwrap(), ranges.count());
        match direction {
            "push" => assert_eq!((transport, ranges), ("kernel_websocket", 0)),
            _ => assert_eq!((transport, ranges), ("authenticated_files_proxy_parallel", 5)),
        }

        content.splice(1001..1001, noise(3, 777));
        content.splice(7 * MIB..7 * MIB + 100_000, noise(4, 100_000));
        write(from, "big #1?%41.bin", &content);
        let before = crossed();
        pair.sync(direction, json!({}));
        assert!(
            crossed() - before < content.len() * 3 / 100,
            "{} bytes crossed",
            crossed() - before
        );
        pair.assert_equal();

        for (compression, used) in [("auto", "gzip"), ("none", "none")] {
            write(from, compression, "epoch,loss\n".repeat(500_000));
            let reply = pair.sync(direction, json!({"compression": compression}));
            assert_eq!(reply["compression"], used);
            assert_eq!(number(&reply["wire_bytes"]) < MIB, used == "gzip");
        }
        write(from, "tiny", "abcde");
        let reply = pair.sync(direction, json!({"compression": "gzip", "chunk_size": 2}));
        assert_eq!(reply["files_transferred"][0]["compression"], "gzip");
        pair.assert_equal();
    }
}

#[test]
fn workdir_makes_the_short_form_work_and_stale_modules_are_named() {
    let world = World::colab();
    world.standin().drop_custom_messages(true);
    let pair = Pair::in_world(world, json!({"workdir": "job"}));
    write(&pair.local, "model.py", "SIZE = 1\n");
    write(&pair.local, "unused.py", "1");
    assert_eq!(pair.sync("push", json!({}))["remote_folder"], "/content/job");
    let run = |code: &str| pair.client.call("colab_execute", json!({"code": code})).to_string();
    assert!(run("import model; print('size', model.SIZE)").contains("size 1"));
    pair.client.call("colab_run_command", json!({"argv": ["cp", "model.py", "result"]}));
    pair.sync("pull", json!({}));
    assert_eq!(text(&pair.local, "result"), "SIZE = 1\n");

    write(&pair.local, "model.py", "SIZE = 2\n");
    write(&pair.local, "unused.py", "2");
    let reply = pair.sync("push", json!({}));
    assert_eq!(reply["stale_modules"], json!(["model"]));
    let remedy = reply["stale_modules_remedy"].as_str().unwrap().split('`').nth(1).unwrap();
    assert!(run(&format!("{remedy}; print('size', model.SIZE)")).contains("size 2"));

    pair.client
        .call("colab_execute", json!({"code": "import time; time.sleep(999)", "timeout": 0.1}));
    write(&pair.local, "model.py", "SIZE = 3\n");
    assert_eq!(pair.sync("push", json!({}))["kernels_not_checked"], json!(["default"]));
}

#[test]
fn after_a_runtime_is_replaced_a_push_sends_all_and_a_pull_deletes_nothing() {
    let pair = Pair::new();
    write(&pair.local, "code", "x");
    write(&pair.local, "results/model", "x");
    pair.sync("push", json!({}));
    let standin = pair.world.standin();
    standin.replace(&standin.vm().endpoint);
    assert_eq!(pair.refuse("pull", json!({"delete": true})).code, "runtime_replaced");

    pair.client.call("colab_stop", json!({}));
    pair.client.call("colab_start", json!({"session": "s"}));
    let remote = standin.vm().content.join("workspace");
    assert_eq!(pair.refuse("pull", json!({"delete": true})).code, "path_not_found");
    write(&remote, "fresh", "x");
    assert!(pair.sync("pull", json!({"delete": true}))["deleted"].is_null());
    assert_eq!(names(&pair.local), ["code", "fresh", "results/model"]);
    assert_eq!(pair.sync("push", json!({}))["files_transferred_count"], 2);
    assert!(tree(&remote) == tree(&pair.local));
}

#[test]
fn a_local_root_keeps_its_record_across_sessions_and_is_not_copied_into_itself() {
    let world = World::local();
    let (client, root) = (world.client(), world.work().join("p"));
    let start = || client.call("colab_start", json!({"session": "s", "root": "p", "timeout": 110}));
    ["edited", "deleted"].iter().for_each(|name| write(&root, name, "1"));
    start();
    client.call(SYNC, arguments("push", json!({})));
    client.call("colab_stop", json!({}));

    write(&root, "edited", "2");
    fs::remove_file(root.join("deleted")).unwrap();
    start();
    client.call(SYNC, arguments("push", json!({"delete": true})));
    assert_eq!(names(&root), ["edited", "workspace/deleted", "workspace/edited"]);
    assert_eq!(text(&root, "workspace/edited"), "2");
}
