//! Taking over the Python colab-mcp's runtimes, with all that runs on them.

use std::fs;

use colab_mcp_tests::process::{self, SIGKILL};
use colab_mcp_tests::{Client, Value, World, assert_has, eventually, json, printed, text};

use super::merged;
use super::predecessor::{self, FINGERPRINT, LEASE, Runtime, leave, rule, stale_session};

const TRAIN: &str = "echo before; while [ ! -e gate ]; do sleep 0.05; done; echo after; \
    echo warned >&2; echo weights > model; echo trace > crash";
/// Its child ignores TERM, and has left the process group.
const STUBBORN: &str = "setsid sh -c 'trap \"\" TERM; echo $$ > child; exec sleep 600' & wait";

fn shell(script: &str) -> Value {
    json!(["sh", "-c", script])
}

fn status(client: &Client, id: &str) -> Value {
    client.call("colab_process_status", json!({"process_id": id}))
}

#[test]
fn a_live_runtime_is_taken_over_with_its_kernel_and_its_processes() {
    let world = predecessor::world();
    let mut old = Runtime::start(&world, "train");
    let content = old.vm.content.clone();
    let rules = [rule(&world, 0, "model", json!([0])), rule(&world, 1, "crash", json!([1]))];
    let watching = json!({"auto_export": {"status": "watching", "rules": rules, "results": {}}});
    let training = merged(old.spawn("training", shell(TRAIN), 1000), watching);
    let stubborn = old.spawn("stubborn", shell(STUBBORN), 1000);
    let ended = old.spawn("ended", shell("echo 0123456789; echo kept > result; exit 3"), 4);
    let unlaunched = old.spawn("unlaunched", json!(["no-such-program"]), 1000);
    let orphaned = old.spawn("orphaned", shell("sleep 600"), 1000);
    old.spawn("partial", shell("echo partial"), 1000);
    old.spawn("unrecorded", shell("echo unrecorded"), 1000);
    for id in ["ended", "unlaunched"] {
        old.record(id, "exit.json");
    }
    process::signal(orphaned["pid"].as_u64().unwrap() as u32, SIGKILL);
    old.kernel.start(
        "import os, time\nloss = 0.25\nwhile not os.path.exists('gate'): time.sleep(0.05)\nloss /= 2",
    );
    let processes = json!({"train": {
        "training": training, "stubborn": stubborn, "ended": ended, "unlaunched": unlaunched,
        "orphaned": orphaned, "partial": {"process_id": "partial"},
        "erased": {"process_id": "erased", "pid": 1, "argv": ["true"], "status": "running"},
    }});
    let files = [
        leave(&world, "sessions.json", json!({"train": old.session})),
        leave(&world, "processes.json", processes),
    ];
    let before = files.each_ref().map(|file| fs::read(file).unwrap());
    world.standin().expire_proxy_tokens(404);

    // Two servers start at once, and neither is asked anything.
    let (client, other) = std::thread::scope(|scope| {
        let other = scope.spawn(|| world.client());
        (world.client(), other.join().unwrap())
    });
    eventually("the runtime is kept alive", || world.standin().vm().pings > 0);
    let sessions = other.call("colab_sessions", json!({}));
    assert_eq!(sessions.as_array().unwrap().len(), 1);
    let expected = json!({
        "name": "train", "active": true, "accelerator": "T4", "runtime_fingerprint": FINGERPRINT,
        "endpoint": old.vm.endpoint, "kernel_id": old.session["kernel_id"],
    });
    assert_has(&sessions[0], expected);
    assert_has(&other.call("colab_reconcile", json!({})), json!({"orphan_endpoints": []}));
    other.close();

    let wait = |id: &str, more: Value| {
        client.call("colab_process_output", merged(json!({"process_id": id, "timeout": 100}), more))
    };
    assert_has(&wait("training", json!({"until": "before"})), json!({"data": "before\n"}));
    let started = json!({"argv": shell(TRAIN), "pid": training["pid"], "cwd": "/content"});
    let running = json!({"status": "running", "environment_keys": ["SEED"], "output_limit": 1000});
    assert_has(&status(&client, "training"), merged(started, running));
    let cut = json!({"status": "exited", "data": "0123", "truncated": true, "total_bytes": 11});
    assert_has(&wait("ended", json!({})), merged(cut, json!({"exit_code": 3, "eof": true})));
    let ended_at = text(&old.record("ended", "exit.json")["ended_at"]);
    assert_eq!(text(&status(&client, "ended")["ended_at"])[..16], ended_at[..16]);
    wait("unlaunched", json!({}));
    let failed = status(&client, "unlaunched");
    assert_has(&failed, json!({"status": "exited", "exit_code": null}));
    assert!(text(&failed["error"]).contains("no-such-program"), "{failed}");
    for id in ["orphaned", "erased"] {
        assert_eq!(wait(id, json!({}))["diagnostic"]["code"], "process_state_lost", "{id}");
    }
    eventually("the runtime has told what the files lacked", || {
        let listed = client.call("colab_process_list", json!({"limit": 100}));
        listed.as_array().unwrap().len() == 8
    });
    for id in ["partial", "unrecorded"] {
        assert_eq!(wait(id, json!({}))["data"], format!("{id}\n"));
        assert_eq!(status(&client, id)["argv"], shell(&format!("echo {id}")));
    }
    let export = json!({"process_id": "ended", "remote_path": "result", "local_path": "result"});
    assert_eq!(client.call("colab_process_export", export)["exported"], true);
    assert_eq!(fs::read_to_string(world.work().join("result")).unwrap(), "kept\n");

    let child = || fs::read_to_string(content.join("child")).ok()?.trim().parse::<u32>().ok();
    let child = colab_mcp_tests::eventually_some("the child runs", child);
    let signalled =
        client.call("colab_process_signal", json!({"process_id": "stubborn", "timeout": 100}));
    assert_has(
        &signalled,
        json!({"previous_status": "running", "status": "exited", "exit_code": -15}),
    );
    assert!(!process::is_alive(child));

    // A cell queues behind the one that the kernel was given before, and sees its variables.
    let cell = json!({"code": "print(loss)", "lease_token": LEASE, "request_id": "loss"});
    let queued = client.call("colab_execute", merged(cell.clone(), json!({"timeout": 0.1})));
    assert_has(&queued, json!({"status": "queued"}));
    assert_eq!(queued["lease"]["status"], "accepted");
    client.kill();
    let client = world.client();
    fs::write(content.join("gate"), "").unwrap();
    eventually("the rule fires unasked", || world.work().join("model").exists());
    assert_eq!(fs::read_to_string(world.work().join("model")).unwrap(), "weights\n");
    let printed = printed(&client.call("colab_execute", merged(cell, json!({"timeout": 100}))));
    assert_eq!(printed, "0.125\n");

    assert_eq!(client.call("colab_stop", json!({}))["runtime_released"], true);
    assert!(world.standin().assignments().is_empty());
    client.close();
    let client = world.client();
    assert_eq!(client.call("colab_sessions", json!({})), json!([]));
    let exports = &status(&client, "training")["auto_export"];
    let results = ["export-0", "export-1"].map(|rule| &exports["results"][rule]["status"]);
    assert_eq!(
        (&exports["status"], results),
        (&json!("completed"), [&json!("exported"), &json!("skipped")])
    );
    for (stream, data) in [("stdout", "before\nafter\n"), ("stderr", "warned\n")] {
        let read = json!({"process_id": "training", "stream": stream});
        assert_has(&client.call("colab_process_output", read), json!({"data": data, "eof": true}));
    }
    assert_eq!(files.map(|file| fs::read(file).unwrap()), before);
}

/// A runtime, and the record of a process on it that has ended and owes `model`.
fn owing_an_export(world: &World) -> (Runtime, Value) {
    let mut old = Runtime::start(world, "a");
    let rules = [rule(world, 0, "model", json!([0]))];
    let watching = json!({"auto_export": {"status": "watching", "rules": rules}});
    let process = merged(old.spawn("p", shell("echo weights > model"), 1000), watching);
    old.record("p", "exit.json");
    (old, process)
}

#[test]
fn keepalive_does_not_end_before_it_has_imported() {
    let world = predecessor::world();
    let (old, process) = owing_an_export(&world);
    leave(&world, "sessions.json", json!({"a": old.session}));
    leave(&world, "processes.json", json!({"a": {"p": process}}));

    world.cli(&["keepalive"]).success();
    assert_eq!(fs::read_to_string(world.work().join("model")).unwrap(), "weights\n");
    world.cli(&["stop"]).success();
}

#[test]
fn a_server_for_other_providers_finishes_an_import_with_its_exports() {
    let world = predecessor::world();
    let (old, process) = owing_an_export(&world);
    leave(&world, "sessions.json", json!({"a": old.session}));
    world.write(world.state_dir().join("processes.json"), "{");
    let client = world.client();
    assert_eq!(client.fail("colab_sessions", json!({})).code, "store_unreadable");
    client.close();

    leave(&world, "processes.json", json!({"a": {"p": process}}));
    world.set("COLAB_MCP_PROVIDERS", "local");
    let _client = world.client();
    eventually("the rule fires", || world.work().join("model").exists());
    world.cli(&["stop"]).success();
}

#[test]
fn a_stop_holds_the_runtime_until_the_exports_that_it_owes_are_known() {
    let world = predecessor::world();
    let (old, process) = owing_an_export(&world);
    let culled = json!({"kernel_id": "00000000-0000-0000-0000-000000000000"});
    leave(&world, "sessions.json", json!({"a": merged(old.session.clone(), culled)}));
    world.write(world.state_dir().join("processes.json"), "{");

    let client = world.client();
    assert_eq!(client.fail("colab_execute", json!({"code": "1"})).code, "kernel_restarted");
    let held = client.fail("colab_stop", json!({}));
    assert_eq!(held.code, "export_failed_runtime_held");
    assert!(held.message.contains("processes.json"), "{held:?}");
    client.close();

    leave(&world, "processes.json", json!({"a": {"p": process}}));
    world.cli(&["stop"]).success();
    assert_eq!(fs::read_to_string(world.work().join("model")).unwrap(), "weights\n");
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn a_machine_that_is_not_the_one_on_record_is_never_used_but_is_released() {
    let world = predecessor::world();
    let old = Runtime::start(&world, "a");
    let other = json!({"runtime_fingerprint": "f".repeat(32)});
    leave(&world, "sessions.json", json!({"a": merged(old.session.clone(), other)}));
    let rules = [rule(&world, 0, "model", Value::Null)];
    let process = json!({"argv": ["train"], "auto_export": {"status": "watching", "rules": rules}});
    leave(&world, "processes.json", json!({"a": {"p": process}}));

    let client = world.client();
    assert_eq!(client.fail("colab_execute", json!({"code": "1"})).code, "runtime_replaced");
    eventually("its export is given up", || {
        status(&client, "p")["auto_export"]["status"] == "held"
    });
    let lost = status(&client, "p");
    assert_eq!(lost["diagnostic"]["code"], "runtime_replaced");
    assert_has(
        &lost["auto_export"]["finished_process"],
        json!({"process_id": "p", "status": "lost"}),
    );
    client.call("colab_stop", json!({}));
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn only_the_account_that_it_used_can_prove_a_runtime_gone() {
    let world = predecessor::world();
    let bare =
        json!({"name": "bare", "token": "unused", "url": "http://127.0.0.1:1", "endpoint": "m"});
    leave(&world, "sessions.json", json!({"old": stale_session("old"), "bare": bare}));
    let exported = json!({"status": "exported", "total_bytes": 7});
    let mut hidden = rule(&world, 1, "key", Value::Null);
    hidden["local_path"] = json!(world.home().join(".ssh/key"));
    let done = json!({
        "status": "exited", "exit_code": 0, "ended_at": "2026-01-02T03:04:05+00:00",
        "auto_export": {
            "status": "degraded", "rules": [rule(&world, 0, "model", json!([0])), hidden],
            "results": {"export-0": exported},
        },
    });
    leave(&world, "processes.json", json!({"old": {"done": done}}));

    world.sign_in("second@example.test");
    let stranger = world.client();
    let report = stranger.call("colab_reconcile", json!({"forget_stale": true}));
    assert_has(&report, json!({"stale_sessions": [], "forgotten_sessions": []}));
    assert!(text(&report["errors"][0]["error"]).starts_with("account_mismatch"), "{report}");
    // With no fingerprint, nothing can tell its machine from another.
    let cell = json!({"session": "bare", "code": "1"});
    assert_eq!(stranger.fail("colab_execute", cell).code, "runtime_replaced");
    stranger.close();

    let client = world.unset("COLAB_MCP_CREDENTIALS").client();
    let report = client.call("colab_reconcile", json!({"forget_stale": true}));
    assert_eq!(report["forgotten_sessions"], json!(["bare", "old"]));
    let done = status(&client, "done");
    assert_has(&done, json!({"status": "exited", "exit_code": 0}));
    let results = &done["auto_export"]["results"];
    assert_has(&results["export-0"], exported);
    assert_eq!(results["export-1"]["error"]["code"], "local_path_not_allowed");
    assert_eq!(world.cli(&["call", "sessions"]).success().json(), json!([]));
}

#[test]
fn a_pause_is_resumed_once_and_a_name_in_use_is_not_taken() {
    let world = predecessor::world();
    let notebook = world.work().join("study.ipynb");
    let pause =
        json!({"session": "a", "notebook_path": notebook, "accelerator": "L4", "variant": "GPU"});
    leave(&world, "suspended.json", json!({"a": pause}));
    let client = world.client();
    assert_has(&client.call("colab_paused_notebooks", json!({}))[0], pause);
    let resumed = client.call("colab_resume_notebook", json!({"session": "a", "timeout": 100}));
    assert_has(&resumed["session"], json!({"name": "a", "accelerator": "L4", "status": "ready"}));

    let same_runtime =
        json!({"endpoint": resumed["session"]["endpoint"], "runtime_fingerprint": null});
    let sessions = json!({"a": stale_session("a"), "b": merged(stale_session("b"), same_runtime)});
    leave(&world, "sessions.json", sessions);
    let client = world.client();
    assert_eq!(client.call("colab_paused_notebooks", json!({})), json!([]));
    let sessions = client.call("colab_sessions", json!({}));
    let seen = sessions.as_array().unwrap().iter().map(|it| json!([it["name"], it["active"]]));
    assert_eq!(seen.collect::<Value>(), json!([["a", true], ["a-python", false]]));
}
