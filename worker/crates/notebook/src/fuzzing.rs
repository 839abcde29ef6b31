use fuzz::{Fuzz, Python};
use serde_json::{Value, json};

use crate::stream::StreamText;
use crate::{CellType, Document, Outputs, readable, terminal, widget_text};

const V4: &[u8] = br##"{"cells": [
  {"cell_type": "markdown", "id": "a", "metadata": {"tags": ["x"]}, "source": "# \u00e9", "attachments": {"p": {}}},
  {"cell_type": "code", "execution_count": 1, "metadata": {"colab_mcp_history": [{"source": ["1"], "outputs": []}]},
   "outputs": [{"output_type": "stream", "name": "stdout", "text": ["1\n", "2"]},
    {"output_type": "error", "ename": "E", "evalue": "", "traceback": []},
    {"output_type": "display_data", "data": {"text/html": ["<b>x</b>"], "application/json": {"a": 1.0}}, "metadata": {}}],
   "source": ["x = 1\r\n", "x"]}],
 "metadata": {"kernelspec": {"language": "python", "name": "python3"}}, "nbformat": 4, "nbformat_minor": 5}"##;
const V3: &[u8] = br#"{"nbformat":3,"metadata":{},"worksheets":[{"cells":[{"cell_type":"heading","level":1,"source":["a"]}]},
{"cells":[{"cell_type":"code","input":["a","b"],"prompt_number":2,"outputs":[{"output_type":"pyout","text":["1"],"json":"{}","png":"AA=="}]}]}]}"#;

#[test]
fn a_notebook_reads_as_in_python_and_survives_every_edit() {
    let wide: Vec<u8> =
        b"\xff\xfe".iter().copied().chain(V3.iter().flat_map(|it| [*it, 0])).collect();
    let words = [
        "NaN",
        "-Infinity",
        "[",
        "]",
        "{",
        "}",
        ",",
        ":",
        "null",
        "cells",
        "source",
        "metadata",
        "id",
        "outputs",
        "cell_type",
        "code",
        "worksheets",
        "\"metadata\":1,",
        "\"source\":\"\",",
        "\"id\":\"a\",",
    ];
    let mut python = Python::default();
    let fuzz = Fuzz { seeds: &[V4, V3, &wide], words: &words, cases: 1500, bytes_per_byte: 2000 };
    fuzz.run(|input| {
        let parsed = Document::parse(input);
        let text =
            str::from_utf8(input).ok().filter(|it| it.starts_with('{') && !it.contains('\0'));
        // Python gives up on deep nesting by raising.
        let text = text.filter(|it| it.matches(['[', '{']).count() < 900);
        let reference = text.map(|text| python.call("notebook", json!([text])));
        let mut document = match parsed {
            Ok(document) => document,
            Err(error) => {
                let is_json = reference.is_some_and(|it| !it.is_null());
                assert!(!(is_json && error.to_string().contains("invalid JSON")), "{error}");
                return false;
            }
        };
        assert!(document.to_bytes() == input, "it was not written back as it came");
        let sources = |it: &Document| Value::from_iter(it.cells().iter().map(|it| it.source()));
        assert_ne!(reference, Some(Value::Null), "Python refuses it");
        if let Some(reference) = reference.filter(|_| document.version().starts_with('4')) {
            assert_eq!(sources(&document), reference);
        }

        let last = document.cells().len().min(3);
        for index in 0..last {
            let cell = &document.cells()[index];
            let _ = (cell.tags(), cell.attachments(), cell.history(), cell.output_summary());
            let (outputs, source) = (cell.outputs(), format!("{}\n\"\u{2028}é", cell.source()));
            document.preserve(index, "now");
            document.set_source(index, &source);
            document.set_cell_metadata(index, "k", &json!([1]));
            document
                .set_cell_type(index, [CellType::Code, CellType::Raw][(input.len() + index) % 2]);
            if document.cells()[index].is_code() {
                document.set_outputs(index, outputs, Some(1));
            }
        }
        document.insert(last, CellType::Markdown, "new");
        document.move_cell(last, 0);
        document.set_metadata("k", &json!({"a": null}));
        let again = Document::parse(&document.to_bytes()).expect("an edit leaves it readable");
        assert_eq!(sources(&again), sources(&document));
        assert_eq!(
            (again.metadata("k"), again.language()),
            (Some(json!({"a": null})), document.language())
        );
        true
    });
}

#[test]
fn any_messages_make_outputs_that_a_notebook_holds_and_a_model_can_read() {
    let messages = br#"[["stream", {"name": "stdout", "text": "a\rb"}],
      ["display_data", {"data": {"text/plain": "<A>", "text/html": "<table><tr><td>1<td><a href='http://a'>b</a></table>"}, "transient": {"display_id": "d"}}],
      ["clear_output", {"wait": true}],
      ["update_display_data", {"data": {"image/png": "AA==", "image/svg+xml": "<svg><path d='M 1 2 3 4 5 6'/></svg>"}, "transient": {"display_id": "d"}}],
      ["execute_result", {"data": {"application/vnd.plotly.v1+json": {"x": {"bdata": "AAAAAAAA8H8=", "dtype": "f8"}, "y": 123456789012345678901234}}, "execution_count": 1}],
      ["display_data", {"data": {"application/vnd.jupyter.widget-view+json": {"model_id": "m"}},
        "application/vnd.jupyter.widget-state+json": {"m": {"state": {"children": ["IPY_MODEL_m"], "index": 0, "_options_labels": ["a"]}}}}],
      ["error", {"ename": "E", "evalue": "v", "traceback": ["t"]}]]"#;
    let words = [
        "<script>",
        "<pre>",
        "</a>",
        "&#x",
        "data:image/png;base64,AAAA",
        "text/markdown",
        "display_data",
        "clear_output",
        "stream",
        "\u{8}",
        "\0colab-mcp integer 123456789012345678901234",
    ];
    Fuzz { seeds: &[messages], words: &words, cases: 1500, bytes_per_byte: 2000 }.run(|input| {
        // The memory limit is so low that many inputs exceed it.
        let mut outputs = Outputs::within(1 << (11 + input.len() % 8));
        let Some(Value::Array(messages)) = Outputs::default().read(input) else { return false };
        for (index, message) in messages.iter().enumerate() {
            outputs.apply(
                index / 3 % 2,
                message[0].as_str().unwrap_or_default(),
                message[1].clone(),
            );
            widget_text(&message[1]["data"], &message[1]);
        }
        let saved = [outputs.take(0), outputs.take(1)].concat();
        for bundle in saved.iter().filter_map(|output| output["data"].as_object()) {
            let file = readable(bundle).file;
            assert!(
                file.is_none_or(|it| it.extension().bytes().all(|it| it.is_ascii_alphanumeric()))
            );
        }
        let (mut document, count) = (Document::default(), saved.len());
        document.insert(0, CellType::Code, "");
        document.set_outputs(0, saved, None);
        assert_eq!(
            Document::parse(&document.to_bytes()).unwrap().cells()[0].outputs().len(),
            count
        );
        true
    });
}

#[test]
fn any_text_renders_plain_and_folds_alike_however_it_is_cut() {
    let seed = "a\x1b[1;31mé\x1b[0m\r10%\x08\x08\n\x1b[A\x1b[2Kb\x1b]8;;u\x1b\\c\x1b[5G😀\n";
    let words = [
        "\x1b",
        "\x1b[",
        "\x1b[1K",
        "\x1b[J",
        "\x1b[999C",
        "\x1b[9A",
        "\x1b[B",
        "\x1bP",
        "\x08",
        "\u{9b}",
        ";",
    ];
    Fuzz { seeds: &[seed.as_bytes()], words: &words, cases: 3000, bytes_per_byte: 200 }.run(
        |input| {
            let text = String::from_utf8_lossy(input);
            let shown = terminal::render(&text);
            assert!(shown.chars().all(|it| !it.is_control() || matches!(it, '\n' | '\t')));
            assert!(shown.len() <= 256 + 64 * text.len());
            assert_eq!(terminal::render(&format!("{shown}\x07")), shown);

            let (mut whole, mut cut) = (StreamText::default(), StreamText::default());
            whole.push(&text);
            text.split_inclusive(['a', '\r', '%']).for_each(|piece| cut.push(piece));
            assert_eq!(whole.finish(), cut.finish());
            true
        },
    );
}
