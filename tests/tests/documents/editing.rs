use colab_mcp_tests::{Value, assert_has, json};

use super::{CREATE, Desk, code, column, ran, with};

const BOOK: &str = "book.ipynb";

/// Three cells that have run, saved by Jupyter.
fn desk() -> Desk {
    let desk = Desk::new();
    let cells =
        [ran("a", "x = 1\ny = 2\nz = 3", "A\n"), ran("b", "b()", "B\n"), ran("c", "c()", "C\n")];
    desk.save(BOOK, 5, &cells);
    desk
}

#[test]
fn a_created_notebook_is_as_jupyter_saves_one_and_never_overwrites() {
    let desk = Desk::new();
    let (name, sources) =
        ("new földer/it's \"new\".ipynb", ["a = 1\r\nb = 'é😀'\n", "", "\x0c\u{2028}\"\\\0"]);
    let made = desk.client.call(CREATE, json!({"path": name, "code_cells": sources}));
    assert_has(
        &made,
        json!({"notebook_path": desk.path(name), "cells": 3, "cell_ids": desk.ids(name)}),
    );
    assert_eq!(desk.sources(name), sources);
    assert_eq!(desk.json(name)["metadata"]["kernelspec"]["name"], "python3");
    assert_eq!(desk.client.call(CREATE, json!({"path": "empty.ipynb"}))["cells"], 0);
    desk.nbformat("canonical", &[name, "empty.ipynb"]);

    assert_eq!(desk.client.fail(CREATE, json!({"path": name})).code, "destination_exists");
    assert_eq!(desk.sources(name), sources);
    assert_eq!(desk.client.fail(CREATE, json!({"path": "a.py"})).code, "invalid_argument");
}

#[test]
fn all_six_operations_apply_in_order_and_leave_what_jupyter_would_save() {
    let desk = desk();
    desk.nbformat("save", &[BOOK]);
    let edited = desk.edit(
        BOOK,
        json!([
            {"op": "insert", "index": 0, "cell_type": "markdown", "source": "# Title\ntext"},
            {"op": "patch", "cell": "a", "old": "y = 2", "new": "y = 20", "preserve_history": true},
            {"op": "insert", "source": "last()"},
            {"op": "insert", "cell": "a", "cell_type": "raw", "source": "after a"},
            {"op": "replace", "cell": -1, "source": "final()"},
            {"op": "move", "cell": "c", "index": 1},
            {"op": "clear_outputs", "cell": "1"},
            {"op": "delete", "index": 3},
        ]),
    );
    assert_eq!(
        desk.sources(BOOK),
        ["# Title\ntext", "c()", "x = 1\ny = 20\nz = 3", "b()", "final()"]
    );
    let outline = desk.read_all(BOOK, json!({}));
    let outputs: Vec<_> = outline.iter().map(|it| it["output_count"].as_u64()).collect();
    assert_eq!(outputs, [None, None, None, Some(1), None]);
    assert_has(&edited, json!({"changed": true, "cell_count": 5}));
    assert_has(
        &edited["cells"][1],
        json!({"id": "a", "index": 2, "source_hash": outline[2]["source_hash"]}),
    );
    assert_eq!(edited["cells"][3]["deleted"], true);
    let patch = "--- code cell 1 (a)\n+++ code cell 1 (a), outputs cleared\n\
                 @@ -1,3 +1,3 @@\n x = 1\n-y = 2\n+y = 20\n z = 3\n";
    let diff = edited["diff"].as_str().unwrap();
    assert!(
        diff.contains(patch) && diff.contains("+++ deleted\n@@ -1 +0,0 @@\n-after a\n"),
        "{diff}"
    );

    let retype = |cell, to| json!({"op": "replace", "cell": cell, "cell_type": to});
    desk.edit(BOOK, json!([retype(0, "code"), retype(3, "markdown"), retype(4, "raw")]));
    let types = column(&desk.read_all(BOOK, json!({})), "cell_type");
    assert_eq!(types, ["code", "code", "code", "markdown", "raw"]);
    desk.nbformat("canonical", &[BOOK]);
    desk.edit(BOOK, json!(vec![json!({"op": "delete", "cell": 0}); 5]));
    desk.nbformat("canonical", &[BOOK]);
}

#[test]
fn a_stale_hash_refuses_the_whole_call_and_gives_the_current_source() {
    let desk = desk();
    let hash = desk.read(BOOK, json!({}))["cells"][0]["source_hash"].clone();
    desk.world.write(BOOK, desk.text(BOOK).replace("y = 2", "y = 'theirs'"));
    let stale = |mut edit: Value| {
        edit = with(edit, json!({"cell": "a", "expected_source_hash": hash}));
        desk.refuse(BOOK, json!([{"op": "delete", "cell": "b"}, edit]))
    };
    let mut current = Value::Null;
    for edit in [
        json!({"op": "replace", "source": "mine"}),
        json!({"op": "patch", "old": "x", "new": "w"}),
        json!({"op": "delete"}),
        json!({"op": "move", "index": -1}),
        json!({"op": "clear_outputs"}),
        json!({"op": "insert"}),
    ] {
        let error = stale(edit);
        assert_eq!(error.code, "source_conflict");
        let expected =
            json!({"edit": 1, "id": "a", "current_source": "x = 1\ny = 'theirs'\nz = 3"});
        assert_has(&error.details, expected);
        current = error.details["source_hash"].clone();
    }
    let patch = |old, new| json!({"op": "patch", "cell": "a", "old": old, "new": new, "expected_source_hash": current});
    desk.edit(BOOK, json!([patch("x = 1\n", ""), patch("3", "4")]));
    assert_eq!(desk.sources(BOOK)[0], "y = 'theirs'\nz = 4");
}

#[test]
fn a_bad_edit_is_named_and_undoes_those_before_it() {
    let desk = desk();
    desk.edit(BOOK, json!([{"op": "replace", "cell": "c", "source": "aaa"}]));
    for (edit, code, cause) in [
        (json!({"op": "patch", "cell": "a", "old": "w", "new": ""}), "patch_mismatch", "is not in"),
        (
            json!({"op": "patch", "cell": "a", "old": " = ", "new": ""}),
            "patch_mismatch",
            "last in line 3",
        ),
        (
            json!({"op": "patch", "cell": "c", "old": "aa", "new": ""}),
            "patch_mismatch",
            "more than once",
        ),
        (json!({"op": "delete", "cell": "b"}), "cell_not_found", "`b`"),
        (json!({"op": "delete", "cell": 2}), "cell_not_found", "no cell 2"),
        (json!({"op": "delete", "cell": i64::MIN}), "cell_not_found", "no cell -9"),
        (json!({"op": "insert", "index": 3}), "invalid_argument", "from -3 to 2"),
        (json!({"op": "move", "cell": 0, "index": 2}), "invalid_argument", "from -2 to 1"),
        (json!({"op": "move", "cell": 0}), "invalid_argument", "edits[1].index"),
        (json!({"op": "delete"}), "invalid_argument", "edits[1].cell"),
        (json!({"op": "delete", "cell": 0, "index": 1}), "invalid_argument", "edits[1].index"),
        (json!({"op": "replace", "cell": 0}), "invalid_argument", "edits[1].source"),
        (
            json!({"op": "replace", "cell": 0, "source": "", "old": "x"}),
            "invalid_argument",
            "edits[1].old",
        ),
        (
            json!({"op": "patch", "cell": 0, "old": "", "new": "x"}),
            "invalid_argument",
            "edits[1].old",
        ),
        (json!({"op": "patch", "cell": 0, "old": "x"}), "invalid_argument", "edits[1].new"),
        (
            json!({"op": "delete", "cell": 0, "preserve_history": true}),
            "invalid_argument",
            "stored in the cell",
        ),
        (json!({"op": "rename"}), "invalid_argument", "clear_outputs"),
    ] {
        let error = desk.refuse(BOOK, json!([{"op": "delete", "cell": "b"}, edit]));
        assert!(error.code == code && error.message.contains(cause), "{edit}: {error:?}");
    }
}

#[test]
fn an_edit_that_changes_nothing_leaves_the_file_and_its_outputs_alone() {
    let desk = Desk::new();
    // Any real change would also add the missing id.
    desk.save(BOOK, 5, &[ran("a", "a()", "A\n"), code("b()")]);
    let stamp = || (desk.text(BOOK), desk.path(BOOK).metadata().unwrap().modified().unwrap());
    let before = stamp();
    let edits = json!([
        {"op": "replace", "cell": "a", "source": "a()", "cell_type": "code", "preserve_history": true},
        {"op": "patch", "cell": "a", "old": "a", "new": "a"},
        {"op": "move", "cell": 1, "index": -1},
        {"op": "clear_outputs", "cell": 1},
    ]);
    assert_has(&desk.edit(BOOK, edits), json!({"changed": false, "diff": ""}));
    assert_eq!(stamp(), before);

    desk.edit(BOOK, json!([{"op": "clear_outputs"}]));
    assert_has(&desk.json(BOOK)["cells"][0], json!({"outputs": [], "execution_count": null}));
}

#[test]
fn history_keeps_sources_and_outputs_and_is_read_on_request() {
    let desk = desk();
    let long = "print('a line of the second version')\n".repeat(600);
    let replace = |source: &str, keep| json!({"op": "replace", "cell": "b", "source": source, "preserve_history": keep});
    desk.edit(
        BOOK,
        json!([replace(&long, true), replace("third", true), replace("fourth", false)]),
    );
    let plain = &desk.read(BOOK, json!({"cells": ["b"]}))["cells"][0];
    assert_eq!((&plain["history_count"], plain.get("history")), (&json!(2), None));

    let pages =
        desk.read_all(BOOK, json!({"cells": ["b"], "include_history": true, "outputs": true}));
    assert_eq!(pages[0]["source"], "fourth");
    let versions = pages.iter().filter_map(|page| page["history"].as_array()).flatten();
    let (second, first): (Vec<_>, Vec<_>) = versions.cloned().partition(|it| it["version"] == 1);
    assert_eq!(column(&second, "source").concat(), long);
    assert_has(&first[0], json!({"version": 0, "source": "b()", "execution_count": 7}));
    assert_eq!(first[0]["outputs"][0]["text"], "B\n");
    desk.nbformat("valid", &[BOOK]);
}

#[test]
fn a_patch_typed_with_lf_fits_a_cell_with_crlf() {
    let desk = Desk::new();
    desk.save(BOOK, 4, &[code("a\r\nb\r\nc")]);
    desk.edit(BOOK, json!([{"op": "patch", "cell": 0, "old": "a\nb", "new": "a\n1\n2"}]));
    assert_eq!(desk.sources(BOOK), ["a\r\n1\r\n2\r\nc"]);

    for (old, new, expected) in [
        ("é\nb", "x\ny", "x\r\ny\nc\r\nd"),
        ("b\nc\nd", "x\ny", "é\r\nx\ny"),
        ("\r\nd", "", "é\r\nb\nc"),
        ("c", "x", "é\r\nb\nx\r\nd"),
    ] {
        desk.save(BOOK, 4, &[code("é\r\nb\nc\r\nd")]);
        desk.edit(BOOK, json!([{"op": "patch", "cell": 0, "old": old, "new": new}]));
        assert_eq!(desk.sources(BOOK), [expected], "mixed line ends, {old:?}");
    }
}

#[test]
fn the_reply_to_a_large_edit_is_bounded() {
    let desk = desk();
    let lines = |word: &str| (0..20_000).map(|n| format!("{word}({n})\n")).collect::<String>();
    desk.edit(BOOK, json!([{"op": "replace", "cell": "a", "source": lines("old")}]));
    let mut edits = vec![json!({"op": "replace", "cell": "a", "source": lines("new")})];
    edits.extend(vec![json!({"op": "insert", "source": "more()"}); 999]);
    let reply = desk.client.reply(super::EDIT, json!({"path": BOOK, "edits": edits}));
    assert!(reply.size() <= 10_000, "{}", reply.size());
    assert!(reply.json()["diff"].as_str().unwrap().ends_with("999 more changes left out]\n"));
    assert_eq!(desk.json(BOOK)["cells"][0]["source"][19_999], "new(19999)\n");

    edits.push(json!({"op": "insert"}));
    assert!(desk.refuse(BOOK, edits.into()).message.contains("the limit is 1000"));
}

#[test]
fn a_one_line_edit_leaves_a_cell_of_an_unknown_type_as_it_is() {
    let desk = Desk::new();
    let future = json!({"cell_type": "chart", "id": "f", "metadata": {}, "spec": {"x": 1}});
    desk.save(BOOK, 5, &[with(code("rate = 0.1"), json!({"id": "a"})), future]);
    let before = desk.text(BOOK);
    desk.edit(BOOK, json!([{"op": "patch", "cell": "a", "old": "0.1", "new": "0.2"}]));
    assert_eq!(desk.text(BOOK), before.replace("0.1", "0.2"));
}
