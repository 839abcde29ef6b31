//! An argument takes effect, or the call says that it cannot.

use colab_mcp_tests::*;

#[test]
fn an_argument_that_would_have_no_effect_is_refused_unless_it_is_the_default() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "a-long-secret-value");
    let session = Session::start(world);
    let client = &session.client;
    let run = session.execute("open('a.txt', 'w').write('a')")["run_id"].clone();
    client.call("colab_create_notebook", json!({"path": "n.ipynb", "code_cells": ["1"]}));

    let (list, download) =
        (json!({"action": "list"}), json!({"action": "download", "path": "a.txt"}));
    let (output, search) = (json!({"run_id": run}), json!({"run_id": run, "search": "1"}));
    let original = json!({"run_id": run, "images": "original"});
    let sizes = json!({"path": "n.ipynb", "metadata_only": true});
    let progress = json!({"checkpoint_name": "c"});
    let command = json!({"argv": ["true"], "secrets": ["KEY"]});
    // Each call is refused with the first value of the argument, and works with the second.
    for (tool, call, name, ineffective, default) in [
        ("files", &list, "overwrite", json!(true), json!(false)),
        ("files", &list, "local_path", json!("here"), Value::Null),
        ("files", &download, "limit", json!(5), Value::Null),
        ("files", &download, "offset", json!(5), json!(0)),
        ("kernel", &list, "kernel", json!("other"), json!("default")),
        ("run_status", &json!({}), "timeout", json!(5), json!(0)),
        ("run_status", &json!({}), "all", json!(true), json!(false)),
        ("run_output", &search, "images", json!("preview"), json!("none")),
        ("run_output", &original, "max_image_dimension", json!(99), json!(1568)),
        ("run_output", &output, "cell", json!(1), Value::Null),
        ("notebook_read", &sizes, "images", json!("original"), json!("none")),
        (
            "notebook_read",
            &json!({"path": "n.ipynb", "search": "1"}),
            "include_history",
            json!(true),
            json!(false),
        ),
        ("run_chunked", &progress, "batch_size", json!(3), json!(10)),
        ("run_chunked", &progress, "kernel", json!("other"), json!("default")),
        ("run_chunked", &progress, "secrets", json!(["KEY"]), json!([])),
        ("run_command", &command, "environment", json!({"KEY": "other"}), json!({})),
    ] {
        let (tool, mut call) = (format!("colab_{tool}"), call.clone());
        call[name] = ineffective;
        let error = client.fail(&tool, call.clone());
        assert_eq!(error.details["argument"], name, "{tool} {call}: {error:?}");
        call[name] = default;
        client.call(&tool, call);
    }

    let keeping = json!([{"op": "insert", "source": "2", "preserve_history": true}]);
    for (tool, call, name) in [
        ("notebook_edit", json!({"path": "n.ipynb", "edits": keeping}), "preserve_history"),
        ("resume_notebook", json!({"session": "t", "label": "morning"}), "label"),
        ("start", json!({"session": "t", "secrets": ["KEY"]}), "secrets"),
        ("start", json!({"session": "t", "attach": "e", "slurm": {"cpus": 2}}), "slurm"),
    ] {
        let error = client.fail(&format!("colab_{tool}"), call);
        assert!(error.code == "invalid_argument" && error.message.contains(name), "{error:?}");
    }

    // Hardware that is named beside `attach` must be what the runtime has.
    let theirs = session.world.standin().open_in_browser(ACCOUNT, "L4");
    let attach =
        |gpu| json!({"session": "t", "attach": theirs.endpoint, "gpu": gpu, "timeout": 100});
    let error = client.fail("colab_start", attach("A100"));
    assert!(error.message.starts_with("A100 was asked for, but"), "{error:?}");
    assert_eq!(client.call("colab_start", attach("L4"))["accelerator"], "L4");

    // A listing that gets no answer ends at the caller's own limit, however short.
    session.world.standin().stall_sockets();
    let error =
        client.fail("colab_files", json!({"action": "list", "session": "s", "timeout": 0.1}));
    assert!(error.code == "call_timed_out" && !error.message.contains("50 s"), "{error:?}");
}

#[test]
fn output_selectors_take_effect_in_a_search_and_beside_the_default_of_outputs() {
    let world = World::signed_out();
    let printed = |name| json!({"output_type": "stream", "name": name, "text": "loss"});
    let outputs = [printed("stdout"), printed("stderr")];
    let cell = json!({"cell_type": "code", "metadata": {}, "source": "", "outputs": outputs});
    world.write("n.ipynb", json!({"nbformat": 4, "cells": [cell]}).to_string());
    let client = world.client();
    let read = |arguments| client.call("colab_notebook_read", arguments)["cells"][0].take();

    let found = read(json!({"path": "n.ipynb", "search": "loss", "start_output": 1}));
    assert_eq!(found["matches"], json!([{"output": 1, "line": 1, "text": "loss"}]));
    let shown = read(json!({"path": "n.ipynb", "outputs": false, "start_output": 1}));
    assert_eq!(shown["outputs"][0]["name"], "stderr");
}
