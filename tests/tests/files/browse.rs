//! `colab_files`.

use super::*;

#[test]
fn files_are_listed_read_and_downloaded_in_bounded_parts() {
    let world = World::colab();
    world.set("COLAB_MCP_SAVE_DIR", "saved");
    let pair = Pair::in_world(world, json!({}));
    let log = "é\"😀".repeat(5000);
    write(&pair.remote, "log", &log);
    write(&pair.remote, "model", b"\0\x01");
    write(&pair.remote, ".colab-mcp-part-x/y", "");
    (0..300).for_each(|n| write(&pair.remote, format!("many/{n:03}"), "x"));
    let before = tree(&pair.remote);
    let ask = |action: &str, path: &str, more| with(json!({"action": action, "path": path}), more);
    let call = |action, path, more| pair.client.call("colab_files", ask(action, path, more));
    let pages = |action, path| {
        let (mut pages, mut offset) = (Vec::new(), json!(0));
        while !offset.is_null() {
            let reply =
                pair.client.reply("colab_files", ask(action, path, json!({"offset": offset})));
            assert!(reply.size() <= 10_000);
            let page = reply.json();
            offset = if page["eof"] == true { Value::Null } else { page["next_offset"].clone() };
            pages.push(page);
        }
        pages
    };

    let entries = call("list", "workspace", json!({}))["entries"].take();
    let kinds: Vec<_> = entries.as_array().unwrap().iter().map(|it| it["type"].clone()).collect();
    assert_eq!(
        (json!(kinds), number(&entries[1]["size"])),
        (json!(["stage", "file", "folder", "file"]), log.len())
    );
    let listed = pages("list", "workspace/many");
    assert_eq!(
        listed.iter().map(|page| page["entries"].as_array().unwrap().len()).sum::<usize>(),
        300
    );
    let read: String =
        pages("read", "workspace/log").iter().map(|it| it["data"].as_str().unwrap()).collect();
    assert!(read == log);
    assert_eq!(call("read", "workspace/model", json!({}))["binary"], true);
    for (path, code) in [("none", "path_not_found"), ("/etc/passwd", "path_outside_root")] {
        assert_eq!(pair.client.fail("colab_files", ask("read", path, json!({}))).code, code);
    }

    let saved = pair.world.work().join("saved");
    call("download", "workspace/many", json!({}));
    assert_eq!(
        call("download", "workspace/log", json!({}))["local_path"],
        json!(saved.join("log"))
    );
    assert_eq!((names(&saved.join("many")).len(), text(&saved, "log")), (300, log));
    let onto_log = json!({"local_path": "saved/log"});
    let refused =
        pair.client.fail("colab_files", ask("download", "workspace/model", onto_log.clone()));
    assert_eq!(refused.code, "sync_conflict");
    call("download", "workspace/model", with(onto_log, json!({"overwrite": true})));
    assert_eq!(text(&saved, "log"), "\0\x01");
    assert!(tree(&pair.remote) == before);
}

#[test]
fn a_download_plants_no_git_hook_and_turns_no_folder_into_a_file() {
    let pair = Pair::new();
    let download = |path| json!({"action": "download", "path": path, "local_path": "p"});
    for name in [".git/hooks/pre-commit", "sub/.GIT", "id.key"] {
        write(&pair.remote, name, "x");
    }
    let refused = pair.client.fail("colab_files", download("workspace/id.key"));
    assert!(refused.code == "destination_exists" && pair.local.is_dir(), "{refused:?}");
    let reply = pair.client.call("colab_files", download("workspace"));
    assert_eq!(names(&pair.local), ["id.key"]);
    assert_eq!(reply["skipped"][0]["rule"], "always: .git");
}

#[test]
fn a_small_download_is_one_round_trip() {
    let pair = Pair::without_executions();
    let download = |path: &str| {
        let (from, to) = (format!("workspace/{path}"), format!("p/{path}"));
        pair.client
            .call("colab_files", json!({"action": "download", "path": from, "local_path": to}))
    };
    write(&pair.remote, "first", "1");
    write(&pair.remote, "small/é/a", noise(1, 16 << 9));
    write(&pair.remote, "small/b", noise(2, 16 << 9));
    write(&pair.remote, "small/empty", "");
    write(&pair.remote, "at-most", noise(3, 16 << 10));
    write(&pair.remote, "larger", noise(4, (16 << 10) + 1));
    download("first");

    let trips = |path| pair.round_trips(|| download(path)).1;
    assert_eq!(["small", "at-most", "larger"].map(trips), [1, 1, 2]);
    pair.assert_equal();
}
