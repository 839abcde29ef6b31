//! What happens to real work, on real kernels, when the real worker is replaced.

use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::copy::CheckoutCopy;
use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::process::{self, SIGKILL};
use colab_mcp_tests::{
    Call, Client, Era, Reply, Value, World, binaries, eventually, eventually_some, json, python,
};

/// A cell that counts its own runs, and goes on until the test lets it end.
struct LongCell {
    gate: PathBuf,
}

impl LongCell {
    fn new(world: &World) -> Self {
        Self { gate: world.root().join("gate") }
    }

    /// Returns once the cell is running. It is the same run each time.
    fn start<'a>(&self, client: &'a Client) -> Call<'a> {
        let code = format!(
            "import os, time\n\
             runs = globals().get('runs', 0) + 1\n\
             print('before', flush=True)\n\
             while not os.path.exists({}): time.sleep(0.05)\n\
             print('after')",
            json!(self.gate)
        );
        let arguments = json!({"code": code, "request_id": "long", "timeout": 3600});
        let call = client.start("colab_execute", arguments);
        eventually("the cell runs", || {
            assert!(!call.is_answered(), "{:?}", call.wait());
            call.progress().iter().any(|progress| progress["message"] == "before")
        });
        call
    }

    fn finish(&self) {
        fs::write(&self.gate, "").unwrap();
    }
}

fn start_session(client: &Client) {
    assert!(
        client.call("colab_start", json!({"session": "a", "timeout": 110}))["endpoint"].is_string()
    );
}

fn printed(result: &Value) -> String {
    assert_eq!(result["status"], "succeeded", "{result}");
    result["outputs"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|output| output["text"].as_str())
        .collect()
}

fn execute(client: &Client, code: &str) -> String {
    printed(&client.call("colab_execute", json!({"code": code, "timeout": 110})))
}

fn connector(client: &Client, action: &str) -> Value {
    client.call("colab_connector", json!({"action": action}))
}

/// Joins the reload, as an agent would, for as long as its build takes.
fn reload_patiently(client: &Client) -> Reply {
    loop {
        let reply = client.reply("colab_connector", json!({"action": "reload"}));
        if reply.is_error() || reply.json()["status"] != "running" {
            return reply;
        }
    }
}

#[test]
fn work_outlives_a_reload_a_rollback_and_a_crash() {
    let fake = FakeCheckout::unbuilt();
    fake.world.set("COLAB_MCP_PROVIDERS", "local").set("COLAB_MCP_PYTHON", python("current"));
    let edit = |build: u32| {
        let worker = binaries().worker.display();
        fake.write("worker/worker.py", &format!("#!/bin/sh\n# {build}\nexec '{worker}' \"$@\"\n"));
    };
    edit(1);
    fake.build();
    let client = fake.client_of(&["serve"], Era::Discover);
    start_session(&client);
    execute(&client, "kept = 42");
    let process = client.call("colab_process_start", json!({"argv": ["sleep", "3600"]}));
    let cell = LongCell::new(&fake.world);
    let on_first = cell.start(&client);

    edit(2);
    assert_eq!(connector(&client, "reload")["built"], true);
    let on_second = cell.start(&client);
    connector(&client, "rollback");
    let on_third = cell.start(&client);
    client.kill_worker();

    // The error's hint, followed: the run is listed, and a repeat joins it.
    let hint = on_third.wait().error().hint;
    assert!(hint.contains("colab_run_status") && hint.contains("request_id"), "{hint}");
    let runs = client.call("colab_run_status", json!({}))["runs"].clone();
    let run = runs
        .as_array()
        .unwrap()
        .iter()
        .find(|run| run["kind"] == "cell" && run["status"] == "running");
    let run_id = &run.unwrap_or_else(|| panic!("{runs}"))["run_id"];
    let on_fourth = cell.start(&client);

    cell.finish();
    for call in [on_first, on_second, on_fourth] {
        let result = call.wait().json();
        assert_eq!((&result["run_id"], printed(&result).as_str()), (run_id, "before\nafter\n"));
    }
    assert_eq!(execute(&client, "print(kept, runs)"), "42 1\n");
    let status = client.call("colab_process_status", json!({"process_id": process["process_id"]}));
    assert_eq!((&status["status"], &status["pid"]), (&json!("running"), &process["pid"]));
    eventually("the old workers are gone", || {
        connector(&client, "status")["draining_worker_pids"] == json!([])
    });
}

#[test]
fn work_outlives_the_drain_timeout_and_is_found_by_its_handle() {
    let world = World::colab();
    let client = world.client();
    start_session(&client);
    let (cell, old) = (LongCell::new(&world), client.worker_pid());
    let call = cell.start(&client);
    client.call("colab_connector", json!({"action": "reload", "drain_timeout_seconds": 1}));
    let handle = call.wait().json();
    assert_eq!(handle["status"], "running");
    eventually("the old worker is gone", || !process::is_alive(old));

    cell.finish();
    let result =
        client.call("colab_run_status", json!({"run_id": handle["run_id"], "timeout": 110}));
    assert_eq!(printed(&result), "before\nafter\n");
}

#[test]
fn a_local_tool_that_runs_out_of_time_does_not_blame_the_provider() {
    let world = World::local();
    let client = world.client();
    client.call("colab_create_notebook", json!({"path": "a.ipynb", "code_cells": ["1"]}));
    let notebook = std::fs::File::open(world.work().join("a.ipynb")).unwrap();
    notebook.lock().unwrap();
    let edit = json!({"path": "a.ipynb", "edits": [{"op": "delete", "cell": 0}]});
    let call = client.start("colab_notebook_edit", edit);
    // A reload ends the wait as the time limit would, only sooner.
    client.call("colab_connector", json!({"action": "reload", "drain_timeout_seconds": 1}));
    let error = call.wait().error();
    assert_eq!(error.code, "call_timed_out", "{error:?}");
}

#[test]
fn a_cancellation_during_a_drain_still_interrupts_the_cell() {
    let world = World::colab();
    world.set("COLAB_MCP_WAIT_SECONDS", "3600");
    let client = world.client();
    start_session(&client);
    let old = client.worker_pid();
    let call = LongCell::new(&world).start(&client);
    connector(&client, "reload");
    call.cancel();
    assert_eq!(execute(&client, "print(runs)"), "1\n");
    eventually("the old worker is gone", || !process::is_alive(old));
    assert!(!call.is_answered());
}

#[test]
fn the_keep_alive_passes_to_each_new_worker() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2").set("COLAB_MCP_DETACH", "off");
    let client = Client::spawn(&world, world.colab_mcp(&["serve", "--debug"]), Era::Initialize);
    client.open();
    start_session(&client);
    let call = LongCell::new(&world).start(&client);
    let is_taken_and_done = |times| {
        eventually("the duty is taken", || {
            client.log().matches("took the background task").count() >= times
        });
        let pings = world.standin().vm().pings;
        eventually("the runtime is pinged", || world.standin().vm().pings > pings + 1);
    };
    is_taken_and_done(1);
    connector(&client, "reload");
    is_taken_and_done(2);
    assert!(!call.is_answered(), "the old worker must still be draining");
    client.kill_worker();
    is_taken_and_done(3);
}

#[test]
fn work_outlives_the_supervisor_however_it_ends() {
    let world = World::local();
    let cell = LongCell::new(&world);
    start_session(&world.client());
    for signal in [None, Some(process::SIGTERM), Some(SIGKILL)] {
        let client = world.client();
        let worker = client.worker_pid();
        cell.start(&client);
        match signal {
            Some(signal) => process::signal(client.pid(), signal),
            None => client.close(),
        }
        client.wait_for_exit();
        eventually("the worker is gone", || !process::is_alive(worker));
        let keepalive = eventually_some("a detached keepalive runs", || {
            world.processes().into_iter().find(|process| process.command.ends_with(" keepalive"))
        });
        process::signal(keepalive.pid, SIGKILL);
    }
    cell.finish();
    assert_eq!(execute(&world.client(), "print(runs)"), "1\n");
}

#[test]
fn the_real_worker_answers_every_odd_request_that_the_relay_lets_through() {
    let world = World::signed_out();
    let client = world.client();
    let methods =
        ["tools/call", "tools/list", "initialize", "resources/read", "notifications/progress", "x"];
    let params = [
        Value::Null,
        json!({}),
        json!({"name": 7, "cursor": 7, "uri": [], "capabilities": 7}),
        json!({"name": "colab_health", "arguments": []}),
        json!({"name": "colab_health", "_meta": null}),
        json!({"name": "colab_health", "_meta": {"progressToken": {}}}),
        json!({"_meta": {"io.modelcontextprotocol/protocolVersion": 7}}),
        json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}),
    ];
    for method in methods {
        params.iter().for_each(|params| drop(client.request(method, params.clone())));
    }
    assert_eq!(connector(&client, "reload")["generation"], 2);
    assert_eq!(client.call("colab_health", json!({}))["ready"], false);
}

#[test]
fn connection_outlives_a_repair_that_adds_a_tool_and_changes_the_agent_during_a_cell() {
    let copy = CheckoutCopy::take();
    let world = World::local();
    world.allow_cargo().set("COLAB_MCP_HOT_RELOAD_ROOT", &copy.root);
    let client = world.client();
    let has_new_tool = || client.tools().iter().any(|tool| tool["name"] == "colab_greet");
    start_session(&client);
    execute(&client, "kept = 42");
    let cell = LongCell::new(&world);
    let call = cell.start(&client);
    assert!(!has_new_tool());

    let tool = include_str!("../fake/greet.rs");
    let path = copy.root.join("worker/src/tools/greet.rs");
    fs::write(&path, tool.replace("self.name", "self.nmae")).unwrap();
    copy.edit("worker/src/tools/mod.rs", "mod call;", "mod call;\nmod greet;");
    let health = "entry::<sessions::health::Health>(),";
    copy.edit("worker/src/tools/mod.rs", health, &format!("{health} entry::<greet::Greet>(),"));
    copy.edit(
        "worker/agent/colab_mcp_agent/server/machine.py",
        "\"os\": {",
        "\"os\": {\"repaired\": True,",
    );

    let refusal = reload_patiently(&client).error();
    let error = &refusal.details["compiler_errors"][0];
    let line = tool.lines().position(|line| line.contains("self.name")).unwrap() + 1;
    assert_eq!(
        (&error["file"], &error["line"]),
        (&json!("worker/src/tools/greet.rs"), &json!(line)),
        "{refusal:?}"
    );
    assert_eq!(client.call("colab_inspect", json!({}))["os"]["repaired"], Value::Null);

    fs::write(&path, tool).unwrap();
    assert_eq!(reload_patiently(&client).json()["reloaded"], true);
    client.wait_for_notification("notifications/tools/list_changed");
    assert!(has_new_tool());
    assert_eq!(client.call("colab_greet", json!({"name": "world"}))["greeting"], "Hello, world");
    assert_eq!(client.call("colab_inspect", json!({}))["os"]["repaired"], true);

    // The new agent queues a cell with the keeper that the old one started.
    let queued = client.call("colab_execute", json!({"code": "print(kept, runs)", "timeout": 0.1}));
    assert!(!call.is_answered());
    cell.finish();
    assert_eq!(printed(&call.wait().json()), "before\nafter\n");
    let result =
        client.call("colab_run_status", json!({"run_id": queued["run_id"], "timeout": 110}));
    assert_eq!(printed(&result), "42 1\n");

    connector(&client, "rollback");
    assert!(!has_new_tool());
    assert_eq!(client.call("colab_inspect", json!({}))["os"]["repaired"], Value::Null);
    assert_eq!(execute(&client, "print(kept)"), "42\n");
}
