//! What a comparison with nbclient cannot show, as it drops these or has no replies.

use colab_mcp_tests::*;

use super::assert_mentions;

/// Runs these cells as a notebook, and returns the reply and the saved file.
pub fn run_notebook(session: &Session, sources: &[&str]) -> (Value, Value) {
    let cell = |(index, source)| {
        json!({"cell_type": "code", "id": format!("c{index}"), "metadata": {}, "source": source,
            "outputs": [], "execution_count": null})
    };
    let cells: Vec<Value> = sources.iter().enumerate().map(cell).collect();
    let path = session.world.work().join("n.ipynb");
    let notebook = json!({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5});
    std::fs::write(&path, notebook.to_string()).unwrap();
    let arguments = json!({"path": "n.ipynb", "stop_on_error": false, "timeout": 100});
    let reply = session.client.call("colab_notebook_run", arguments);
    (reply, serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
}

#[test]
fn widgets_payloads_and_late_output_reach_the_reply_and_the_notebook() {
    let session = Session::start(World::local());
    let bar =
        session.execute("from tqdm.auto import tqdm\nfor _ in tqdm(range(7), desc='a<b'): pass");
    let shown = text(&bar["outputs"][0]["data"]["text/plain"]);
    assert!(shown.starts_with("a<b: 100% |##########| 7/7 ["), "{bar}");
    let live =
        session.begin(&format!("bar = tqdm(total=9, mininterval=0); bar.update(4){AT_GATE}"));
    let until = json!({"run_id": live, "until": "4/9", "timeout": 100});
    assert_eq!(session.client.call("colab_run_status", until)["matched"], true);
    session.open_gate();
    session.execute("import ipywidgets as w\nout = w.Output()");
    let captured =
        session.execute("print('a')\nwith out:\n    out.clear_output(); print('b'); 1 / 0");
    assert_eq!(printed(&captured), "a\nb\n");
    assert_mentions(&captured["outputs"], "ZeroDivisionError");
    assert_mentions(&session.execute("len?")["outputs"], "Return the number of items");

    std::fs::write(session.path("part.py"), "loaded = 1\n").unwrap();
    assert_mentions(&session.execute("%load part.py")["outputs"], "loaded = 1");

    let (_, saved) = run_notebook(
        &session,
        &[
            "import ipywidgets as w\nout = w.Output()\nw.VBox([out, w.Image(value=b'abc')])",
            "with out: print('old')\nout.clear_output(wait=True)\nwith out: print('in')\nprint('out')",
            "import asyncio\ngo = asyncio.Event()\nasync def late(): await go.wait(); print('late', flush=True)\n\
             task = asyncio.create_task(late())",
            "go.set(); await task; print('own')",
            "display({'application/json': [float('nan'), 2**64 - 1, 10**400]}, raw=True)",
            "import sys\nwith open('log', 'w') as sys.stdout: pass",
            "print('mended')",
        ],
    );
    let output = |cell: usize| &saved["cells"][cell]["outputs"];
    let stream = |text| json!([{"name": "stdout", "output_type": "stream", "text": [text]}]);
    for (cell, text) in [(1, "out\n"), (2, "late\n"), (3, "own\n"), (6, "mended\n")] {
        assert_eq!(*output(cell), stream(text), "cell {cell}");
    }
    assert_eq!(output(0).as_array().unwrap().len(), 1);
    assert_mentions(&output(0)[0]["data"]["text/plain"], "VBox(children");
    let numbers = &output(4)[0]["data"]["application/json"];
    assert_eq!(*numbers, json!(["nan", u64::MAX, format!("1{}", "0".repeat(400))]));

    let models =
        &saved["metadata"]["widgets"]["application/vnd.jupyter.widget-state+json"]["state"];
    let model = |name: &str| {
        models.as_object().unwrap().values().find(|it| it["model_name"] == name).unwrap()
    };
    let held = json!([{"name": "stdout", "output_type": "stream", "text": "in\n"}]);
    assert_eq!(model("OutputModel")["state"]["outputs"], held);
    assert_eq!(model("ImageModel")["buffers"][0]["data"], "YWJj");
}

#[test]
fn secrets_stay_out_of_widgets_the_pager_and_loops() {
    let world = World::local();
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "hunter2&0123456789");
    let session = Session::start(world);
    let code = "import html, ipywidgets, os
key = os.environ['KEY']
deep = key
for _ in range(1200): deep = [deep]
display(ipywidgets.Label('.' * 3990 + key))
display({'text/plain': html.escape(key)}, raw=True)
display({'application/json': deep, 'text/plain': 'deep'}, raw=True)
key?";
    let arguments = json!({"code": code, "secrets": ["KEY"], "timeout": 100});
    let shown = session.client.call("colab_execute", arguments);
    assert_eq!(shown["status"], "succeeded", "{shown}");
    let arguments = json!({"loop_code": "print(key[9 * i:][:9], end='', flush=True)",
        "n_iterations": 2, "batch_size": 1, "timeout": 100});
    assert_eq!(printed(&session.client.call("colab_run_chunked", arguments)), "[secret]");
    let whole = session.client.call("colab_run_output", json!({"run_id": shown["run_id"]}));
    for reply in [shown, whole] {
        assert!(!reply.to_string().contains("hunter2"), "{reply}");
        assert_mentions(&reply, "[secret]");
    }
}

#[test]
fn wide_integers_are_saved_exactly_and_an_output_too_large_to_hold_leaves_a_note() {
    let session = Session::start(World::local());
    let show = |json| format!("display({{'application/json': {json}}}, raw=True); print('next')");
    let (_, saved) =
        run_notebook(&session, &[&show("[2**64, -10**30 - 1]"), &show("[0] * 5_000_000")]);
    assert_mentions(&saved["cells"][1]["outputs"][0], "output left out");
    assert_mentions(&saved["cells"][1]["outputs"][1], "next");
    let saved = std::fs::read_to_string(session.world.work().join("n.ipynb")).unwrap();
    let saved: String = saved.split_whitespace().collect();
    assert!(saved.contains("[18446744073709551616,-1000000000000000000000000000001]"), "{saved}");
}
