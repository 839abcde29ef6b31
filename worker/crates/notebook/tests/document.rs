use std::collections::HashSet;

use colab_mcp_notebook::{CellType, Document};
use serde_json::{Value, json};

/// As Jupyter writes it, with spellings that a parse and a dump would change.
const JUPYTER: &str = r##"{
 "cells": [
  {
   "attachments": {"a.png": {"image/png": "iVBO\n"}},
   "cell_type": "markdown",
   "id": "intro",
   "metadata": {},
   "source": "# Caf\u00e9 \/ é 😀 NaN \ud83d"
  },
  {
   "cell_type": "code",
   "execution_count": null,
   "id": "work",
   "metadata": {"z": [1.50, 1e-07, 1E400, 123456789012345678901234567890], "\udc00": true},
   "outputs": [],
   "source": [
    "x = '\\'\n",
    "x"
   ]
  }
 ],
 "metadata": {"widgets": {"state": [NaN, Infinity, -Infinity, -1]}},
 "nbformat": 4,
 "nbformat_minor": 5
}
"##;

const SAVED_OUTPUTS: &str = r#""outputs": [
    {
     "name": "stdout",
     "output_type": "stream",
     "text": [
      "é\n",
      "\u001b[0m\r\n",
      "a\f",
      "b"
     ]
    },
    {
     "data": {
      "application/json": "a\nb",
      "image/png": "iV\nBO",
      "text/plain": [
       "1"
      ]
     },
     "metadata": {},
     "output_type": "display_data"
    }
   ]"#;

fn outputs() -> Vec<Value> {
    let data = json!({"text/plain": "1", "image/png": "iV\nBO", "application/json": "a\nb"});
    vec![
        json!({"output_type": "stream", "name": "stdout", "text": "é\n\x1b[0m\r\na\x0cb"}),
        json!({"output_type": "display_data", "metadata": {}, "data": data}),
    ]
}

fn parse(text: impl ToString) -> Document {
    Document::parse(text.to_string().as_bytes()).unwrap()
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    Document::parse(bytes.as_ref()).unwrap_err().to_string()
}

fn written(document: &Document) -> Value {
    serde_json::from_slice(&document.to_bytes()).unwrap()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn indented(text: &str, step: &str) -> Vec<u8> {
    let line = |line: &str| {
        let body = line.trim_start_matches(' ');
        step.repeat(line.len() - body.len()) + body
    };
    text.split_inclusive('\n').map(line).collect::<String>().into()
}

fn one_line(text: &str) -> String {
    text.replace(",\n", ", \n").lines().map(str::trim_start).collect()
}

/// Ways in which the same notebook gets saved.
const STYLES: [fn(&str) -> Vec<u8>; 12] = [
    |text| text.into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| text.replace('\n', "\r").into(),
    |text| format!("\u{feff}\n{}", text.trim_end()).into(),
    |text| indented(text, "  "),
    |text| indented(text, "\t"),
    |text| indented(text, ""),
    |text| one_line(text).into(),
    |text| one_line(text).replace(", ", ",").replace(": ", ":").into(),
    |text| utf16(&format!("\u{feff}{text}").replace('\n', "\r\n"), u16::to_le_bytes),
    |text| utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
    |text| utf16(text, u16::to_le_bytes),
];

#[test]
fn only_what_is_set_changes_and_it_follows_the_files_style() {
    let run = JUPYTER.replace(r#""outputs": []"#, SAVED_OUTPUTS).replace("null", "3");
    for (style, save) in STYLES.iter().enumerate() {
        let mut document = Document::parse(&save(JUPYTER)).unwrap();
        assert_eq!(document.code_cells(), [(1, "x = '\\'\nx".into())], "style {style}");
        assert_eq!(document.to_bytes(), save(JUPYTER), "style {style}");
        document.set_outputs(1, outputs(), Some(3));
        assert_eq!(document.to_bytes(), save(&run), "style {style}");

        let mut document = Document::parse(&save(&run)).unwrap();
        document.set_outputs(1, Vec::new(), None);
        assert_eq!(document.to_bytes(), save(JUPYTER), "style {style}");
    }
}

#[test]
fn a_lone_surrogate_in_code_reads_as_one_replacement_character() {
    let document = parse(r#"{"cells": [{"cell_type": "code", "source": "\ud83d \ud83d\ude00"}]}"#);
    assert_eq!(document.code_cells(), [(0, "\u{fffd} 😀".into())]);
}

#[test]
fn required_members_are_added_with_the_first_change() {
    let bare = r#"{"cells": [{"cell_type": "code", "source": "1"}, {"cell_type": "raw"}]}"#;
    let mut document = parse(bare);
    assert_eq!(document.to_bytes(), bare.as_bytes());
    document.set_outputs(0, Vec::new(), Some(1));
    let whole = concat!(
        r#"{"cells": [{"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [], "#,
        r#""source": "1"}, {"cell_type": "raw", "metadata": {}, "source": []}], "#,
        r#""metadata": {}, "nbformat": 4, "nbformat_minor": 0}"#,
    );
    assert_eq!(String::from_utf8(document.to_bytes()).unwrap(), whole);
}

fn run_with_ids(minor: u64, ids: &[Option<Value>]) -> Value {
    let cells = ids.iter().map(|id| match id {
        Some(id) => json!({"cell_type": "code", "source": "", "id": id}),
        None => json!({"cell_type": "code", "source": ""}),
    });
    let cells: Value = cells.collect();
    let mut document = parse(json!({"cells": cells, "nbformat": 4, "nbformat_minor": minor}));
    document.set_outputs(0, Vec::new(), None);
    written(&document)
}

#[test]
fn ids_are_made_valid_and_unique_where_the_version_has_them() {
    let given = [json!("a"), json!("a"), json!("no spaces"), json!(7), json!("b")].map(Some);
    let given = [&given[..], &[None, None]].concat();
    for minor in [2, 5] {
        let notebook = run_with_ids(minor, &given);
        assert_eq!(notebook, run_with_ids(minor, &given));
        assert_eq!(notebook["nbformat_minor"], 5);
        let ids: Vec<_> = (0..7).map(|n| notebook["cells"][n]["id"].as_str().unwrap()).collect();
        assert_eq!((ids[0], ids[4]), ("a", "b"));
        assert_eq!(HashSet::<_>::from_iter(&ids).len(), 7);
        assert!(ids.iter().all(|id| id.chars().all(|c| c.is_ascii_hexdigit())), "{ids:?}");
    }
    let old = run_with_ids(4, &[None]);
    assert_eq!((&old["nbformat_minor"], old["cells"][0].get("id")), (&json!(4), None));
}

#[test]
fn format_3_is_read_across_worksheets_and_written_as_format_3() {
    let code = |input| json!({"cell_type": "code", "input": input, "language": "python"});
    let heading = json!({"cell_type": "heading", "level": 1, "source": "Old"});
    let sheets = json!([{"cells": [heading, code(["a\n", "b"])]}, {"cells": [code(["c", "d"])]}]);
    let mut document = parse(json!({"nbformat": 3, "worksheets": sheets}));
    assert_eq!(document.code_cells(), [(1, "a\nb".into()), (2, "c\nd".into())]);
    assert_eq!(document.language().unwrap(), "python");

    let data = json!({"text/plain": "1", "application/json": [1], "a/b+c": "d", "odd": "e"});
    let metadata = json!({"image/png": {"width": 1}});
    let outputs = vec![
        json!({"output_type": "stream", "name": "stderr", "text": "hi\n"}),
        json!({"output_type": "execute_result", "execution_count": 2, "data": data, "metadata": metadata}),
        json!({"output_type": "error", "ename": "E", "evalue": "v", "traceback": []}),
    ];
    document.set_outputs(2, outputs, Some(2));
    let cell = &written(&document)["worksheets"][1]["cells"][0];
    let old = json!([
        {"output_type": "stream", "stream": "stderr", "text": ["hi\n"]},
        {
            "output_type": "pyout", "prompt_number": 2, "metadata": {"png": {"width": 1}},
            "text": ["1"], "json": "[1]", "a/b+c": "d",
        },
        {"output_type": "pyerr", "ename": "E", "evalue": "v", "traceback": []},
    ]);
    assert_eq!((&cell["outputs"], &cell["prompt_number"]), (&old, &json!(2)));
}

#[test]
fn the_kernel_names_the_language_before_the_last_run_does() {
    let language = |metadata| parse(json!({"cells": [], "metadata": metadata})).language();
    let info = json!({"name": "python"});
    assert_eq!(language(json!({"kernelspec": {"language": "R"}})).unwrap(), "r");
    assert_eq!(
        language(json!({"kernelspec": {"name": "ir"}, "language_info": info})).unwrap(),
        "r"
    );
    assert_eq!(language(json!({"kernelspec": {}, "language_info": info})).unwrap(), "python");
    assert_eq!(language(json!({"kernelspec": null})), None);
}

#[test]
fn a_file_cut_at_any_byte_is_called_truncated() {
    for whole in [STYLES[0](JUPYTER), STYLES[9](JUPYTER)] {
        for length in 3..whole.len() - 5 {
            let error = error(&whole[..length]);
            assert!(error.contains("truncated"), "{length} bytes: {error}");
        }
    }
}

#[test]
fn damage_is_named_with_its_place() {
    let conflict = JUPYTER.replace("   \"id\": \"work\",", "<<<<<<< HEAD\n=======\n>>>>>>> b");
    assert!(error(conflict).starts_with("line 13, column 1: a merge conflict marker"));
    assert!(error(b"{\n\"caf\xe9\": 1}").starts_with("line 2, column 5: byte 0xE9 is not UTF-8"));
    for (text, message) in [
        (" \n", "the file is empty"),
        ("print(1)", "line 1, column 1: a notebook is a JSON object"),
        ("\n<!DOCTYPE html>", "line 2, column 1: this is a web page"),
        ("version https://git-lfs.github.com/spec/v1", "line 1, column 1: this is a Git LFS"),
        ("{\n\"é\": NaN \"b\": 1}", "line 2, column 10: invalid JSON: expected `,` or `}`"),
        (r#"{"cells": []} x"#, "line 1, column 15: invalid JSON: trailing characters"),
        ("{}", "line 1, column 1: this is not a notebook: it has no `cells`"),
        (r#"{"cells": NaN}"#, "line 1, column 11: `cells` must be a list"),
        (r#"{"cells": [1]}"#, "line 1, column 12: a cell must be an object"),
        (r#"{"cells": [{}]}"#, "line 1, column 12: cell 0 has no `cell_type`"),
        (r#"{"cells": [{"cell_type": "code"}]}"#, "line 1, column 12: cell 0 has no `source`"),
        (
            r#"{"cells": [{"cell_type": "code", "source": ["a", [98]]}]}"#,
            "line 1, column 50: the `source` of cell 0 must be text or a list of lines",
        ),
        (r#"{"nbformat": 5}"#, "line 1, column 14: notebook format 5 is not supported"),
        (r#"{"nbformat": "4"}"#, "line 1, column 14: `nbformat` must be a whole number"),
    ] {
        assert!(error(text).starts_with(message), "{text}: {}", error(text));
    }
}

#[test]
fn size_and_nesting_are_limited() {
    let nested =
        |depth| format!(r#"{{"cells":[],"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert!(parse(nested(Document::MAX_DEPTH - 1)).code_cells().is_empty());
    for depth in [Document::MAX_DEPTH, 1_000_000] {
        assert!(error(nested(depth)).ends_with("deeper than the limit of 256 levels"));
    }
    let cells = r#"{"cell_type":"raw"},"#.repeat(Document::MAX_CELLS);
    assert!(error(format!(r#"{{"cells":[{cells}{{}}]}}"#)).ends_with("than the limit of 100000"));
    assert!(error(vec![0; Document::MAX_BYTES + 1]).contains("over the limit of 512 MiB"));
}

#[test]
fn a_mangled_file_is_refused_or_survives_a_run() {
    let splinters = ["", "\"", "\\", "{", "}", "[", "]", ",", ":", "\n", "\r", "é", "NaN", "-"];
    let mut accepted = 0;
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = rng.choice(STYLES).unwrap()(JUPYTER);
        let at = rng.usize(..bytes.len() - 8);
        bytes.splice(at..at + rng.usize(..8), rng.choice(splinters).unwrap().bytes());
        let Ok(mut document) = Document::parse(&bytes) else { continue };
        accepted += 1;
        assert_eq!(document.to_bytes(), bytes, "seed {seed}");
        let cells = document.code_cells();
        for (index, _) in &cells {
            document.set_outputs(*index, outputs(), Some(1));
        }
        let again = Document::parse(&document.to_bytes()).map(|again| again.code_cells());
        assert_eq!(again, Ok(cells), "seed {seed}");
    }
    assert!(accepted > 100, "only {accepted} mangled files parsed");
}

#[test]
fn a_new_source_keeps_the_spelling_of_all_that_it_shares_with_the_old() {
    for (old, new, expected) in [
        (r#"["\u0061\n", "b\n", "\u0063"]"#, "a\nB\nc", r#"["\u0061\n", "B\n", "\u0063"]"#),
        (r#"["a\n", "\u0062\n", "c"]"#, "A\n1\nb\nC", r#"["A\n", "1\n", "\u0062\n", "C"]"#),
        (r#"["a\nb\n", "c\f", "d\n", "e"]"#, "a\nb\nc\x0cd\nE", r#"["a\nb\n", "c\f", "d\n", "E"]"#),
        (r#"["\u0061"]"#, "a\nb", r#"["\u0061\n", "b"]"#),
        (r#"["a\n", "b"]"#, "a", r#"["a"]"#),
        (r#"["a\n", "b"]"#, "", "[]"),
        (r#""\ud83d 1 \ud83d\ude00\/""#, "\u{fffd} \"2 😀/", r#""\ud83d \"2 \ud83d\ude00\/""#),
    ] {
        let file = |source| {
            let cell = format!(r#"{{"cell_type": "raw", "metadata": {{}}, "source": {source}}}"#);
            format!(
                r#"{{"cells": [{cell}], "metadata": {{}}, "nbformat": 4, "nbformat_minor": 0}}"#
            )
        };
        let mut document = parse(file(old));
        document.set_source(0, new);
        assert_eq!(String::from_utf8(document.to_bytes()).unwrap(), file(expected));
    }
}

#[test]
fn metadata_is_set_beside_what_is_there() {
    let mut document = parse(JUPYTER);
    document.set_metadata("a", &json!(1));
    document.set_cell_metadata(0, "tags", &json!(["t"]));
    document.set_cell_metadata(1, "z", &json!(2));
    let expected = JUPYTER
        .replace(r#"{"widgets""#, r#"{"a": 1, "widgets""#)
        .replace(r#""metadata": {},"#, "\"metadata\": {\n    \"tags\": [\n     \"t\"\n    ]\n   },")
        .replace("[1.50, 1e-07, 1E400, 123456789012345678901234567890]", "2");
    assert_eq!(String::from_utf8(document.to_bytes()).unwrap(), expected);
    assert!(document.cells()[0].has_tag("t"));
    let state = json!({"state": ["NaN", "Infinity", "-Infinity", -1]});
    assert_eq!(document.metadata("widgets").unwrap(), state);
}

#[test]
fn any_edits_in_any_style_read_back_as_they_were_made() {
    let old = r#"{"nbformat": 3, "worksheets": [{"cells": []}, {"cells": [{"cell_type": "heading",
        "level": 1, "source": ["a", "b"]}]}, {"cells": [{"cell_type": "code", "input": ["c", "d"]}]}]}"#;
    let files = [JUPYTER, old, r#"{"cells": [ ]}"#, r#"{"worksheets": []}"#];
    let words = ["a", "b\n", "\n", "\r\n", "\r", "\x0c", "é😀", "\"", "\\", "NaN", "{", "\u{2028}"];
    let types = [CellType::Code, CellType::Markdown, CellType::Raw];
    let summary = |document: &Document| {
        let cells = document.cells().iter();
        let each = cells.map(|it| json!([it.id(), it.cell_type(), it.source(), it.history()]));
        each.collect::<Vec<_>>()
    };
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = rng.choice(STYLES).unwrap()(rng.choice(files).unwrap());
        let mut document = Document::parse(&bytes).unwrap();
        for _ in 0..12 {
            let text: String = (0..rng.usize(..6)).map(|_| rng.choice(words).unwrap()).collect();
            let (count, kind) = (document.cells().len(), rng.choice(types).unwrap());
            match (rng.choice(0..count), rng.u8(..8)) {
                (None, _) | (_, 0) => document.insert(rng.usize(..=count), kind, &text),
                (Some(at), 1) => document.remove(at),
                (Some(at), 2) => document.move_cell(at, rng.usize(..count)),
                (Some(at), 3) => document.set_cell_type(at, kind),
                (Some(at), 4) if document.cells()[at].is_code() => {
                    document.set_outputs(at, outputs(), Some(1));
                    assert_eq!(document.cells()[at].outputs(), outputs(), "seed {seed}");
                    document.preserve(at, "now");
                }
                (Some(at), _) => {
                    let mut source = document.cells()[at].source().to_owned();
                    let [a, b] =
                        [(); 2].map(|()| source.floor_char_boundary(rng.usize(..=source.len())));
                    source.replace_range(a.min(b)..a.max(b), &text);
                    document.set_source(at, &source);
                }
            }
            bytes = document.to_bytes();
            let mut again = Document::parse(&bytes).unwrap();
            again.recall(&document.known_cells());
            assert_eq!(summary(&again), summary(&document), "seed {seed}");
            assert_eq!(again.to_bytes(), bytes, "seed {seed}");
        }
    }
}
