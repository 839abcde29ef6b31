//! Pausing and resuming.

use colab_mcp_tests::*;

use super::servers::{self, Jupyter, TOKEN};
use super::{code, run, shown, write};

const SET_UP: [&str; 3] = ["sh", "-c", "printf x >> set-up"];

fn paused(client: &Client) -> Value {
    client.call("colab_paused_notebooks", json!({}))
}

#[test]
fn a_pause_saves_and_releases_and_a_resume_replays_the_session() {
    let world = World::colab();
    let client = world.client();
    world.standin().set_out_of_stock(&["A100"]);
    let start = json!({
        "session": "s", "gpu": "A100", "fallback": ["L4"], "setup": [SET_UP], "workdir": "project",
        "timeout": 100,
    });
    let started = client.call("colab_start", start);
    let mut session = Session { client, world: world.clone(), started };
    let standin = world.standin();
    let report = "import os; print(open('set-up').read(), 'kept' in dir(), os.path.exists('made'))";
    let long =
        "kept = open('made', 'w'); print('training', flush=True); import time; time.sleep(999)";
    write(&world, "n.ipynb", [code(report), code(long)]);
    let id = text(&run(&session, "n.ipynb", json!({"timeout": 0.1}))["run_id"]);
    session
        .client
        .call("colab_run_status", json!({"run_id": id, "until": "training", "timeout": 100}));

    let pause = |path| json!({"session": "s", "notebook_path": path});
    assert_eq!(
        session.client.fail("colab_pause_notebook", pause("absent.ipynb")).code,
        "path_not_found"
    );
    assert_eq!((standin.assignments().len(), paused(&session.client)), (1, json!([])));
    let record = json!({
        "session": "s", "notebook_path": world.work().join("n.ipynb"), "accelerator": "L4", "variant": "GPU",
    });
    // The second is a repeat.
    for _ in 0..2 {
        let reply = session.client.call("colab_pause_notebook", pause("n.ipynb"));
        assert_has(&reply, record.clone());
        assert_has(&reply, json!({"state": "paused", "runtime_released": true}));
        assert_eq!(reply["ended_runs"][0]["run_id"], id);
        assert_eq!(shown(&world, "n.ipynb"), ["x False False\n", "training\n"]);
        assert_eq!(standin.assignments().len(), 0);
    }
    session.restart();
    let client = &session.client;
    assert_has(&paused(client)[0], record.clone());

    // A resume that fails keeps the record, and one that cannot run allocates nothing.
    let resume = json!({"session": "s", "execute_notebook": true, "timeout": 100});
    standin.set_out_of_stock(&["A100", "L4"]);
    assert_eq!(client.fail("colab_resume_notebook", resume.clone()).code, "no_stock");
    standin.set_out_of_stock(&[]);
    world.write("n.ipynb", "{");
    assert_eq!(client.fail("colab_resume_notebook", resume.clone()).code, "invalid_notebook");
    assert_has(&paused(client)[0], record);
    assert_eq!(standin.assignments().len(), 0);

    // Repeats join the start, and then the run.
    write(&world, "n.ipynb", [code(report), code(AT_GATE)]);
    let brief = json!({"session": "s", "execute_notebook": true, "timeout": 0.1});
    let running = eventually_some("the notebook runs", || {
        Some(client.call("colab_resume_notebook", brief.clone()))
            .filter(|it| it["state"] == "resumed")
    });
    assert_eq!(paused(client), json!([]));
    let folder = std::path::Path::new(running["session"]["root"].as_str().unwrap()).join("project");
    world.write(folder.join("gate"), "");
    let reply = client.call("colab_resume_notebook", resume.clone());
    assert_has(&reply, json!({"state": "resumed", "fresh_runtime": true}));
    assert_has(&reply["session"], json!({"name": "s", "accelerator": "L4", "status": "ready"}));
    let execution = json!({"run_id": running["execution"]["run_id"], "executed_cells": 2});
    assert_has(&reply["execution"], execution);
    assert_eq!(reply["replayed"]["setup"], json!([SET_UP]));
    assert_eq!(reply["ended_runs"][0]["run_id"], id);
    let lost = reply["lost"].to_string();
    assert!(lost.contains("variables") && lost.contains("files"), "{lost}");
    assert_eq!(shown(&world, "n.resumed.ipynb"), ["x False False\n", ""]);
    assert_eq!(std::fs::read_to_string(folder.join("arrived")).unwrap(), "x");
    assert_eq!(standin.assignments().len(), 1);
    assert_eq!(client.fail("colab_resume_notebook", resume).code, "notebook_not_paused");
}

#[test]
fn a_local_session_resumes_among_its_files() {
    let session = Session::start(World::local());
    let client = &session.client;
    write(&session.world, "n.ipynb", []);
    session.execute("open('kept', 'w').write('x')");
    let pause = json!({"session": "s", "notebook_path": "n.ipynb"});
    client.call("colab_pause_notebook", pause.clone());

    let resume = json!({"session": "s", "output_path": "unused.ipynb", "timeout": 100});
    let reply = client.call("colab_resume_notebook", resume);
    assert_eq!(reply["session"]["provider"], "local");
    assert!(text(&reply["arguments_warning"]).contains("output_path"), "{reply}");
    assert!(
        reply.get("execution").is_none() && !reply["lost"].to_string().contains("files"),
        "{reply}"
    );
    assert_eq!(session.value("open('kept').read()"), "'x'");
    assert_eq!(paused(client), json!([]));

    client.call("colab_stop", json!({}));
    assert_eq!(client.fail("colab_pause_notebook", pause).code, "session_not_found");
    assert_eq!(paused(client), json!([]));
}

#[test]
fn nothing_runs_twice_when_a_resume_dies_waiting_for_its_notebook() {
    let mut session = Session::start(World::local());
    write(&session.world, "n.ipynb", [code(AT_GATE)]);
    session
        .client
        .call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
    let mut resume = json!({
        "session": "s", "execute_notebook": true, "request_id": "morning", "label": "second day",
        "timeout": 100,
    });
    let _unanswered = session.client.start("colab_resume_notebook", resume.clone());
    session.wait_at_gate();
    process::signal(session.client.worker_pid(), process::SIGKILL);
    session.client = session.world.client();
    let client = &session.client;
    assert_eq!(paused(client), json!([]));

    session.open_gate();
    let first = client.call("colab_resume_notebook", resume.clone())["execution"].take();
    assert_has(&first, json!({"status": "succeeded", "label": "second day"}));
    client.call("colab_stop", json!({}));
    let again = client.call("colab_resume_notebook", resume.clone());
    assert_eq!(again["execution"]["run_id"], first["run_id"]);
    resume["request_id"] = Value::Null;
    assert_eq!(client.fail("colab_resume_notebook", resume).code, "notebook_not_paused");
    assert_eq!(client.fail("colab_execute", json!({"code": "1"})).code, "session_not_found");
    assert_eq!(session.read("arrived"), "x");
}

#[test]
fn a_slurm_session_resumes_with_its_options() {
    let Some(world) = World::slurm() else { return };
    let client = world.client();
    let slurm = json!({"partition": "cpu", "cpus": 3, "time_limit": "0:37:00"});
    client.call("colab_start", json!({"session": "s", "slurm": slurm, "timeout": 100}));
    let first = world.cluster().job();
    write(&world, "n.ipynb", []);
    client.call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
    assert_eq!(world.cluster().jobs("running"), [""; 0]);

    client.call("colab_resume_notebook", json!({"session": "s", "timeout": 100}));
    let second = world.cluster().job();
    assert_ne!(first, second);
    let asked = world.cluster().run(&["squeue", "-h", "-j", &second, "-o", "%P %c %l"]);
    assert_eq!(asked.trim(), "cpu 3 37:00");
}

#[test]
fn a_borrowed_server_outlives_a_pause_and_is_joined_again_with_its_token() {
    let world = servers::world();
    let (server, client) = (Jupyter::start(&world, &[]), world.client());
    let start = json!({"session": "s", "url": server.url, "token": TOKEN, "timeout": 100});
    client.call("colab_start", start.clone());
    write(&world, "n.ipynb", [code("print('again')")]);
    // The repeat finds a session that has forgotten its token.
    for _ in 0..2 {
        let pause = json!({"session": "s", "notebook_path": "n.ipynb"});
        let reply = client.call("colab_pause_notebook", pause);
        assert_has(&reply, json!({"state": "paused", "runtime_released": false}));
    }

    // Its name has been taken meanwhile.
    let resume = json!({"session": "s", "execute_notebook": true, "timeout": 100});
    client.call("colab_start", start);
    assert_eq!(client.fail("colab_resume_notebook", resume.clone()).code, "session_exists");
    client.call("colab_stop", json!({}));

    assert_eq!(paused(&client)[0]["provider"], "jupyter");
    assert_eq!(client.call("colab_resume_notebook", resume)["execution"]["status"], "succeeded");
    assert_eq!(shown(&world, "n.resumed.ipynb"), ["again\n"]);
    assert!(!client.transcript().contains(TOKEN));
}

#[test]
fn a_stop_by_name_discards_a_pause_and_its_token() {
    let world = servers::world();
    let (server, client) = (Jupyter::start(&world, &[]), world.client());
    let start = json!({"session": "s", "url": server.url, "token": TOKEN, "timeout": 100});
    client.call("colab_start", start);
    write(&world, "n.ipynb", []);
    client.call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
    let records_hold_token = || {
        let dump = "import sqlite3, sys; print(sys.argv[2] in ''.join(sqlite3.connect(sys.argv[1]).iterdump()))";
        let mut command = world.command(python("current"));
        command.args(["-c", dump]).arg(world.state_dir().join("store.sqlite3")).arg(TOKEN);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };

    assert_eq!(client.call("colab_stop", json!({})).get("pause_discarded"), None);
    assert_eq!(records_hold_token(), "True\n");
    assert_eq!(client.call("colab_stop", json!({"session": "s"}))["pause_discarded"], true);
    assert_eq!((paused(&client), records_hold_token().as_str()), (json!([]), "False\n"));
    assert_eq!(client.call("colab_stop", json!({"session": "s"})).get("pause_discarded"), None);
    let resume = client.fail("colab_resume_notebook", json!({"session": "s"}));
    assert_eq!(resume.code, "notebook_not_paused");
}
