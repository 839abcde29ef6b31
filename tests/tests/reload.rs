//! Reloads that succeed: the switch, the drain, joining, watching. The worker is a fake.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::process::{self, SIGSTOP};
use colab_mcp_tests::{Client, Era, Value, eventually, json};

const CHANGED: &str = "notifications/tools/list_changed";
/// How long the supervisor waits for an old worker to retire before it activates the new one.
const HANDOVER: Duration = Duration::from_millis(500);

fn connector(client: &Client, action: &str) -> Value {
    client.call("colab_connector", json!({"action": action}))
}

fn serving(client: &Client) -> Value {
    client.call("who", json!({}))["name"].clone()
}

#[test]
fn status_knows_at_once_that_the_sources_changed_and_nothing_reloads_unasked() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let before = connector(&client, "status");
    assert_eq!(before["source_root"], json!(fake.root));
    assert_eq!(before["source_commit"], fake.git(&fake.root, &["rev-parse", "HEAD"]));
    assert_eq!(
        (&before["source_dirty"], &before["reload_available"]),
        (&json!(false), &json!(false))
    );
    assert_eq!(before["active_source_fingerprint"].as_str().unwrap().len(), 64);

    fake.edit("second", "");
    let after = connector(&client, "status");
    assert_eq!((&after["source_dirty"], &after["reload_available"]), (&json!(true), &json!(true)));
    assert_eq!(after["active_source_fingerprint"], before["available_source_fingerprint"]);
    assert_eq!((serving(&client), fake.count("cargo")), (json!("first"), 0));

    // A server that starts now cannot know what its binary was built from, and does not build.
    let late = connector(&fake.client(), "status");
    assert_eq!(
        (&late["active_source_fingerprint"], &late["reload_available"]),
        (&Value::Null, &json!(true))
    );
    assert_eq!(fake.count("cargo"), 0);
}

#[test]
fn connection_outlives_a_reload_and_calls_in_flight_finish_on_the_old_worker() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let old = client.worker_pid();
    let held = client.start("hold", json!({"until": "go"}));
    held.wait_for_progress();

    fake.edit("second", "");
    let fingerprint = connector(&client, "status")["available_source_fingerprint"].clone();
    let arguments = json!({"action": "reload", "expected_source_fingerprint": fingerprint});
    let reloaded = client.call("colab_connector", arguments);
    for (field, value) in [
        ("reloaded", json!(true)),
        ("generation", json!(2)),
        ("previous_worker_pid", json!(old)),
        ("draining_worker_pids", json!([old])),
        ("validated_tool_count", json!(6)),
        ("rollback_used", json!(false)),
        ("active_source_fingerprint", fingerprint),
        ("reload_available", json!(false)),
    ] {
        assert_eq!(reloaded[field], value, "{field}");
    }
    assert_eq!(client.notifications(CHANGED).len(), 1);
    assert!(client.tools().iter().any(|tool| tool["name"] == "second"));
    let new = client.call("who", json!({}));
    assert_eq!((&new["name"], &new["client"]), (&json!("second"), &json!("colab-mcp-tests")));

    fake.world.write("go", "");
    assert_eq!(held.wait().json()["pid"], old);
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn tasks_pass_to_the_new_worker_while_the_old_one_is_still_draining() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let old = client.worker_pid();
    client.start("hold", json!({"until": "never"})).wait_for_progress();
    fake.wait_for("activate");
    let began = Instant::now();
    let new = connector(&client, "reload")["worker_pid"].as_u64().unwrap() as u32;

    eventually("the duty has passed", || fake.count("activate") == 2);
    let may_have_given_up = began.elapsed() >= HANDOVER;
    fake.wait_for("retire");
    let events = fake.events();
    let events: Vec<_> = events.iter().map(|(pid, event)| (*pid, event.as_str())).collect();
    let mut expected = [(new, "started"), (new, "prepare"), (old, "retire"), (new, "activate")];
    if may_have_given_up && events.last() == Some(&(old, "retire")) {
        expected.swap(2, 3);
    }
    assert_eq!(events[2..], expected);
    assert!(process::is_alive(old));
}

#[test]
fn connection_outlives_many_reloads_and_no_call_fails_or_runs_twice() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let done = AtomicBool::new(false);
    let calls = std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let serials = (0..).take_while(|_| !done.load(Ordering::Relaxed));
            serials.map(|serial| client.call("who", json!({"serial": serial}))).count()
        });
        let reloads =
            scope.spawn(|| (0..20).for_each(|_| drop(connector(&client, "reload")))).join();
        done.store(true, Ordering::Relaxed);
        reloads.unwrap();
        stream.join().unwrap()
    });
    let ran: Vec<_> =
        fake.events().into_iter().filter(|(_, event)| event.starts_with("ran")).collect();
    assert!(
        ran.iter()
            .map(|(_, event)| event.clone())
            .eq((0..calls).map(|serial| format!("ran {serial}")))
    );
    assert_eq!(
        (connector(&client, "status")["generation"].clone(), fake.count("cargo")),
        (json!(21), 0)
    );
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn a_subscription_survives_a_reload_a_rollback_and_a_crash() {
    let fake = FakeCheckout::built();
    let client = fake.client_of(&["serve"], Era::Discover);
    let listen =
        client.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let tag = json!({"io.modelcontextprotocol/subscriptionId": listen.id});
    let acknowledged = client.wait_for_notification("notifications/subscriptions/acknowledged");
    assert_eq!(
        acknowledged["params"],
        json!({"_meta": tag, "notifications": {"toolsListChanged": true}})
    );

    fake.edit("second", "");
    connector(&client, "reload");
    connector(&client, "rollback");
    client.kill_worker();
    eventually("each change is announced", || client.notifications(CHANGED).len() == 3);
    assert!(client.notifications(CHANGED).iter().all(|changed| changed["params"]["_meta"] == tag));
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);

    listen.cancel();
    connector(&client, "reload");
    assert_eq!((client.notifications(CHANGED).len(), listen.is_answered()), (3, false));
}

#[test]
fn rollbacks_return_through_earlier_builds_without_cargo() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for name in ["second", "third"] {
        fake.edit(name, "");
        connector(&client, "reload");
        connector(&client, "reload");
    }
    fs::remove_file(fake.cargo()).unwrap();
    for name in ["second", "first"] {
        let status = connector(&client, "rollback");
        assert_eq!(
            (&status["rollback_used"], &status["reload_available"]),
            (&json!(true), &json!(true))
        );
        assert_eq!(serving(&client), name);
    }
    let error = client.fail("colab_connector", json!({"action": "rollback"}));
    assert_eq!(error.details["cause"], "no_previous_build");
}

#[test]
fn status_says_when_a_client_restart_would_undo_a_repair_or_has() {
    let note = |client: &Client, action| {
        connector(client, action)["restart_note"].as_str().unwrap_or_default().to_owned()
    };
    // A reload builds the very file that a supervisor of the dev profile starts.
    let mut fake = FakeCheckout::built();
    let client = fake.client();
    assert_eq!(note(&client, "status"), "");
    fake.edit("second", "");
    assert_eq!(note(&client, "reload"), "");
    assert!(note(&client, "rollback").contains("`cargo build --profile dev`"));
    client.close();

    let (debug, release) = (fake.root.join("target/debug"), fake.root.join("target/release"));
    fs::rename(&debug, &release).unwrap();
    fake.supervisor = release.join("colab-mcp");
    let client = fake.client();
    fake.edit("repaired", "");
    assert!(note(&client, "reload").contains("`cargo build --profile release`"));
    let restarted = fake.client();
    assert_eq!(serving(&restarted), "second");
    assert!(note(&restarted, "status").contains("may lack an earlier repair"));

    fake.build();
    fs::rename(debug.join("colab-mcp-worker"), release.join("colab-mcp-worker")).unwrap();
    assert_eq!(note(&client, "status"), "");
    let restarted = fake.client();
    assert_eq!((serving(&restarted), note(&restarted, "status")), (json!("repaired"), "".into()));

    let fake = FakeCheckout::built().install();
    fake.world.set("COLAB_MCP_HOT_RELOAD_ROOT", &fake.root);
    let client = fake.client();
    assert_eq!(note(&client, "status"), "");
    fake.edit("repaired", "");
    assert!(note(&client, "reload").contains("installed/colab-mcp-worker"));
}

#[test]
fn a_source_put_back_with_its_old_time_is_built_by_real_cargo() {
    let fake = FakeCheckout::built();
    fake.world.allow_cargo();
    fake.write("worker/src/main.rs", include_str!("../fake/launcher.rs"));
    let (source, backup) = (fake.root.join("worker/worker.py"), fake.root.join("backup"));
    fs::copy(&source, &backup).unwrap();
    let yesterday = SystemTime::now() - Duration::from_secs(86_400);
    fs::File::open(&backup).unwrap().set_modified(yesterday).unwrap();
    let client = fake.client();
    let reload = || client.call("colab_connector", json!({"action": "reload", "timeout": 600}));
    fake.edit("experiment", "");
    reload();

    fs::rename(backup, source).unwrap();
    assert_eq!(connector(&fake.client(), "status")["reload_available"], true);
    reload();
    assert_eq!(serving(&client), "first");
}

#[test]
fn a_rollback_that_outlasts_the_wait_is_not_to_be_repeated() {
    let fake = FakeCheckout::unbuilt();
    fake.edit("first", "hang at supervisor/prepare");
    fake.build();
    let client = fake.client();
    fake.edit("second", "");
    connector(&client, "reload");
    let running = client.call("colab_connector", json!({"action": "rollback", "timeout": 0.1}));
    assert!(running["next"].as_str().unwrap().contains("action `status`"), "{running}");
}

#[test]
fn old_binaries_are_pruned_but_not_one_that_another_server_may_need() {
    let fake = FakeCheckout::built();
    let (other, client) = (fake.client(), fake.client());
    let kept = |folder| {
        let entries = fs::read_dir::<&std::path::Path>(folder).unwrap();
        entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
    };
    let (built, linked) =
        (fake.world.state_dir().join("workers"), fake.root.join("target/debug/colab-mcp-workers"));
    fake.edit("other", "");
    connector(&other, "reload");
    for build in 0..8 {
        fake.edit(&format!("build{build}"), "");
        connector(&client, "reload");
    }
    eventually("only the serving build, four before it and the other's are left", || {
        kept(&built) == 6
    });

    other.kill_worker();
    assert_eq!(serving(&other), "other");
    connector(&other, "rollback");
    assert_eq!(serving(&other), "first");
    for client in [client, other] {
        client.close();
    }
    assert_eq!((kept(&built), kept(&linked)), (0, 0));
}

#[test]
fn at_the_drain_timeout_calls_are_answered_with_their_handles() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let held = client.start("hold", json!({"until": "never"}));
    held.wait_for_progress();
    client.call("colab_connector", json!({"action": "reload", "drain_timeout_seconds": 1}));
    assert_eq!(held.wait().json()["status"], "running");
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn connection_outlives_a_hung_worker_which_a_reload_replaces() {
    let fake = FakeCheckout::built().install();
    let client = fake.client();
    let held = client.start("hold", json!({"until": "never"}));
    held.wait_for_progress();
    process::signal(client.worker_pid(), SIGSTOP);

    let reloaded =
        client.call("colab_connector", json!({"action": "reload", "drain_timeout_seconds": 1}));
    assert_eq!((&reloaded["built"], &reloaded["source_root"]), (&json!(false), &Value::Null));
    assert_eq!(client.call("who", json!({}))["pid"], reloaded["worker_pid"]);
    assert_eq!(held.wait().error().hint, "Ask me.");
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn a_cancellation_during_a_drain_reaches_the_old_worker_and_ends_the_drain() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let old = client.worker_pid();
    let held = client.start("hold", json!({"until": "never"}));
    held.wait_for_progress();
    connector(&client, "reload");
    held.cancel();
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
    assert!(fake.events().contains(&(old, "cancelled".into())) && !held.is_answered());
}

#[test]
fn a_build_that_outlasts_the_wait_is_joined_and_two_reloads_at_once_are_one() {
    let fake = FakeCheckout::built();
    fake.world.set("COLAB_MCP_WAIT_SECONDS", "0.1");
    let client = fake.client();
    fake.edit("second", "");
    fake.hold_builds();
    let first = connector(&client, "reload");
    assert_eq!((&first["status"], &first["reloaded"]), (&json!("running"), &json!(false)));
    assert!(first["next"].as_str().unwrap().contains("colab_connector"));
    fake.wait_for("cargo");

    let reload = json!({"action": "reload", "timeout": 600});
    let mut exact = reload.clone();
    exact["source_root"] = json!(fake.root.join("worker/.."));
    exact["expected_source_fingerprint"] = first["available_source_fingerprint"].clone();
    let calls =
        [reload.clone(), exact, reload].map(|arguments| client.start("colab_connector", arguments));
    eventually("progress names cargo's step", || {
        calls[0]
            .progress()
            .iter()
            .any(|step| step["message"] == "building: Compiling colab-mcp-worker")
    });
    calls[2].cancel();
    assert_eq!(
        client.fail("colab_connector", json!({"action": "rollback"})).details["cause"],
        "busy"
    );
    assert_eq!(serving(&client), "first");

    fake.release_builds();
    assert_eq!([0, 1].map(|index| calls[index].wait().json()["generation"].clone()), [2, 2]);
    assert_eq!(
        (serving(&client), fake.count("cargo"), calls[2].is_answered()),
        (json!("second"), 1, false)
    );
}

#[test]
fn a_reload_goes_on_when_nobody_waits_and_through_a_crash_of_the_old_worker() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    fake.edit("second", "");
    fake.hold_builds();
    client.call("colab_connector", json!({"action": "reload", "timeout": 0.1}));
    client.kill_worker();
    fake.release_builds();
    eventually("status tells how it ended", || {
        connector(&client, "status")["last_reload"]["reloaded"] == true
    });
    assert_eq!(serving(&client), "second");
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn a_client_that_leaves_in_mid_reload_leaves_nothing_running() {
    for during_build in [true, false] {
        let fake = FakeCheckout::built();
        let client = fake.client();
        fake.edit("second", "hang");
        if during_build {
            fake.hold_builds();
        }
        let reload = client.start("colab_connector", json!({"action": "reload"}));
        eventually("the step has begun", || {
            if during_build { fake.count("cargo") == 1 } else { fake.count("started") == 2 }
        });
        client.close();
        assert_eq!(reload.wait().error().details["cause"], "client_left");
        fake.assert_only_left(&[]);
    }
}

#[test]
fn a_clone_given_as_source_root_is_bound_only_by_a_reload_that_succeeds() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let clone = fake.world.home().join("clone");
    fake.edit("cloned", "unhealthy");
    fake.commit(&fake.root);
    fake.git(&fake.root, &["clone", ".", clone.to_str().unwrap()]);
    let reload = json!({"action": "reload", "source_root": "~/clone"});
    client.fail("colab_connector", reload.clone());
    assert_eq!(connector(&client, "status")["source_root"], json!(fake.root));

    fake.edit("cloned", "");
    fs::rename(fake.root.join("worker/worker.py"), clone.join("worker/worker.py")).unwrap();
    assert_eq!(client.call("colab_connector", reload)["source_root"], json!(clone));
    assert_eq!(serving(&client), "cloned");
    assert_eq!(connector(&client, "reload")["source_root"], json!(clone));
}

#[test]
fn a_clone_with_the_same_origin_needs_no_common_history() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let shallow = fake.world.work();
    for file in ["Cargo.toml", "worker/Cargo.toml", "worker/worker.py"] {
        fake.world.write(file, fs::read(fake.root.join(file)).unwrap());
    }
    fake.commit(&shallow);
    fake.git(&fake.root, &["remote", "add", "origin", "https://localhost/us/colab-mcp"]);
    fake.git(&shallow, &["remote", "add", "origin", "git@localhost:us/colab-mcp.git"]);
    let reloaded = client.call("colab_connector", json!({"action": "reload", "source_root": "."}));
    assert_eq!(reloaded["source_root"], json!(shallow));
}

#[test]
fn watch_rebuilds_after_each_edit_and_outlasts_a_bad_one() {
    let fake = FakeCheckout::built();
    let client = fake.client_of(&["serve", "--watch"], Era::Initialize);
    assert_eq!(connector(&client, "status")["reload_available"], false);
    fake.edit("second", "");
    eventually("the edit is live", || serving(&client) == "second");

    fake.edit("third", "exit");
    eventually("the refusal is logged", || client.log().contains("candidate_exited"));
    assert_eq!(serving(&client), "second");

    let builds = fake.count("cargo");
    fake.hold_builds();
    fake.edit("fourth", "");
    eventually("the next build has begun", || fake.count("cargo") > builds);
    fake.edit("fifth", "");
    fake.release_builds();
    eventually("an edit during a build is live too", || serving(&client) == "fifth");
    assert_eq!(connector(&client, "status")["generation"], 3);
}
