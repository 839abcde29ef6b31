use colab_mcp_tests::*;

use super::{items, small};

fn has_text(world: &World, run: &str) -> bool {
    world.state_dir().join("runs").join(run).join("text").exists()
}

#[test]
fn old_output_is_pruned_by_size_and_by_age_and_its_run_stays() {
    let mut session = Session::start(World::local());
    let world = session.world.clone();
    let live = session.spawn(&format!("print('l' * 500_000){AT_GATE}"));
    session.wait_at_gate();
    let code = "import PIL.Image; print('x' * 100_000); open('ran', 'a').write('x'); PIL.Image.new('RGB', (1, 1))";
    let cell = json!({"code": code, "request_id": "once", "timeout": 100});
    let first = session.client.call("colab_execute", cell.clone());
    let picture = items(&first["outputs"]).iter().find_map(|it| it["picture"]["path"].as_str());
    let picture = std::path::PathBuf::from(picture.unwrap());
    let command = json!({"argv": session.python("print('y' * 100_000)"), "request_id": "command"});
    let run_command = |session: &Session| session.client.call("colab_run_command", command.clone());
    let mut runs = vec![text(&first["run_id"]), text(&run_command(&session)["run_id"])];
    runs.extend((0..2).map(|_| text(&session.execute("print('z' * 100_000)")["run_id"])));

    // Room for two of the four. The live run counts for nothing and loses nothing.
    world.set("COLAB_MCP_KEEP_OUTPUT_GB", "0.00025");
    session.restart();
    eventually("the oldest two are pruned", || {
        !has_text(&world, &runs[0]) && !has_text(&world, &runs[1])
    });
    assert!(!picture.exists() && [&runs[2], &runs[3], &live].iter().all(|it| has_text(&world, it)));

    let client = &session.client;
    for reply in [
        client.call("colab_execute", cell),
        run_command(&session),
        client.call("colab_run_status", json!({"run_id": runs[0], "until": "x", "timeout": 100})),
        client.call("colab_run_status", json!({"run_ids": runs}))["runs"][0].clone(),
        small(client, "colab_run_status", json!({}))["runs"][4].clone(),
        client.call("colab_run_output", json!({"run_id": runs[0], "search": "x"})),
        client.call("colab_run_output", json!({"run_id": runs[0], "metadata_only": true})),
        client.call("colab_process_output", json!({"process_id": runs[1]})),
        client.call("colab_process_status", json!({"process_id": runs[1]})),
    ] {
        let said = reply["output_pruned"].as_str().unwrap_or_else(|| panic!("{reply}"));
        assert!(said.starts_with("Its output was deleted at 20"), "{said}");
        assert!(["succeeded", "exited"].iter().any(|it| reply["status"] == *it), "{reply}");
    }
    assert_eq!(session.read("ran"), "x");
    let source =
        client.call("colab_run_output", json!({"run_id": runs[0], "include_source": true}));
    assert_has(&source, json!({"source": [code], "text": "", "eof": true}));

    let svg =
        json!({"output_type": "display_data", "metadata": {}, "data": {"image/svg+xml": "<svg/>"}});
    let cell = json!({"cell_type": "code", "metadata": {}, "source": "", "execution_count": 1, "outputs": [svg]});
    let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]});
    world.write("a.ipynb", notebook.to_string());
    let read = client
        .call("colab_notebook_read", json!({"path": "a.ipynb", "cells": [0], "start_output": 0}));
    let cached = std::path::PathBuf::from(text(&read["cells"][0]["outputs"][0]["picture"]["path"]));

    // The newest has room whatever its size, until it is too old. A transfer is not the newest.
    world.write("sent/a", "a");
    let push = json!({"direction": "push", "local_folder": "sent", "remote_folder": "received"});
    assert_eq!(client.call("colab_workspace_sync", push)["files_transferred_count"], 1);
    world.set("COLAB_MCP_KEEP_OUTPUT_GB", "0.000001");
    session.restart();
    eventually("the third is pruned", || !has_text(&world, &runs[2]));
    assert_eq!(session.output(&runs[3]).len(), 100_001);
    assert!(cached.exists());
    world.set("COLAB_MCP_KEEP_OUTPUT_GB", "0").set("COLAB_MCP_KEEP_OUTPUT_DAYS", "0.00001");
    session.restart();
    eventually("the fourth is pruned", || !has_text(&world, &runs[3]));
    eventually("a notebook's saved picture is pruned", || !cached.exists());
    assert_eq!(session.output(&live).len(), 500_001);
}
