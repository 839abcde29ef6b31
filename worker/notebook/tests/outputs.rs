use colab_mcp_notebook::Outputs;
use serde_json::{Value, json};

fn print(outputs: &mut Outputs, name: &str, text: &str) {
    outputs.apply(0, "stream", json!({"name": name, "text": text}));
}

fn with_id(id: &str, text: &str) -> Value {
    json!({"data": {"text/plain": text}, "metadata": {}, "transient": {"display_id": id}})
}

fn stream(name: &str, text: &str) -> Value {
    json!({"output_type": "stream", "name": name, "text": text})
}

fn display(text: &str) -> Value {
    json!({"output_type": "display_data", "data": {"text/plain": text}, "metadata": {}})
}

#[test]
fn only_adjacent_streams_of_one_name_merge() {
    let mut outputs = Outputs::default();
    print(&mut outputs, "stdout", "a");
    outputs.apply(0, "status", json!({"execution_state": "busy"}));
    print(&mut outputs, "stdout", "b");
    print(&mut outputs, "stderr", "c");
    print(&mut outputs, "stdout", "d");
    let merged = [stream("stdout", "ab"), stream("stderr", "c"), stream("stdout", "d")];
    assert_eq!(outputs.take(0), merged);
    assert!(outputs.take(0).is_empty());
}

fn folded<'a>(messages: impl IntoIterator<Item = &'a str>) -> Vec<Value> {
    let mut outputs = Outputs::default();
    messages.into_iter().for_each(|text| print(&mut outputs, "stdout", text));
    outputs.take(0)
}

#[test]
fn streams_fold_returns_and_backspaces_but_keep_colours() {
    for (written, saved) in [
        ("0%\r50%\r100%\n", "100%\n"),
        ("löading\rok", "okading"),
        ("löading\rok\nnext", "okading\nnext"),
        ("one\r\ntwo\r", "one\ntwo"),
        ("abc\x08\x08x", "ax"),
        ("a\n\x08b", "a\nb"),
        ("\x1b[31mred\x1b[0m", "\x1b[31mred\x1b[0m"),
    ] {
        assert_eq!(folded([written]), [stream("stdout", saved)], "{written:?}");
    }
}

#[test]
fn how_a_stream_is_cut_into_messages_does_not_matter() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pieces = ["a", "bcd", "é😀", "\n", "\r", "\x08", "\r\n"];
        let parts: Vec<_> = (0..40).map(|_| rng.choice(pieces).unwrap()).collect();
        assert_eq!(folded(parts.clone()), folded([parts.concat().as_str()]), "seed {seed}");
    }
}

#[test]
fn an_update_reaches_every_output_with_the_id_in_any_cell() {
    let mut outputs = Outputs::default();
    outputs.apply(0, "display_data", with_id("a", "first"));
    outputs.apply(0, "display_data", with_id("b", "other"));
    outputs.apply(1, "execute_result", with_id("a", "second"));
    outputs.apply(2, "update_display_data", with_id("a", "last"));
    outputs.apply(2, "update_display_data", with_id("never shown", "lost"));
    assert_eq!(outputs.take(0), [display("last"), display("other")]);
    assert_eq!(outputs.take(1)[0]["data"], json!({"text/plain": "last"}));
    assert!(outputs.take(2).is_empty());
}

#[test]
fn showing_an_id_again_updates_it_and_outlives_a_clear() {
    let mut outputs = Outputs::default();
    outputs.apply(0, "display_data", with_id("a", "first"));
    outputs.apply(1, "display_data", with_id("a", "second"));
    outputs.apply(1, "clear_output", json!({"wait": false}));
    assert_eq!(outputs.take(0), [display("second")]);
    assert!(outputs.take(1).is_empty());
}

#[test]
fn a_waiting_clear_happens_at_the_cells_next_output_or_never() {
    let mut outputs = Outputs::default();
    print(&mut outputs, "stdout", "old");
    outputs.apply(0, "clear_output", json!({"wait": true}));
    print(&mut outputs, "stdout", "new");
    outputs.apply(0, "display_data", with_id("a", "shown"));
    outputs.apply(0, "clear_output", json!({"wait": true}));
    outputs.apply(0, "update_display_data", with_id("a", "updated"));
    outputs.apply(1, "stream", json!({"name": "stdout", "text": "elsewhere"}));
    assert_eq!(outputs.take(0), [stream("stdout", "new"), display("updated")]);
}

#[test]
fn sloppy_content_still_gives_valid_outputs() {
    let mut outputs = Outputs::default();
    let data = json!({
        "text/plain": 7, "text/html": ["<b>", "</b>"], "image/png": null,
        "application/json": ["a", "b"], "application/x-thing": {"a": 1},
    });
    outputs.apply(
        0,
        "execute_result",
        json!({"data": data, "metadata": [], "execution_count": -1}),
    );
    outputs.apply(0, "display_data", json!({}));
    outputs.apply(0, "stream", json!({"text": ["a\n", "b"], "extra": true}));
    outputs.apply(0, "error", json!({"evalue": 3, "traceback": "whole", "engine_info": {}}));
    outputs.apply(0, "stream", json!(null));
    let data = json!({
        "text/plain": "7", "text/html": "<b></b>",
        "application/json": ["a", "b"], "application/x-thing": "{\"a\":1}",
    });
    let valid = [
        json!({"output_type": "execute_result", "data": data, "metadata": {}, "execution_count": null}),
        json!({"output_type": "display_data", "data": {}, "metadata": {}}),
        stream("stdout", "a\nb"),
        json!({"output_type": "error", "ename": "", "evalue": "3", "traceback": ["whole"]}),
    ];
    assert_eq!(outputs.take(0), valid);
}

#[test]
fn a_stream_too_long_for_a_notebook_keeps_its_ends_and_counts_the_rest() {
    let piece = format!("{}\n", "é".repeat(511)).repeat(1024);
    let pieces = std::iter::repeat_n(piece.as_str(), 40);
    let saved = folded(["first\n"].into_iter().chain(pieces).chain(["lost\rlast\n"]));
    let text = saved[0]["text"].as_str().unwrap();
    assert!(text.starts_with("first\n") && text.ends_with("é\nlast\n") && text.len() < 35 << 20);
    let note = text.lines().find(|line| line.starts_with("[colab-mcp: ")).unwrap();
    let left_out: usize = note.split(' ').nth(1).unwrap().parse().unwrap();
    assert_eq!(text.len() - note.len() - 1 + left_out, 40 * piece.len() + 11);
}
