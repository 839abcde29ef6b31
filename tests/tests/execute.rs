//! Cells, on Colab's versions of Jupyter and on the current and oldest ones.

use colab_mcp_tests::*;

fn the_main_job(world: World) {
    let session = Session::start(world);
    let first = session.execute("x = 20\nprint('set')");
    assert_has(&first, json!({"status": "succeeded"}));
    assert_eq!(
        first["outputs"],
        json!([{"output_type": "stream", "name": "stdout", "text": "set\n"}])
    );
    assert_eq!(session.value("x + 22"), "42");

    let failed = session.execute("print('before')\ndef inner():\n    1 / 0\ninner()");
    assert_has(&failed, json!({"status": "failed"}));
    assert_eq!(failed["outputs"][0]["text"], "before\n");
    let error = &failed["outputs"][1];
    assert_has(error, json!({"output_type": "error", "ename": "ZeroDivisionError"}));
    let traceback = error["traceback"].to_string();
    assert!(traceback.contains("1 / 0") && traceback.contains("inner"), "{traceback}");
    assert!(!traceback.contains("\\u001b"), "{traceback}");

    // A kernel starts in the root and keeps its folder. Nothing of ours is in its namespace.
    let root = format!("'{}'", text(&session.started["root"]));
    assert_eq!(session.value("import os; os.getcwd()"), root);
    session.execute("os.chdir('/')");
    assert_eq!(session.value("os.getcwd()"), "'/'");
    let names = "sorted(n for n in dir() if n[0] != '_' and n not in get_ipython().user_ns_hidden)";
    assert_eq!(session.value(names), "['inner', 'os', 'x']");

    let words = ["$(touch made)", "a; b", "*", "`id`", "'", "é\n"];
    let argv: Vec<&str> = ["printf", "%s|"].into_iter().chain(words).collect();
    let echoed = session.client.call("colab_run_command", json!({"argv": argv}));
    assert_has(
        &echoed,
        json!({"status": "exited", "exit_code": 0, "stdout": words.join("|") + "|"}),
    );
    assert!(!session.path("made").exists());

    let stopped = session.client.call("colab_stop", json!({}));
    assert_has(&stopped, json!({"stopped": "s", "runtime_was_active": true}));
    assert_eq!(session.client.call("colab_sessions", json!({})), json!([]));
    assert_eq!(session.output(&text(&first["run_id"])), "set\n");
}

#[test]
fn the_main_job_on_colab() {
    let world = World::colab();
    the_main_job(world.clone());
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn the_main_job_on_current_jupyter() {
    the_main_job(World::local());
}

#[test]
fn the_main_job_on_the_oldest_python() {
    let Some(python) = optional_python("oldest") else { return };
    let world = World::local();
    world.set("COLAB_MCP_PYTHON", python);
    the_main_job(world);
}

#[test]
fn the_main_job_through_a_proxy_that_drops_our_message_type() {
    let world = World::colab();
    world.standin().drop_custom_messages(true);
    the_main_job(world.clone());
    assert!(world.standin().vms()[0].messages["comm_msg"] > 5);
}

#[test]
fn the_main_job_through_a_proxy_that_hangs_up_on_our_message_type() {
    let world = World::colab();
    world.standin().hang_up_on_custom_messages(true);
    the_main_job(world.clone());
    let messages = &world.standin().vms()[0].messages;
    let ours = messages.iter().filter(|(kind, _)| kind.starts_with("colab_mcp_"));
    // Each hang-up is followed by a connection that opens a comm.
    assert_eq!(ours.map(|(_, count)| count).sum::<usize>(), messages["comm_open"], "{messages:?}");
}

#[test]
fn a_busy_kernel_queues_cells_and_holds_up_nothing_else() {
    let session = Session::start(World::colab());
    let client = &session.client;
    let code = format!("order = ['first']\nprint('waiting', flush=True){AT_GATE}print('done')");
    let first = session.begin(&code);
    let seen =
        client.call("colab_run_status", json!({"run_id": first, "until": "^wait", "timeout": 100}));
    assert_has(&seen, json!({"status": "running", "matched": true, "matched_line": "waiting"}));

    let second =
        client.call("colab_execute", json!({"code": "order + ['second']", "timeout": 0.1}));
    assert_has(&second, json!({"status": "queued", "active_run_id": first, "outputs": []}));
    assert!(text(&second["next"]).starts_with("colab_run_status run_id="));
    assert_eq!(
        client.call("colab_run_command", json!({"argv": ["echo", "free"]}))["stdout"],
        "free\n"
    );
    assert!(client.call("colab_inspect", json!({}))["memory"]["total_bytes"].as_u64() > Some(0));
    let other =
        client.call("colab_execute", json!({"code": "'order' in dir()", "kernel": "../scratch"}));
    assert_eq!(other["outputs"][0]["data"]["text/plain"], "False");

    session.open_gate();
    let second = session.finished(&text(&second["run_id"]));
    assert_eq!(second["outputs"][0]["data"]["text/plain"], "['first', 'second']");
    let new =
        client.call("colab_run_status", json!({"run_id": first, "offset": seen["next_offset"]}));
    assert_eq!((printed(&new).as_str(), &new["status"]), ("done\n", &json!("succeeded")));
    // A socket on a kept kernel would make the server buffer its output.
    let sockets = session.world.standin().requests_to(Route::Socket);
    assert!(sockets.iter().all(|it| !it.path.contains(&text(&session.started["kernel_id"]))));
}

#[test]
fn an_early_cancellation_interrupts_the_cell_and_only_that_cell() {
    let session = Session::start(World::colab());
    let client = &session.client;
    let running =
        client.start("colab_execute", json!({"code": format!("kept = 1{AT_GATE}"), "label": "a"}));
    session.wait_at_gate();
    let queued = client.start("colab_execute", json!({"code": "kept = 2", "label": "b"}));
    assert_eq!(queued.wait_for_progress()["message"], "queued");
    let status = |label: &str| {
        let runs = client.call("colab_run_status", json!({}))["runs"].clone();
        runs.as_array().unwrap().iter().find(|run| run["label"] == label).unwrap().clone()
    };
    queued.cancel();
    eventually("the queued cell is cancelled", || status("b")["status"] == "cancelled");
    assert_eq!(status("a")["status"], "running");

    running.cancel();
    eventually("the running cell is cancelled", || status("a")["status"] == "cancelled");
    assert_eq!(status("a")["exception"]["ename"], "KeyboardInterrupt");
    assert_eq!(session.value("kept"), "1");
}

#[test]
fn a_late_cancellation_or_a_leaving_client_ends_only_the_wait() {
    let world = World::local();
    world.set("COLAB_MCP_WAIT_SECONDS", "0.5");
    let mut session = Session::start(world);
    let arguments = |id| json!({"code": AT_GATE, "timeout": 600, "request_id": id});
    let call = session.client.start("colab_execute", arguments("late"));
    session.wait_at_gate();
    // The first progress comes after a second, and so after the wait that is set.
    call.wait_for_progress();
    call.cancel();
    let again =
        session.client.call("colab_execute", json!({"code": AT_GATE, "request_id": "late"}));
    assert_eq!(again["status"], "running");
    session.open_gate();
    assert_eq!(session.client.call("colab_execute", arguments("late"))["status"], "succeeded");

    session.close_gate();
    session.world.unset("COLAB_MCP_WAIT_SECONDS");
    session.restart();
    session.client.start("colab_execute", arguments("left"));
    session.wait_at_gate();
    session.client.close();
    session.client = session.world.client();
    session.open_gate();
    assert_eq!(session.client.call("colab_execute", arguments("left"))["status"], "succeeded");
}

#[test]
fn a_dead_kernel_fails_its_queue_and_is_never_swapped_silently() {
    let session = Session::start(World::colab());
    let dying =
        session.begin(&format!("lost = 1; print('last words', flush=True){AT_GATE}os._exit(1)"));
    let queued = session.begin("open('ran', 'w')");
    // Other threads send what a cell prints, even after a flush, and they die with the kernel.
    eventually("the words have left the kernel", || session.output(&dying) == "last words\n");
    session.open_gate();
    let dying = session.finished(&dying);
    assert_has(&dying, json!({"status": "failed", "cause": "kernel_died"}));
    assert_eq!(printed(&dying), "last words\n");
    assert_has(&session.finished(&queued), json!({"status": "cancelled", "cause": "kernel_died"}));
    assert_eq!(session.value("'lost' in dir()"), "False");

    // A death that no run has reported is reported by the next call, which runs nothing.
    let pid = session.value("import os; os.getpid()").parse().unwrap();
    process::signal(pid, libc::SIGKILL);
    let kernels = || session.client.call("colab_kernel", json!({"action": "list"}));
    eventually("the kernel is dead", || kernels()["kernels"][0]["status"] == "dead");
    let error = session.client.fail("colab_execute", json!({"code": "open('ran', 'w')"}));
    assert_eq!(error.code, "kernel_restarted");
    assert_eq!(session.value("'os' in dir()"), "False");
    assert!(!session.path("ran").exists());
}

#[test]
fn a_cell_that_is_sent_again_is_still_told_that_its_kernel_died() {
    let session = Session::start(World::colab());
    let pid = session.value("import os; os.getpid()").parse().unwrap();
    process::signal(pid, libc::SIGKILL);
    let kernels = || session.client.call("colab_kernel", json!({"action": "list"}));
    eventually("the kernel is dead", || kernels()["kernels"][0]["status"] == "dead");
    let lost = session.world.standin().inject_on_message("blank-kernel", Fault::LoseAnswer);
    let error = session.client.fail("colab_execute", json!({"code": "open('blank-kernel', 'w')"}));
    assert_eq!((error.code.as_str(), lost.hits()), ("kernel_restarted", 1));
    assert_eq!(session.value("'os' in dir()"), "False");
    assert!(!session.path("blank-kernel").exists());
}

#[test]
fn no_request_to_the_front_end_can_hang_a_cell() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "HF_TOKEN").set("HF_TOKEN", "hf_abcdef123456");
    let session = Session::start(world);
    let failure = |code: &str| {
        let reply = session.execute(code);
        assert_eq!(reply["status"], "failed", "{reply}");
        (text(&reply["exception"]["evalue"]), reply)
    };
    assert!(failure("input('name? ')").0.contains("input requests"));
    session.execute("from google.colab import drive, output, userdata");
    assert!(failure("output.eval_js('1')").0.contains("needs a browser"));
    let missing = failure("userdata.get('HF_TOKEN')").1;
    assert_eq!(missing["exception"]["ename"], "SecretNotFoundError");
    assert!(missing["outputs"].to_string().contains("name it in `secrets`"), "{missing}");
    let given = json!({"code": "len(userdata.get('HF_TOKEN'))", "secrets": ["HF_TOKEN"]});
    assert_eq!(
        session.client.call("colab_execute", given)["outputs"][0]["data"]["text/plain"],
        "15"
    );

    let mount = "drive.mount('drive')";
    let (message, reply) = failure(mount);
    let link = text(&reply["consent_url"]);
    assert!(message.contains("run the cell again") && message.contains(&link), "{message}");
    assert_eq!(http::get(&link).status, 200);
    assert_eq!(session.execute(mount)["status"], "succeeded");
    assert_eq!(session.world.standin().vm().propagated, ["dfs_ephemeral"]);
}

fn no_cell_can_hang_its_kernel(world: World) {
    let session = Session::start(world);
    let cancel = |run: &str, force: bool| {
        session
            .client
            .call("colab_run_cancel", json!({"run_id": run, "force": force, "timeout": 100}))
    };
    let closed = session
        .execute("import os, sys, time\nkept = 1\nwith open('log', 'w') as sys.stdout: pass");
    assert_has(&closed, json!({"status": "failed", "cause": "no_reply"}));
    assert_eq!(printed(&session.execute("print(kept)")), "1\n");
    let forked = session.execute("if os.fork() == 0: sys.exit(0)\ntime.sleep(3); print('parent')");
    assert!(forked["status"] == "succeeded" && printed(&forked).ends_with("parent\n"), "{forked}");
    let awaited = session.execute("import asyncio\nawait asyncio.sleep(3)\nprint('awake')");
    assert_eq!((&awaited["status"], printed(&awaited)), (&json!("succeeded"), "awake\n".into()));

    let asleep = session
        .begin("with open('arrived', 'w') as marker: marker.write('x')\nawait asyncio.sleep(6000)");
    session.wait_at_gate();
    assert_eq!(cancel(&asleep, false)["status"], "cancelled");
    assert_eq!(session.value("kept"), "1");

    let thread = "import threading; threading.Thread(target=time.sleep, args=[6000]).start()";
    let left = session.execute(&format!("{thread}; exit()"));
    assert_has(&left, json!({"status": "succeeded", "cause": "kernel_exited"}));

    std::fs::remove_file(session.path("arrived")).unwrap();
    let deaf = session.begin(&format!("import signal; signal.signal(2, signal.SIG_IGN){AT_GATE}"));
    session.wait_at_gate();
    let ignored = session.client.call("colab_run_cancel", json!({"run_id": deaf, "timeout": 0.5}));
    assert!(ignored["status"] == "running" && text(&ignored["next"]).contains("force=true"));
    assert_has(&cancel(&deaf, true), json!({"status": "cancelled", "cause": "kernel_died"}));
    assert_eq!(session.value("'kept' in dir()"), "False");
}

#[test]
fn no_cell_can_hang_colabs_kernel() {
    no_cell_can_hang_its_kernel(World::colab());
}

#[test]
fn no_cell_can_hang_the_current_kernel() {
    no_cell_can_hang_its_kernel(World::local());
}
