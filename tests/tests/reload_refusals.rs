//! Each way that a reload is refused: with its cause, the old worker serving, and nothing left.

use std::fs;

use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::{Client, Reply, ToolError, Value, eventually, json};

#[track_caller]
fn assert_refused(fake: &FakeCheckout, client: &Client, reply: &Reply, cause: &str) -> ToolError {
    let error = reply.error();
    assert_eq!(
        (error.code.as_str(), &error.details["cause"]),
        ("hot_reload_failed", &json!(cause)),
        "{error:?}"
    );
    assert_eq!(
        (&error.details["reloaded"], &error.details["rollback_used"]),
        (&json!(false), &json!(true))
    );
    assert_eq!(error.details["error"]["resolution"], error.hint);
    assert!(reply.size() <= 10_000, "{} bytes", reply.size());

    let old = fake.events()[0].0;
    assert_eq!(client.call("who", json!({}))["pid"], old);
    assert_eq!(fake.count("retire"), 0);
    assert!(fake.events().iter().all(|(pid, event)| *pid == old || event != "activate"));
    assert!(client.notifications("notifications/tools/list_changed").is_empty());
    fake.assert_only_left(&[client.pid(), old]);
    error
}

fn reload(client: &Client, mut arguments: Value) -> Reply {
    arguments["action"] = "reload".into();
    arguments["timeout"] = 600.into();
    client.reply("colab_connector", arguments)
}

#[track_caller]
fn assert_candidates_refused(cases: &[(&str, &str, &str)]) {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for (fault, cause, said) in cases {
        fake.edit("second", fault);
        let error = assert_refused(&fake, &client, &reload(&client, json!({})), cause);
        assert!(error.message.contains(said), "{fault}: {error:?}");
    }
    // Cargo has replaced the file that the old worker was started from.
    client.kill_worker();
    assert_eq!(client.call("who", json!({}))["name"], "first");
}

#[test]
fn connection_outlives_each_kind_of_broken_candidate() {
    assert_candidates_refused(&[
        ("exit", "candidate_exited", "exited with code 3"),
        ("exit at tools/call", "candidate_exited", "exited with code 3"),
        ("exit at supervisor/prepare", "candidate_exited", "exited with code 3"),
        ("garbage", "candidate_wrote_garbage", "Welcome!"),
        ("garbage at tools/list", "candidate_wrote_garbage", "not valid JSON"),
        ("no stop", "bad_tool_list", "lacks the required tool colab_stop"),
        ("own connector", "bad_tool_list", "a second tool named colab_connector"),
        ("unhealthy", "candidate_unhealthy", "the store is damaged"),
        ("protocol", "protocol_mismatch", "version 99 and the supervisor speaks 1"),
    ]);
}

#[test]
fn a_refusal_ends_with_what_the_candidate_printed() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for (fault, last_words) in
        [("exit", "second cannot start"), ("exit at tools/list", "second cannot bear tools/list")]
    {
        fake.edit("second", fault);
        let error = assert_refused(&fake, &client, &reload(&client, json!({})), "candidate_exited");
        assert_eq!(error.details["worker_stderr"], last_words);
        eventually("it is in the log too", || client.log().contains(last_words));
    }
}

#[test]
fn nothing_that_a_worker_says_makes_the_connectors_reply_large() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let refused = |fault, cause| {
        fake.edit("second", fault);
        assert_refused(&fake, &client, &reload(&client, json!({})), cause)
    };
    let printed = refused("chatter and exit", "candidate_exited").details["worker_stderr"].clone();
    assert!(printed.as_str().unwrap().ends_with("second cannot start"), "{printed}");
    assert!(refused("long twins", "bad_tool_list").message.contains("a second tool named xxx"));

    fake.edit("second", "chatter");
    reload(&client, json!({})).json();
    client.kill_worker();
    client.call("who", json!({}));
    fake.edit("third", "long twins");
    reload(&client, json!({})).error();
    let status = client.reply("colab_connector", json!({}));
    assert!(status.size() <= 10_000, "{} bytes", status.size());
    assert!(status.json()["last_worker_failure"]["worker_stderr"].is_string());
    assert_eq!(status.json()["last_reload"]["cause"], "bad_tool_list");
}

#[test]
fn connection_outlives_a_candidate_that_hangs_before_connecting() {
    assert_candidates_refused(&[("hang", "candidate_hung", "did not connect")]);
}

#[test]
fn connection_outlives_a_candidate_that_hangs_in_its_health_check() {
    assert_candidates_refused(&[(
        "hang at tools/call",
        "candidate_hung",
        "did not answer colab_health",
    )]);
}

#[test]
fn real_cargos_errors_are_enough_to_fix_the_build() {
    let fake = FakeCheckout::built();
    fake.world.allow_cargo();
    let client = fake.client();
    let refused =
        || assert_refused(&fake, &client, &reload(&client, json!({})), "build_failed").details;

    fake.write("worker/src/main.rs", "fn main() {\n    let count: u32 = \"seven\";\n}\n");
    let errors = refused()["compiler_errors"].clone();
    assert_eq!(errors.as_array().unwrap().len(), 1);
    let place = ["file", "line", "column", "message"].map(|field| errors[0][field].clone());
    assert_eq!(json!(place), json!(["worker/src/main.rs", 2, 22, "mismatched types"]));
    assert!(errors[0]["rendered"].as_str().unwrap().contains("expected `u32`, found `&str`"));
    assert_eq!(client.call("colab_connector", json!({}))["last_reload"]["cause"], "build_failed");

    let lines: String = (0..300).map(|line| format!("    let _: u32 = \"{line}\";\n")).collect();
    fake.write("worker/src/main.rs", &format!("fn main() {{\n{lines}}}\n"));
    let many = refused();
    let shown = many["compiler_errors"].as_array().unwrap().len();
    assert!(shown > 20, "{many}");
    assert_eq!(many["compiler_errors_omitted"], 300 - shown);

    let manifest = fs::read_to_string(fake.root.join("worker/Cargo.toml")).unwrap();
    fake.write("worker/Cargo.toml", "[package\n");
    assert!(refused()["cargo_output"].as_str().unwrap().contains("worker/Cargo.toml:1"));

    // Cargo writes the lockfile during this build, which is not an edit.
    fake.write("worker/Cargo.toml", &manifest);
    fs::remove_file(fake.root.join("Cargo.lock")).unwrap();
    fake.edit("fixed", "");
    fake.write("worker/src/main.rs", include_str!("../fake/launcher.rs"));
    assert_eq!(reload(&client, json!({})).json()["reload_available"], false);
    assert_eq!(client.call("who", json!({}))["name"], "fixed");
}

#[test]
fn a_stale_fingerprint_is_refused_before_any_build() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let available =
        || client.call("colab_connector", json!({}))["available_source_fingerprint"].clone();
    let seen = available();
    fake.edit("second", "");
    let reply = reload(&client, json!({"expected_source_fingerprint": seen}));
    let error = assert_refused(&fake, &client, &reply, "stale_fingerprint");
    assert_eq!(
        (&error.details["available_source_fingerprint"], fake.count("cargo")),
        (&available(), 0)
    );
}

#[test]
fn sources_edited_during_the_build_are_refused() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    fake.edit("second", "");
    fake.hold_builds();
    let call = client.start("colab_connector", json!({"action": "reload", "timeout": 600}));
    fake.wait_for("cargo");
    fake.write("worker/agent/keeper.py", "");
    fake.release_builds();
    assert_refused(&fake, &client, &call.wait(), "sources_changed");
}

#[test]
fn a_foreign_source_root_is_refused_before_any_build() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for file in ["Cargo.toml", "worker/Cargo.toml"] {
        fake.world.write(file, "");
    }
    let refused = |root| {
        let reply = reload(&client, json!({"source_root": root}));
        assert_refused(&fake, &client, &reply, "foreign_source_root").message
    };
    assert!(refused(fake.world.work()).contains("is not the top of a git repository"));
    assert!(refused(fake.root.join("worker")).contains("is not the top of a git repository"));
    fake.commit(&fake.world.work());
    assert!(
        refused(fake.world.work()).contains("neither this project's origin nor its first commit")
    );
    assert_eq!(fake.count("cargo"), 0);
}

#[test]
fn an_installed_copy_knows_this_project_by_its_first_commit() {
    let fake = FakeCheckout::built().install();
    let client = fake.client();
    let stale = json!({"expected_source_fingerprint": "0"});
    assert_refused(&fake, &client, &reload(&client, stale), "no_source_root");
    let arguments = json!({"source_root": fake.root});
    assert_refused(&fake, &client, &reload(&client, arguments.clone()), "foreign_source_root");

    let project = colab_mcp_tests::checkout();
    let shallow = ["-c", "safe.directory=*", "rev-parse", "--is-shallow-repository"];
    if !project.join(".git").exists() || fake.git(project, &shallow) == "true" {
        return colab_mcp_tests::skip("its second half needs the project's full git history");
    }
    fake.git(&fake.root, &["-c", "safe.directory=*", "fetch", project.to_str().unwrap()]);
    assert_eq!(reload(&client, arguments).json()["source_root"], json!(fake.root));
}

#[test]
fn a_missing_cargo_is_named_and_serving_needs_none() {
    let fake = FakeCheckout::built();
    fs::remove_file(fake.cargo()).unwrap();
    fake.world.set("PATH", fake.cargo().parent().unwrap());
    fake.edit("second", "");
    let client = fake.client();
    assert_refused(&fake, &client, &reload(&client, json!({})), "cargo_missing");
}

#[test]
fn a_state_directory_that_cannot_hold_the_binary_is_named() {
    let fake = FakeCheckout::built();
    fake.world.set("COLAB_MCP_STATE_DIR", fake.world.write("a file", ""));
    let client = fake.client();
    fake.edit("second", "");
    assert_refused(&fake, &client, &reload(&client, json!({})), "not_stored");
}

#[test]
fn hot_reload_off_refuses_every_switch_but_not_crash_recovery() {
    for value in ["off", "of"] {
        let fake = FakeCheckout::built();
        fake.world.set("COLAB_MCP_HOT_RELOAD", value);
        let client = fake.client();
        fake.edit("second", "");
        for action in ["reload", "rollback"] {
            let reply = client.reply("colab_connector", json!({"action": action}));
            assert!(assert_refused(&fake, &client, &reply, "disabled").message.contains(value));
        }
        client.kill_worker();
        assert_eq!(
            (client.call("who", json!({}))["name"].clone(), fake.count("cargo")),
            (json!("first"), 0)
        );
    }
}
