//! Jobs that wait for a node.

use std::fs;

use colab_mcp_tests::{World, eventually, json};

use super::{job_of, shell, wait_for_step};

#[test]
fn a_queued_job_outlives_its_server_and_gets_ready_with_nobody_asking() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    let blocker = cluster.fill("cpu");
    let client = world.client();
    let step = wait_for_step(&client, "s", "pending (Resources)");
    let [job] = cluster.jobs("pending").try_into().unwrap();
    assert_eq!(step, format!("Slurm job {job} is pending (Resources)"));
    eventually("a keepalive runs", || {
        world.processes().iter().any(|process| process.command.ends_with(" keepalive"))
    });

    // Hours later, as far as the limit on unanswered requests can tell.
    for (table, field) in [("intents", "asked_at"), ("sessions", "created_at")] {
        let aged = format!("json_set(record, '$.{field}', '2020-01-01T00:00:00Z')");
        world.sql(&format!("UPDATE {table} SET record = {aged}"));
    }
    let step = "SELECT json_extract(record, '$.step') FROM sessions";
    world.sql("UPDATE sessions SET record = json_set(record, '$.step', '')");
    client.kill();
    eventually("another process waits for it", || world.sql(step).contains("pending"));
    cluster.run(&["scancel", &blocker]);
    eventually("it is ready", || world.sql(step) == "ready");

    let client = world.client();
    assert_eq!(job_of(&client.call("colab_start", json!({"session": "s"}))), job);
    assert_eq!(shell(&client, "s", "echo $SLURM_JOB_ID"), job);
    assert_eq!(cluster.jobs("all"), [job]);
}

#[test]
fn waiting_sessions_share_one_squeue_and_a_stop_cancels_the_job() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    cluster.fill("cpu");
    let calls = world.root().join("squeue-calls");
    cluster.wrap("squeue", &format!("date +%s.%N >>{}; exec $real \"$@\"", calls.display()));
    let clients = [world.client(), world.client()];
    for (index, session) in ["a", "b", "c"].into_iter().enumerate() {
        clients[index % 2].call("colab_start", json!({"session": session, "timeout": 0.1}));
    }
    for session in ["a", "b", "c"] {
        wait_for_step(&clients[0], session, "is pending");
    }
    assert_eq!(cluster.jobs("all").len(), 3);

    cluster.wrap("scancel", "echo 'scancel: error: not today' >&2; exit 1");
    let error = clients[1].fail("colab_stop", json!({"session": "a"}));
    assert_eq!(error.code, "release_failed_runtime_held");
    assert!(error.message.contains("not today"), "{}", error.message);
    assert_eq!(cluster.jobs("pending").len(), 3);
    cluster.restore("scancel");
    clients[1].call("colab_stop", json!({"session": "b"}));
    eventually("the first stop is finished too", || cluster.jobs("cancelled").len() == 2);

    // Someone else cancels the last.
    let waiting = clients[0].start("colab_start", json!({"session": "c", "timeout": 600}));
    cluster.run(&["scancel", &cluster.jobs("pending")[0]]);
    let error = waiting.wait().error();
    assert!(error.message.contains("was cancelled"), "{}", error.message);

    let times = fs::read_to_string(calls).unwrap();
    let times: Vec<f64> = times.lines().map(|line| line.parse().unwrap()).collect();
    assert!(times.len() > 3 && times.windows(2).all(|two| two[1] - two[0] >= 2.0), "{times:?}");
}

#[test]
fn the_readiness_clock_starts_when_the_job_runs() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    let blocker = cluster.fill("cpu");
    cluster.wrap("stuck-python", "echo still loading; exec sleep 600");
    // The limit must outlast the time from Slurm's `RUNNING` to the job's first line.
    world.set("COLAB_MCP_PYTHON", "stuck-python").set("COLAB_MCP_SLURM_READY_SECONDS", "8");
    let client = world.client();
    wait_for_step(&client, "s", "is pending");
    let reply = client.call("colab_start", json!({"session": "s", "timeout": 10}));
    assert_eq!((&reply["status"], cluster.jobs("pending").len()), (&json!("pending"), 1));

    cluster.run(&["scancel", &blocker]);
    let error = client.fail("colab_start", json!({"session": "s", "timeout": 600}));
    assert_eq!(error.code, "runtime_launch_failed");
    assert!(
        error.message.ends_with("no server; its log ends:\nstill loading"),
        "{}",
        error.message
    );
    assert_eq!(cluster.jobs("cancelled").len(), 1);
}
