//! Logs that pass their limit or outgrow the runtime's disk, and what is left of them there.

use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::*;

const BAR: &str =
    "import sys\nfor _ in range(120): sys.stderr.write('\\r 42%|####     |' * 6250)\n";

fn start(session: &Session, code: &str, mut more: Value) -> String {
    more["argv"] = session.python(code);
    text(&session.client.call("colab_process_start", more)["process_id"])
}

fn read(session: &Session, id: &str, mut more: Value) -> Value {
    more["process_id"] = id.into();
    session.client.call("colab_process_output", more)
}

/// The stand-in runtime's folder of runs.
fn runs_folder(session: &Session) -> PathBuf {
    let temporary = session.world.standin().vm().folder.join("tmp");
    let folders = fs::read_dir(temporary).unwrap().map(|it| it.unwrap().path().join("runs"));
    folders.into_iter().find(|folder| folder.is_dir()).unwrap()
}

#[test]
fn the_only_copy_of_a_traceback_is_kept_after_any_length_of_log() {
    let world = World::local();
    world.set("COLAB_MCP_SECRETS", "TOKEN").set("TOKEN", "a-private-value");
    let session = Session::start(world);
    let code = format!("{BAR}import os; raise ValueError('bad ' + os.environ['TOKEN'])");
    let end = json!({"stream": "stderr", "tail": 1, "timeout": 100});

    let whole = start(&session, &code, json!({"secrets": ["TOKEN"]}));
    let whole = read(&session, &whole, end.clone());
    assert_has(&whole, json!({"data": "ValueError: bad [secret]\n", "truncated": false}));
    assert!(whole["stored_bytes"].as_u64().unwrap() > 12_000_000, "{whole}");

    let cut = start(&session, &code, json!({"secrets": ["TOKEN"], "output_limit": 1000}));
    let total = &whole["total_bytes"];
    assert_has(
        &read(&session, &cut, end),
        json!({"data": "ValueError: bad [secret]\n", "truncated": true, "total_bytes": total}),
    );
    let dropped = total.as_u64().unwrap() - 2000;
    let status = session.finished(&cut);
    assert_has(&status, json!({"output_complete": false, "dropped_bytes": dropped}));
    let mark = format!("\n[colab-mcp: {dropped} bytes of stderr were dropped here]\n");
    for shown in [printed(&status), session.output(&cut)] {
        assert!(shown.contains(&mark) && shown.ends_with("bad [secret]\n"), "{shown}");
    }
}

#[test]
fn the_only_copy_of_a_logs_end_is_read_while_it_runs_and_outlives_a_kill_and_a_stop() {
    let session = Session::start(World::colab());
    let code = |name: &str| {
        format!(
            "import os, time
for step in ('one', 'two', 'three'):
    print('x' * 5000); print('step', step); open('{name}-' + step, 'w')
    while not os.path.exists('after-' + step): time.sleep(0.01)"
        )
    };
    let limit = json!({"output_limit": 100});
    let [killed, stopped] = ["a", "b"].map(|name| start(&session, &code(name), limit.clone()));
    let reach = |step: &str| {
        let is_there = |name: &str| session.path(&format!("{name}-{step}")).exists();
        eventually("both have printed", || is_there("a") && is_there("b"));
    };
    let tail = |id: &str| {
        text(&session.client.call("colab_run_output", json!({"run_id": id, "tail": 1}))["text"])
    };

    let found = read(&session, &killed, json!({"until": "step one", "timeout": 100}));
    assert_has(&found, json!({"matched_line": "step one", "status": "running"}));
    fs::write(session.path("after-one"), "").unwrap();
    reach("two");
    assert_eq!(tail(&killed), "step two\n");
    fs::write(session.path("after-two"), "").unwrap();
    reach("three");

    session.client.call("colab_process_signal", json!({"process_id": killed, "signal": "KILL"}));
    session.client.call("colab_stop", json!({"force": true}));
    assert_eq!([tail(&killed), tail(&stopped)], ["step three\n", "step three\n"]);
}

#[test]
fn a_log_that_is_larger_than_the_runtimes_disk_leaves_the_work_its_room() {
    if !Disk::isolate() {
        return;
    }
    let session = Session::start(World::colab());
    let folder = runs_folder(&session);
    let Some(_disk) = Disk::mount(&folder, 8 << 20) else { return };
    let model = json!(folder.join(".model"));
    let code = format!(
        "{BAR}{AT_GATE}open({model}, 'wb').write(bytes(5 << 20)); print('saved', file=sys.stderr)"
    );
    let id = start(&session, &code, json!({}));
    session.wait_at_gate();
    session.open_gate();
    let status = session.finished(&id);
    assert_eq!(status["status"], "succeeded", "{status}");
    assert!(printed(&status).ends_with("saved\n"), "{status}");
    let kept = fs::read(session.world.state_dir().join("runs").join(&id).join("text")).unwrap();
    assert!(!kept.contains(&0), "room that was freed was copied as output");

    // A cell's traceback comes after what it printed, and is as safe.
    let cell = session.execute("print('z' * 12_000_000); raise ValueError('bad batch')");
    let end = json!({"run_id": cell["run_id"], "search": "dropped here|ValueError.*: bad batch"});
    let found = session.client.call("colab_run_output", end)["matches"].to_string();
    assert!(
        found.contains("bytes of stdout were dropped") && found.contains("bad batch"),
        "{found}"
    );

    // A log that comes no faster than it is copied loses nothing, as what is home is freed.
    let home = json!(session.world.state_dir().join("runs"));
    let paced = format!(
        "import os, sys, time
os.unlink({model}); home = os.path.join({home}, os.environ['COLAB_MCP_RUN_ID'], 'text')
for count in range(1, 41):
    print('y' * 99_999)
    while not os.path.exists(home) or os.path.getsize(home) < count * 100_000: time.sleep(0.01)"
    );
    let paced = start(&session, &paced, json!({}));
    let end = read(&session, &paced, json!({"limit": 1, "timeout": 100}));
    assert_has(&end, json!({"exit_code": 0, "truncated": false, "stored_bytes": 4_000_000}));
}

#[test]
fn journals_leave_the_runtime_once_they_are_home_and_a_lost_record_breaks_nothing() {
    let mut session = Session::start(World::colab());
    let folder = runs_folder(&session);
    let is_there =
        |id: &str| ["data", "events", "text"].map(|it| folder.join(id).join(it).exists());
    let long = session.spawn("print('x' * 999_999)");
    let short = text(&session.execute("print('short')")["run_id"]);
    eventually("both journals are gone", || {
        // A small one is deleted along with the next request, so that it costs no round trip.
        session.execute("pass");
        [is_there(&long), is_there(&short)] == [[false; 3]; 2]
    });
    assert_eq!(read(&session, &long, json!({"limit": 1}))["stored_bytes"], 1_000_000);
    assert_eq!(session.output(&short), "short\n");
    assert!([&long, &short].iter().all(|id| folder.join(id).join("state.json").exists()));

    let running = session.spawn(AT_GATE);
    session.wait_at_gate();
    for id in [&short, &running] {
        fs::remove_file(folder.join(id).join("state.json")).unwrap();
    }
    fs::write(folder.join(&long).join("state.json"), "{").unwrap();
    // A new connection reads the agent's status.
    session.restart();
    assert_eq!(session.value("6 * 7"), "42");
    assert_has(
        &session.finished(&running),
        json!({"status": "lost", "cause": "process_state_lost"}),
    );
    session.open_gate();
}
