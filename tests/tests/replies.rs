//! What replies show, how large they are, and how to reach the rest.

use colab_mcp_tests::*;

const TRUNCATED: &str = "[colab-mcp: output truncated]";

fn small(session: &Session, tool: &str, arguments: Value) -> Value {
    let reply = session.client.reply(tool, arguments);
    assert!(reply.size() <= 10_000, "{} bytes: {}", reply.size(), reply.message);
    reply.json()
}

#[test]
fn a_long_output_shows_its_start_end_and_error_and_is_kept_whole() {
    let session = Session::start(World::colab());
    let code = "print(''.join(f'line \"{i}\" é\\n' for i in range(200_000)), end='')\nraise ValueError('why')";
    let reply = small(&session, "colab_execute", json!({"code": code, "timeout": 100}));
    let shown = text(&reply["outputs"][0]["text"]);
    assert!(
        shown.starts_with("line \"0\" é\n") && shown.ends_with("line \"199999\" é\n"),
        "{shown}"
    );
    assert!(shown.len() > 4000, "the room is wasted: {}", shown.len());
    assert_has(&reply["outputs"][1], json!({"ename": "ValueError", "evalue": "why"}));
    assert_eq!(reply["outputs"][2]["text"], TRUNCATED);

    // `next` leads to the first line that was left out.
    let run = text(&reply["run_id"]);
    let (head, _) = shown.split_once("[colab-mcp: ").unwrap();
    assert_eq!(reply["next"], format!("colab_run_output run_id={run} offset={}", head.len()));
    let page = small(&session, "colab_run_output", json!({"run_id": run, "offset": head.len()}));
    assert!(text(&page["text"]).starts_with(&format!("line \"{}\" é\n", head.lines().count())));

    let expected: String = (0..200_000).map(|i| format!("line \"{i}\" é\n")).collect();
    let (mut whole, mut offset) = (String::new(), json!(0));
    while whole.len() < expected.len() {
        let page = json!({"run_id": run, "offset": offset, "limit": 1_000_000});
        let page = session.client.call("colab_run_output", page);
        whole += page["text"].as_str().unwrap();
        offset = page["next_offset"].clone();
    }
    assert!(whole.starts_with(&expected) && whole.ends_with("ValueError: why\n"));

    let found =
        small(&session, "colab_run_output", json!({"run_id": run, "search": "\"12345[67]\""}));
    let at = expected.find("line \"123456\"").unwrap();
    assert_eq!(found["matches"][0], json!({"offset": at, "line": "line \"123456\" é"}));
    assert_eq!(found["matches"].as_array().unwrap().len(), 2);
    let many = small(&session, "colab_run_output", json!({"run_id": run, "search": "line"}));
    assert_eq!(many["more_available"], true);
    let tail = small(
        &session,
        "colab_run_output",
        json!({"run_id": run, "tail": 1, "include_source": true}),
    );
    assert_has(&tail, json!({"text": "ValueError: why\n", "eof": true, "source": [code]}));
}

#[test]
fn no_kind_of_output_makes_a_default_reply_large() {
    let session = Session::start(World::local());
    for code in [
        "print('\"\\\\' * 500_000)",
        "'x' * 1_000_000",
        "'x' * 20_000_000",
        "raise ValueError('v' * 1_000_000)",
        "def f(n): return g(n)\ndef g(n): return f(n)\nf(0)",
        "for i in range(500): display(i); print('😀' * i)",
        "import sys\nfor i in range(300): print(i, flush=True); print(i, file=sys.stderr, flush=True)",
        "display({'text/html': '<b>' + 'h ' * 100_000, 'application/pdf': 'QUJD' * 50_000}, raw=True)",
    ] {
        let reply = small(&session, "colab_execute", json!({"code": code, "timeout": 100}));
        assert!(reply["outputs"].as_array().unwrap().iter().all(Value::is_object), "{reply}");
        assert!(!reply.to_string().contains("QUJDQUJD"), "{reply}");
        small(&session, "colab_run_output", json!({"run_id": reply["run_id"]}));
    }
    let noisy = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 4000); print('e' * 50_000, file=sys.stderr)";
    let mut argv = session.python(noisy);
    argv.as_array_mut().unwrap().push("a".repeat(90_000).into());
    let command = small(&session, "colab_run_command", json!({"argv": argv}));
    assert_has(
        &command,
        json!({"exit_code": 0, "stdout_truncated": true, "stderr_truncated": true}),
    );
    small(&session, "colab_process_output", json!({"process_id": command["process_id"]}));
    small(&session, "colab_inspect", json!({}));
    assert_eq!(small(&session, "colab_run_status", json!({}))["total_runs"], 9);
}

#[test]
fn output_limit_sets_how_much_is_shown_and_not_how_much_is_kept() {
    let session = Session::start(World::local());
    let execute = |limit| {
        session
            .client
            .call("colab_execute", json!({"code": "print('x' * 50_000)", "output_limit": limit}))
    };
    assert_eq!(printed(&execute(60_000)), "x".repeat(50_000) + "\n");
    let cut = execute(30);
    assert_eq!(printed(&cut).matches('x').count(), 29);
    assert_eq!(
        cut["outputs"][1],
        json!({"output_type": "stream", "name": "stderr", "text": TRUNCATED})
    );

    let arguments = json!({"argv": session.python("print('y' * 5000)"), "output_limit": 30});
    let command = session.client.call("colab_run_command", arguments);
    assert_has(&command, json!({"stdout_truncated": true, "stderr_truncated": false}));
    assert_eq!(session.output(&text(&command["run_id"])), "y".repeat(5000) + "\n");
}

#[test]
fn output_is_shown_as_a_front_end_would_leave_it() {
    let session = Session::start(World::colab());
    let bar =
        "for i in range(20_001): print(f'\\r\\x1b[32m{i}/20000\\x1b[0m', end='')\nprint('\\ndone')";
    assert_eq!(printed(&session.execute(bar)), "20000/20000\ndone\n");
    let updated = "from IPython.display import clear_output
print('old'); clear_output(wait=True); shown = display('a', display_id=True); shown.update('b')";
    let outputs = session.execute(updated)["outputs"].clone();
    assert_eq!(
        outputs,
        json!([{"output_type": "display_data", "metadata": {}, "data": {"text/plain": "'b'"}}])
    );
    assert!(session.value("len?").contains("number of items"));

    let plot = "import matplotlib.pyplot as plt\nplt.figure(figsize=(30, 10), dpi=100); plt.plot([1, 2]); plt.show()";
    let reply = session.client.reply("colab_execute", json!({"code": plot, "timeout": 100}));
    let result = reply.json();
    let picture = &result["outputs"].as_array().unwrap().last().unwrap()["picture"];
    assert!(picture["width"].as_u64() > Some(2000), "{result}");
    assert!(std::fs::read(text(&picture["path"])).unwrap().starts_with(b"\x89PNG"));
    assert_eq!(reply.blocks("image")[0]["mimeType"], "image/png");
    assert!(reply.result().get("structuredContent").is_none() && reply.text().len() < 2000);
}

#[test]
fn many_small_outputs_are_all_shown_and_every_picture_can_be_reached() {
    let session = Session::start(World::local());
    let code = "import sys\nfor i in range(50): print('o', i, flush=True); print('e', i, file=sys.stderr, flush=True)";
    let interleaved = session.execute(code);
    assert_eq!(
        printed(&interleaved),
        (0..50).map(|i| format!("o {i}\ne {i}\n")).collect::<String>()
    );
    assert_eq!(interleaved["outputs"][0]["includes_stderr"], true);
    let shown = session.execute("for i in range(40): display(i)")["outputs"].clone();
    let texts = shown.as_array().unwrap().iter().map(|it| text(&it["data"]["text/plain"]));
    assert!(texts.eq((0..40).map(|i| i.to_string())), "{shown}");

    let code = "import PIL.Image\nfrom IPython.display import SVG
for width in range(1, 41): display(PIL.Image.new('RGB', (width, 1)))
SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')";
    let reply = small(&session, "colab_execute", json!({"code": code, "timeout": 100}));
    assert!(printed(&reply).contains("outputs left out, from offset"), "{reply}");
    let (mut pictures, mut offset) = (Vec::new(), json!(0));
    while pictures.len() < 41 {
        let page = json!({"run_id": reply["run_id"], "offset": offset, "images": "preview"});
        let page = session.client.reply("colab_run_output", page);
        assert_eq!(page.blocks("image").len(), (40 - pictures.len()).min(4));
        pictures.extend(page.json()["pictures"].as_array().unwrap().clone());
        offset = page.json()["next_offset"].clone();
    }
    let svg = std::fs::read_to_string(text(&pictures.pop().unwrap()["path"])).unwrap();
    assert!(
        svg.starts_with("<svg")
            && pictures.iter().map(|it| it["width"].as_u64().unwrap()).eq(1..41)
    );
}

#[test]
fn until_finds_a_line_that_was_unfinished_at_the_offset_and_finds_it_once() {
    let session = Session::start(World::local());
    let run = session
        .spawn(&format!("print('x' * 3000, 'loss 0.', end=''){AT_GATE}print('25', 'y' * 3000)"));
    let wait = |until: &str, offset: &Value, timeout: f64| {
        let arguments = json!({"run_id": run, "session": "s", "until": until, "offset": offset, "timeout": timeout});
        session.client.call("colab_run_status", arguments)
    };
    let offset = wait("loss", &json!(0), 100.0)["next_offset"].clone();
    assert!(text(&wait("loss 0.25", &offset, 0.0)["next"]).ends_with(" until=\"loss 0.25\""));
    session.open_gate();
    let line = text(&wait("loss 0.25", &offset, 100.0)["matched_line"]);
    assert!(line.contains("x loss 0.25 y") && line.len() < 500, "{line}");
    assert_eq!(wait("loss", &offset, 100.0)["matched"], false);
}
