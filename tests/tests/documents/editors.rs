//! Notebooks as other programs save them.

use colab_mcp_tests::{Value, json};

use super::{Desk, code, ran, with};

const BOOK: &str = "book.ipynb";

/// Keys in no order, two spaces, ids in the metadata, and Go's escapes.
const COLAB: &str = r##"{
  "nbformat": 4,
  "nbformat_minor": 0,
  "metadata": {
    "colab": {"provenance": [], "gpuType": "T4"},
    "kernelspec": {"name": "python3", "display_name": "Python 3"},
    "widgets": {"application/vnd.jupyter.widget-state+json": {"5f": {"state": {"max": 1e+21, "value": 0.50}}}}
  },
  "cells": [
    {
      "cell_type": "markdown",
      "source": [
        "\u003cb\u003eCaf\u00e9\u003c/b\u003e"
      ],
      "metadata": {
        "id": "view-in_github"
      }
    },
    {
      "cell_type": "code",
      "source": [
        "a = 1 \u003c 2 # \f\n",
        "rate = 0.1 \u003e 0 # \ud83d\ude00\n",
        "b = '\/'"
      ],
      "metadata": {
        "id": "Xk3_9aQ-bZ1c"
      },
      "execution_count": null,
      "outputs": []
    }
  ]
}"##;

/// One line, with each source in one string.
const KAGGLE: &str = concat!(
    r#"{"metadata":{"kernelspec":{"language":"python","display_name":"Python 3","name":"python3"},"#,
    r#""kaggle":{"dataSources":[{"sourceId":123456789012345678901234567890}]}},"nbformat_minor":4,"#,
    r#""nbformat":4,"cells":[{"cell_type":"markdown","source":"Caf\u00e9","metadata":{}},"#,
    r#"{"cell_type":"code","source":"a = '\u00e9'\nrate = 0.1\nb = '\/'","metadata":{"trusted":true},"#,
    r#""execution_count":null,"outputs":[]}]}"#,
);

/// Each editor's file. Cell 1 has a line with `0.1`, and no outputs.
fn files(desk: &Desk) -> Vec<(&'static str, String)> {
    let picture = json!({"a.png": {"image/png": "iVBORw0KGgo="}});
    let intro =
        json!({"cell_type": "markdown", "metadata": {}, "source": ["![](attachment:a.png)"]});
    let (work, done) = (code("a = 'é'\nrate = 0.1\nb = 2"), ran("done", "print(1)", "1\n"));
    let attached = with(intro.clone(), json!({"id": "intro", "attachments": picture}));
    desk.save("new.ipynb", 5, &[attached, with(work.clone(), json!({"id": "work"})), done.clone()]);
    desk.save("old.ipynb", 1, &[intro.clone(), work.clone(), code("")]);
    desk.save(
        "v3.ipynb",
        5,
        &[with(intro, json!({"id": "intro"})), with(work, json!({"id": "work"})), done],
    );
    desk.nbformat("save", &["new.ipynb", "old.ipynb"]);
    desk.nbformat("downgrade", &["v3.ipynb"]);
    let jupyter = desk.text("new.ipynb");
    vec![
        ("vscode.ipynb", jupyter.trim_end().replace('\n', "\r\n")),
        ("bom.ipynb", format!("\u{feff}{jupyter}")),
        ("new.ipynb", jupyter),
        ("old.ipynb", desk.text("old.ipynb")),
        ("v3.ipynb", desk.text("v3.ipynb")),
        ("colab.ipynb", COLAB.to_owned()),
        ("kaggle.ipynb", KAGGLE.to_owned()),
    ]
}

#[test]
fn a_patch_changes_only_its_own_bytes_and_every_edit_is_valid_in_the_files_own_version() {
    let desk = Desk::new();
    let files = files(&desk);
    for (name, text) in &files {
        desk.world.write(name, text);
        let (ids, version) = (desk.ids(name), desk.read(name, json!({}))["nbformat"].clone());
        assert_eq!(&desk.text(name), text, "reading wrote to {name}");
        desk.edit(name, json!([{"op": "patch", "cell": ids[1], "old": "0.1", "new": "0.25"}]));
        let patched = text.replace("0.1", "0.25");
        assert_eq!(desk.text(name), patched);

        let there = json!([
            {"op": "move", "cell": ids[1], "index": 0},
            {"op": "insert", "index": 0, "source": "new()\n1"},
            {"op": "insert", "cell_type": "markdown", "source": "# End"},
            {"op": "patch", "cell": ids[1], "old": "rate", "new": "one()\nrate"},
        ]);
        desk.edit(name, there);
        assert_eq!(desk.ids(name)[1..3], [&*ids[1], &*ids[0]], "{name}");
        let has_crlf = text.contains("\r\n");
        assert_eq!(desk.text(name).contains('\n'), text.contains('\n'), "{name}");
        assert!(!has_crlf || !desk.text(name).replace("\r\n", "").contains('\n'), "{name}");
        desk.world.write(format!("grown-{name}"), desk.text(name));

        let back = json!([
            {"op": "delete", "cell": 0},
            {"op": "delete", "cell": -1},
            {"op": "move", "cell": ids[1], "index": 1},
            {"op": "patch", "cell": ids[1], "old": "one()\n", "new": ""},
        ]);
        desk.edit(name, back);
        assert_eq!(desk.text(name), patched);

        let retype = |cell, to| json!({"op": "replace", "cell": cell, "cell_type": to, "preserve_history": true});
        desk.edit(name, json!([retype(-1, "markdown"), retype(-1, "code"), retype(1, "raw")]));
        assert_eq!((desk.ids(name), &desk.read(name, json!({}))["nbformat"]), (ids, &version));
    }
    let names: Vec<_> =
        files.iter().flat_map(|(it, _)| [it.to_string(), format!("grown-{it}")]).collect();
    desk.nbformat("valid", &names.iter().map(String::as_str).collect::<Vec<_>>());
    desk.nbformat("canonical", &["grown-new.ipynb", "grown-old.ipynb", "grown-v3.ipynb"]);

    assert_eq!(desk.ids("colab.ipynb"), ["view-in_github", "Xk3_9aQ-bZ1c"]);
    let old_output =
        &desk.read("grown-v3.ipynb", json!({"cells": [3], "outputs": true}))["cells"][0];
    assert_eq!(old_output["outputs"][0]["text"], "1\n");
    let to_code = json!([{"op": "replace", "cell": "intro", "cell_type": "code"}]);
    assert!(desk.refuse("new.ipynb", to_code).message.contains("attachments"));
}

#[test]
fn missing_and_repeated_ids_are_written_as_they_were_read() {
    let desk = Desk::new();
    let named = |id: Value, source| with(code(source), json!({"id": id}));
    let stray = with(code("# text"), json!({"cell_type": "markdown"}));
    let cells = [
        named("x".into(), "a"),
        named("x".into(), "b"),
        code("c"),
        code("c"),
        named(7.into(), "d"),
        stray,
    ];
    for (name, minor) in [("new.ipynb", 5), ("mixed.ipynb", 2)] {
        desk.save(name, minor, &cells);
        let ids = desk.ids(name);
        assert_eq!(ids[0], "x");
        desk.edit(name, json!([{"op": "replace", "cell": ids[1], "source": "B"}, {"op": "delete", "cell": ids[2]}]));
        assert_eq!(desk.sources(name), ["a", "B", "c", "d", "# text"]);
        let written = super::column(desk.json(name)["cells"].as_array().unwrap(), "id");
        assert_eq!(written, [&ids[..2], &ids[3..]].concat());
    }
    desk.nbformat("valid", &["new.ipynb", "mixed.ipynb"]);
}

#[test]
fn cells_with_no_ids_keep_theirs_through_edits_and_moves_by_anyone() {
    let desk = Desk::new();
    desk.save(BOOK, 4, &["twin", "a", "twin", "b", "c"].map(code));
    let ids = desk.ids(BOOK);
    let hash = desk.read(BOOK, json!({"cells": [3]}))["cells"][0]["source_hash"].clone();

    desk.save(BOOK, 4, &["new", "twin", "a", "twin", "b, edited", "c"].map(code));
    assert_eq!(desk.ids(BOOK)[1..], ids);
    let stale =
        desk.refuse(BOOK, json!([{"op": "delete", "cell": ids[3], "expected_source_hash": hash}]));
    assert_eq!(
        (&*stale.code, &stale.details["current_source"]),
        ("source_conflict", &json!("b, edited"))
    );

    desk.save(BOOK, 4, &["c", "b, edited", "twin", "a", "twin"].map(code));
    let delete = json!([{"op": "delete", "cell": ids[0]}]);
    desk.edit(BOOK, delete.clone());
    // A repeat must not take the twin, also when another server gets it.
    let other = Desk::of(desk.world.clone());
    assert_eq!(other.refuse(BOOK, delete).code, "cell_not_found");
    assert_eq!(other.ids(BOOK), [4, 3, 1, 2].map(|at| ids[at].clone()));
    assert!(!desk.text(BOOK).contains("\"id\""));
}

#[test]
fn a_number_is_always_an_index_and_text_is_first_an_id() {
    let desk = Desk::new();
    desk.save(BOOK, 5, &[ran("1", "first", ""), ran("2", "second", "")]);
    let source =
        |name: Value| desk.read(BOOK, json!({"cells": [name]}))["cells"][0]["source"].clone();
    assert_eq!(
        [json!(1), json!("1"), json!("0"), json!("-1")].map(source),
        ["second", "first", "first", "second"]
    );
}

#[test]
fn a_cell_with_no_id_keeps_its_own_when_a_twin_comes_goes_or_changes() {
    let desk = Desk::new();
    let saved = |sources: &[&str]| {
        desk.save(BOOK, 4, &sources.iter().map(|it| code(it)).collect::<Vec<_>>());
        desk.ids(BOOK)
    };
    let ids = saved(&["a", "twin", "b", "twin", "twin"]);
    assert_eq!(saved(&["twin", "a", "twin", "b", "twin", "twin"])[1..], ids);
    assert_eq!(saved(&["a", "edited", "b", "twin", "twin"])[2..], ids[2..]);
    assert_eq!(saved(&["a", "edited", "b", "filled", "twin"])[2..], ids[2..]);
}

#[test]
fn where_ids_are_numbers_a_repeated_delete_does_not_take_the_next_cell() {
    let desk = Desk::new();
    desk.save(BOOK, 5, &["0", "1", "2"].map(|id| ran(id, id, "")));
    let delete = json!([{"op": "delete", "cell": "1"}]);
    desk.edit(BOOK, delete.clone());
    assert_eq!(desk.refuse(BOOK, delete).code, "cell_not_found");
    desk.edit(BOOK, json!([{"op": "delete", "cell": 1}]));
    assert_eq!(desk.sources(BOOK), ["0"]);
}

#[test]
fn a_picture_pasted_by_colab_is_left_out_of_replies_and_kept_in_the_file() {
    let desk = Desk::new();
    let source = format!("Title\n![](data:image/png;base64,{})\nEnd", "QUJD".repeat(50_000));
    desk.save(BOOK, 0, &[json!({"cell_type": "markdown", "metadata": {}, "source": source})]);
    let shown = "Title\n![](data:image/png;base64,[colab-mcp: 200000 bytes left out])\nEnd";
    assert_eq!(desk.sources(BOOK), [shown]);
    assert_eq!(desk.read_all(BOOK, json!({"search": "png"})).len(), 1);
    let copied = json!([{"op": "replace", "cell": 0, "source": shown.replace("End", "Fin")}]);
    assert!(desk.refuse(BOOK, copied).message.contains("only stands for"));
    desk.refuse(BOOK, json!([{"op": "patch", "cell": 0, "old": "absent", "new": ""}]));
    desk.edit(BOOK, json!([{"op": "patch", "cell": 0, "old": "End", "new": "Fin"}]));
    assert_eq!(desk.json(BOOK)["cells"][0]["source"], source.replace("End", "Fin"));
    assert!(!desk.client.transcript().contains("QUJD"));
}
