//! Syncs, downloads and rescues as stored runs.

use std::time::Duration;

use colab_mcp_tests::{Fault, Injected, assert_has, text as text_of};

use super::*;

/// Starts to move a new file, and returns the run's id once the move is held.
fn begin(pair: &Pair, direction: &str, name: &str) -> (Value, Injected) {
    write(pair.ends(direction).0, name, noise(1, 100_000));
    let operation = if direction == "push" { "sync_write" } else { "sync_read" };
    let held = pair.world.standin().inject_on_message(operation, Fault::HoldBefore);
    let mut pending = pair.sync(direction, json!({"timeout": 0.1}));
    assert_eq!(pending["status"], "pending", "{pending}");
    held.wait_until_hit();
    (pending["run_id"].take(), held)
}

fn finished(pair: &Pair, run: &Value) -> Value {
    pair.client.call("colab_run_status", json!({"run_id": run, "timeout": 100}))
}

/// Repeats a call as an agent would, with a pause in which a pass can end unseen.
fn repeat_until_it_ends(pair: &Pair, call: Value, between: impl Fn(usize)) -> Value {
    for count in 0..40 {
        let reply = pair.client.reply(SYNC, call.clone());
        if reply.is_error() {
            return reply.error().details;
        }
        if reply.json().get("status").is_none() {
            return reply.json();
        }
        between(count);
        std::thread::sleep(Duration::from_millis(700));
    }
    panic!("it is still pending");
}

#[test]
fn a_transfer_is_waited_for_read_and_cancelled_as_a_run_and_is_listed_only_while_it_lasts() {
    let pair = Pair::new();
    let overview = || pair.client.call("colab_run_status", json!({}));
    let (run, held) = begin(&pair, "push", "a");
    assert_eq!(pair.sync("push", json!({"timeout": 0.1}))["run_id"], run);
    // A call with a bad lease does not join the transfer, which would then fail.
    let refused = pair.refuse("push", json!({"lease_token": "old", "timeout": 0.1}));
    assert!(refused.code.starts_with("operation_lease_"), "{refused:?}");
    assert_has(&overview()["transfers"][0], json!({"run_id": run, "direction": "push"}));
    let status = pair.client.call("colab_run_status", json!({"run_id": run}));
    assert_has(&status, json!({"status": "running", "kind": "transfer", "session": "s"}));
    held.release();
    let status = finished(&pair, &run);
    assert_eq!(status["status"], "succeeded", "{status}");
    assert_eq!(status["transfer"]["files_transferred"], 1, "{status}");
    let output = pair.client.call("colab_run_output", json!({"run_id": run}));
    assert_has(&output, json!({"text": "transferred: a\n", "eof": true}));
    assert_eq!(pair.sync("push", json!({}))["files_transferred_count"], 0);

    let (run, held) = begin(&pair, "pull", "b");
    let cancelled = pair.client.call("colab_run_cancel", json!({"run_id": run}));
    assert_has(&cancelled, json!({"status": "cancelled", "cause": "transfer_cancelled"}));
    held.release();
    assert!(!pair.local.join("b").exists());
    assert_ne!(pair.sync("pull", json!({}))["run_id"], run);
    pair.assert_equal();

    write(&pair.local, "a", "mine");
    write(&pair.remote, "a", "theirs");
    let status = finished(&pair, &pair.refuse("push", json!({})).details["run_id"]);
    assert_has(&status, json!({"status": "failed", "cause": "sync_conflict"}));
    assert_eq!(status["outputs"][0]["text"], "conflict (changed_on_both_sides): a\n");
    let overview = overview();
    assert!(overview["total_runs"] == 0 && overview.get("transfers").is_none(), "{overview}");
}

#[test]
fn work_outlives_its_watcher_when_a_transfer_meets_a_reload_or_a_crash_and_nobody_repeats() {
    let mut pair = Pair::new();
    let (run, held) = begin(&pair, "push", "a");
    pair.client.call("colab_connector", json!({"action": "reload"}));
    assert_eq!(finished(&pair, &run)["status"], "succeeded");
    held.release();
    pair.assert_equal();

    // With no server at all, the detached keepalive takes it over.
    let (run, held) = begin(&pair, "pull", "b");
    pair.client.close();
    held.release();
    eventually("the file is home", || pair.local.join("b").exists());
    pair.client = pair.world.client();
    assert_eq!(finished(&pair, &run)["status"], "succeeded");

    let (run, held) = begin(&pair, "pull", "c");
    pair.client.kill();
    held.release();
    pair.client = pair.world.client();
    assert_eq!(finished(&pair, &run)["status"], "succeeded");
    pair.assert_equal();
}

#[test]
fn a_stop_finishes_a_pull_whose_process_has_died_and_cancels_a_push() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let mut pair = Pair::in_world(world, json!({}));
    let (_, held) = begin(&pair, "pull", "result");
    pair.client.kill();
    held.release();
    pair.world.cli(&["stop"]).success();
    assert!(pair.local.join("result").exists());

    pair.client = pair.world.client();
    pair.client.call("colab_start", json!({"session": "s"}));
    let (run, _held) = begin(&pair, "push", "source");
    pair.client.call("colab_stop", json!({"force": true}));
    assert_has(&finished(&pair, &run), json!({"status": "cancelled", "cause": "session_stopped"}));
}

/// Stops the session, and returns the id of the stop's rescue once that is held.
fn begin_stop(pair: &Pair) -> (Value, Injected) {
    let held = pair.world.standin().inject_on_message("sync_read", Fault::HoldBefore);
    pair.client.call("colab_stop", json!({"timeout": 0.1}));
    held.wait_until_hit();
    let mut pending = pair.client.call("colab_stop", json!({"timeout": 0.1}));
    assert!(text_of(&pending["step"]).starts_with("saving unsaved files"), "{pending}");
    (pending["run_id"].take(), held)
}

#[test]
fn the_only_copy_stays_when_a_stops_rescue_is_cancelled_and_comes_home_through_a_crash() {
    let mut pair = Pair::new();
    write(&pair.remote, "model.pt", noise(1, 100_000));
    let (run, held) = begin_stop(&pair);
    let status = eventually_some("the rescue shows its progress", || {
        let status = pair.client.call("colab_run_status", json!({"run_id": run}));
        Some(status).filter(|it| it["transfer"]["bytes_to_send"] == 100_000)
    });
    assert_has(&status["transfer"], json!({"purpose": "stop", "direction": "pull"}));
    assert_eq!(pair.client.call("colab_run_cancel", json!({"run_id": run}))["status"], "cancelled");
    held.release();
    let session = eventually_some("the stop is held", || {
        Some(pair.session()).filter(|it| it["held"].is_object())
    });
    let why = text_of(&session["held"]["message"]);
    assert!(why.contains("model.pt") && why.contains("cancelled"), "{why}");
    assert_eq!(session["expires"]["reason"], "hold");

    let (run, held) = begin_stop(&pair);
    pair.client.kill();
    held.release();
    pair.client = pair.world.client();
    assert_eq!(finished(&pair, &run)["status"], "succeeded");
    let log = pair.client.call("colab_run_output", json!({"run_id": run}));
    assert_eq!(log["text"], "transferred: workspace/model.pt\n");
    let stopped = pair.client.call("colab_stop", json!({"session": "s"}));
    assert_eq!(names(&saved_folder(&stopped)), ["workspace/model.pt"]);
}

#[test]
fn a_stop_that_is_told_to_keep_nothing_ends_its_rescue() {
    let pair = Pair::new();
    write(&pair.remote, "model.pt", noise(1, 100_000));
    let (run, held) = begin_stop(&pair);
    pair.client.call("colab_stop", json!({"keep": [], "timeout": 0.1}));
    assert_eq!(finished(&pair, &run)["status"], "cancelled");
    held.release();
    let stopped = pair.client.call("colab_stop", json!({"session": "s"}));
    assert_eq!((stopped.get("saved"), &stopped["destroyed"]["files"]), (None, &json!(1)));
}

#[test]
fn the_bill_has_a_ceiling_though_every_rescue_is_cancelled() {
    let world = World::colab();
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0.02");
    let pair = Pair::in_world(world, json!({}));
    write(&pair.remote, "model.pt", noise(1, 100_000));
    let (_, mut held) = begin_stop(&pair);
    // The caller's stop, the unattended one, and the last try.
    for _ in 0..3 {
        held.wait_until_hit();
        let next = pair.world.standin().inject_on_message("sync_read", Fault::HoldBefore);
        let overview = pair.client.call("colab_run_status", json!({}));
        pair.client.call("colab_run_cancel", json!({"run_id": overview["transfers"][0]["run_id"]}));
        std::mem::replace(&mut held, next).release();
    }
    let released = pair.released();
    assert_eq!(released["destroyed"]["largest"][0]["path"], "workspace/model.pt");
    assert!(text_of(&released["warning"]).contains("cancelled"), "{released}");
}

#[test]
fn pruning_forgets_a_transfer_that_has_ended_but_not_a_command() {
    let mut pair = Pair::new();
    write(&pair.local, "a", "x");
    let ended = pair.sync("push", json!({}))["run_id"].take();
    let command = pair.client.call("colab_run_command", json!({"argv": ["true"]}))["run_id"].take();
    pair.client = pair.world.set("COLAB_MCP_KEEP_OUTPUT_DAYS", "0.0000001").client();
    eventually("the transfer is forgotten", || {
        pair.client.reply("colab_run_status", json!({"run_id": ended})).is_error()
    });
    assert_eq!(
        pair.client.fail("colab_run_status", json!({"run_id": ended})).code,
        "run_not_found"
    );
    assert!(!pair.world.state_dir().join("runs").join(text_of(&ended)).exists());
    assert_eq!(finished(&pair, &command)["status"], "succeeded");
    assert_eq!(pair.sync("push", json!({}))["files_transferred_count"], 0);
}

#[test]
fn repeats_reach_an_end_though_their_timeout_is_shorter_than_a_round_trip() {
    let pair = Pair::new();
    pair.world.standin().set_link(Duration::from_millis(600), None);
    write(&pair.local, "a", "x");
    let push = arguments("push", json!({"timeout": 0.5}));
    let reply = repeat_until_it_ends(&pair, push.clone(), |_| {});
    assert_eq!(reply["files_transferred_count"], 1, "{reply}");
    pair.assert_equal();

    let missing = arguments("pull", json!({"timeout": 0.1, "remote_folder": "missing"}));
    assert_eq!(repeat_until_it_ends(&pair, missing, |_| {})["code"], "path_not_found");

    let edit = |count: usize| write(&pair.local, "a", count.to_string());
    write(&pair.local, "a", "edited");
    let reply = repeat_until_it_ends(&pair, push, edit);
    assert!(reply["warning"].is_string() || tree(&pair.local) == tree(&pair.remote), "{reply}");
}
