//! Crash recovery. The worker is a fake.

use std::fs;

use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::process::{self, SIGKILL, SIGSTOP};
use colab_mcp_tests::{Client, Era, eventually, eventually_some, json};

const LOST: &str = "colab_mcp_worker_exited_response_unknown";

#[test]
fn connection_outlives_a_crash_and_calls_in_flight_say_how_to_find_their_work() {
    for era in Era::BOTH {
        let fake = FakeCheckout::built();
        let client = fake.client_of(&["serve"], era);
        let calls =
            [1, 2].map(|serial| client.start("hold", json!({"until": "never", "serial": serial})));
        calls.iter().for_each(|call| drop(call.wait_for_progress()));
        let killed = client.kill_worker();

        for call in calls {
            let error = call.wait().error();
            assert_eq!((error.code.as_str(), error.hint.as_str()), (LOST, "Ask me."));
            assert_eq!(error.details["worker_returncode"], -9);
        }
        eventually("a worker is started unasked", || fake.count("activate") == 2);
        assert_ne!(client.call("who", json!({}))["pid"], killed);
        assert_eq!((fake.count("ran"), fake.count("prepare")), (2, 0));
        let status = client.call("colab_connector", json!({}));
        assert_eq!(status["generation"], 2);
        assert_eq!(status["last_worker_failure"]["message"], "the worker was killed by signal 9");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells whether a socket was read")]
fn connection_outlives_a_crash_and_a_call_that_was_never_read_goes_to_the_next_worker() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    // More than the failures in a row that are borne, so each answer must reset their count.
    for serial in 0..12 {
        let pid = client.call("who", json!({}))["pid"].as_u64().unwrap() as u32;
        process::signal(pid, SIGSTOP);
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        eventually("the worker has stopped", || stat().contains(") T "));
        let call = client.start("who", json!({"serial": serial}));
        assert_eq!(client.call("colab_connector", json!({}))["in_flight_requests"], 1);
        process::signal(pid, SIGKILL);
        assert_ne!(call.wait().json()["pid"], pid);
    }
    assert_eq!(fake.count("ran"), 12);
}

#[test]
fn connection_outlives_a_worker_that_starts_writing_garbage() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let error = client.fail("scribble", json!({}));
    assert!(error.code == LOST && error.message.contains("garbage"), "{error:?}");
    assert_eq!(client.call("who", json!({}))["name"], "first");
    fake.assert_only_left(&[client.pid(), client.worker_pid()]);
}

#[test]
fn a_new_build_that_keeps_crashing_gives_way_to_the_last_good_one() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let good = client.call("colab_connector", json!({}))["active_source_fingerprint"].clone();
    fake.edit("second", "exit at supervisor/activate");
    assert_eq!(client.call("colab_connector", json!({"action": "reload"}))["reloaded"], true);

    let status = eventually_some("the first build is back", || {
        let status = client.call("colab_connector", json!({}));
        (status["active_source_fingerprint"] == good).then_some(status)
    });
    assert_eq!(status["last_worker_failure"]["recovery"], "went back to the previous build");
    assert_eq!(
        status["last_worker_failure"]["worker_stderr"],
        "second cannot bear supervisor/activate"
    );
    assert_eq!(status["reload_available"], true);
    assert_eq!(client.call("who", json!({}))["name"], "first");
    assert_eq!(fake.count("started"), 5);
}

#[test]
fn connection_outlives_a_worker_that_never_starts_and_the_connector_repairs_it() {
    let fake = FakeCheckout::unbuilt();
    fake.edit("broken", "exit");
    fake.build();
    let client = Client::spawn(&fake.world, fake.command(&["serve"]), Era::Initialize);
    assert!(client.open()["instructions"].as_str().unwrap().contains("colab_connector"));
    assert_eq!(
        client.tools().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["colab_connector"]
    );

    let error = client.fail("who", json!({}));
    assert!(error.code == "worker_unavailable" && error.message.contains("code 3"), "{error:?}");
    assert_eq!(error.details["request_submission"], "not_submitted");
    let status = client.call("colab_connector", json!({}));
    assert_eq!(status["worker_running"], false);
    assert_eq!(status["last_worker_failure"]["worker_stderr"], "broken cannot start");

    fake.edit("repaired", "");
    let reloaded = client.call("colab_connector", json!({"action": "reload"}));
    assert_eq!(
        (&reloaded["worker_running"], &reloaded["rollback_available"]),
        (&json!(true), &json!(false))
    );
    client.wait_for_notification("notifications/tools/list_changed");
    assert_eq!(client.call("who", json!({}))["name"], "repaired");
}

#[test]
fn a_checkout_with_no_worker_builds_one_without_delaying_the_client() {
    let fake = FakeCheckout::unbuilt();
    fake.hold_builds();
    let client = fake.client();
    assert_eq!(client.tools().len(), 1);
    assert_eq!(client.call("colab_connector", json!({}))["reload_in_progress"]["action"], "reload");
    fake.release_builds();
    client.wait_for_notification("notifications/tools/list_changed");
    assert_eq!(client.call("who", json!({}))["name"], "first");
}

#[test]
fn an_installed_copy_never_builds_unasked_and_finds_a_worker_that_is_put_back() {
    let fake = FakeCheckout::built().install();
    fake.world.set("COLAB_MCP_HOT_RELOAD_ROOT", &fake.root);
    let (worker, aside) =
        (fake.supervisor.with_file_name("colab-mcp-worker"), fake.root.join("aside"));
    fs::rename(&worker, &aside).unwrap();
    let client = fake.client();
    let error = client.fail("who", json!({}));
    assert!(
        error.message.contains(&format!("no worker binary at {}", worker.display())),
        "{error:?}"
    );

    fs::rename(aside, worker).unwrap();
    assert_eq!(client.call("who", json!({}))["name"], "first");
    assert_eq!(fake.count("cargo"), 0);
}
