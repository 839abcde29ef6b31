//! What a job says of its program's output and of its end.

use colab_mcp_tests::{Value, assert_has, json};

use super::{Bench, assert_says};

#[test]
fn a_jobs_log_keeps_the_streams_apart_in_each_attempt_and_a_kill_has_its_cause() {
    let bench = Bench::new();
    let code = "
print('out', attempt); gate(f'out{attempt}')
print('err', attempt, file=sys.stderr); gate(f'err{attempt}')
os.kill(os.getpid(), 9)";
    let job = bench.submit(code, json!({}));
    for (gate, line) in [("out1", "out 1"), ("err1", "err 1"), ("out2", "out 2"), ("err2", "err 2")]
    {
        // With its line end, as JSON spells it, since `print` writes that apart.
        let whole = format!("{line}\\n");
        bench.when(&job, line, |status| status["outputs"].to_string().contains(&whole));
        if gate == "err1" {
            bench.reclaim();
        } else {
            bench.open(gate);
        }
    }
    let status = bench.finished(&job);
    let outputs = status["outputs"].as_array().unwrap();
    let names: Vec<&Value> = outputs.iter().map(|output| &output["name"]).collect();
    assert_eq!(names, ["stdout", "stderr", "stdout", "stderr"], "{status}");
    assert_eq!([&outputs[1]["text"], &outputs[3]["text"]], ["err 1\n", "err 2\n"]);
    assert_has(&status, json!({"status": "failed", "exit_code": -9, "cause": "killed"}));
    assert_says(&status["message"], "SIGKILL");
    let own_copy = bench.world.state_dir().join("runs").join(status["run_id"].as_str().unwrap());
    assert!(!own_copy.join("text").exists(), "the log is stored twice");
}

#[test]
fn a_job_whose_program_raises_as_it_is_cancelled_has_failed() {
    let bench = Bench::new();
    // Not an `OSError`, which `gate` would swallow if the signal came during its `exists()`.
    let code = "
import signal
signal.signal(signal.SIGTERM, lambda *_: {}['state'])
gate('work')";
    let job = bench.submit(code, json!({}));
    bench.reach("work");
    let ended = bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 100}));
    assert_has(&ended, json!({"status": "failed", "exit_code": 1}));
    assert_eq!(bench.assert_released(), 1);
}
