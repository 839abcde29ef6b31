//! What a job is asked for, and what it then has.

use std::fs;

use colab_mcp_tests::{World, assert_has, checkout, eventually, json, process, python, text};

use super::{assert_token_is_private, job_of, shell, start};

#[test]
fn partitions_are_surveyed_and_bad_options_queue_nothing() {
    let Some(world) = World::slurm() else { return };
    world.set("COLAB_MCP_SLURM_CPUS", "2").set("COLAB_MCP_PROVIDERS", "slurm,local");
    let client = world.client();
    let capacity = client.call("colab_capacity", json!({}));
    assert_eq!(capacity["eligible"], json!(["CPU", "A100"]));
    assert_has(
        &capacity["slurm_defaults"],
        json!({"cpus": 2, "gres": "none", "time_limit": "4:00:00"}),
    );
    let gpu = json!({
        "partition": "gpu", "available": true, "max_time": "4:00:00", "nodes": 1, "cpus_per_node": 8,
        "memory_mb_per_node": 64000, "gres": "gpu:a100:2", "default_partition": false,
    });
    assert!(capacity["partitions"].as_array().unwrap().contains(&gpu), "{capacity}");
    assert_has(&capacity["partitions"][0], json!({"partition": "cpu", "default_partition": true}));

    let invalid = "invalid_argument";
    for (mut asked, code, words) in [
        (json!({"slurm": {"partition": "cpu; touch x"}}), invalid, "`slurm.partition`"),
        (json!({"slurm": {"account": "a\n#SBATCH -N2"}}), invalid, "`slurm.account`"),
        (json!({"slurm": {"modules": ["$(touch x)"]}}), invalid, "`slurm.modules`"),
        (json!({"slurm": {"modules": ["--"]}}), invalid, "`slurm.modules`"),
        (json!({"slurm": {"time_limit": "4h"}}), invalid, "`slurm.time_limit`"),
        (json!({"slurm": {"nodes": 0}}), invalid, "`slurm.nodes`"),
        (json!({"slurm": {"gres": "gpu:1"}, "gpu": "CPU"}), invalid, "`slurm.gres`"),
        (json!({"slurm": {}, "provider": "local"}), invalid, "`slurm`"),
        (json!({"high_memory": true}), "not_supported", "high memory"),
        (json!({"root": "absent"}), "path_not_found", "absent"),
        (json!({"slurm": {"partition": "absent"}}), "slurm_refused", "invalid partition"),
        (json!({"slurm": {"gres": "gpu:9"}}), "slurm_refused", "node configuration"),
    ] {
        asked["session"] = "s".into();
        let error = client.fail("colab_start", asked);
        assert!(error.code == code && error.message.contains(words), "{}", error.details);
    }
    assert_eq!(world.cluster().jobs("pending,running,completed,cancelled"), [""; 0]);
    let defaults = &client.call("colab_capacity", json!({}))["slurm_defaults"];
    assert_eq!(*defaults, capacity["slurm_defaults"], "what was refused is not remembered");
}

#[test]
fn options_reach_the_job_and_are_remembered_for_the_project() {
    let Some(world) = World::slurm() else { return };
    let module = world.write("modules/greeting/1.0", "#%Module\nsetenv GREETING hello\n");
    world.set("MODULEPATH", module.ancestors().nth(2).unwrap());
    world.set("COLAB_MCP_SLURM_GRES", "gpu:1").set("COLAB_MCP_SLURM_MEM", "9000");
    world.set("COLAB_MCP_SECRETS", "KEPT").set("KEPT", "not-for-jobs");
    // As if the server itself ran in a job, with a user's habits in its environment.
    world.set("SLURM_JOB_ID", "77").set("SLURM_NTASKS", "5").set("SQUEUE_PARTITION", "urgent");
    world.set("COLAB_MCP_SLURM_DIR", "~/odd $(dir) 'x' %j");
    let (cluster, client) = (world.cluster(), world.client());
    world.unset("SQUEUE_PARTITION");
    let shape =
        "echo $GREETING/$CUDA_VISIBLE_DEVICES/$SLURM_CPUS_PER_TASK/$SLURM_MEM_PER_NODE/$KEPT";

    let asked =
        json!({"partition": "gpu", "cpus": 3, "time_limit": "30", "modules": ["greeting/1.0"]});
    let first = start(&client, "a", asked);
    assert_eq!(shell(&client, "a", shape), "hello/0/3/9000/");
    assert_eq!((&first["accelerator"], first.get("warning")), (&json!("A100"), None));
    assert!((1200.0..=1800.0).contains(&first["seconds_left"].as_f64().unwrap()), "{first}");
    assert_eq!(job_of(&first), cluster.job());
    assert_token_is_private(&world, &client);
    shell(&client, "a", "echo kept > result; setsid sleep 9999 >/dev/null 2>&1 &");
    client.call("colab_stop", json!({}));
    assert_eq!(cluster.jobs("cancelled"), [job_of(&first)]);
    eventually("the job's processes have ended", || {
        let is_its =
            |command: &str| command.contains("sleep 9999") || command.contains("ipykernel");
        !world.processes().iter().any(|process| is_its(&process.command))
    });

    // The cluster has no H100, and CPU means no GPU whatever the settings say.
    let client = world.client();
    let asked = json!({"session": "a", "gpu": "H100", "fallback": ["CPU"], "timeout": 600});
    assert_eq!(client.call("colab_start", asked)["accelerator"], "NONE");
    assert_eq!(shell(&client, "a", shape), "hello//3/9000/");
    assert_eq!(shell(&client, "a", "cat result"), "kept");

    let mut elsewhere = world.colab_mcp(&["call", "colab_capacity"]);
    let said = elsewhere.current_dir(world.home()).output().unwrap().stdout;
    let capacity: colab_mcp_tests::Value = serde_json::from_slice(&said).unwrap();
    assert_has(&capacity["slurm_defaults"], json!({"partition": "", "cpus": 4}));

    let broken = json!({"session": "b", "slurm": {"modules": ["absent"]}, "timeout": 600});
    let error = client.fail("colab_start", broken);
    assert_eq!(error.code, "runtime_launch_failed");
    assert!(error.message.contains("cannot load module absent"), "{}", error.message);
}

/// The example in the manual, as it stands there.
#[test]
fn srun_spans_two_nodes_in_the_projects_environment() {
    let Some(world) = World::slurm() else { return };
    let venv = world.work().join(".venv");
    std::os::unix::fs::symlink(python("colab").ancestors().nth(2).unwrap(), &venv).unwrap();
    let client = world.client();
    let manual = fs::read_to_string(checkout().join("docs/slurm.md")).unwrap();
    let example = manual.split("## Several nodes").nth(1).unwrap().split("```").nth(1).unwrap();
    let mut last = json!(null);
    for (tool, arguments) in example.lines().skip(1).filter_map(|line| line.split_once(' ')) {
        let mut arguments: colab_mcp_tests::Value = arguments.parse().unwrap();
        arguments["timeout"] = 600.into();
        last = client.call(tool, arguments);
    }
    let printed = text(&last["stdout"]);
    let mut lines: Vec<&str> = printed.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["rank 0 of 2 on n1", "rank 1 of 2 on n2"], "{last}");
    let interpreters = shell(&client, "two", "srun which python");
    assert_eq!(interpreters, format!("{0}/bin/python\n{0}/bin/python", venv.display()));

    // With its server dead the job is of no use, and must not hold the nodes.
    let mut servers = world.processes();
    servers.retain(|process| process.command.contains("serve.py"));
    process::signal(servers[0].pid, process::SIGKILL);
    eventually("the job has ended", || world.cluster().jobs("failed").len() == 1);
    eventually("its cause is told", || {
        client.fail("colab_execute", json!({"code": "1"})).details["cause"] == "job_failed"
    });
}
