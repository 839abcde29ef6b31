//! Outputs reach the file, whatever happens to it or to us meanwhile.

use std::fs;

use colab_mcp_tests::*;

use super::{code, load, notebook, reference, run, shown, stale, write};

/// Prints its name, and counts its own runs.
fn counted(name: &str) -> String {
    format!("print('{name}', flush=True); open('ran', 'a').write('{name}');")
}

fn gated(name: &str) -> Value {
    code(&format!("{}{AT_GATE}print('through')", counted(name)))
}

/// Starts the notebook, and returns its `run_id` once a cell is at the gate.
fn begin(session: &Session, path: &str, mut more: Value) -> String {
    more["timeout"] = json!(0.1);
    let reply = run(session, path, more);
    assert!(text(&reply["next"]).starts_with("colab_run_status"), "{reply}");
    session.wait_at_gate();
    text(&reply["run_id"])
}

fn edit_outside(world: &World, path: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut file = load(world, path);
    edit(file["cells"].as_array_mut().unwrap());
    fs::rename(world.write("staged", file.to_string()), world.work().join(path)).unwrap();
}

#[test]
fn work_outlives_its_watcher_through_kill_9_of_every_process_in_mid_notebook() {
    let mut session = Session::start(World::colab());
    let world = session.world.clone();
    let cells = [code(&counted("a")), gated("b"), code(&counted("c")), code(&counted("d"))];
    write(&world, "n.ipynb", cells);
    let id = begin(&session, "n.ipynb", json!({"request_id": "night"}));
    eventually("what has run is saved", || shown(&world, "n.ipynb") == ["a\n", "b\n", "", ""]);
    eventually("a keepalive is detached", || {
        world.processes().iter().any(|process| process.command.ends_with(" keepalive"))
    });

    eventually("no process of ours is left", || {
        let left = world.processes();
        // Stopped first, so that none can start another.
        for signal in [process::SIGSTOP, process::SIGKILL] {
            left.iter().for_each(|process| process::signal(process.pid, signal));
        }
        left.is_empty()
    });
    session.open_gate();
    eventually("the notebook has ended", || session.read("ran") == "abcd");
    assert_eq!(shown(&world, "n.ipynb"), ["a\n", "b\n", "", ""]);

    // Nobody asks the next server for anything.
    session.client = world.client();
    let all = ["a\n", "b\nthrough\n", "c\n", "d\n"];
    eventually("all is saved", || shown(&world, "n.ipynb") == all);
    reference(&world, "read", "n.ipynb");

    fs::remove_file(world.work().join("n.ipynb")).unwrap();
    let repeat = run(&session, "n.ipynb", json!({"request_id": "night"}));
    assert_has(&repeat, json!({"run_id": id, "status": "succeeded"}));
    let other = json!({"path": "n.ipynb", "request_id": "night", "start": 1});
    assert_eq!(session.client.fail("colab_notebook_run", other).code, "request_id_conflict");
    assert_eq!(session.read("ran"), "abcd");
}

#[test]
fn a_notebook_is_saved_with_no_client_attached() {
    let session = Session::start(World::colab());
    write(&session.world, "n.ipynb", [gated("a"), code(&counted("b"))]);
    begin(&session, "n.ipynb", json!({"output": "o.ipynb"}));
    session.client.close();
    session.open_gate();
    let path = session.world.work().join("o.ipynb");
    let has_last_output = || std::fs::read_to_string(&path).is_ok_and(|it| it.contains(r#""b\n""#));
    eventually("the last cell's output is saved", has_last_output);
    assert_eq!(shown(&session.world, "o.ipynb"), ["a\nthrough\n", "b\n"]);
    // The detached keepalive stays for as long as the runtime can expire.
    session.world.cli(&["stop"]).success();
    eventually("nothing of ours runs", || session.world.processes().is_empty());
}

#[test]
fn output_follows_a_moved_cell_and_that_of_an_edited_one_stays_in_the_run() {
    let session = Session::start(World::local());
    let (world, client) = (&session.world, &session.client);
    let cells = || {
        let twin = || stale("n = globals().get('n', 0) + 1; print(n)");
        [
            gated("a"),
            stale("print('moved')"),
            stale("print('edited')"),
            code("print('deleted')"),
            twin(),
            twin(),
        ]
    };
    write(world, "ids.ipynb", cells());
    world.write("no ids.ipynb", notebook(cells()).to_string());

    for path in ["ids.ipynb", "no ids.ipynb"] {
        let id = begin(&session, path, json!({}));
        eventually("the first cell is saved", || shown(world, path)[0] == "a\n");
        edit_outside(world, path, |cells| {
            cells[2]["source"] = json!("print('new')");
            cells.remove(3);
            cells[1..].rotate_left(1);
        });
        session.open_gate();
        let status = session.finished(&id);
        assert_has(&status, json!({"outputs_saved": true, "source_mismatch": [2, 3]}));
        assert_eq!(shown(world, path), ["a\nthrough\n", "stale", "1\n", "2\n", "moved\n"]);
        assert_eq!(load(world, path)["cells"][1]["source"], "print('new')");
        let kept = client.call("colab_run_output", json!({"run_id": id, "cell": 2}));
        assert_eq!(kept["text"], "edited\n");
        reference(world, "read", path);
        session.close_gate();
    }

    // A deleted cell's output does not go to its twin.
    write(world, "ids.ipynb", cells());
    let id = begin(&session, "ids.ipynb", json!({"cells": ["a", "e"]}));
    client.call(
        "colab_notebook_edit",
        json!({"path": "ids.ipynb", "edits": [{"op": "delete", "cell": "e"}]}),
    );
    session.open_gate();
    assert_eq!(session.finished(&id)["source_mismatch"], json!([4]));
    assert_eq!(shown(world, "ids.ipynb")[4], "stale");
}

#[test]
fn two_servers_editing_and_running_at_once_lose_nothing() {
    let session = Session::start(World::local());
    let (world, other) = (&session.world, session.world.client());
    let whose = "print(globals().get('who', 'older'))";
    let chatter = "import os, time\nopen('arrived', 'a').write('x')\n\
        while not os.path.exists('gate'): print(end='.', flush=True); time.sleep(0.02)";
    write(world, "n.ipynb", [code(whose), code(chatter), code(whose), code("print('last')")]);
    let older = begin(&session, "n.ipynb", json!({"session": "s"}));
    other.call("colab_start", json!({"session": "t", "timeout": 100}));

    let insert = |client: &Client, name: String| {
        let edit =
            json!({"op": "insert", "cell_type": "code", "source": format!("print('{name}')")});
        client.call("colab_notebook_edit", json!({"path": "n.ipynb", "edits": [edit]}));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|n| insert(&session.client, format!("first {n}"))));
        for n in 0..20 {
            insert(&other, format!("second {n}"));
            let newer = json!({
                "path": "n.ipynb", "session": "t", "cells": ["a", "c", -1],
                "parameters": {"who": "newer"}, "timeout": 100,
            });
            assert_eq!(other.call("colab_notebook_run", newer)["outputs_saved"], true);
        }
    });
    let rest = json!({"path": "n.ipynb", "session": "t", "start": 4, "timeout": 100});
    let rest = other.start("colab_notebook_run", rest);
    session.open_gate();
    assert_has(&session.finished(&older), json!({"outputs_saved": true, "superseded": [0, 2]}));
    assert_eq!(rest.wait().json()["executed_cells"], 40);

    let mut shown = shown(world, "n.ipynb");
    assert_eq!([&shown[0], &shown[2], &shown[3]], ["newer\n", "newer\n", "last\n"]);
    assert_eq!(shown[1], session.output(&older).replace("older\n", "").replace("last\n", ""));
    let mut expected: Vec<_> =
        (0..20).flat_map(|n| [format!("first {n}\n"), format!("second {n}\n")]).collect();
    shown[4..].sort();
    expected.sort();
    assert_eq!(shown[4..], expected);
    reference(world, "read", "n.ipynb");
}

#[test]
fn a_failed_save_is_a_warning_and_works_once_the_file_is_mended() {
    let session = Session::start(World::local());
    let world = &session.world;
    write(world, "n.ipynb", [gated("a")]);
    let id = begin(&session, "n.ipynb", json!({}));
    eventually("the first line is saved", || shown(world, "n.ipynb") == ["a\n"]);
    let good = fs::read_to_string(world.work().join("n.ipynb")).unwrap();
    let conflicted = format!("<<<<<<< HEAD\n{good}\n=======\n>>>>>>> main\n");
    let path = world.write("n.ipynb", &conflicted);
    session.open_gate();

    let status = session.finished(&id);
    assert_has(&status, json!({"status": "succeeded", "outputs_saved": false}));
    assert!(text(&status["save_error"]).contains("merge conflict"), "{status}");
    assert_eq!(printed(&status), "a\nthrough\n");
    // Until saving has been given up, after which nothing stays behind for it.
    for _ in 0..8 {
        assert_eq!(session.finished(&id)["outputs_saved"], false);
    }
    assert_eq!(fs::read_to_string(path).unwrap(), conflicted);
    session.client.call("colab_stop", json!({}));
    session.client.close();
    eventually("nothing of ours runs", || world.processes().is_empty());

    world.write("n.ipynb", good);
    let status = world.client().call("colab_run_status", json!({"run_id": id}));
    assert!(status["outputs_saved"] == true && status.get("save_error").is_none(), "{status}");
    assert_eq!(shown(world, "n.ipynb"), ["a\nthrough\n"]);
}

#[test]
fn a_run_that_is_cut_short_saves_what_it_had() {
    let session = Session::start(World::colab());
    let (world, client) = (&session.world, &session.client);
    let fresh = || write(world, "n.ipynb", [gated("a"), stale("print('never')")]);
    let again = || fs::remove_file(session.path("arrived")).unwrap();

    // By a person who presses stop.
    fresh();
    let call = client.start("colab_notebook_run", json!({"path": "n.ipynb", "timeout": 100}));
    session.wait_at_gate();
    call.cancel();
    eventually("it is saved", || shown(world, "n.ipynb") == ["a\nKeyboardInterrupt", "stale"]);

    // By colab_run_cancel, before its turn and in it.
    fresh();
    again();
    let first = begin(&session, "n.ipynb", json!({}));
    let output = world.write("o.ipynb", "an earlier result");
    let queued = run(&session, "n.ipynb", json!({"output": "o.ipynb", "timeout": 0.1}));
    assert_has(&queued, json!({"status": "queued", "active_run_id": first}));
    for id in [text(&queued["run_id"]), first] {
        assert_eq!(client.call("colab_run_cancel", json!({"run_id": id}))["status"], "cancelled");
        session.finished(&id);
    }
    assert_eq!(shown(world, "n.ipynb"), ["a\nKeyboardInterrupt", "stale"]);
    assert_eq!(fs::read_to_string(output).unwrap(), "an earlier result");

    // `cell_timeout` ends only the wait; colab_stop ends the run.
    fresh();
    again();
    let arguments =
        json!({"source": "n.ipynb", "output": "o.ipynb", "cell_timeout": 0.2, "timeout": 600});
    let reply = client.call("colab_execute_notebook", arguments);
    assert_has(&reply, json!({"status": "running", "current_cell": 0}));
    session.wait_at_gate();
    eventually("it has printed", || session.output(&text(&reply["run_id"])) == "a\n");
    let stopped = client.call("colab_stop", json!({}));
    assert_eq!(stopped["ended_runs"][0]["output_path"], json!(world.work().join("o.ipynb")));
    assert_eq!(shown(world, "o.ipynb"), ["a\n", ""]);
}

#[test]
fn what_came_home_is_saved_when_the_runtime_is_lost() {
    let session = Session::start(World::colab());
    let world = &session.world;
    write(world, "n.ipynb", [gated("a"), stale("print('never')")]);
    let pristine = load(world, "n.ipynb");
    let id = begin(&session, "n.ipynb", json!({}));
    eventually("the first line is saved", || shown(world, "n.ipynb")[0] == "a\n");
    // As an editor does that had the file open from before the run.
    world.write("n.ipynb", pristine.to_string());
    world.standin().reclaim(&text(&session.started["endpoint"]));

    let status = session.finished(&id);
    assert_has(&status, json!({"status": "lost", "outputs_saved": true, "output_complete": false}));
    assert_eq!(shown(world, "n.ipynb"), ["a\n", "stale"]);
}

#[test]
fn an_older_run_keeps_the_widgets_of_a_newer_one() {
    let session = Session::start(World::local());
    let (world, client) = (&session.world, &session.client);
    let label = |text: &str| format!("import ipywidgets; ipywidgets.Label('{text}')");
    write(world, "n.ipynb", [code(&label("older")), gated("a")]);
    let older = begin(&session, "n.ipynb", json!({"session": "s"}));
    client.call("colab_start", json!({"session": "t", "timeout": 100}));
    let edit = json!({"op": "insert", "cell_type": "code", "source": label("newer")});
    client.call("colab_notebook_edit", json!({"path": "n.ipynb", "edits": [edit]}));
    run(&session, "n.ipynb", json!({"session": "t", "cells": [-1]}));
    session.open_gate();
    assert_eq!(session.finished(&older)["outputs_saved"], true);
    let widgets = load(world, "n.ipynb")["metadata"]["widgets"].to_string();
    assert!(widgets.contains("older") && widgets.contains("newer"), "{widgets}");
}
