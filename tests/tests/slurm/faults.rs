//! Slurm's commands fail, or say nothing.

use std::fs;
use std::path::{Path, PathBuf};

use colab_mcp_tests::folders::{assert_python_is_not_cached, files_under};
use colab_mcp_tests::{Client, Value, World, eventually, json, text};

use super::{job_of, shell, start, text_as_json, wait_for_step};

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
    eventually("the failure is seen", || {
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
    eventually("it has ended", || cluster.jobs("cancelled").len() == 1);
    assert_eq!(stale(&client), json!([]));
    cluster.restore("sacct");
    assert_eq!(text(&stale(&client)[0]["session"]), "a");
    cluster.wrap("sacct", SILENT);
    cluster.wrap("scontrol", "exec $real show job 999");
    assert_eq!(client.call("colab_stop", json!({"session": "b"}))["stopped"], "b");
}

#[test]
fn a_job_that_a_silent_queue_never_shows_is_cancelled_before_it_is_given_up() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    cluster.fill("cpu");
    cluster.wrap("sbatch", "$real \"$@\" >/dev/null; exit 1");
    cluster.wrap("squeue", SILENT);
    let client = world.client();
    wait_for_step(&client, "s", "sbatch may have queued");
    let files = files_under(&world.state_dir().join("slurm"));
    let path = files.iter().find(|path| path.ends_with("orders")).unwrap();
    let mut orders = text_as_json(path);
    orders["asked_at"] = 0.into();
    fs::write(path.with_extension("aged"), orders.to_string()).unwrap();
    fs::rename(path.with_extension("aged"), path).unwrap();
    eventually("the job is cancelled", || cluster.jobs("cancelled").len() == 1);
}

#[test]
fn neither_node_caches_bytecode_for_a_full_quota_to_cut_short() {
    let Some(world) = World::slurm() else { return };
    start(&world.client(), "s", json!({}));
    assert_python_is_not_cached(&world.state_dir().join("slurm/code"));
}

/// The folder of the records of a session's job.
fn records(session: &Value) -> PathBuf {
    Path::new(&text(&session["slurm"]["log"])).parent().unwrap().to_owned()
}

#[test]
fn a_job_outlasts_a_damaged_listing_another_cluster_and_a_new_name_and_can_still_be_stopped() {
    let Some(world) = World::slurm() else { return };
    let (cluster, client) = (world.cluster(), world.client());
    let started = start(&client, "s", json!({}));
    let job = job_of(&started);
    fs::write(records(&started).join("../../queue.json"), "").unwrap();
    assert_eq!(stale(&client), json!([]));

    // A server on another cluster, with the same home.
    let elsewhere = "[ $2 = config ] && exec echo ClusterName = other; exec $real show job 999";
    cluster.wrap("scontrol", &format!("[ -z \"$ELSEWHERE\" ] && exec $real \"$@\"; {elsewhere}"));
    for command in ["squeue", "sacct"] {
        cluster.wrap(command, "[ -n \"$ELSEWHERE\" ] || exec $real \"$@\"");
    }
    world.set("ELSEWHERE", "1");
    let stranger = world.client();
    world.unset("ELSEWHERE");
    fs::remove_file(records(&started).join("../../queue.json")).unwrap();
    let seen = stranger.call("colab_capacity", json!({})).to_string();
    assert!(seen.contains("@other") && !records(&started).join("ended").exists(), "{seen}");
    stranger.kill();

    cluster.run(&["scontrol", "update", &format!("JobId={job}"), "JobName=renamed"]);
    fs::write(records(&started).join("../../queue.json"), "").unwrap();
    assert_eq!(stale(&client), json!([]));
    assert_eq!(shell(&client, "s", "echo alive"), "alive");

    // This record cannot be written, as when the quota is full.
    fs::create_dir(records(&started).join("released")).unwrap();
    assert_eq!(client.call("colab_stop", json!({}))["stopped"], "s");
    assert_eq!(cluster.run(&["squeue", "-h", "-t", "cancelled", "-o", "%i"]).trim(), job);
}

#[test]
fn a_job_that_is_requeued_after_all_is_ended_and_starts_no_second_server() {
    let Some(world) = World::slurm() else { return };
    // A scheduled ping could notice the first job too soon.
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "3600");
    let (cluster, client) = (world.cluster(), world.client());
    let jobs = ["a", "b"].map(|session| job_of(&start(&client, session, json!({}))));
    cluster.wrap("squeue", SILENT);
    for job in &jobs {
        cluster.run(&["scontrol", "update", &format!("JobId={job}"), "Requeue=1"]);
        cluster.run(&["scontrol", "requeue", job]);
    }
    eventually("they are queued again", || cluster.jobs("pending").len() == 2);

    // One runs again before we have noticed, and the other is found waiting.
    cluster.run(&["scontrol", "update", &format!("JobId={}", jobs[0]), "StartTime=now"]);
    eventually("it has refused to run", || cluster.jobs("failed").len() == 1);
    cluster.restore("squeue");
    eventually("the other is cancelled", || {
        stale(&client);
        cluster.jobs("cancelled") == jobs[1..]
    });
    let error = client.fail("colab_execute", json!({"session": "a", "code": "1"}));
    assert!(text(&error.details["log_tail"]).contains("was requeued"), "{}", error.details);
}

#[test]
fn the_users_variables_neither_reshape_a_job_nor_hide_it() {
    let Some(world) = World::slurm() else { return };
    let cluster = world.cluster();
    cluster.fill("cpu");
    world.set("SBATCH_CPUS_PER_GPU", "2").set("SBATCH_SIGNAL", "B:USR1@60");
    world.set("SBATCH_CLUSTERS", "far");
    // Several clusters need an accounting database, so the choice is noted and then dropped.
    let noted = world.root().join("noted");
    for command in ["sbatch", "squeue", "scontrol", "scancel"] {
        let note = format!("echo {command} $SLURM_CLUSTERS $SBATCH_SIGNAL >>{}", noted.display());
        let run = "unset SBATCH_CLUSTERS SLURM_CLUSTERS; exec $real \"$@\"";
        cluster.wrap(command, &format!("{note} $SBATCH_CPUS_PER_GPU; {run}"));
    }
    let client = world.client();
    wait_for_step(&client, "s", "is pending");
    client.call("colab_stop", json!({}));
    let noted = fs::read_to_string(noted).unwrap();
    let noted = Vec::from_iter(std::collections::BTreeSet::from_iter(noted.lines()));
    assert_eq!(noted, ["sbatch far", "scancel far", "scontrol far", "squeue far"]);
}

/// On a login node, our records of the cluster's jobs are on the same disk as the store.
#[test]
fn the_bill_has_a_ceiling_when_the_login_nodes_disk_is_full() {
    if !colab_mcp_tests::Disk::isolate() {
        return;
    }
    let Some(world) = World::slurm() else { return };
    let Some(disk) = colab_mcp_tests::Disk::mount(&world.state_dir(), 50 << 20) else { return };
    world.set("COLAB_MCP_SLURM_DIR", world.state_dir().join("cluster"));
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "1");
    let client = world.client();
    start(&client, "s", json!({}));
    let full = disk.fill();

    client.reply("colab_stop", json!({"session": "s", "force": true, "timeout": 1}));
    let is_cancelled = || world.cluster().jobs("pending,running").is_empty();
    colab_mcp_tests::eventually("the job is cancelled", is_cancelled);
    drop(full);
    let has_ended = || client.call("colab_sessions", json!({})) == json!([]);
    colab_mcp_tests::eventually("the record has ended", has_ended);
}
