//! Slurm's commands fail, or say nothing.

use colab_mcp_tests::{Client, Value, World, json, text};

use crate::{job_of, shell, start, wait_for_step};

const SILENT: &str = "exit 0";
const DOWN: &str = "echo 'error: Unable to contact slurm controller' >&2; exit 1";

fn stale(client: &Client) -> Value {
    client.call("colab_reconcile", json!({}))["stale_sessions"].clone()
}

#[test]
fn an_sbatch_that_fails_after_queuing_makes_no_second_job() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    let blocker = cluster.fill("cpu");
    let fail =
        "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv' >&2";
    cluster.wrap("sbatch", &format!("$real \"$@\" >/dev/null; {fail}; exit 1"));
    cluster.wrap("squeue", SILENT);
    let client = world.client();
    wait_for_step(&client, "s", "sbatch may have queued");
    client.kill();
    let client = world.client();
    wait_for_step(&client, "s", "sbatch may have queued");

    // The queue never does show it; the job itself says that it has started.
    cluster.run(&["scancel", &blocker]);
    let started = client.call("colab_start", json!({"session": "s", "timeout": 600}));
    assert_eq!(cluster.jobs("all"), [job_of(&started)]);
}

#[test]
fn a_job_is_gone_only_when_slurm_says_so() {
    let Some(world) = World::slurm() else { return };
    let (cluster, client) = (world.cluster(), world.client());
    let jobs = ["a", "b"].map(|session| job_of(&start(&client, session, json!({}))));

    cluster.wrap("squeue", SILENT);
    assert_eq!(stale(&client), json!([]));
    for command in ["squeue", "sacct", "scontrol"] {
        cluster.wrap(command, DOWN);
    }
    // Past the moment for which a listing is reused.
    colab_mcp_tests::eventually("the failure is seen", || {
        let reply = client.reply("colab_reconcile", json!({}));
        reply.is_error() && reply.error().code == "provider_unreachable"
    });
    assert_eq!(shell(&client, "a", "echo alive"), "alive");
    cluster.restore("scontrol");
    cluster.restore("squeue");

    cluster.wrap("scancel", DOWN);
    let error = client.fail("colab_stop", json!({"session": "b"}));
    assert_eq!(error.code, "release_failed_runtime_held");
    assert_eq!(cluster.jobs("running"), jobs);
    assert!(client.call("colab_sessions", json!({})).to_string().contains(&jobs[1]));

    // With the queue silent, sacct tells of one end, and an invalid id of the other.
    cluster.wrap("squeue", SILENT);
    cluster.run(&["scancel", &jobs[0]]);
    colab_mcp_tests::eventually("it has ended", || cluster.jobs("cancelled").len() == 1);
    assert_eq!(stale(&client), json!([]));
    cluster.restore("sacct");
    assert_eq!(text(&stale(&client)[0]["session"]), "a");
    cluster.wrap("sacct", SILENT);
    cluster.wrap("scontrol", "exec $real show job 999");
    assert_eq!(client.call("colab_stop", json!({"session": "b"}))["stopped"], "b");
}
