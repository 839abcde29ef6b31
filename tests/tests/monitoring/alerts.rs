//! Faults that no exit code shows, and the jobs that stop on them.

use std::fs;

use colab_mcp_tests::{
    AT_GATE, Client, Disk, Session, Value, World, assert_has, eventually, eventually_some, json,
    text,
};

use super::{kinds, row_of};

const HEALTHY: &str = "for n in range(1, 61): print(f'step {n} loss {1 + 1 / n:.4f}')\n";
/// Waits for a lock that it holds itself, and saves if it is asked to stop.
const DEADLOCK: &str = "
import os, signal, threading
def save(*_):
    with open('state.pt', 'wb') as file: file.write(b'saved')
    os._exit(0)
def wait_for_gradients():
    lock = threading.Lock(); lock.acquire()
    while True: lock.acquire(timeout=5)
signal.signal(signal.SIGTERM, save)
";

#[track_caller]
fn submit(client: &Client, code: &str, more: Value) -> String {
    let mut arguments = json!({"argv": ["python", "-c", code], "gpu": "CPU", "timeout": 0});
    arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    text(&client.call("colab_job_start", arguments)["run_id"])
}

/// The run's status once `holds`.
#[track_caller]
fn when(client: &Client, run: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually_some(what, || {
        let status = client.call("colab_run_status", json!({"run_id": run, "timeout": 0.3}));
        assert!(holds(&status) || status["ended_at"].is_null(), "never {what}: {status}");
        holds(&status).then_some(status)
    })
}

#[track_caller]
fn alert_of(client: &Client, run: &str, kind: &str) -> Value {
    let status = when(client, run, kind, |status| kinds(status).iter().any(|it| it == kind));
    status["alerts"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap().clone()
}

#[test]
fn a_new_alert_ends_one_wait_and_shows_wherever_its_run_does() {
    let session = Session::start(World::local());
    let client = &session.client;
    // The call's own timeout is far past the test's deadline, so only the alert can end its wait.
    let nan = format!("{HEALTHY}for n in range(61, 66): print(f'step {{n}} loss nan'){AT_GATE}");
    let cell = session.execute(&nan);
    assert_eq!((&cell["status"], kinds(&cell)), (&json!("running"), vec!["nan".to_owned()]));
    assert_eq!(cell["metrics"]["loss"], "NaN");
    assert!(text(&cell["alerts"][0]["message"]).contains("61"), "{cell}");
    let cell = text(&cell["run_id"]);
    let waiting = client.start("colab_run_status", json!({"run_id": cell, "timeout": 600}));
    waiting.wait_for_progress();

    // An alert that was raised with nobody waiting is still new to the next wait.
    let blow_up = "for n in range(61, 200): print(f'step {n} loss {1e4 * n}')";
    let process = session.spawn(&format!("{HEALTHY}{blow_up}{AT_GATE}"));
    eventually("the overview has the alert", || kinds(&row_of(client, &process)) == ["diverged"]);
    let both = json!({"run_ids": [cell, process], "all": true, "timeout": 600});
    let both = client.call("colab_run_status", both);
    assert_eq!(
        (kinds(&both["runs"][0]), kinds(&both["runs"][1])),
        (vec!["nan".into()], vec!["diverged".into()])
    );
    for tool in ["colab_process_status", "colab_process_output"] {
        assert_eq!(kinds(&client.call(tool, json!({"process_id": process}))), ["diverged"]);
    }
    for tool in ["colab_run_output", "colab_run_status"] {
        assert_eq!(kinds(&client.call(tool, json!({"run_id": process}))), ["diverged"]);
    }
    let table = session.world.cli(&["status"]).success().stdout;
    assert!(table.contains("`nan` alert") && table.contains("`diverged` alert"), "{table}");

    assert!(!waiting.is_answered());
    session.open_gate();
    let ended = waiting.wait().json();
    assert_eq!((&ended["status"], kinds(&ended)), (&json!("succeeded"), vec!["nan".to_owned()]));

    let message =
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 14.74 GiB";
    let raise =
        format!("class OutOfMemoryError(RuntimeError): pass\nraise OutOfMemoryError({message:?})");
    let command =
        client.call("colab_run_command", json!({"argv": session.python(&raise), "timeout": 110}));
    assert_eq!(kinds(&command), ["out_of_memory"]);
    assert_eq!(kinds(&session.execute(&raise)), ["out_of_memory"]);
}

#[test]
fn a_deadlock_and_a_loop_that_gets_nowhere_are_stalled_and_show_their_stacks() {
    let world = World::colab();
    world.set("COLAB_MCP_STALL_MINUTES", "0.05");
    let session = Session::start(world);
    let client = &session.client;
    // A run goes by the setting of the server that started it, whoever follows it.
    let patient = session.world.set("COLAB_MCP_STALL_MINUTES", "15").client();
    let sleeper = patient.call("colab_process_start", json!({"argv": ["sleep", "600"]}));
    patient.close();
    let deadlock = session.spawn(&format!("{DEADLOCK}wait_for_gradients()"));
    let spin = "
import time
for n in range(1, 61): print(f'step {n}/1000 loss {1 + 1 / n:.4f}'); time.sleep(0.25)
def poll_the_peers():
    while True: print('retrying'); time.sleep(0.25)
poll_the_peers()";
    let spin = session.begin(spin);
    for (run, function) in [(&deadlock, "wait_for_gradients"), (&spin, "poll_the_peers")] {
        when(client, run, "it is stalled in that function", |status| {
            let alerts = status["alerts"].as_array().into_iter().flatten();
            let mut stalls = alerts.filter(|alert| alert["kind"] == "stalled");
            stalls.any(|alert| alert["stacks"].to_string().contains(function))
        });
    }
    let sleeper = client.call("colab_run_status", json!({"run_id": sleeper["process_id"]}));
    assert_eq!(kinds(&sleeper), [""; 0]);
}

#[test]
fn a_job_saves_and_stops_on_the_alerts_that_it_names_with_the_client_closed() {
    let world = World::colab();
    let client = world.client();
    let refused = client.fail("colab_job_start", json!({"argv": ["true"], "stop_on": ["NaNs"]}));
    assert_eq!(refused.code, "invalid_argument");
    let gate = world.root().join("gate");
    let code = format!(
        "{DEADLOCK}{HEALTHY}import time\nwhile not os.path.exists({gate:?}): time.sleep(0.05)\n\
         for n in range(61, 66): print(f'step {{n}} loss nan')\nwait_for_gradients()"
    );
    let job = submit(&client, &code, json!({"stop_on": ["diverged", "nan"], "output_dir": "out"}));
    when(&client, &job, "it trains", |status| status["progress"]["step"] == 60);
    client.close();
    fs::write(gate, "").unwrap();
    eventually("its runtime is released", || world.standin().assignments().is_empty());
    assert_eq!(fs::read(world.work().join("out/state.pt")).unwrap(), b"saved");
    let status = when(&world.client(), &job, "it has ended", |it| it["ended_at"].is_string());
    assert_has(&status, json!({"status": "failed", "cause": "nan", "attempt": 1}));
    assert_eq!(kinds(&status), ["nan"]);
}

#[test]
fn the_bill_has_a_ceiling_when_a_job_or_its_set_up_shows_no_sign_of_life() {
    let world = World::colab();
    world.set("COLAB_MCP_IDLE_MINUTES", "0.1").set("COLAB_MCP_MAX_RUNTIMES", "3");
    world.standin().set_max_runtimes(3);
    let client = world.client();
    let code = format!("{DEADLOCK}print('waiting'); wait_for_gradients()");
    let spared = submit(&client, &code, json!({"stop_on": []}));
    client.call("colab_run_status", json!({"run_id": spared, "until": "waiting", "timeout": 110}));
    let stuck = submit(&client, &code, json!({"output_dir": "out"}));
    let in_setup = submit(&client, "pass", json!({"setup": [["sleep", "600"]]}));
    for job in [&stuck, &in_setup] {
        let status = when(&client, job, "it has ended", |it| it["ended_at"].is_string());
        assert_has(&status, json!({"status": "failed", "cause": "stalled"}));
    }
    assert_eq!(fs::read(world.work().join("out/state.pt")).unwrap(), b"saved");
    // It has been quiet for longer than either of those.
    assert_eq!(client.call("colab_run_status", json!({"run_id": spared}))["stage"], "running");
    assert_eq!(world.standin().assignments().len(), 1);
}

#[test]
fn a_job_that_leaves_its_gpu_idle_and_saves_nothing_is_told_so_and_goes_on() {
    let world = World::colab();
    world.set("COLAB_MCP_STALL_MINUTES", "0.05");
    let client = world.client();
    // The stand-in's GPU is idle.
    let computes = "import time\nwhile True: sum(range(2_000_000)); time.sleep(0.02)";
    let job = submit(&client, computes, json!({"gpu": "T4"}));
    assert!(
        text(&alert_of(&client, &job, "checkpoint_stale")["message"]).contains("`checkpoints`")
    );
    alert_of(&client, &job, "gpu_idle");
    let status = client.call("colab_run_status", json!({"run_id": job}));
    assert_eq!(status["stage"], "running");
    assert_eq!(status["resources"]["gpu_percent"]["latest"], 0.0);
}

#[test]
fn a_disk_that_is_filling_is_told_of_before_it_is_full() {
    if !Disk::isolate() {
        return;
    }
    let session = Session::start(World::colab());
    let Some(_disk) = Disk::mount(&session.path("small"), 200_000_000) else { return };
    let fill = "
import shutil, time
with open('samples.bin', 'wb') as file:
    while True:
        if shutil.disk_usage('.').free > 3e6: file.write(bytes(2_000_000)); file.flush()
        time.sleep(0.2)";
    let arguments = json!({"argv": session.python(fill), "cwd": "small", "timeout": 600});
    let command = session.client.call("colab_run_command", arguments);
    assert_eq!(command["timed_out"], false);
    assert_eq!(
        (&command["status"], kinds(&command)),
        (&json!("running"), vec!["disk_low".to_owned()])
    );
}
