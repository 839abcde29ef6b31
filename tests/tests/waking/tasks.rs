//! MCP tasks.

use super::*;

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const INVALID_PARAMS: i64 = -32602;

/// A client that declares the extension on each request.
struct Declaring(Client);

impl Declaring {
    fn new(world: &World) -> Self {
        let client = Client::spawn(world, world.colab_mcp(&["serve"]), Era::Discover);
        assert_eq!(client.open()["capabilities"]["extensions"], json!({EXTENSION: {}}));
        Self(client)
    }

    #[track_caller]
    fn request(&self, method: &str, mut params: Value) -> Reply {
        let capabilities = json!({"extensions": {EXTENSION: {}}});
        params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": capabilities});
        self.0.request(method, params)
    }

    /// Calls a tool that must answer with its own reply.
    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).json()
    }

    /// Calls a tool that must answer with a task.
    #[track_caller]
    fn task(&self, tool: &str, arguments: Value) -> Value {
        let reply = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let task = reply.result().clone();
        assert_has(&task, json!({"resultType": "task", "status": "working", "ttlMs": null}));
        assert!((1000..=10_000).contains(&task["pollIntervalMs"].as_u64().unwrap()), "{task}");
        assert_says(&text(&task["statusMessage"]), &[&run_of(&task)]);
        task
    }

    #[track_caller]
    fn poll(&self, task: &Value) -> Value {
        let polled = self.request("tasks/get", json!({"taskId": task["taskId"]})).result().clone();
        assert_has(&polled, json!({"resultType": "complete", "createdAt": task["createdAt"]}));
        polled
    }

    /// Polls until the task has completed, and returns the tool's result in it.
    #[track_caller]
    fn result(&self, task: &Value) -> Value {
        let polled = eventually_some("the task completes", || {
            Some(self.poll(task)).filter(|polled| polled["status"] != "working")
        });
        assert_eq!(polled["status"], "completed", "{polled}");
        Reply { message: polled }.json()
    }

    #[track_caller]
    fn cancel(&self, task: &Value) {
        let reply = self.request("tasks/cancel", json!({"taskId": task["taskId"]}));
        assert_eq!(reply.result()["resultType"], "complete");
    }
}

fn run_of(task: &Value) -> String {
    text(&task["taskId"]).split_once('.').unwrap().0.to_owned()
}

#[test]
fn a_task_outlives_a_reload_a_crash_and_its_server_and_completes_on_an_alert_and_at_the_end() {
    let world = World::colab();
    // So that only a server that gets nothing but polls can be following the run.
    world.set("COLAB_MCP_DETACH", "off");
    let Session { client: plain, started, .. } = Session::start(world.clone());
    let code = program(
        &world,
        "train(0.04); gate('nan'); print('step 31 loss nan', flush=True); gate('end')",
    );
    let command =
        json!({"argv": [started["python"], "-c", code], "timeout": 0.1, "request_id": "once"});
    let mut client = Declaring::new(&world);
    let first = client.task("colab_run_command", command.clone());
    let run = run_of(&first);
    let status = |more: Value| {
        let mut arguments = json!({"run_id": run, "timeout": 0.1});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    };
    assert_eq!(client.task("colab_run_status", status(json!({})))["taskId"], first["taskId"]);

    // Neither another client nor a call that waits for something else gets a task.
    assert_eq!(plain.call("colab_run_command", command)["run_id"], run);
    plain.close();
    assert_eq!(client.0.call("colab_run_status", status(json!({})))["run_id"], run);
    assert!(client.0.request("tasks/get", json!({"taskId": first["taskId"]})).is_error());
    for (more, matched) in [
        (json!({"until": "step 30", "timeout": 100}), json!(true)),
        (json!({"until": "never"}), json!(false)),
        (json!({"timeout": 0, "run_id": first["taskId"]}), Value::Null),
    ] {
        let reply = client.call("colab_run_status", status(more));
        assert_eq!((&reply["status"], &reply["matched"]), (&json!("running"), &matched));
    }
    client.call("colab_run_status", json!({"run_ids": [run], "timeout": 0.1}));
    client.call("colab_process_output", json!({"process_id": run, "timeout": 0.1}));
    for unknown in [run.clone(), format!("{run}.1"), format!("{run}.x"), "0123.0".into()] {
        for method in ["tasks/get", "tasks/cancel", "tasks/update"] {
            let reply = client.request(method, json!({"taskId": unknown, "inputResponses": {}}));
            assert_eq!(reply.rpc_error()["code"], INVALID_PARAMS, "{method} {unknown}");
        }
    }
    let update = json!({"taskId": first["taskId"], "inputResponses": {}});
    assert_eq!(client.request("tasks/update", update).result()["resultType"], "complete");

    client.0.call("colab_connector", json!({"action": "reload", "timeout": 100}));
    assert_eq!(client.poll(&first)["status"], "working");
    let killed = client.0.kill_worker();
    eventually("a new worker serves", || client.0.worker_pid() != killed);
    assert_eq!(client.poll(&first)["status"], "working");
    client.0.kill();
    client = Declaring::new(&world);
    assert_eq!(client.poll(&first)["status"], "working");

    open(&world, "nan");
    let alerted = client.result(&first);
    assert_eq!(
        (&alerted["status"], &alerted["alerts"][0]["kind"]),
        (&json!("running"), &json!("nan"))
    );
    assert_says(&text(&alerted["next"]), &["colab_run_status", &run]);
    // The alert has been delivered, so the next task is a new one, and the first stays as it is.
    let second = client.task("colab_run_status", status(json!({})));
    assert_ne!(second["taskId"], first["taskId"]);
    client.cancel(&first);
    assert_eq!(client.poll(&first)["status"], "completed");
    assert_has(&client.poll(&second), json!({"status": "working"}));
    assert_says(
        &text(&client.poll(&second)["statusMessage"]),
        &["is running", "step 31", "loss NaN"],
    );

    open(&world, "end");
    assert_has(&client.result(&second), json!({"run_id": run, "status": "succeeded"}));
}

#[test]
fn cells_notebooks_loops_and_transfers_become_tasks_and_a_started_process_does_not() {
    let session = Session::start(World::colab());
    let (world, client) = (&session.world, Declaring::new(&session.world));
    let gated = program(world, "gate('all')");
    let cell = json!({"cell_type": "code", "id": "a", "metadata": {}, "source": gated, "outputs": [], "execution_count": null});
    let notebook = json!({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]});
    world.write("n.ipynb", notebook.to_string());
    world.write("project/a", "a");

    let process =
        client.call("colab_process_start", json!({"argv": session.python(&gated), "timeout": 0.1}));
    assert!(process["process_id"].is_string(), "{process}");
    let mut tasks = Vec::new();
    for (kind, tool, mut arguments) in [
        ("cell", "colab_execute", json!({"code": gated})),
        ("chunked", "colab_run_chunked", json!({"loop_code": gated, "n_iterations": 1})),
        ("notebook", "colab_notebook_run", json!({"path": "n.ipynb"})),
    ] {
        arguments["timeout"] = json!(0.1);
        tasks.push((kind, client.task(tool, arguments)));
    }
    let held = world.standin().inject_on_message("sync_write", Fault::HoldBefore);
    let push = json!({"direction": "push", "local_folder": "project", "timeout": 0.1});
    tasks.push(("transfer", client.task("colab_workspace_sync", push)));
    held.wait_until_hit();
    held.release();
    open(world, "all");
    for (kind, task) in &tasks {
        assert_has(&client.result(task), json!({"kind": kind, "status": "succeeded"}));
    }
    let quick = client.call("colab_execute", json!({"code": "print(1)", "timeout": 100}));
    assert_eq!(printed(&quick), "1\n");
}

#[test]
fn a_jobs_start_is_a_task_with_its_warnings_that_only_a_cancel_stops() {
    let world = World::colab();
    world.write("project/id_rsa", "fake");
    world.write("project/train.py", "");
    let more = json!({"source": "project", "checkpoints": [], "checkpoint_seconds": 5, "request_id": "once"});
    let mut arguments = job(&world, "print('begun', flush=True); gate('never')", more);
    let client = Declaring::new(&world);
    let task = client.task("colab_job_start", arguments.clone());
    assert_says(&text(&task["statusMessage"]), &["checkpoint_seconds copies nothing", "id_rsa"]);
    client.0.close();

    let (client, run) = (Declaring::new(&world), run_of(&task));
    arguments["timeout"] = json!(0);
    let glance = client.call("colab_job_start", arguments);
    assert_eq!(glance["or_in_background_shell"], format!("colab-mcp wait {run}"));
    let begun = json!({"run_id": run, "until": "begun", "timeout": 100});
    assert_has(
        &client.call("colab_run_status", begun),
        json!({"status": "running", "matched": true}),
    );
    client.cancel(&task);
    let result = client.result(&task);
    assert_eq!(result["status"], "cancelled");
    assert_says(&result["warnings"].to_string(), &["checkpoint_seconds copies nothing", "id_rsa"]);
    assert_eq!(world.standin().assignments().len(), 0);
}
