//! A job outlives its server, its network and its runtime.

use colab_mcp_tests::{Fault, Route, Side, World, assert_has, eventually, json};

use super::Bench;

#[test]
fn a_lost_network_is_not_a_lost_runtime() {
    let world = World::colab();
    // With no time to hold the runtime, any failure that counted would give the results up.
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0");
    let bench = Bench::in_world(world);
    let standin = bench.world.standin();
    let go_offline = || {
        standin.refuse_connections(Side::Both);
        standin.cut_sockets();
    };
    // In quotes, or it would match the agent's source, which is sent first.
    let setup = standin.inject_on_message(r#""sync_make_folder""#, Fault::HoldAfter);
    let arguments = json!({"artifacts": ["model"], "setup": [["true"]]});
    let job = bench.submit("gate('work'); write('model', 'weights')", arguments);
    setup.wait_until_hit();
    go_offline();
    setup.release();
    bench.when(&job, "set back", |it| it["waiting"].to_string().contains("trying again"));
    standin.accept_connections();
    bench.reach("work");
    bench.when(&job, "running", |it| it["status"] == "running");
    go_offline();
    let unheard =
        bench.when(&job, "unheard", |it| it["waiting"].to_string().contains("does not answer"));
    assert_has(&unheard, json!({"status": "running", "attempt": 1}));

    let pull = standin.inject_on_message("sync_scan", Fault::HoldBefore);
    standin.accept_connections();
    bench.open("work");
    pull.wait_until_hit();
    go_offline();
    pull.release();
    bench.when(&job, "held", |it| it["waiting"].to_string().contains("is held"));
    standin.accept_connections();
    assert_has(&bench.finished(&job), json!({"status": "succeeded", "attempt": 1}));
    assert_eq!((bench.home("model").unwrap().as_str(), bench.assert_released()), ("weights", 1));
}

#[test]
fn the_detached_keepalive_carries_a_job_through_a_loss_with_no_server() {
    let mut bench = Bench::new();
    let code = "
if attempt == 1: write('state', 'half'); gate('first')
write('model', read('state') + ' and half')";
    let job = bench.submit(code, json!({"checkpoints": ["state"], "artifacts": ["model"]}));
    bench.client.kill();
    bench.arrives("state", "half");
    bench.reclaim();
    bench.arrives("model", "half and half");
    eventually("nothing of ours is left", || bench.world.processes().is_empty());
    assert_eq!(bench.assert_released(), 2);

    bench.client = bench.world.client();
    assert_has(&bench.status(&job), json!({"status": "succeeded", "attempt": 2}));
}

/// Holds each step of a job in turn, before or after it has acted. There the
/// server is killed, and the runtime may be taken too.
fn dies_at_every_step(takes_the_runtime: bool, fault: Fault) {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let mut bench = Bench::in_world(world);
    let standin = bench.world.standin().clone();
    bench.world.write("project/input", "in");
    // The checkpoint is too large to come with its list, so that fetching it is a step.
    let code = "
if read('state') is None: write('state', read('input').ljust(20_000))
gate('end'); write('model', read('state').rstrip() + ', out')";
    let mut arguments =
        json!({"source": "project", "checkpoints": ["state"], "artifacts": ["model"]});
    arguments["max_restarts"] = json!(20);
    let hold = |step: &str| {
        let fault = fault.clone();
        println!("holding {step}");
        match step {
            "assign" => standin.inject(Route::AssignPost, fault),
            "connect" => standin.inject(Route::KernelStart, fault),
            "release" => standin.inject(Route::UnassignPost, fault),
            message => standin.inject_on_message(message, fault),
        }
    };
    let steps = [
        "assign",
        "connect",
        "\"sync_reset\"",
        "\"sync_write\"",
        "\"submit_process\"",
        "\"sync_read\"",
        "\"finished\"",
        "release",
    ];
    let mut held = hold(steps[0]);
    let job = bench.submit(code, arguments);
    for next in steps.iter().skip(1).map(Some).chain([None]) {
        held.wait_until_hit();
        bench.client.kill();
        let assigned = standin.assignments();
        assert!(assigned.len() <= 1, "it holds {assigned:?}");
        assigned.iter().filter(|_| takes_the_runtime).for_each(|vm| standin.reclaim(&vm.endpoint));
        held.release();
        if let Some(step) = next {
            held = hold(step);
        }
        if next == Some(&"\"finished\"") {
            bench.open("end");
        }
        bench.client = bench.world.client();
    }
    let status = bench.finished(&job);
    assert_eq!(
        (&status["status"], bench.home("model").unwrap().as_str()),
        (&json!("succeeded"), "in, out")
    );
    let (runtimes, mut starts) = (bench.assert_released(), bench.starts());
    let count = starts.len();
    starts.dedup();
    assert_eq!(starts.len(), count, "an attempt ran twice");
    assert!(
        if takes_the_runtime { runtimes >= 6 } else { (runtimes, count) == (1, 1) },
        "{status}"
    );
}

#[test]
fn a_server_that_is_killed_at_every_step_runs_the_job_once_on_one_runtime() {
    dies_at_every_step(false, Fault::HoldBefore);
    dies_at_every_step(false, Fault::HoldAfter);
}

#[test]
fn a_runtime_that_is_also_taken_at_every_step_leaks_nothing() {
    dies_at_every_step(true, Fault::HoldAfter);
}
