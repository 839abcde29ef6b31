//! Promise 4: whatever is lost or killed, a runtime is tracked or released.

use colab_mcp_tests::*;

fn start() -> Value {
    json!({"session": "s", "timeout": 100})
}

fn tracked(client: &Client) -> Vec<Value> {
    client.call("colab_sessions", json!({})).as_array().unwrap().clone()
}

fn stop_leaves_nothing(client: &Client, standin: &StandIn, ever_made: usize) {
    assert_eq!(client.call("colab_stop", json!({"session": "s"}))["stopped"], "s");
    assert!(standin.assignments().is_empty() && tracked(client).is_empty());
    assert_eq!(standin.vms().len(), ever_made);
}

#[test]
fn no_runtime_leaks_when_the_answer_to_an_assign_is_lost() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    // With room for only one, a careless second request would be refused.
    standin.set_max_runtimes(1);
    let faults = [Fault::LoseAnswer, Fault::status_after_acting(504), Fault::Disconnect];
    for (round, fault) in faults.into_iter().enumerate() {
        let injected = standin.inject(Route::AssignPost, fault);
        let started = client.call("colab_start", start());
        assert_has(&started, json!({"status": "ready", "endpoint": standin.vm().endpoint}));
        assert_eq!(injected.hits(), 1);
        stop_leaves_nothing(&client, standin, round + 1);
    }
}

#[test]
fn no_runtime_leaks_through_kill_9_at_any_step_of_a_start() {
    let world = World::colab();
    let standin = world.standin();
    let steps: [&dyn Fn() -> Injected; 7] = [
        &|| standin.inject(Route::AssignGet, Fault::HoldBefore),
        &|| standin.inject(Route::AssignPost, Fault::HoldBefore),
        &|| standin.inject(Route::AssignPost, Fault::HoldAfter),
        &|| standin.inject(Route::KernelStart, Fault::HoldAfter),
        &|| standin.inject(Route::Socket, Fault::HoldBefore),
        &|| standin.inject_on_message("_colab_mcp_bootstrap", Fault::HoldAfter),
        &|| standin.inject_on_message("touch made", Fault::HoldAfter),
    ];
    let mut arguments = start();
    arguments["setup"] = json!([["sh", "-c", "touch made; printf x >> count"]]);
    for (round, step) in steps.into_iter().enumerate() {
        let (dying, held) = (world.client(), step());
        dying.start("colab_start", arguments.clone());
        held.wait_until_hit();
        dying.kill();
        held.release();

        let client = world.client();
        assert_eq!(
            client.call("colab_start", arguments.clone())["status"],
            "ready",
            "step {round}"
        );
        assert_eq!(
            std::fs::read(standin.vm().content.join("count")).unwrap(),
            b"x",
            "step {round}"
        );
        stop_leaves_nothing(&client, standin, round + 1);
    }
}

#[test]
fn no_runtime_leaks_when_nobody_repeats_a_killed_start() {
    let world = World::colab();
    let standin = world.standin();
    let (dying, held) = (world.client(), standin.inject(Route::AssignPost, Fault::HoldBefore));
    dying.start("colab_start", start());
    held.wait_until_hit();
    dying.kill();

    // The next server looks for the runtime, and never asks for one of its own accord.
    let client = world.client();
    eventually("it has looked twice", || standin.requests_to(Route::AssignGet).len() > 2);
    assert_has(&tracked(&client)[0], json!({"status": "pending", "active": false}));
    held.release();
    eventually("the late runtime is tracked", || tracked(&client)[0]["status"] == "ready");
    assert_eq!(standin.requests_to(Route::AssignPost).len(), 1);
    stop_leaves_nothing(&client, standin, 1);
}

#[test]
fn no_runtime_leaks_when_it_comes_after_its_session_was_stopped() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let held = standin.inject(Route::AssignPost, Fault::HoldBefore);
    let pending = client.call("colab_start", json!({"session": "s", "timeout": 0.1}));
    assert!(pending["status"] == "pending" && text(&pending["next"]).contains("colab_start"));
    held.wait_until_hit();
    assert_eq!(client.fail("colab_execute", json!({"code": "1"})).code, "session_not_ready");
    assert_eq!(
        client.fail("colab_start", json!({"session": "s", "gpu": "L4"})).code,
        "session_exists"
    );
    assert_eq!(client.call("colab_stop", json!({}))["runtime_was_active"], false);

    // With the client gone too, only the detached keepalive is left to notice.
    client.close();
    held.release();
    eventually("it is released", || standin.vms().first().is_some_and(|vm| vm.ended.is_some()));
    eventually("the keepalive has exited", || world.processes().is_empty());
}

#[test]
fn no_runtime_leaks_through_kill_9_at_any_step_of_a_stop() {
    let world = World::colab();
    let standin = world.standin();
    for (route, fault) in [
        (Route::Assignments, Fault::Hang),
        (Route::UnassignGet, Fault::Hang),
        (Route::UnassignPost, Fault::Hang),
        (Route::UnassignPost, Fault::HoldAfter),
    ] {
        let dying = world.client();
        dying.call("colab_start", start());
        let held = standin.inject(route, fault);
        dying.start("colab_stop", json!({}));
        held.wait_until_hit();
        dying.kill();
        held.release();
        let client = world.client();
        eventually("the next server has finished the stop", || tracked(&client).is_empty());
        assert!(standin.assignments().is_empty(), "{route:?}");
    }
}

#[test]
fn no_runtime_leaks_when_two_servers_start_one_name() {
    let world = World::colab();
    let (clients, standin) = ([world.client(), world.client()], world.standin());
    let held = standin.inject(Route::AssignPost, Fault::HoldBefore);
    let calls = clients.each_ref().map(|client| client.start("colab_start", start()));
    calls.iter().for_each(|call| drop(call.wait_for_progress()));
    held.release();
    for call in calls {
        assert_eq!(call.wait().json()["endpoint"], standin.vm().endpoint);
    }
    assert_eq!(clients[0].fail("colab_start", start()).code, "session_exists");
    stop_leaves_nothing(&clients[1], standin, 1);
    let again = clients[0].call("colab_stop", json!({}));
    assert_has(&again, json!({"stopped": "s", "runtime_was_active": false}));
}

#[test]
fn no_runtime_leaks_when_a_release_fails_or_only_pretends() {
    let session = Session::start(World::colab());
    let (client, standin) = (&session.client, session.world.standin());
    let faults = [500, 204].map(|it| standin.inject_always(Route::UnassignPost, Fault::status(it)));
    for injected in faults {
        let held = client.fail("colab_stop", json!({"timeout": 100}));
        assert_eq!(held.code, "release_failed_runtime_held");
        assert_has(&tracked(client)[0], json!({"status": "stopping", "active": true}));
        assert!(injected.hits() > 0);
        injected.release();
    }
    eventually("a retry has released it", || standin.assignments().is_empty());
}

#[test]
fn no_runtime_leaks_on_a_404_or_under_another_account() {
    let world = World::colab();
    // A scheduled ping would add to the failures that are counted below.
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "3600");
    let session = Session::start(world);
    let (client, standin) = (&session.client, session.world.standin());
    let missing = [Route::Socket, Route::Runtime, Route::KeepAlive]
        .map(|route| standin.inject_always(route, Fault::status(404)));
    standin.cut_sockets();
    let error = client.fail("colab_inspect", json!({}));
    assert_eq!(error.code, "kernel_connection_failed_request_not_submitted");
    for failures in 1..=3 {
        let health = client.call("colab_keepalive", json!({}));
        assert_has(&health, json!({"status": "degraded", "consecutive_failures": failures}));
    }
    missing.iter().for_each(Injected::release);

    session.world.sign_in(OTHER_ACCOUNT);
    let listed = &tracked(client)[0];
    assert_eq!(
        (&listed["active"], &listed["active_error"]["code"]),
        (&Value::Null, &json!("account_mismatch"))
    );
    let report = client.call("colab_reconcile", json!({"forget_stale": true}));
    assert_has(&report, json!({"stale_sessions": [], "forgotten_sessions": []}));
    assert_eq!(report["errors"][0]["endpoint"], session.started["endpoint"]);
    assert_eq!(client.fail("colab_stop", json!({"force": true})).code, "account_mismatch");
    assert_eq!((tracked(client).len(), standin.assignments().len()), (1, 1));

    session.world.sign_in(ACCOUNT);
    stop_leaves_nothing(client, standin, 1);
}

#[test]
fn no_runtime_leaks_when_its_set_up_fails() {
    let world = World::colab();
    let client = world.client();
    let setup =
        json!([["true"], ["sh", "-c", "echo no such wheel >&2; exit 3"], ["touch", "never"]]);
    let error = client.fail("colab_start", json!({"session": "s", "setup": setup}));
    assert_eq!(error.code, "setup_failed");
    assert!(error.message.contains("command 2 of 3 failed: exit code 3"), "{}", error.message);
    assert_eq!(error.details["log_tail"], "no such wheel\n");
    assert!(world.standin().assignments().is_empty() && tracked(&client).is_empty());
    assert_eq!(client.call("colab_run_status", json!({}))["total_runs"], 2);
}

#[test]
fn a_stop_brings_logs_home_first_and_holds_the_runtime_if_it_cannot() {
    let session = Session::start(World::colab());
    let (client, standin) = (&session.client, session.world.standin());
    let code = format!("{AT_GATE}print('z' * 3_000_000); open('printed', 'w'); time.sleep(600)");
    let run = session.spawn(&code);
    standin.refuse_connections(Side::Runtimes);
    standin.cut_sockets();
    session.open_gate();
    eventually("it has printed", || session.path("printed").exists());
    assert_eq!(client.fail("colab_stop", json!({})).code, "export_failed_runtime_held");
    assert_has(&tracked(client)[0], json!({"status": "ready", "active": true}));

    standin.accept_connections();
    assert_eq!(
        client.call("colab_stop", json!({}))["ended_runs"],
        json!([{"run_id": run, "kind": "process"}])
    );
    assert_has(&session.finished(&run), json!({"status": "cancelled", "cause": "session_stopped"}));
    assert_eq!(client.call("colab_run_output", json!({"run_id": run}))["total_bytes"], 3_000_001);

    client.call("colab_start", start());
    session.spawn(AT_GATE);
    standin.refuse_connections(Side::Runtimes);
    standin.cut_sockets();
    assert_eq!(client.call("colab_stop", json!({"force": true}))["runtime_released"], true);
    assert!(standin.assignments().is_empty());
}

#[test]
fn no_runtime_leaks_when_the_listing_lags_behind_it() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let _lagging =
        standin.inject_always(Route::Assignments, Fault::answer(200, &[], r#"{"assignments":[]}"#));
    // As when its name does not resolve yet, which makes us consult the listing.
    standin.inject_times(Route::KernelStart, Fault::status(404), 2);
    assert_eq!(client.call("colab_start", start())["status"], "ready");
    stop_leaves_nothing(&client, standin, 1);
}

#[test]
fn a_runtime_that_is_taken_before_it_is_reached_is_found_gone_by_the_listing() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let held = standin.inject(Route::KernelStart, Fault::HoldBefore);
    assert_eq!(
        client.call("colab_start", json!({"session": "s", "timeout": 0.1}))["status"],
        "pending"
    );
    held.wait_until_hit();
    standin.reclaim(&standin.vm().endpoint);
    held.release();
    // Waiting out the start's own limit would give the error of the last dial.
    assert_eq!(client.fail("colab_start", start()).code, "assignment_no_longer_exists");
    assert!(standin.assignments().is_empty() && tracked(&client).is_empty());
}
