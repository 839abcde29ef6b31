//! Promises 2 and 3: work outlives its watcher, and nothing runs twice.

use colab_mcp_tests::*;

/// Prints a thousand lines on each side of the gate, and counts its own runs.
fn counted() -> String {
    format!(
        "for i in range(1000): print(i, flush=True){AT_GATE}for i in range(1000, 2000): print(i, flush=True)
open('finished', 'a').write('x');"
    )
}

/// Starts a cell and a process, upsets things while they are at the gate, lets
/// them finish unwatched, and checks that each ran once with every line kept once.
fn survives(upset: impl FnOnce(&mut Session), recover: impl FnOnce(&mut Session)) {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let mut session = Session::start(world);
    let runs = [session.begin(&format!("kept = 7\n{}", counted())), session.spawn(&counted())];
    eventually("both are at the gate", || session.read("arrived") == "xx");
    upset(&mut session);
    session.open_gate();
    eventually("both have finished", || session.read("finished") == "xx");
    recover(&mut session);

    let expected: String = (0..2000).map(|line| format!("{line}\n")).collect();
    for run in runs {
        assert_eq!(session.finished(&run)["status"], "succeeded");
        assert_eq!(session.output(&run), expected);
    }
    assert_eq!((session.read("arrived"), session.read("finished")), ("xx".into(), "xx".into()));
    assert_eq!(session.value("kept"), "7");
}

#[test]
fn work_outlives_its_watcher_through_a_cut_socket() {
    survives(
        |session| {
            session.world.standin().refuse_connections(Side::Both);
            assert!(session.world.standin().cut_sockets() > 0);
        },
        |session| session.world.standin().accept_connections(),
    );
}

#[test]
fn work_outlives_its_watcher_through_a_link_that_goes_silent() {
    let stall = |session: &mut Session| {
        assert!(session.world.standin().stall_sockets() > 0);
        // An answer that was already on its way may still arrive during the first look.
        session.client.call("colab_process_list", json!({}));
        let stale = &session.client.call("colab_process_list", json!({}))[0];
        assert!(text(&stale["connection_error"]).contains("has not answered"), "{stale}");
    };
    survives(stall, |_| {});
}

#[test]
fn work_outlives_its_watcher_through_kill_9_of_the_server() {
    survives(|session| session.client.kill(), |session| session.client = session.world.client());
}

fn kill_the_control_kernel(session: &mut Session) {
    let standin = session.world.standin();
    let control = standin.executions().remove(0).kernel;
    let mut kernels = standin.processes(&standin.vm());
    kernels.retain(|process| process.command.contains(&control));
    assert_eq!(kernels.len(), 1);
    process::signal(kernels[0].pid, libc::SIGKILL);
}

#[test]
fn work_outlives_its_watcher_through_kill_9_of_the_control_kernel() {
    survives(kill_the_control_kernel, |_| {});
}

#[test]
fn work_outlives_its_watcher_when_a_full_disk_gives_a_new_control_kernel_another_temporary_folder()
{
    let mut session = Session::start(World::colab());
    let run = session.spawn(&format!("{AT_GATE}print('end')"));
    session.wait_at_gate();
    // What Python does by itself when it cannot write to the usual one.
    let home = session.world.standin().vm().folder.join("home");
    let code = "import os, tempfile; tempfile.tempdir = os.environ['HOME']";
    session.world.write(home.join(".ipython/profile_default/startup/full.py"), code);
    kill_the_control_kernel(&mut session);
    session.open_gate();
    let status = session.finished(&run);
    assert_eq!((text(&status["status"]), printed(&status)), ("succeeded".into(), "end\n".into()));
}

#[test]
fn the_agent_and_its_keepers_cache_no_bytecode_for_a_full_disk_to_cut_short() {
    let session = Session::start(World::colab());
    assert_eq!(session.value("6 * 7"), "42");
    assert_eq!(session.finished(&session.spawn("pass"))["status"], "succeeded");
    session.client.call("colab_files", json!({"action": "list"}));
    folders::assert_python_is_not_cached(&session.world.standin().vm().folder.join("tmp"));
}

#[test]
fn a_server_whose_link_is_silent_knows_of_an_end_that_another_has_seen() {
    let session = Session::start(World::colab());
    let run = session.spawn(AT_GATE);
    session.wait_at_gate();
    assert!(session.world.standin().stall_sockets() > 0);
    session.open_gate();
    let other = session.world.client();
    let seen = other.call("colab_run_status", json!({"run_id": run, "timeout": 100}));
    assert_eq!(seen["status"], "succeeded");
    let told = session.client.call("colab_run_status", json!({"run_id": run}));
    assert_eq!((&told["status"], told.get("connection_error")), (&seen["status"], None));
}

#[test]
fn a_start_goes_on_when_its_machine_is_replaced_before_it_is_claimed() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let held = standin.inject(Route::Socket, Fault::HoldBefore);
    let start = client.start("colab_start", json!({"session": "s", "timeout": 100}));
    held.wait_until_hit();
    standin.replace(&standin.vm().endpoint);
    held.release();
    assert_eq!(start.wait().json()["status"], "ready");
    assert_eq!(client.call("colab_execute", json!({"code": "1"}))["status"], "succeeded");
}

#[test]
fn work_outlives_its_watcher_when_every_token_expires_in_mid_cell() {
    for status in [401, 404] {
        let session = Session::start(World::colab());
        let call = session
            .client
            .start("colab_execute", json!({"code": format!("{AT_GATE}'done'"), "timeout": 100}));
        session.wait_at_gate();
        let standin = session.world.standin();
        standin.expire_access_tokens();
        standin.expire_proxy_tokens(status);
        standin.cut_sockets();
        session.open_gate();
        let reply = call.wait().json();
        assert_eq!(reply["outputs"][0]["data"]["text/plain"], "'done'", "{reply}");
        assert!(reply.get("connection_error").is_none(), "{reply}");

        // An open socket hides the expiry until a new kernel is needed.
        standin.expire_proxy_tokens(status);
        let fresh = session.client.call("colab_execute", json!({"code": "1", "kernel": "other"}));
        assert_eq!(fresh["status"], "succeeded");
    }
}

#[test]
fn a_token_near_its_end_is_renewed_before_a_connection_is_refused() {
    let world = World::colab();
    world.standin().set_proxy_token_lifetime(50);
    let session = Session::start(world);
    let standin = session.world.standin();
    let earlier = standin.requests_to(Route::Socket).len();
    standin.expire_proxy_tokens(401);
    standin.cut_sockets();

    assert_eq!(session.client.call("colab_execute", json!({"code": "1"}))["status"], "succeeded");
    let sockets = standin.requests_to(Route::Socket);
    assert!(sockets.len() > earlier);
    assert!(sockets.iter().all(|request| request.status != Some(401)), "{sockets:?}");
}

#[test]
fn work_outlives_its_watcher_and_what_came_home_outlives_the_runtime() {
    let session = Session::start(World::colab());
    let code = format!("print('epoch 1', flush=True){AT_GATE}");
    let runs = [session.begin(&code), session.spawn(&code)];
    // Nobody asks for the output.
    let home =
        |run: &String| std::fs::read(session.world.state_dir().join("runs").join(run).join("text"));
    eventually("the logs are home", || {
        runs.iter().all(|run| home(run).is_ok_and(|it| it.len() == 8))
    });
    session.world.standin().reclaim(&text(&session.started["endpoint"]));

    for run in &runs {
        let status = session.finished(run);
        assert_has(
            &status,
            json!({"status": "lost", "cause": "runtime_lost", "output_complete": false}),
        );
        assert!(status["last_observed_at"].is_string());
        assert_eq!(printed(&status), "epoch 1\n");
    }
    let output = session.client.call("colab_process_output", json!({"process_id": runs[1]}));
    assert_has(&output, json!({"status": "lost", "data": "epoch 1\n", "eof": true}));
    assert_eq!(output["diagnostic"]["probable_cause"], "runtime_reclaimed");
    assert_eq!(output["last_known_process"]["status"], "running");
    assert_eq!(
        session.client.fail("colab_execute", json!({"code": "1"})).code,
        "assignment_no_longer_exists"
    );
}

#[test]
fn nothing_runs_twice_when_a_request_or_its_answer_is_lost() {
    let session = Session::start(World::colab());
    for (round, fault) in [Fault::Disconnect, Fault::LoseAnswer].into_iter().enumerate() {
        let code = "open('count', 'a').write('x'); print('once')";
        let injected = session.world.standin().inject_on_message("print('once')", fault.clone());
        assert_eq!(printed(&session.execute(code)), "once\n");
        assert_eq!(injected.hits(), 1);

        let injected = session.world.standin().inject_on_message("print('once')", fault);
        let command =
            session.client.call("colab_run_command", json!({"argv": session.python(code)}));
        assert_eq!((command["stdout"].as_str(), injected.hits()), (Some("once\n"), 1));
        assert_eq!(session.read("count").len(), 2 * (round + 1));
    }
}

#[test]
fn nothing_runs_twice_under_one_request_id() {
    let mut session = Session::start(World::colab());
    let arguments =
        json!({"code": format!("{AT_GATE}print('end')"), "request_id": "train", "timeout": 100});
    let other = session.world.client();
    let calls = [&session.client, &other, &other]
        .map(|client| client.start("colab_execute", arguments.clone()));
    session.wait_at_gate();
    session.open_gate();
    let replies = calls.map(|call| call.wait().json());
    assert!(
        replies.iter().all(|it| it["run_id"] == replies[0]["run_id"] && printed(it) == "end\n")
    );

    let conflict = other.fail("colab_execute", json!({"code": "2", "request_id": "train"}));
    assert_eq!(
        (conflict.code.as_str(), &conflict.details["run_id"]),
        ("request_id_conflict", &replies[0]["run_id"])
    );
    assert_eq!(session.read("arrived"), "x");

    other.call("colab_stop", json!({}));
    session.restart();
    assert_eq!(session.client.call("colab_execute", arguments)["run_id"], replies[0]["run_id"]);
}

#[test]
fn nothing_runs_twice_when_the_server_dies_while_sending() {
    let mut session = Session::start(World::colab());
    for (round, fault) in [Fault::HoldAfter, Fault::HoldBefore].into_iter().enumerate() {
        let arguments =
            json!({"code": "open('count', 'a').write('x')", "request_id": format!("r{round}")});
        let held = session.world.standin().inject_on_message("open('count'", fault);
        session.client.start("colab_execute", arguments.clone());
        held.wait_until_hit();
        session.restart();
        assert_eq!(session.client.call("colab_execute", arguments)["status"], "succeeded");
        // A message that was held up arrives only now, and finds its id taken.
        let delivered = || session.world.standin().vm().messages.values().sum::<usize>();
        let before = delivered();
        held.release();
        eventually("it has been delivered", || delivered() >= before + round);
        session.execute("pass");
        assert_eq!(session.read("count").len(), round + 1);
    }
}

#[test]
fn nothing_runs_twice_when_a_keeper_dies_and_what_is_unknown_is_called_so() {
    let session = Session::start(World::colab());
    let running = session.begin(&format!("kept = 3{AT_GATE}"));
    let queued = session.begin("kept = 4");
    let spawned = session.spawn(AT_GATE);
    eventually("both are at the gate", || session.read("arrived") == "xx");
    let standin = session.world.standin();
    let mut keepers = standin.processes(&standin.vm());
    keepers.retain(|process| process.command.contains(" -m colab_mcp_"));
    assert_eq!(keepers.len(), 3, "two keepers, and the process that forks them");
    keepers.iter().for_each(|keeper| process::signal(keeper.pid, libc::SIGKILL));

    assert_has(&session.finished(&running), json!({"status": "unknown", "cause": "keeper_died"}));
    assert_has(
        &session.finished(&queued),
        json!({"status": "cancelled", "cause": "never_started"}),
    );
    assert_eq!(session.finished(&spawned)["status"], "lost");
    let lost = session.client.call("colab_process_status", json!({"process_id": spawned}));
    assert_eq!(lost["diagnostic"]["code"], "process_state_lost");
    // The orphan can still be ended, and the kernel has kept its variables.
    session.client.call("colab_process_signal", json!({"process_id": spawned}));
    eventually("the orphan has ended", || !process::is_alive(lost["pid"].as_u64().unwrap() as u32));
    assert_eq!(session.client.call("colab_run_command", json!({"argv": ["true"]}))["exit_code"], 0);
    session.open_gate();
    assert_eq!((session.value("kept"), session.read("arrived")), ("3".into(), "xx".into()));
}

#[test]
fn a_blank_machine_behind_the_same_endpoint_runs_nothing() {
    let session = Session::start(World::colab());
    let (client, standin) = (&session.client, session.world.standin());
    let spawned = session.spawn(AT_GATE);
    standin.replace(&text(&session.started["endpoint"]));
    assert_has(&session.finished(&spawned), json!({"status": "lost", "cause": "runtime_replaced"}));

    let requests = standin.requests_to(Route::Socket).len();
    for (tool, arguments) in [
        ("colab_execute", json!({"code": "open('ran', 'w')"})),
        ("colab_run_command", json!({"argv": ["touch", "ran"]})),
        ("colab_inspect", json!({})),
    ] {
        let error = client.fail(tool, arguments);
        assert_eq!(error.code, "runtime_replaced");
        assert_has(&error.details, json!({"session": "s", "request_submission": "not_submitted"}));
    }
    assert_eq!(standin.requests_to(Route::Socket).len(), requests);
    assert!(!standin.vm().content.join("ran").exists());
    assert!(client.call("colab_sessions", json!({}))[0]["runtime_replaced_at"].is_string());
    assert_eq!(client.call("colab_stop", json!({}))["runtime_was_active"], true);
    assert!(standin.assignments().is_empty());
}

#[test]
fn a_lease_and_the_incarnation_are_checked_with_the_work_that_they_guard() {
    let session = Session::start(World::colab());
    let client = &session.client;
    let under =
        |token: &Value| json!({"code": "open('count', 'a').write('x')", "lease_token": token});
    assert_eq!(client.fail("colab_execute", under(&json!("none"))).code, "operation_lease_missing");
    let probe = || client.call("colab_allocation_probe", json!({"interval": 0}));
    let first = probe();
    let fingerprint = &session.started["runtime_fingerprint"];
    assert_has(
        &first,
        json!({"status": "stable", "observations": 2, "runtime_fingerprint": fingerprint}),
    );
    for _ in 0..9 {
        probe();
        assert_eq!(session.execute("1")["lease"]["status"], "stable");
    }
    let accepted = client.call("colab_execute", under(&first["lease_token"]));
    assert_has(
        &accepted["lease"],
        json!({"status": "accepted", "lease_token": first["lease_token"]}),
    );
    // A token is a fingerprint and an expiry.
    let foreign = text(&first["lease_token"]).replace(&text(fingerprint), &"0".repeat(32));
    assert_eq!(client.fail("colab_execute", under(&json!(foreign))).code, "operation_lease_stale");

    let private =
        session.world.standin().vm().folder.join(format!("tmp/.colab-mcp-{}", text(fingerprint)));
    let expired = format!("{}.1", text(fingerprint));
    let start = json!({"argv": ["touch", "count2"], "lease_token": expired});
    assert_eq!(client.fail("colab_process_start", start).code, "operation_lease_expired");
    // The socket is still open, so only the check in the message can notice this.
    std::fs::remove_file(private.join("incarnation.json")).unwrap();
    assert_eq!(client.fail("colab_execute", under(&first["lease_token"])).code, "runtime_replaced");
    assert_eq!((session.read("count"), session.path("count2").exists()), ("x".into(), false));
}

#[test]
fn nothing_runs_twice_after_work_that_clears_the_temporary_folder() {
    let session = Session::start(World::colab());
    let clear = |pattern: &str| {
        let script = format!("printf x >> count; rm -rf \"$TMPDIR\"/{pattern}");
        json!({"argv": ["sh", "-c", script], "request_id": pattern})
    };
    assert_eq!(session.client.call("colab_run_command", clear("*"))["exit_code"], 0);
    assert_eq!(session.client.call("colab_run_command", json!({"argv": ["true"]}))["exit_code"], 0);

    // Even work that destroys its own record is never said not to have run.
    for _ in 0..2 {
        assert_eq!(
            session.client.call("colab_run_command", clear(".colab-mcp-*"))["status"],
            "lost"
        );
    }
    assert_eq!(session.read("count"), "xx");
}
