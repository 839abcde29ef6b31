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

#[test]
fn a_flood_is_cut_to_the_room_and_costs_no_other_cell_its_result() {
    const ROOM: usize = 4 << 20;
    let large = "x".repeat(100_000);
    let floods = [
        ("display_data", json!({"data": {"text/plain": large}})),
        ("display_data", with_id("shared", &large)),
        ("execute_result", json!({"data": {"application/json": vec![0; 2000]}})),
        ("stream", json!({"name": "stdout", "text": large})),
    ];
    for (kind, content) in floods {
        let mut outputs = Outputs::within(ROOM);
        (0..200).for_each(|_| outputs.apply(0, kind, content.clone()));
        outputs.apply(0, "error", json!({"ename": "MemoryError"}));
        outputs.apply(1, "display_data", display("result"));
        let kept = outputs.take(0);
        assert!(json!(kept).to_string().len() < ROOM * 9 / 8, "{kind}");
        let [_, .., note, error] = &kept[..] else { panic!("too little of {kind}") };
        assert!(note["text"].as_str().unwrap().contains("left out"), "{kind}");
        assert_eq!(error["ename"], "MemoryError");
        assert_eq!(outputs.take(1), [display("result")]);
    }
}

#[test]
fn what_is_cleared_updated_or_overwritten_takes_no_room() {
    let (mut outputs, frame) = (Outputs::within(1 << 20), "x".repeat(100_000));
    outputs.apply(1, "display_data", with_id("a", ""));
    for _ in 0..30 {
        outputs.apply(0, "clear_output", json!({"wait": true}));
        outputs.apply(0, "display_data", display(&frame));
        print(&mut outputs, "stdout", &frame);
        outputs.apply(1, "update_display_data", with_id("a", &frame));
        outputs.print(2, "stdout", &format!("\r{frame}"));
    }
    assert_eq!(outputs.take(0), [display(&frame), stream("stdout", &frame)]);
    assert_eq!(outputs.take(1), [display(&frame)]);
    assert_eq!(outputs.take(2), [stream("stdout", &frame)]);
}

#[test]
fn a_message_is_weighed_before_it_is_read_and_only_wide_integers_are_respelled() {
    let mut outputs = Outputs::within(100_000);
    assert_eq!(outputs.read(json!(vec![0; 10_000]).to_string().as_bytes()), None);
    let (wide, commas) = ("18446744073709551616", ",".repeat(10_000));
    let usual = format!(
        r#"["{commas}", "\"{wide}", "\\", {wide}.5, 0.{wide}, {wide}e1, true, {}, {}]"#,
        u64::MAX,
        i64::MIN
    );
    assert_eq!(outputs.read(usual.as_bytes()), serde_json::from_str(&usual).ok());
    let sloppy = format!(r#"{{"data": {{"text/plain": [-{wide}]}}}}"#);
    outputs.apply(0, "display_data", outputs.read(sloppy.as_bytes()).unwrap());
    assert_eq!(outputs.take(0), [display(&format!("[-{wide}]"))]);
}
