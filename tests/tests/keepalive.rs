//! Keeping a runtime while it works, and letting it go when it does not.

use std::time::Duration;

use colab_mcp_tests::*;

fn quick() -> World {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2");
    world
}

/// A session with no limit, so that only work is a reason for a keepalive to run.
fn attached(world: World) -> Session {
    let theirs = world.standin().open_in_browser(ACCOUNT, "NONE");
    let client = world.client();
    let started = client.call("colab_start", json!({"session": "s", "attach": theirs.endpoint}));
    Session { client, world, started }
}

fn more_pings(standin: &StandIn, count: usize) {
    let before = standin.vm().pings;
    eventually("more pings have come", || standin.vm().pings >= before + count);
}

fn keepalives(world: &World) -> Vec<u32> {
    let mut found = world.processes();
    found.retain(|process| process.command.trim_end().ends_with(" keepalive"));
    found.iter().map(|process| process.pid).collect()
}

#[test]
fn silent_work_keeps_its_runtime_with_the_client_closed_and_no_longer() {
    const IDLE: Duration = Duration::from_secs(6);
    let mut session = attached(quick());
    let (world, standin) = (session.world.clone(), session.world.standin().clone());
    let run = session.spawn(&format!("{AT_GATE}print('result')"));
    session.client.close();
    // A new process may take longer than this short limit to start.
    let executions = standin.executions().len();
    eventually("the keepalive has taken over", || standin.executions().len() > executions);
    standin.reclaim_when_idle(Some(IDLE));
    let since = standin.requests().last().unwrap().at;
    eventually("it has outlived the idle limit twice over", || {
        assert_eq!(standin.assignments().len(), 1, "the runtime was reclaimed");
        standin.executions().last().unwrap().at > since + 2.0 * IDLE.as_secs_f64()
    });
    assert_eq!(keepalives(&world).len(), 1);

    session.open_gate();
    eventually("the keepalive has exited", || keepalives(&world).is_empty());
    eventually("the idle runtime is reclaimed", || standin.assignments().is_empty());
    session.client = world.client();
    let status = session.finished(&run);
    assert_eq!((&status["status"], printed(&status)), (&json!("succeeded"), "result\n".into()));
    let health = || session.client.call("colab_keepalive", json!({"refresh": false}));
    eventually("the new server has noticed the loss", || health()["status"] == "lease_lost");
}

#[test]
fn an_idle_runtime_gets_pings_alone_and_so_does_any_under_ping() {
    let mut session = attached(quick());
    let standin = session.world.standin().clone();
    // The runtime is not idle yet: a slow start brings a keepalive, and a booting kernel is busy.
    eventually("pings come alone", || {
        let executions = standin.executions().len();
        more_pings(&standin, 10);
        (standin.executions().len(), keepalives(&session.world).len()) == (executions, 0)
    });
    let health = session.client.call("colab_keepalive", json!({}));
    let expected =
        json!({"status": "healthy", "refresh_succeeded": true, "background_task_running": true});
    assert_has(&health, expected);

    session.world.set("COLAB_MCP_KEEPALIVE", "ping").set("COLAB_MCP_DETACH", "off");
    session.restart();
    session.spawn(AT_GATE);
    let executions = standin.executions().len();
    more_pings(&standin, 15);
    session.client.close();
    assert_eq!((standin.executions().len(), keepalives(&session.world).len()), (executions, 0));
}

#[test]
fn one_process_does_a_duty_and_another_takes_over_when_it_dies() {
    let world = quick();
    world.set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    let session = Session::start(world.clone());
    let standin = world.standin();
    let holds =
        |log: String| log.rfind("took the background task") > log.rfind("left the background task");
    let detached =
        || std::fs::read_to_string(world.state_dir().join("keepalive.log")).unwrap_or_default();
    session.spawn(AT_GATE);
    eventually("work has brought a keepalive", || keepalives(&world).len() == 1);
    let second = world.client();
    more_pings(standin, 5);
    assert_eq!([session.client.log(), second.log(), detached()].map(holds), [true, false, false]);

    session.client.kill();
    eventually("the other server has the duty", || holds(second.log()));
    second.kill();
    eventually("the keepalive has it", || holds(detached()));
    more_pings(standin, 2);

    // A server that cannot act as the owner leaves the duty where it is.
    let signed_out = world.unset("COLAB_MCP_CREDENTIALS").client();
    more_pings(standin, 5);
    assert!(!holds(signed_out.log()));
    world.sign_in(ACCOUNT);
    let third = world.client();
    eventually("it has given way to a server", || holds(third.log()) && !holds(detached()));
    eventually("each way of signing in has one keepalive", || keepalives(&world).len() == 2);
}

#[test]
fn idle_release_spares_silent_work_and_happens_with_the_client_closed() {
    let world = quick();
    let standin = world.standin();
    let client = world.client();
    let started = client.call("colab_start", json!({"session": "s", "idle_minutes": 0.1}));
    let session = Session { client, world: world.clone(), started };
    let run = session.spawn(&format!("{AT_GATE}print('result')"));
    session.client.close();
    // At least 0.2 s each, so longer than the limit.
    more_pings(standin, 40);
    session.open_gate();
    eventually("it is released", || standin.vms()[0].ended.as_deref() == Some("released"));
    eventually("the keepalive has exited", || keepalives(&world).is_empty());

    let client = world.client();
    assert_eq!(printed(&client.call("colab_run_status", json!({"run_id": run}))), "result\n");
    let gone = client.fail("colab_execute", json!({"session": "s", "code": "1"}));
    assert!(gone.message.contains("it was idle"), "{}", gone.message);
}
