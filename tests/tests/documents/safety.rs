//! What must never be lost: damaged files, other writers' work, and files out of bounds.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use colab_mcp_tests::{Value, World, eventually, json};

use super::{CREATE, Desk, EDIT, READ, code, notebook, ran};

const BOOK: &str = "book.ipynb";

fn insert(source: &str) -> Value {
    json!([{"op": "insert", "source": source}])
}

fn names(desk: &Desk) -> Vec<String> {
    let entries = fs::read_dir(desk.world.work()).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_damaged_file_is_named_with_the_place_and_left_alone() {
    let desk = Desk::new();
    let whole = notebook(4, &[code("a\nb")]);
    let conflict =
        whole.replace("        \"b\"", "<<<<<<< HEAD\n\"b\"\n=======\n\"c\"\n>>>>>>> topic");
    for (text, cause) in [
        (&whole[..whole.find("null").unwrap()], "line 5, column 26: the file is truncated"),
        (&conflict, "line 10, column 1: a merge conflict marker"),
        ("", "the file is empty"),
        (&format!("{{\"cells\": {}", "[".repeat(100_000)), "the limit of 256 levels"),
    ] {
        desk.world.write(BOOK, text);
        for error in [desk.client.fail(READ, json!({"path": BOOK})), desk.refuse(BOOK, insert(""))]
        {
            assert_eq!(error.code, "invalid_notebook");
            assert!(error.message.contains(cause) && error.message.contains(BOOK), "{error:?}");
        }
    }
    File::create(desk.path("huge.ipynb")).unwrap().set_len(1 << 40).unwrap();
    fs::create_dir(desk.path("folder.ipynb")).unwrap();
    assert!(desk.world.command("/usr/bin/mkfifo").arg("pipe.ipynb").status().unwrap().success());
    for (name, cause) in [
        ("huge.ipynb", "over the limit of 512 MiB"),
        ("folder.ipynb", "is not a file"),
        ("pipe.ipynb", "is not a file"),
        ("absent.ipynb", "does not exist"),
        ("nul\0.ipynb", "not the path of an .ipynb"),
    ] {
        assert!(desk.client.fail(READ, json!({"path": name})).message.contains(cause), "{name}");
        let error = desk.client.fail(EDIT, json!({"path": name, "edits": insert("")}));
        assert!(error.message.contains(cause), "{error:?}");
    }
}

#[test]
fn a_write_keeps_the_mode_and_links_and_leaves_nothing_behind() {
    let desk = Desk::new();
    desk.save(BOOK, 4, &[code("a")]);
    fs::set_permissions(desk.path(BOOK), Permissions::from_mode(0o640)).unwrap();
    symlink(BOOK, desk.path("link.ipynb")).unwrap();
    desk.edit("link.ipynb", insert("b"));
    assert_eq!(desk.sources(BOOK), ["a", "b"]);
    assert!(desk.path("link.ipynb").is_symlink());
    assert_eq!(desk.path(BOOK).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(names(&desk), [BOOK, "link.ipynb"]);

    fs::set_permissions(desk.path(BOOK), Permissions::from_mode(0o440)).unwrap();
    assert_eq!(desk.refuse(BOOK, insert("c")).code, "local_io_failed");
}

#[test]
fn local_roots_bound_all_three_tools_also_through_a_link() {
    let world = World::signed_out();
    let outside = world.write(world.root().join("outside/book.ipynb"), notebook(4, &[code("a")]));
    symlink(&outside, world.work().join("link.ipynb")).unwrap();
    world.set("COLAB_MCP_LOCAL_ROOTS", world.work());
    let desk = Desk::of(world);
    for path in [outside.to_str().unwrap(), "link.ipynb", "../outside/book.ipynb"] {
        assert_eq!(desk.client.fail(READ, json!({"path": path})).code, "local_path_not_allowed");
        assert_eq!(desk.refuse(path, insert("")).code, "local_path_not_allowed");
    }
    let error = desk.client.fail(CREATE, json!({"path": "../outside/new.ipynb"}));
    assert!(
        error.code == "local_path_not_allowed" && !outside.with_file_name("new.ipynb").exists()
    );
    desk.client.call(CREATE, json!({"path": BOOK}));
}

#[test]
fn servers_that_edit_at_once_lose_nothing_whatever_their_state_directories() {
    let desk = Desk::new();
    let (second, stranger) = (desk.world.client(), Desk::new());
    let servers = [&desk.client, &second, &stranger.client];
    let path = desk.path(BOOK);
    let creations =
        servers.map(|it| it.start(CREATE, json!({"path": path, "code_cells": ["start"]})));
    assert_eq!(creations.iter().filter(|it| !it.wait().is_error()).count(), 1);

    let start = |n: usize, edits| servers[n % 3].start(EDIT, json!({"path": path, "edits": edits}));
    let mut expected: Vec<_> = (0..60).map(|n| format!("{n:02}")).collect();
    let calls: Vec<_> = expected.iter().enumerate().map(|(n, it)| start(n, insert(it))).collect();
    while !calls.iter().all(|call| call.is_answered()) {
        assert_eq!(desk.json(BOOK)["cells"][0]["source"], json!(["start"]));
    }
    assert!(calls.iter().all(|call| call.wait().json()["changed"] == true));
    let mut sources = desk.sources(BOOK);
    sources.sort();
    expected.push("start".into());
    assert_eq!(sources, expected);

    let hash = desk.read(BOOK, json!({}))["cells"][0]["source_hash"].clone();
    let replace = |n| json!([{"op": "replace", "cell": 0, "source": format!("by {n}"), "expected_source_hash": hash}]);
    let rivals: Vec<_> = (0..6).map(|n| start(n, replace(n))).collect();
    let winners: Vec<_> = (0..6).filter(|n| !rivals[*n].wait().is_error()).collect();
    assert_eq!((winners.len(), &desk.sources(BOOK)[0]), (1, &format!("by {}", winners[0])));
    assert_eq!(names(&desk), [BOOK]);
}

#[test]
fn an_edit_waits_for_the_lock_and_then_works_on_the_holders_version() {
    let desk = Desk::new();
    desk.save(BOOK, 4, &[code("a")]);
    let held = File::open(desk.path(BOOK)).unwrap();
    held.lock().unwrap();
    let call = desk.client.start(EDIT, json!({"path": BOOK, "edits": insert("ours")}));
    call.wait_for_progress();
    assert_eq!(desk.sources(BOOK), ["a"]);
    desk.save("next", 4, &["a", "theirs"].map(code));
    fs::rename(desk.path("next"), desk.path(BOOK)).unwrap();
    held.unlock().unwrap();
    assert_eq!(call.wait().json()["cell_count"], 3);
    assert_eq!(desk.sources(BOOK), ["a", "theirs", "ours"]);
}

/// The editor takes no lock. It saves in place, keeping the size, once our new
/// version is staged: after we have read the file and before we replace it.
#[test]
fn an_outside_edit_in_the_middle_of_ours_is_not_overwritten() {
    let desk = Desk::new();
    let text = notebook(5, &[ran("a", "before", ""), ran("b", "large", &"x".repeat(4 << 20))]);
    let theirs = text[..text.find("xx").unwrap()].replace("before", "theirs");
    eventually("an outside save lands within an edit", || {
        desk.world.write(BOOK, &text);
        let mut editor = File::options().write(true).open(desk.path(BOOK)).unwrap();
        let call = desk.client.start(EDIT, json!({"path": BOOK, "edits": insert("ours")}));
        while names(&desk).len() == 1 && !call.is_answered() {}
        editor.write_all(theirs.as_bytes()).unwrap();
        let was_in_time = fs::read(desk.path(BOOK)).unwrap().starts_with(theirs.as_bytes());
        assert_eq!(call.wait().json()["cell_count"], 3);
        // A write to a file that had already been replaced was never in the notebook.
        assert!(!was_in_time || desk.sources(BOOK) == ["theirs", "large", "ours"]);
        was_in_time
    });
    assert_eq!(names(&desk), [BOOK]);
}
