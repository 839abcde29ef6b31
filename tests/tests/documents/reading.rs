use colab_mcp_tests::{Value, World, assert_has, json};

use super::{Desk, READ, code, column, ran, with};

const BOOK: &str = "book.ipynb";
/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn failed() -> Value {
    let error = json!({"output_type": "error", "ename": "KeyError", "evalue": "'x'", "traceback": ["\x1b[31mKeyError\x1b[0m: 'x'"]});
    with(
        code("\n  df['x']\nmore"),
        json!({"id": "bad", "outputs": [error], "metadata": {"tags": ["slow"]}}),
    )
}

#[test]
fn the_outline_pages_through_every_cell_once() {
    let desk = Desk::new();
    let wide = "\"é😀\\".repeat(500);
    let mut cells: Vec<_> =
        (0..300).map(|n| ran(&format!("c{n}"), &format!("{n} {wide}"), &wide)).collect();
    cells[0] = failed();
    desk.save(BOOK, 5, &cells);
    assert_has(&desk.read(BOOK, json!({})), json!({"cell_count": 300, "nbformat": "4.5"}));
    let rows = desk.read_all(BOOK, json!({}));
    assert_eq!(column(&rows, "id"), column(&cells, "id"));
    let first = json!({
        "id": "bad", "index": 0, "cell_type": "code", "source_hash": "788b1a6dac5b",
        "preview": "df['x']", "lines": 3, "output_count": 1, "error": "KeyError", "tags": ["slow"],
    });
    assert_eq!(rows[0], first);
    assert_has(&rows[299], json!({"index": 299, "execution_count": 7}));
    assert_eq!(desk.read(BOOK, json!({"offset": 300}))["cells"], json!([]));
}

#[test]
fn named_cells_come_whole_however_long_they_are() {
    let desk = Desk::new();
    let long: String = (0..2000).map(|n| format!("print(\"é\\{n}\")\n")).collect();
    let sources = ["short", &long, "", &"😀\0".repeat(5000), "end"];
    desk.save(BOOK, 4, &sources.map(code));
    let pieces = desk.read_all(BOOK, json!({"cells": [-1, "0..3", 1]}));
    let cells = pieces.chunk_by(|a, b| a["id"] == b["id"]).map(|it| column(it, "source").concat());
    assert_eq!(cells.collect::<Vec<_>>(), [4, 0, 1, 2, 3].map(|at| sources[at]));
    let part = &desk.read(BOOK, json!({"cells": [1], "offset": 14}))["cells"][0];
    assert_has(part, json!({"source_offset": 14, "source_bytes": long.len()}));

    let range = |range: &str| desk.read(BOOK, json!({"cells": [range]}))["cells"].clone();
    assert_eq!([range("4.."), range("..0")], [range("4"), range("0")]);

    let fail = |cells: Value| desk.client.fail(READ, json!({"path": BOOK, "cells": cells})).code;
    assert_eq!([json!([5]), json!(["x"]), json!(["0..9"])].map(fail), ["cell_not_found"; 3]);
    assert_eq!(fail(json!(["3..1"])), "invalid_argument");
}

#[test]
fn a_search_takes_code_as_it_stands_or_a_regular_expression() {
    let desk = Desk::new();
    let mut cells = vec![failed(), ran("fit", "x = 1\nmodel.fit(x)", "epoch 1\nloss nan\n")];
    cells.extend((0..200).map(|n| ran(&format!("c{n}"), &"step()\n".repeat(30), "")));
    desk.save(BOOK, 5, &cells);
    let search = |text: &str| desk.read_all(BOOK, json!({"search": text}));
    assert_eq!(search("model.fit(")[0]["matches"], json!([{"line": 2, "text": "model.fit(x)"}]));
    assert_eq!(column(&search("df['x']"), "id"), ["bad"]);
    assert_eq!(column(&search("(?i)^MO(re|del)"), "id"), ["bad", "fit"]);
    let steps = search("step");
    assert_eq!((steps.len(), &steps[199]["match_count"]), (200, &json!(30)));
    assert_eq!(desk.read_all(BOOK, json!({"search": "step", "cells": ["fit..c1"]})).len(), 2);

    let two_lines = json!({"path": BOOK, "search": "x = 1\nmodel"});
    assert!(desk.client.fail(READ, two_lines).message.contains("one line at a time"));

    assert!(search("loss nan").is_empty());
    let found = desk.read_all(BOOK, json!({"search": "loss nan|KeyError: ", "outputs": true}));
    assert_eq!(found[0]["matches"][0]["text"], "KeyError: 'x'");
    assert_eq!(found[1]["matches"], json!([{"output": 0, "line": 2, "text": "loss nan"}]));
}

#[test]
fn outputs_come_on_request_and_pictures_never_as_text() {
    let desk = Desk::new();
    let plot = json!({"output_type": "display_data", "metadata": {}, "data": {"image/png": PNG, "text/plain": ["<Figure>"]}});
    let odd =
        json!({"output_type": "execute_result", "data": {"application/json": {"loss": "NAN"}}});
    let mut rich = ran("rich", "plot()", "before\n");
    rich["outputs"].as_array_mut().unwrap().extend([plot, odd]);
    let mut cells =
        vec![rich, failed(), with(code("sloppy"), json!({"outputs": [1, null, {}, {"data": 3}]}))];
    cells.extend((0..20).map(|n| ran(&format!("c{n}"), "loud()", &"line\n".repeat(5000))));
    desk.world.write(BOOK, super::notebook(5, &cells).replace("\"NAN\"", "NaN"));

    assert_eq!(desk.read(BOOK, json!({"cells": ["rich"]}))["cells"][0].get("outputs"), None);
    let all = desk.read_all(BOOK, json!({"outputs": true}));
    assert!(all.len() == 23 && all.iter().all(|cell| cell["outputs"][0].is_object()));
    assert_eq!(all[0]["outputs"][0]["text"], "before\n");
    assert!(all[0]["outputs"][2].to_string().contains("NaN"), "{}", all[0]);
    assert!(all[1]["outputs"][0].to_string().contains("KeyError: 'x'"), "{}", all[1]);

    let picture = json!({"path": BOOK, "cells": ["rich"], "start_output": 1, "end_output": 1, "images": "original"});
    let reply = desk.client.reply(READ, picture);
    assert_eq!(reply.json()["cells"][0]["outputs"].as_array().unwrap().len(), 1);
    assert!(reply.blocks("image")[0]["data"] == PNG && !reply.text().contains(&PNG[..20]));
}

#[test]
fn a_search_finds_what_is_shown_of_an_output() {
    let desk = Desk::new();
    let data = json!({"text/plain": "<IPython.core.display.HTML object>", "text/html": "<table><tr><th>Validation Loss</th></tr></table>"});
    let table = json!({"output_type": "display_data", "metadata": {}, "data": data});
    desk.save(BOOK, 5, &[with(code("train()"), json!({"id": "a", "outputs": [table]}))]);
    let found = desk.read_all(BOOK, json!({"search": "Validation", "outputs": true}));
    assert_eq!(column(&found, "id"), ["a"]);
}

#[test]
fn a_long_output_that_is_asked_for_alone_is_paged_whole() {
    let desk = Desk::new();
    let printed: String = (0..3000).map(|n| format!("\"é😀\" {n}\n")).collect();
    let long_source = "step()\n".repeat(3000);
    desk.save(
        BOOK,
        5,
        &[ran("a", "a()", &printed), ran("b", &long_source, &printed), ran("c", "", "C")],
    );
    let glance = desk.read(BOOK, json!({"cells": ["a"], "outputs": true}));
    assert!(glance["next"].as_str().unwrap().contains("start_output"), "{glance}");
    let pages = |id| desk.read_all(BOOK, json!({"cells": [id], "start_output": -1}));
    for id in ["a", "b"] {
        let outputs = pages(id).into_iter().map(|page| page["outputs"][0].clone());
        let parts: Vec<_> = outputs.filter(|it| it["text_bytes"] == printed.len()).collect();
        assert_eq!(column(&parts, "text").concat(), printed, "{id}");
    }
    assert_eq!(pages("c").len(), 1);
}

#[test]
fn secrets_in_a_notebook_stay_out_of_replies_also_where_text_is_cut() {
    let secret = "sk-0123456789-abcdefghij";
    let world = World::signed_out();
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", secret);
    let desk = Desk::of(world);
    let source = format!("{}{}", "x".repeat(60), secret.repeat(3000));
    desk.save(BOOK, 5, &[ran("a", &source, &source)]);
    for arguments in [json!({}), json!({"outputs": true}), json!({"search": "x+", "outputs": true})]
    {
        assert!(!desk.read_all(BOOK, arguments).is_empty());
    }
    let masked = json!([{"op": "replace", "cell": "a", "source": "key = '[secret]'"}]);
    assert!(desk.refuse(BOOK, masked).message.contains("only stands for"));
    desk.edit(BOOK, json!([{"op": "patch", "cell": "a", "old": "xs", "new": "x s"}]));
    assert!(desk.text(BOOK).contains(&format!("x {secret}")));
    assert!(
        !desk.client.transcript().contains("sk-0") && !desk.client.transcript().contains("ghij")
    );
}
