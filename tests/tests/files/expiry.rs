//! Runtimes that are released with nobody there: when, and what is saved first.

use std::time::{Duration, Instant, SystemTime};

use colab_mcp_tests::{Side, assert_has};

use super::*;

/// The hours from now to a session's expiry, to the nearest ten minutes.
#[track_caller]
fn hours_left(expires: &Value) -> f64 {
    let at: jiff::Timestamp = expires["at"].as_str().unwrap().parse().unwrap();
    let left = SystemTime::from(at).duration_since(SystemTime::now()).unwrap();
    (left.as_secs_f64() / 600.0).round() / 6.0
}

fn with_hold(minutes: &str) -> World {
    let world = World::colab();
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", minutes);
    world
}

#[test]
fn the_bill_has_a_ceiling_by_default_and_every_listing_shows_it() {
    let world = World::colab();
    let client = world.client();
    let started = client.call("colab_start", json!({"session": "s"}));
    let listed = client.call("colab_sessions", json!({}))[0].take();
    let overview = || client.call("colab_run_status", json!({}))["sessions"][0].take();
    for session in [&started, &listed, &overview()] {
        assert_has(&session["expires"], json!({"reason": "idle", "enforced_by": "this_machine"}));
        assert_eq!(hours_left(&session["expires"]), 1.0);
    }
    assert!(world.cli(&["status"]).success().stdout.contains("Z (idle)"));

    client.call("colab_process_start", json!({"argv": ["sleep", "999"]}));
    let expires = overview()["expires"].take();
    assert_eq!((&expires["reason"], hours_left(&expires)), (&json!("max_hours"), 24.0));

    let endpoint = world.standin().open_in_browser(colab_mcp_tests::ACCOUNT, "T4").endpoint;
    let attached = client.call("colab_start", json!({"session": "theirs", "attach": endpoint}));
    assert_has(&attached["expires"], json!({"at": null, "reason": "no_limit"}));
}

#[test]
fn the_only_copy_comes_home_to_its_own_project_at_an_idle_release_with_the_client_closed() {
    let world = World::colab();
    world.set("COLAB_MCP_IDLE_MINUTES", "0.1").set("COLAB_MCP_DETACH", "off");
    let mut pair = Pair::in_world(world, json!({}));
    pair.client.call("colab_execute", json!({"code": "open('model.pt', 'w').write('weights')"}));
    pair.client.close();
    let elsewhere = pair.world.colab_mcp(&["keepalive"]).current_dir(pair.world.home()).output();
    assert!(elsewhere.unwrap().status.success());

    pair.client = pair.world.client();
    let released = pair.released();
    assert_has(&released, json!({"reason": "it was idle", "kernels_lost": ["default"]}));
    let folder = saved_folder(&released);
    assert!(folder.starts_with(pair.world.work()) && text(&folder, "model.pt") == "weights");
    let gone = pair.client.fail("colab_execute", json!({"code": "1"}));
    assert!(gone.message.contains(folder.to_str().unwrap()), "{gone:?}");
    let status = pair.world.cli(&["status"]).success().stdout;
    assert!(status.contains("was released because it was idle.\n  saved 1 file"), "{status}");
}

#[test]
fn the_only_copy_of_the_weights_comes_first_when_an_unanswered_stop_cannot_save_all() {
    let world = with_hold("0.1");
    world.set("COLAB_MCP_RESCUE_GB", "0.005");
    let pair = Pair::in_world(world, json!({}));
    pair.work(
        "truncate -s 3M old.pt; touch -d 2001-01-01 old.pt; truncate -s 3M new.pt; echo {} > config.json
        truncate -s 4M table.csv; truncate -s 2G data.tar",
    );
    pair.client.call("colab_process_start", json!({"argv": ["sleep", "999"]}));
    assert_eq!(pair.client.fail("colab_stop", json!({})).code, "unsaved_files");

    let held = eventually_some("status says what does not fit", || {
        Some(pair.session()).filter(|it| it["held"]["message"].to_string().contains("RESCUE_GB"))
    });
    assert_eq!(held["expires"]["reason"], "hold");
    assert_eq!(names(&saved_folder(&held)), ["config.json", "new.pt"]);
    let released = pair.released();
    assert_eq!(names(&saved_folder(&released)), ["config.json", "new.pt"]);
    let left = released["destroyed"]["largest"].as_array().unwrap().iter();
    let left: Vec<_> = left.map(|file| file["path"].as_str().unwrap()).collect();
    assert_eq!(left, ["data.tar", "table.csv", "old.pt"]);
}

#[test]
fn a_caller_who_goes_back_to_work_calls_off_a_held_stop_until_the_runtime_is_idle() {
    let pair = Pair::in_world(with_hold("0.1"), json!({"idle_minutes": 0}));
    pair.work("truncate -s 2G data.tar");
    assert_eq!(pair.client.fail("colab_stop", json!({})).code, "unsaved_files");
    let script = "rm data.tar; sleep 8; echo weights > model.pt";
    pair.client.call("colab_process_start", json!({"argv": ["sh", "-c", script]}));
    assert_eq!(pair.session().get("held"), None);
    assert_eq!(names(&saved_folder(&pair.released())), ["model.pt"]);
}

#[test]
fn the_bill_has_a_ceiling_at_max_hours_even_while_work_runs() {
    let (world, began) = (World::colab(), Instant::now());
    let pair = Pair::in_world(world, json!({"max_hours": 2}));
    let script = "echo weights > model.pt; sleep 999";
    let running = pair.client.call("colab_process_start", json!({"argv": ["sh", "-c", script]}));
    let expires = pair.session()["expires"].take();
    assert_eq!((&expires["reason"], hours_left(&expires)), (&json!("max_hours"), 2.0));

    // The limit counts the start too, which can take any time, so it is made short only now.
    eventually("the work has begun", || pair.root().join("model.pt").exists());
    let seconds = began.elapsed().as_secs() + 3;
    let shortened = format!("json_replace(record, '$.wish.max_time.secs', {seconds})");
    pair.world.sql(&format!("UPDATE sessions SET record = {shortened}"));
    let released = pair.released();
    assert_eq!(released["reason"], "it reached `max_hours`");
    assert_eq!(names(&saved_folder(&released)), ["model.pt"]);
    let status = pair.client.call("colab_run_status", json!({"run_id": running["run_id"]}));
    assert_eq!(status["cause"], "session_stopped");
}

#[test]
fn the_bill_has_a_ceiling_while_a_set_up_command_hangs() {
    let world = World::colab();
    let start =
        json!({"session": "s", "setup": [["sleep", "999"]], "max_hours": 0.003, "timeout": 110});
    world.client().fail("colab_start", start);
    assert_eq!(world.standin().vms()[0].ended.as_deref(), Some("released"));
}

#[test]
fn the_only_copy_is_home_before_colab_takes_back_a_runtime_that_we_still_keep() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2");
    let pair = Pair::in_world(world, json!({}));
    pair.work("echo weights > model.pt");
    let session = eventually_some("the files are saved", || {
        Some(pair.session()).filter(|it| it["saved"]["files"] == 1)
    });
    assert_has(&session, json!({"status": "ready"}));
    assert_eq!(text(&saved_folder(&session), "model.pt"), "weights\n");
    pair.work("echo more > later.pt");
    assert_eq!(
        names(&saved_folder(&pair.client.call("colab_stop", json!({})))),
        ["later.pt", "model.pt"]
    );
}

#[test]
fn an_unattended_release_goes_ahead_as_soon_as_a_passing_fault_is_over() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "1");
    let pair = Pair::in_world(world, json!({"idle_minutes": 0.1}));
    let standin = pair.world.standin();
    pair.work("echo weights > model.pt");
    standin.refuse_connections(Side::Runtimes);
    standin.cut_sockets();
    eventually("the release is held", || pair.session()["held"].is_object());
    standin.accept_connections();
    assert_eq!(text(&saved_folder(&pair.released()), "model.pt"), "weights\n");
}

#[test]
fn a_program_that_a_cell_left_busy_is_work_and_one_that_only_waits_is_not() {
    let pair = Pair::in_world(World::colab(), json!({"idle_minutes": 0.1}));
    // It would pass for idle by its use of the CPU alone.
    let slow = "for i in $(seq 30); do echo step; sleep 0.5; done; echo weights > model.pt";
    write(pair.root(), "train.sh", slow);
    let code = "import os
os.system('nohup sh train.sh > nohup.out 2>&1 &')
os.system('nohup sleep 999 > server.log 2>&1 &')";
    assert_eq!(pair.client.call("colab_execute", json!({"code": code}))["status"], "succeeded");
    let busy = eventually_some("the program is seen", || {
        Some(pair.session()).filter(|it| it["busy_in_background"].is_string())
    });
    assert_eq!(busy["expires"]["reason"], "max_hours");
    assert_eq!(text(&saved_folder(&pair.released()), "model.pt"), "weights\n");
}

#[test]
fn the_only_copy_is_not_given_up_for_a_release_that_this_machine_was_offline_for() {
    let world = with_hold("0.01");
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.5");
    let pair = Pair::in_world(world, json!({"idle_minutes": 0.1}));
    let standin = pair.world.standin();
    pair.work("echo weights > model.pt");
    standin.refuse_connections(Side::Both);
    standin.cut_sockets();
    let mut holds = std::collections::BTreeSet::new();
    eventually("the release has been put off three times", || {
        std::thread::sleep(Duration::from_millis(100));
        let expires = pair.session()["expires"].take();
        holds.extend((expires["reason"] == "hold").then(|| expires["at"].to_string()));
        holds.len() >= 3
    });
    standin.accept_connections();
    assert_eq!(text(&saved_folder(&pair.released()), "model.pt"), "weights\n");
}

#[test]
fn the_bill_has_a_ceiling_when_the_runtime_no_longer_answers() {
    let pair = Pair::in_world(with_hold("0.02"), json!({"idle_minutes": 0.1}));
    let standin = pair.world.standin();
    standin.refuse_connections(Side::Runtimes);
    standin.cut_sockets();
    let released = pair.released();
    assert!(released["warning"].to_string().contains("could not be saved"), "{released}");
}

#[test]
fn a_failing_export_shows_its_error_with_its_run_and_holds_only_for_the_hold_time() {
    let world = with_hold("0.15");
    world.set("COLAB_MCP_EXPORT_POLL_SECONDS", "0.2");
    let pair = Pair::in_world(world, json!({"idle_minutes": 0.1}));
    write(&pair.local, "taken", "mine");
    let rule = json!([{"remote_path": "model.pt", "local_path": "p/taken"}]);
    let start = json!({"argv": ["sh", "-c", "echo weights > model.pt"], "export_on_exit": rule});
    let run = pair.client.call("colab_process_start", start)["run_id"].take();
    let export = eventually_some("the export has failed", || {
        let export =
            pair.client.call("colab_run_status", json!({"run_id": run}))["exports"][0].take();
        Some(export).filter(|it| it["status"] == "degraded")
    });
    assert!(export["holds_runtime_until"].is_string(), "{export}");
    let row = pair.client.call("colab_run_status", json!({}))["runs"][0].take();
    let status = pair.world.cli(&["status"]).success().stdout;
    for shown in [export.to_string(), row.to_string(), status] {
        assert!(shown.contains("destination_exists"), "{shown}");
    }
    assert_eq!(text(&saved_folder(&pair.released()), "model.pt"), "weights\n");
    assert_eq!(text(&pair.local, "taken"), "mine");
}

#[test]
fn the_only_copy_of_a_checkpoint_is_saved_while_work_runs_and_keeps_out_no_later_one() {
    let world = with_hold("0.01");
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.1").set("COLAB_MCP_RESCUE_GB", "0.005");
    let pair = Pair::in_world(world, json!({"idle_minutes": 0.05}));
    let script = "truncate -s 3M 1.pt; truncate -s 1500K data.csv
        until [ -e go ]; do sleep 0.05; done; rm go 1.pt data.csv; truncate -s 3M 2.pt";
    pair.client.call("colab_process_start", json!({"argv": ["sh", "-c", script]}));
    let session = eventually_some("the checkpoint is saved", || {
        Some(pair.session()).filter(|it| it["saved"].is_object())
    });
    assert_eq!(names(&saved_folder(&session)), ["1.pt"]);
    write(pair.root(), "go", "");
    let released = pair.released();
    assert_eq!(names(&saved_folder(&released)), ["1.pt", "2.pt"]);
    assert_eq!(released.get("destroyed"), None);
}

#[test]
fn a_runtime_that_was_to_be_left_to_its_owner_is_not_released_when_that_stop_was_held() {
    let world = with_hold("0.05");
    let theirs = world.standin().open_in_browser(colab_mcp_tests::ACCOUNT, "T4");
    let pair = Pair::in_world(world, json!({"attach": theirs.endpoint}));
    write(&pair.local, "taken", "mine");
    let rule = json!([{"remote_path": "model.pt", "local_path": "p/taken"}]);
    let start = json!({"argv": ["sh", "-c", "echo weights > model.pt"], "export_on_exit": rule});
    let run = pair.client.call("colab_process_start", start)["run_id"].take();
    pair.client.call("colab_run_status", json!({"run_id": run, "timeout": 100}));
    pair.client.fail("colab_stop", json!({"release": false}));
    eventually("the session ends", || pair.client.call("colab_sessions", json!({})) == json!([]));
    assert_eq!(pair.world.standin().assignments().len(), 1);
}

#[test]
fn an_attached_runtime_outlasts_a_stop_during_its_set_up_and_its_successor_has_an_idle_limit() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let theirs = standin.open_in_browser(colab_mcp_tests::ACCOUNT, "T4");
    let setup = [["sh", "-c", "touch begun; sleep 999"]];
    let start = json!({"session": "s", "attach": theirs.endpoint, "setup": setup, "timeout": 0.1});
    client.call("colab_start", start);
    eventually("the set-up has begun", || theirs.content.join("begun").exists());
    assert_eq!(client.call("colab_stop", json!({}))["runtime_released"], false);
    assert_eq!(standin.assignments().len(), 1);

    client.call("colab_start", json!({"session": "s", "attach": theirs.endpoint}));
    client.call("colab_create_notebook", json!({"path": "n.ipynb"}));
    client.call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
    let resumed = client.call("colab_resume_notebook", json!({"session": "s"}));
    assert_eq!(hours_left(&resumed["session"]["expires"]), 1.0);
}
