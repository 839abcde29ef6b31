//! Slurm takes a job away while work runs in it.

use colab_mcp_tests::{AT_GATE, Client, Value, World, assert_has, eventually, json, text};

use super::{job_of, start};

/// Like a training script that saves on TERM, it exits as if all were well.
const GRACEFUL: &str = "import signal, sys\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(0))";

struct Doomed {
    client: Client,
    started: Value,
    runs: Vec<String>,
}

impl Doomed {
    /// A session with a cell and three kinds of process at the gate.
    fn start(world: &World, slurm: Value) -> Self {
        let client = world.client();
        let started = start(&client, "s", slurm);
        let cell = client.call("colab_execute", json!({"code": AT_GATE, "timeout": 0.1}));
        let mut runs = vec![text(&cell["run_id"])];
        let graceful = format!("{GRACEFUL}{AT_GATE}");
        for argv in [
            json!(["python", "-c", AT_GATE]),
            json!(["python", "-c", graceful]),
            json!(["srun", "python", "-c", AT_GATE]),
        ] {
            runs.push(text(
                &client.call("colab_process_start", json!({"argv": argv}))["process_id"],
            ));
        }
        let arrivals = std::path::Path::new(&text(&started["root"])).join("arrived");
        let expected = 3 + started["slurm"]["nodes"].as_u64().unwrap();
        eventually("all are running", || arrivals.metadata().is_ok_and(|it| it.len() == expected));
        Self { client, started, runs }
    }

    #[track_caller]
    fn assert_lost(&self, cause: &str, logged: &str) {
        for run in &self.runs {
            let run = self.client.call("colab_run_status", json!({"run_id": run, "timeout": 110}));
            assert_has(&run, json!({"status": "lost", "cause": cause}));
            assert!(run.to_string().contains(logged), "{run}");
        }
        let process = self.client.call("colab_process_status", json!({"process_id": self.runs[1]}));
        assert_eq!(process["diagnostic"]["probable_cause"], cause, "{process}");
        let error = self.client.fail("colab_execute", json!({"code": "1"}));
        assert_has(&error.details, json!({"code": "assignment_no_longer_exists", "cause": cause}));
        assert!(text(&error.details["log_tail"]).contains(logged), "{}", error.details);
    }
}

#[test]
fn walltime_ends_runs_as_lost() {
    let Some(world) = World::slurm() else { return };
    let doomed = Doomed::start(&world, json!({}));
    world.cluster().hit_walltime(&job_of(&doomed.started));
    doomed.assert_lost("walltime", "DUE TO TIME LIMIT");
    start(&doomed.client, "s", json!({}));
}

#[test]
fn preemption_ends_runs_as_lost() {
    let Some(world) = World::slurm() else { return };
    let doomed = Doomed::start(&world, json!({}));
    world.cluster().fill("urgent");
    doomed.assert_lost("preemption", "DUE TO PREEMPTION");
}

/// Only `srun` is signalled at first, and the runtime goes on answering.
#[test]
fn preemption_with_a_grace_time_ends_runs_as_lost() {
    let Some(world) = World::slurm() else { return };
    world.cluster().run(&["scontrol", "update", "PartitionName=cpu", "GraceTime=5"]);
    let doomed = Doomed::start(&world, json!({}));
    world.cluster().fill("urgent");
    doomed.assert_lost("preemption", "CANCELLED");
}

#[test]
fn the_failure_of_any_node_ends_runs_as_lost() {
    let Some(world) = World::slurm() else { return };
    let doomed = Doomed::start(&world, json!({"nodes": 2}));
    world.cluster().run(&["scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test"]);
    doomed.assert_lost("node_failure", "DUE TO NODE FAILURE");
}

#[test]
fn running_out_of_memory_ends_runs_as_lost() {
    let Some(world) = World::slurm() else { return };
    world.set("SBATCH_ACCTG_FREQ", "task=1");
    let mut doomed = Doomed::start(&world, json!({"mem_mb": 1200}));
    let hog = json!({"argv": ["python", "-c", format!("held = b'x' * (1200 << 20){AT_GATE}")]});
    doomed.runs.push(text(&doomed.client.call("colab_process_start", hog)["process_id"]));
    doomed.assert_lost("out_of_memory", "memory limit");
}
