use colab_mcp_tests::*;

use super::{assert_mentions, kernel, kill_kernel, wait_for_output};

const SETUP: &str =
    "import os, time\nlog = open('log', 'a', buffering=1)\nlog.write('S ')\nlog.flush()";
/// Logs each `i`. It fails at 5 while `broken` exists, and waits there while `held` does.
const BODY: &str = "if i == 5:
    assert not os.path.exists('broken'), 'five'
    with open('arrived', 'w') as marker: marker.write('x')
    while os.path.exists('held'): time.sleep(0.01)
print(i, end=' ', file=log, flush=True)";

fn arguments(name: &str, timeout: f64) -> Value {
    json!({
        "setup_code": SETUP, "loop_code": BODY, "n_iterations": 9, "batch_size": 2,
        "checkpoint_name": name, "timeout": timeout,
    })
}

#[track_caller]
fn run(session: &Session, arguments: Value) -> Value {
    session.client.call("colab_run_chunked", arguments)
}

fn set(session: &Session, file: &str, exists: bool) {
    let path = session.path(file);
    if exists { std::fs::write(path, "") } else { std::fs::remove_file(path) }.unwrap();
}

#[test]
fn a_failed_batch_is_not_done_and_set_up_follows_the_kernel() {
    let session = Session::start(World::colab());
    set(&session, "broken", true);
    let failed = run(&session, arguments("a", 100.0));
    let stopped = json!({"status": "failed", "completed": 4, "remaining": 5, "can_continue": true});
    assert_has(&failed, stopped.clone());
    assert_has(&failed, json!({"progress_pct": 44.4, "setup_ran": true}));
    assert_mentions(&failed["outputs"], "assert not os.path.exists('broken')");
    let again = run(&session, arguments("a", 100.0));
    assert_has(&again, stopped);
    assert_has(&again, json!({"resumed_from": 4, "setup_ran": false}));
    assert_eq!(session.read("log"), "S 0 1 2 3 4 4 ");

    let mut other = arguments("a", 100.0);
    other["loop_code"] = json!("print(i)");
    assert_eq!(session.client.fail("colab_run_chunked", other).code, "checkpoint_conflict");

    kernel(&session, "free_memory");
    assert_eq!(run(&session, arguments("a", 100.0))["setup_ran"], true);
    kill_kernel(&session);
    set(&session, "broken", false);
    let done = run(&session, arguments("a", 100.0));
    assert_has(&done, json!({"status": "succeeded", "completed": 9, "kernel_restarted": true}));
    let repeat = run(&session, arguments("a", 100.0));
    assert_has(&repeat, json!({"run_id": done["run_id"], "already_finished": true}));
    assert_eq!(session.read("log"), "S 0 1 2 3 4 4 S 4 S 4 5 6 7 8 ");
}

#[test]
fn a_loop_outlives_its_server_is_joined_by_any_other_and_resumes_on_a_new_runtime() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let mut session = Session::start(world.clone());
    set(&session, "held", true);
    let other = world.client();
    let calls =
        [&session.client, &other].map(|it| it.start("colab_run_chunked", arguments("a", 0.1)));
    let ids = calls.map(|call| call.wait().json()["run_id"].clone());
    assert_eq!(ids[0], ids[1]);
    session.wait_at_gate();
    other.kill();
    let joined = session.client.start("colab_run_chunked", arguments("a", 100.0));
    eventually("progress counts the finished batches", || {
        joined.progress().iter().any(|progress| progress["message"] == "4 of 9 iterations")
    });
    session.client.kill();
    set(&session, "held", false);
    eventually("the loop ends with no server", || session.read("log").ends_with("8 "));
    session.client = world.client();
    let ended = run(&session, arguments("a", 100.0));
    assert_has(&ended, json!({"run_id": ids[0], "status": "succeeded", "progress_pct": 100.0}));
    assert_eq!(session.read("log"), "S 0 1 2 3 4 5 6 7 8 ");

    set(&session, "held", true);
    run(&session, arguments("b", 0.1));
    let checkpoint = |session: &Session, name| run(session, json!({"checkpoint_name": name}));
    eventually("two batches are home", || checkpoint(&session, "b")["completed"] == 4);
    world.standin().reclaim(&world.standin().vm().endpoint);
    eventually("the run is lost", || checkpoint(&session, "b")["status"] == "lost");
    session.client.call("colab_stop", json!({"session": "s"}));
    let lost = checkpoint(&session, "b");
    assert_has(&lost, json!({"exists": true, "completed": 4, "can_continue": true}));
    assert_mentions(&lost["resume"], "copied home");
    assert_eq!(checkpoint(&session, "never")["exists"], false);

    let session = Session::start(world);
    assert_has(&run(&session, arguments("b", 100.0)), json!({"completed": 9, "resumed_from": 4}));
    assert_eq!(session.read("log"), "S 4 5 6 7 8 ");
}

#[test]
fn a_checkpoint_belongs_to_its_project_and_a_set_up_to_the_last_loop() {
    let session = Session::start(World::colab());
    let named = |name: &str| {
        json!({"setup_code": format!("model = '{name}'"), "n_iterations": 2, "batch_size": 1,
            "loop_code": "if i: open('mended')\nprint(model, end='')", "timeout": 100})
    };
    let mut first = named("a");
    first["request_id"] = json!("first");
    assert_mentions(&run(&session, first)["resume"], "new request_id");
    assert_has(&run(&session, named("b")), json!({"status": "failed", "completed": 1}));
    set(&session, "mended", true);
    assert_eq!(printed(&run(&session, named("a"))), "a");

    let other = session.world.root().join("other");
    std::fs::create_dir(&other).unwrap();
    let mut call = session.world.colab_mcp(&["call", "colab_run_chunked", &named("a").to_string()]);
    let reply: Value =
        serde_json::from_slice(&call.current_dir(other).output().unwrap().stdout).unwrap();
    assert_eq!(printed(&reply), "aa");
    assert_mentions(&reply["checkpoint_note"], "is separate");
    let own = run(&session, named("a"));
    assert!(own["already_finished"] == true && own["run_id"] != reply["run_id"], "{own}");
}

/// A `!command` that is interrupted raises nothing.
fn what_an_interrupt_cut_short_is_not_done(session: &Session) {
    let cancel = |run: &Value| {
        session.wait_at_gate();
        set(session, "arrived", false);
        session.client.call("colab_run_cancel", json!({"run_id": run, "timeout": 100}))
    };
    // A shell can lose a signal while it starts a program, so `tail` writes the marker and waits.
    let waits = "!echo begun; echo x > ready; exec tail -f ready > arrived";
    let waiting = session.begin(waits);
    wait_for_output(session, &waiting, "begun");
    let cell = cancel(&json!(waiting));
    assert_has(&cell, json!({"status": "cancelled"}));
    assert_mentions(&cell["message"], "only part");
    for (setup, body) in [
        // The rest of the batch would wait too.
        ("", format!("if i > 1:\n    {waits}")),
        // Here Python never sees the signal.
        ("import os", format!("if i == 3: os.system('{}')", &waits[1..])),
        (waits, "i".to_owned()),
    ] {
        let arguments = json!({
            "setup_code": setup, "loop_code": body, "n_iterations": 4, "batch_size": 2, "timeout": 0.1,
        });
        let completed = if setup == waits { 0 } else { 2 };
        for _ in 0..2 {
            let cancelled = cancel(&run(session, arguments.clone())["run_id"]);
            assert_has(&cancelled, json!({"status": "cancelled", "completed": completed}));
        }
    }
}

fn a_body_is_a_cell(world: World) {
    let session = Session::start(world);
    let of = |body: &str| {
        let arguments =
            json!({"loop_code": body, "n_iterations": 5, "batch_size": 2, "timeout": 100});
        run(&session, arguments)
    };
    let magics =
        of("if i % 2: continue\ntext = '''a\n  b'''\n%time n = len(text)\n!echo got {i} {n}");
    let got: Vec<_> =
        printed(&magics).lines().filter(|it| it.starts_with("got")).map(str::to_owned).collect();
    assert_eq!(got, ["got 0 5", "got 2 5", "got 4 5"], "{magics}");
    assert_eq!(printed(&of("import asyncio\nawait asyncio.sleep(0)\nprint(i, end='')")), "01234");
    let broke = of("print(i, end='')\nif i == 2: break");
    assert_has(&broke, json!({"status": "succeeded", "completed": 3, "can_continue": false}));
    assert_eq!(printed(&broke), "012");
    assert_has(&of("print(i"), json!({"status": "failed", "completed": 0}));
    assert_eq!(printed(&session.execute("print('once')")), "once\n");

    // With nothing done yet, the loop may be mended under its name.
    let mut named = json!({"setup_code": "1 / 0", "loop_code": "i", "n_iterations": 3, "checkpoint_name": "../n"});
    assert_has(&run(&session, named.clone()), json!({"status": "failed", "completed": 0}));
    named["setup_code"] = json!("1");
    assert_has(&run(&session, named), json!({"completed": 3, "setup_ran": true}));

    what_an_interrupt_cut_short_is_not_done(&session);
    set(&session, "held", true);
    let held = run(&session, arguments("held", 0.1));
    session.wait_at_gate();
    let cancelled = session.client.call("colab_run_cancel", json!({"run_id": held["run_id"]}));
    assert_has(&cancelled, json!({"status": "cancelled", "completed": 4}));
    for bad in [json!({}), json!({"loop_code": "i"}), json!({"loop_code": " ", "n_iterations": 1})]
    {
        assert_eq!(session.client.fail("colab_run_chunked", bad).code, "invalid_argument");
    }
}

#[test]
fn a_body_is_a_cell_on_colab() {
    a_body_is_a_cell(World::colab());
}

#[test]
fn a_body_is_a_cell_on_current_jupyter() {
    a_body_is_a_cell(World::local());
}

#[test]
fn a_batch_whose_script_fails_is_not_done() {
    let session = Session::start(World::colab());
    std::fs::write(session.path("bad.py"), "{}[0]").unwrap();
    let mut failing = arguments("a", 100.0);
    failing["loop_code"] = json!("%run bad.py");
    assert_has(&run(&session, failing), json!({"status": "failed", "completed": 0}));
}
