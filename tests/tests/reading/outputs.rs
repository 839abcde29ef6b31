use colab_mcp_tests::*;

use super::{each, items, small, write_notebook};

const OUTPUT: &str = "colab_run_output";

fn file(described: &Value) -> Vec<u8> {
    std::fs::read(text(&described["path"])).unwrap()
}

#[test]
fn the_selectors_pick_the_same_outputs_from_a_run_and_from_its_notebook() {
    let session = Session::start(World::local());
    let client = &session.client;
    let mixed = "print('gone'); clear_output(wait=True)
print('a'); print('b', flush=True); shown = display('old', display_id=True)
print('warned', file=sys.stderr, flush=True); display(PIL.Image.new('RGB', (2000, 500))); 42";
    let sources = [
        "# Title",
        "import sys, PIL.Image; from IPython.display import clear_output; print('first')",
        mixed,
        "shown.update('new')\nfor i in range(300): display(i)",
    ];
    write_notebook(&session.world, "a.ipynb", &sources);
    let ran = client.call("colab_notebook_run", json!({"path": "a.ipynb", "timeout": 100}));
    assert_has(&ran["outputs"][0], json!({"text": "first\n", "cell": 1}));
    assert_has(&ran["outputs"][1], json!({"text": "a\nb\n", "cell": 2}));
    let run = &ran["run_id"];

    for from_run in [true, false] {
        let ask = |cell: &str, mut arguments: Value| {
            if from_run {
                (arguments["run_id"], arguments["cell"]) = (run.clone(), cell.into());
                let reply = client.reply(OUTPUT, arguments);
                return (reply.json(), reply);
            }
            (arguments["path"], arguments["cells"]) = ("a.ipynb".into(), json!([cell]));
            let reply = client.reply("colab_notebook_read", arguments);
            (reply.json()["cells"][0].clone(), reply)
        };
        let (all, _) = ask("c2", json!({"metadata_only": true}));
        assert_eq!(each(&all["outputs"], "name"), json!(["stdout", null, "stderr", null, null]));
        assert_has(&all["outputs"][0], json!({"index": 0, "bytes": 4}));
        assert_eq!(all["outputs"][3]["picture"], json!({"width": 2000, "height": 500}));
        assert!(!all.to_string().contains("warned\\n\""), "{all}");

        let (two, _) = ask("2", json!({"start_output": 0, "end_output": 1}));
        assert_eq!((&two["output_count"], items(&two["outputs"]).len()), (&json!(5), 2));
        assert_eq!(two["outputs"][0]["text"], "a\nb\n");
        assert_eq!(two["outputs"][1]["data"]["text/plain"], "'new'");
        let (last, _) = ask("c2", json!({"start_output": -1}));
        assert_has(&last["outputs"][0], json!({"index": 4, "data": {"text/plain": "42"}}));
        assert_eq!(ask("c2", json!({"start_output": 9})).0["outputs"], json!([]));

        let image_bytes = |mut arguments: Value| {
            (arguments["start_output"], arguments["end_output"]) = (3.into(), 3.into());
            let (shown, reply) = ask("c2", arguments);
            let sent = reply
                .blocks("image")
                .first()
                .map(|it| text(&it["data"]).trim_end_matches('=').len() * 3 / 4);
            (sent, file(&shown["outputs"][0]["picture"]).len())
        };
        let (original, saved) = image_bytes(json!({"images": "original"}));
        let (preview, _) = image_bytes(json!({"images": "preview"}));
        let (tiny, _) = image_bytes(json!({"max_image_dimension": 20}));
        assert!(original == Some(saved) && preview != original, "{original:?} {preview:?}");
        assert!(tiny.is_some() && tiny < preview && image_bytes(json!({})).0.is_none());

        // What has no room is named, and can be asked for.
        let (mut wanted, mut seen) = (json!({"start_output": 0}), Vec::new());
        while !wanted.is_null() {
            let (shown, reply) = ask("c3", wanted);
            assert!(reply.size() <= 10_000, "{}", reply.message);
            for output in items(&shown["outputs"]) {
                assert_eq!(text(&output["data"]["text/plain"]), output["index"].to_string());
                seen.push(output["index"].as_u64().unwrap());
            }
            wanted = shown["outputs_left_out"].clone();
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..300));
    }

    let cell = |cell: Value| json!({"run_id": run, "cell": cell, "include_source": true});
    for name in [json!(1), json!("c1"), json!(-3)] {
        let page = small(client, OUTPUT, cell(name));
        assert_has(&page, json!({"cell": 1, "text": "first\n", "source": [sources[1]]}));
    }
    for name in [json!(0), json!("c0"), json!(-4), json!(1.5)] {
        assert_eq!(client.fail(OUTPUT, cell(name)).details["argument"], "cell");
    }
    for bad in [json!({"start_output": 2, "end_output": 1}), json!({"end_output": 1, "tail": 3})] {
        let mut arguments = bad;
        arguments["run_id"] = run.clone();
        assert!(client.fail(OUTPUT, arguments).message.contains("`start_output`"));
    }
}

#[test]
fn each_type_of_output_is_shown_in_its_most_useful_form() {
    let session = Session::start(World::local());
    let client = &session.client;
    session.execute(
        "import base64, io, numpy as np, pandas as pd, PIL.Image
from IPython.display import *
def picture(kind):
    out = io.BytesIO(); PIL.Image.new('RGB', (30, 20), 'red').save(out, kind)
    return base64.b64encode(out.getvalue()).decode()
def raw(mime, value): display({mime: value}, raw=True)",
    );
    let show = |code: &str| {
        let reply = client.reply("colab_execute", json!({"code": code, "timeout": 100}));
        assert!(reply.text().len() < 2500, "{}", reply.text());
        let images = reply.blocks("image").into_iter().map(|it| it["mimeType"].clone()).collect();
        (reply.json()["outputs"][0].clone(), Value::Array(images), reply.json()["run_id"].clone())
    };

    for (code, mime, shown) in [
        ("pd.DataFrame({'loss': [0.5]})", "text/plain", "0   0.5"),
        (
            "pd.DataFrame({f'column_{i}': [i] for i in range(12)})",
            "text/html",
            "0 | 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9",
        ),
        ("HTML('<table><tr><td>f1<td>0.9</table>')", "text/html", "f1 | 0.9"),
        (
            "HTML('View <a href=https://example.org/7>run</a> <a href=#top>up</a>')",
            "text/html",
            "View run (https://example.org/7) up",
        ),
        ("Markdown('**done**')", "text/markdown", "**done**"),
        ("Math('x^2')", "text/latex", "x^2"),
        ("JSON({'lr': 0.1})", "application/json", r#"{"lr":0.1}"#),
        ("SVG('<svg><text>root</text></svg>')", "image/svg+xml", "root"),
        ("Javascript('alert(1)')", "application/javascript", "no browser.\nalert(1)"),
        (
            "raw('application/vnd.plotly.v1+json', {'data': [{'y': {'dtype': 'f8', 'bdata': base64.b64encode(np.arange(999.)[::-1].tobytes()).decode()}}]})",
            "application/vnd.plotly.v1+json",
            "999 in all, from 0 to 998",
        ),
    ] {
        let (output, _, run) = show(code);
        assert!(text(&output["data"][mime]).contains(shown), "{code}: {output}");
        assert!(session.output(&text(&run)).contains(shown), "{code}");
    }

    for (code, start, extension) in [
        (
            "raw('application/pdf', base64.b64encode(b'%PDF-1.7' * 999).decode())",
            &b"%PDF"[..],
            ".pdf",
        ),
        ("Audio(np.sin(np.arange(8000)), rate=8000)", b"RIFF", ".wav"),
        ("Video(b'film' * 999, embed=True, mimetype='video/mp4')", b"film", ".mp4"),
        ("HTML('<div id=map></div><script>draw()</script>')", b"<div", ".html"),
        ("raw('application/vnd.vegalite.v5+json', {'mark': 'bar'})", b"{\"mark\"", ".json"),
    ] {
        let (output, _, run) = show(code);
        assert!(file(&output["file"]).starts_with(start), "{code}");
        assert!(text(&output["file"]["path"]).ends_with(extension), "{output}");
        let page = small(client, OUTPUT, json!({"run_id": run}));
        assert_eq!(page["files"][0]["path"], output["file"]["path"]);
    }

    for (code, start) in [
        ("raw('image/gif', picture('gif'))", &b"GIF8"[..]),
        ("raw('image/webp', picture('webp'))", b"RIFF"),
        ("HTML(f'<img src=\"data:image/png;base64,{picture(\"png\")}\">')", b"\x89PNG"),
    ] {
        let (output, images, _) = show(code);
        assert_has(&output["picture"], json!({"width": 30, "height": 20}));
        assert!(file(&output["picture"]).starts_with(start) && images == json!(["image/png"]));
    }
    let (_, _, run) = show("base64.b64encode(np.random.default_rng(0).bytes(3000))");
    assert_eq!(session.output(&text(&run)), "b'[encoded data]'\n");
    let row =
        &small(client, "colab_run_status", json!({"run_ids": [run], "until": "b"}))["runs"][0];
    assert_eq!(row["last_line"], "b'[encoded data]'");
    assert_eq!(row["matched_line"], "b'[encoded data]...");
}

#[test]
fn a_table_that_is_updated_in_place_can_be_followed_paged_and_searched() {
    let session = Session::start(World::local());
    let client = &session.client;
    let code = format!(
        "from IPython.display import HTML
def table(n): return HTML('<table>' + ''.join(f'<tr><td>step {{i}}<td>0.5' for i in range(n)))
shown = display(table(1), display_id=True); print('began', flush=True){AT_GATE}shown.update(table(3000)); print('ended')"
    );
    let run = session.begin(&code);
    let began =
        client.call("colab_run_status", json!({"run_id": run, "until": "began", "timeout": 100}));
    session.open_gate();
    let news = json!({"run_id": run, "offset": began["next_offset"], "timeout": 100});
    let news = small(client, "colab_run_status", news);
    assert!(text(&news["outputs"][0]["data"]["text/html"]).ends_with("step 2999 | 0.5"), "{news}");

    let page = small(client, OUTPUT, json!({"run_id": run}));
    assert!(text(&page["hint"]).contains("offset 0 was cut"), "{page}");
    assert!(session.output(&run).ends_with("step 2999 | 0.5\nbegan\nended\n"));
    let whole = client.call(OUTPUT, json!({"run_id": run, "limit": 100_000}));
    assert_eq!(text(&whole["text"]).lines().count(), 3002);
    let tail = small(client, OUTPUT, json!({"run_id": run, "tail": 3}));
    assert!(text(&tail["text"]).ends_with("step 2999 | 0.5\nbegan\nended\n"), "{tail}");

    let found = small(client, OUTPUT, json!({"run_id": run, "search": "step 1500 |ended"}));
    assert_eq!(each(&found["matches"], "line"), json!(["step 1500 | 0.5", "ended"]));
    let many = small(client, OUTPUT, json!({"run_id": run, "search": "step|ended"}));
    assert!(text(&many["hint"]).contains("offset 0 has more matches"), "{many}");
    let rest = json!({"run_id": run, "search": "step|ended", "offset": many["next_offset"]});
    assert_eq!(each(&small(client, OUTPUT, rest)["matches"], "line"), json!(["ended"]));
}

#[test]
fn an_error_among_the_outputs_left_out_keeps_its_traceback() {
    let session = Session::start(World::local());
    let client = &session.client;
    let many = "for i in range(100): display(i)";
    write_notebook(&session.world, "a.ipynb", &[many, "{}['lr']", many]);
    let run = json!({"path": "a.ipynb", "stop_on_error": false, "timeout": 100});
    let reply = small(client, "colab_notebook_run", run);
    let outputs = items(&reply["outputs"]);
    let error = outputs.iter().find(|it| it["ename"] == "KeyError").expect("the error is shown");
    assert!(error["cell"] == 1 && error["traceback"].to_string().contains("----> 1"), "{error}");
    let shown = outputs.iter().filter(|it| it["output_type"] == "display_data").count();
    assert!(printed(&reply).contains(&format!(" {} outputs left out", 200 - shown)), "{reply}");

    let stopped = small(client, "colab_notebook_run", json!({"path": "a.ipynb", "timeout": 100}));
    let page = |cell| small(client, OUTPUT, json!({"run_id": stopped["run_id"], "cell": cell}));
    assert!(page(1)["hint"].is_null() && text(&page(2)["hint"]).contains("not reached"));
}

#[test]
fn reading_on_from_the_end_of_a_live_run_loses_no_line_or_character() {
    let session = Session::start(World::local());
    let client = &session.client;
    let code = format!(
        "import os; os.write(1, b'one\\nloss \\xc2'){AT_GATE}os.write(1, b'\\xb5 0.1\\n'); print('step\\n' * 5000)"
    );
    let run = session.spawn(&code);
    eventually("the start is home", || session.output(&run).contains("loss"));
    let page = small(client, OUTPUT, json!({"run_id": run}));
    let status = small(client, "colab_run_status", json!({"run_id": run}));
    assert_eq!(status["next_offset"], page["next_offset"]);
    let search = |from: &Value| {
        small(client, OUTPUT, json!({"run_id": run, "search": "loss µ", "offset": from}))
    };
    let early = search(&json!(0));
    assert_has(&early, json!({"matches": [], "more_available": false}));
    session.open_gate();
    session.finished(&run);

    assert_eq!(each(&search(&early["next_offset"])["matches"], "line"), json!(["loss µ 0.1"]));
    let rest = small(client, OUTPUT, json!({"run_id": run, "offset": page["next_offset"]}));
    assert!((text(&page["text"]) + &text(&rest["text"])).starts_with("one\nloss µ 0.1\n"));
    let tail = |lines: u32| small(client, OUTPUT, json!({"run_id": run, "tail": lines}));
    assert!(tail(3)["hint"].is_null() && text(&tail(9999)["hint"]).ends_with("at offset 0."));
}
