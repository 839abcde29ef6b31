//! The same scenarios on every provider. A new provider adds one test here.

use std::fs;

use colab_mcp_tests::{
    AT_GATE, Session, Value, World, assert_has, eventually, json, printed, process, text,
};

use super::servers::{self, Jupyter, TOKEN};

#[test]
fn on_colab() {
    let world = World::colab();
    conform(&world);
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn on_local() {
    conform(&World::local());
}

#[test]
fn on_slurm() {
    let Some(world) = World::slurm() else { return };
    conform(&world);
    assert_eq!(world.cluster().jobs("PENDING,RUNNING"), Vec::<String>::new());
}

#[test]
fn on_slurm_through_ssh() {
    let Some(world) = World::slurm_over_ssh() else { return };
    conform(&world);
}

#[test]
fn on_jupyter() {
    let world = servers::world();
    let server = Jupyter::start(&world, &[]);
    let theirs = text(&server.api("POST", "kernels").json()["id"]);
    world.set("COLAB_MCP_JUPYTER_URL", &server.url).set("COLAB_MCP_JUPYTER_TOKEN", TOKEN);
    conform(&world);
    assert_eq!(server.kernels(), [theirs], "the server and its owner's kernel are left");
    let ours = |it: &process::Process| it.command.contains(" -m colab_mcp_");
    eventually("no keeper is left", || !world.processes().iter().any(ours));
}

/// They share a session, as starting one costs more than all of them.
fn conform(world: &World) {
    world.set("COLAB_MCP_SECRETS", "API_KEY").set("API_KEY", "hunter2-key");
    let mut session = Session::start(world.clone());
    cells_share_a_namespace(&session);
    processes_run_and_are_signalled(&session);
    folders_sync_both_ways(&session);
    a_notebook_runs_on_a_kernel_of_its_own(&session);
    work_outlives_a_killed_server_and_runs_once(&mut session);
    stop_ends_the_work_and_keeps_its_output(&session);
}

fn cells_share_a_namespace(session: &Session) {
    assert_eq!(printed(&session.execute("kept = 41; print('é')")), "é\n");
    assert_has(&session.execute("kept += 1; 1 / 0"), json!({"status": "failed"}));
    assert_eq!(session.value("kept"), "42");
    let code = "import os; print(os.environ['API_KEY'], os.getcwd())";
    let reply = session.client.call("colab_execute", json!({"code": code, "secrets": ["API_KEY"]}));
    assert_eq!(printed(&reply), format!("[secret] {}\n", text(&session.started["root"])));
}

fn processes_run_and_are_signalled(session: &Session) {
    let argv = json!(["sh", "-c", "echo $GIVEN; echo oh >&2; exit 3"]);
    let command = json!({"argv": argv, "environment": {"GIVEN": "a b"}});
    let ended = session.client.call("colab_run_command", command);
    assert_has(&ended, json!({"exit_code": 3, "stdout": "a b\n", "stderr": "oh\n"}));

    let (sleeper, pid) = sleeper(session);
    session.client.call("colab_process_signal", json!({"process_id": sleeper, "signal": "TERM"}));
    assert_ne!(session.finished(&sleeper)["status"], "running");
    assert!(!process::is_alive(pid));
}

/// A process that has said who it is and sleeps.
fn sleeper(session: &Session) -> (String, u32) {
    let id = session.spawn("import os, time; print(os.getpid(), 'sleeps'); time.sleep(900)");
    let wait = json!({"process_id": id, "until": "\\d+ sleeps", "timeout": 100});
    let said = session.client.call("colab_process_output", wait);
    assert_eq!(said["matched"], true, "{said}");
    let pid = session.output(&id).split(' ').next().unwrap().parse().unwrap();
    (id, pid)
}

fn folders_sync_both_ways(session: &Session) {
    let weights: Vec<u8> = (0..3_000_000_u32).map(|it| (it.wrapping_mul(it) >> 9) as u8).collect();
    session.world.write("project/data/a b.bin", &weights);
    let sync = |direction: &str| {
        let folders = json!({"direction": direction, "local_folder": "project", "timeout": 100});
        session.client.call("colab_workspace_sync", folders);
    };
    sync("push");
    let reverse =
        "open('workspace/out.bin', 'wb').write(open('workspace/data/a b.bin', 'rb').read()[::-1])";
    assert_eq!(session.value(reverse), weights.len().to_string());
    sync("pull");
    let home = fs::read(session.world.work().join("project/out.bin")).unwrap();
    assert!(home.iter().eq(weights.iter().rev()));
}

fn a_notebook_runs_on_a_kernel_of_its_own(session: &Session) {
    let cell = |id: &str, source: &str| {
        json!({
            "cell_type": "code", "id": id, "metadata": {}, "source": source,
            "execution_count": null, "outputs": [],
        })
    };
    let cells = [cell("a", "n = 6"), cell("b", "print(n * 7, 'kept' in dir())")];
    let notebook = json!({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5});
    let path = session.world.write("n.ipynb", notebook.to_string());
    let run = session.client.call("colab_notebook_run", json!({"path": path, "timeout": 100}));
    assert_has(&run, json!({"status": "succeeded"}));
    let saved: Value = fs::read_to_string(path).unwrap().parse().unwrap();
    assert_eq!(saved["cells"][1]["outputs"][0]["text"], json!(["42 False\n"]));
}

fn work_outlives_a_killed_server_and_runs_once(session: &mut Session) {
    let cell =
        json!({"code": format!("{AT_GATE}print(kept)"), "request_id": "once", "timeout": 0.1});
    let run = text(&session.client.call("colab_execute", cell.clone())["run_id"]);
    session.wait_at_gate();
    session.restart();
    assert_eq!(session.client.call("colab_execute", cell)["run_id"], run);
    session.open_gate();
    assert_has(&session.finished(&run), json!({"status": "succeeded"}));
    assert_eq!((session.output(&run), session.read("arrived")), ("42\n".into(), "x".into()));
}

fn stop_ends_the_work_and_keeps_its_output(session: &Session) {
    let kernel: u32 = session.value("os.getpid()").parse().unwrap();
    let (sleeper, pid) = sleeper(session);
    let stopped = session.client.call("colab_stop", json!({"timeout": 100}));
    assert_eq!(stopped["ended_runs"][0]["run_id"], sleeper, "{stopped}");
    eventually("the work has ended", || !process::is_alive(pid) && !process::is_alive(kernel));
    assert_has(&session.finished(&sleeper), json!({"status": "cancelled"}));
    assert_eq!(session.output(&sleeper), format!("{pid} sleeps\n"));
    assert_eq!(session.client.call("colab_sessions", json!({})), json!([]));
    let left = session.client.call("colab_reconcile", json!({}));
    assert_has(&left, json!({"orphan_endpoints": [], "errors": []}));
}
