//! The supervisor's connection: both eras, bad input, and how it ends. The worker is a fake.

use std::fs;

use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::process::{self, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
use colab_mcp_tests::{Client, Era, Program, Value, json};

#[test]
fn both_eras_get_the_workers_instructions_and_tools_with_the_connector() {
    let fake = FakeCheckout::built();
    for era in Era::BOTH {
        let client = Client::spawn(&fake.world, fake.command(&["serve"]), era);
        let opening = client.open();
        assert_eq!(opening["instructions"], "A fake.");
        assert_eq!(opening["capabilities"], json!({"tools": {"listChanged": true}}));
        let names: Vec<_> = client.tools().iter().map(|tool| tool["name"].clone()).collect();
        assert!(names.contains(&json!("first")) && names.contains(&json!("colab_connector")));

        let status = client.reply("colab_connector", json!({"action": "status"}));
        assert_eq!(status.result()["structuredContent"]["result"], status.json());
        assert_eq!(status.json()["worker_pid"], client.call("who", json!({}))["pid"]);
        assert_eq!(
            (&status.json()["generation"], &status.json()["supervised"]),
            (&json!(1), &json!(true))
        );
        match era {
            Era::Initialize => {
                assert_eq!(opening["protocolVersion"], era.version());
                assert_eq!(status.result().get("resultType"), None);
            }
            Era::Discover => {
                assert!(
                    opening["supportedVersions"]
                        .as_array()
                        .unwrap()
                        .contains(&era.version().into())
                );
                assert_eq!(
                    (&opening["ttlMs"], &opening["cacheScope"]),
                    (&json!(0), &json!("private"))
                );
                assert_eq!(status.result()["resultType"], "complete");
            }
        }
    }
}

#[test]
fn ids_progress_and_cancellation_reach_the_right_call() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    let hold = |id: Value| {
        let params =
            json!({"name": "hold", "arguments": {"until": "go"}, "_meta": {"progressToken": id}});
        let call = client.send_with_id(id, "tools/call", params);
        call.wait_for_progress();
        call
    };
    let (number, text) = (hold(json!(70)), hold(json!("70")));
    assert_eq!(client.call("colab_connector", json!({}))["in_flight_requests"], 2);

    number.cancel();
    fake.wait_for("cancelled");
    fake.world.write("go", "");
    assert_eq!(text.wait().json()["name"], "first");
    assert!(!number.is_answered());
}

#[test]
fn bad_input_is_answered_and_the_server_goes_on() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for (line, code) in [(&b"garbage\n"[..], -32700), (b"\xff\xfe\n", -32700), (b"[]\n", -32600)] {
        client.send_raw(line);
        assert_eq!(client.unaddressed_error()["code"], code);
    }
    let too_long = "x".repeat(17 << 20);
    for (id, text, problem) in
        [(90, "\\ud800", "not valid JSON"), (91, &too_long, "at most 16 MiB")]
    {
        let call = client.expect_answer(json!(id));
        client.send_raw(
            format!(r#"{{"jsonrpc":"2.0","method":"m","params":{{"a":"{text}"}},"id":{id}}}"#)
                + "\r\n",
        );
        let message = call.wait().rpc_error()["message"].to_string();
        assert!(message.contains(problem), "{message}");
    }
    assert_eq!(client.call("who", json!({}))["name"], "first");
    assert_eq!(fake.count("started"), 1);
}

#[test]
fn a_bad_argument_to_the_connector_is_named() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    for (arguments, named) in [
        (json!({"action": "restart"}), "status, reload or rollback"),
        (json!({"action": 3}), "`action` must be a string"),
        (json!({"action": "reload", "force": true}), "no argument `force`"),
        (json!({"action": "reload", "timeout": 0}), "from 0.1 to 21600"),
        (json!({"action": "reload", "drain_timeout_seconds": "5"}), "from 1 to 3600"),
        (json!({"action": "reload", "source_root": "nowhere"}), "an existing folder"),
        (json!({"action": "rollback", "source_root": "."}), "for action `reload`"),
        (json!([]), "must be an object"),
    ] {
        let error = client.fail("colab_connector", arguments);
        assert!(error.code == "invalid_argument" && error.message.contains(named), "{error:?}");
    }
    let nulls = json!({"action": null, "source_root": null, "timeout": null});
    assert_eq!(client.call("colab_connector", nulls)["generation"], 1);
}

#[test]
fn requests_sent_just_before_the_end_of_input_are_answered() {
    let fake = FakeCheckout::built();
    let client = Client::spawn(&fake.world, fake.command(&["serve"]), Era::Discover);
    let calls = [
        client.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}})),
        client.send("tools/list", json!({})),
        client.start("colab_connector", json!({})),
        client.start("hold", json!({"until": "never"})),
    ];
    client.close();
    assert!(calls.iter().all(|call| !call.wait().is_error()), "{}", client.transcript());
    assert_eq!(calls[3].wait().json()["status"], "running");
    assert_eq!(fake.count("ended"), 1);
    fake.assert_only_left(&[]);
}

#[test]
fn a_worker_that_has_hung_does_not_outlive_the_connection() {
    let fake = FakeCheckout::built();
    let client = fake.client();
    process::signal(client.worker_pid(), SIGSTOP);
    let call = client.start("who", json!({}));
    client.close();
    assert_eq!(call.wait().error().code, "colab_mcp_worker_exited_response_unknown");
    fake.assert_only_left(&[]);
}

#[test]
fn a_signal_ends_the_supervisor_and_its_worker() {
    let fake = FakeCheckout::built();
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGKILL] {
        let client = fake.client();
        client.start("hold", json!({"until": "never"})).wait_for_progress();
        process::signal(client.pid(), signal);
        assert_eq!(client.wait_for_exit().success(), signal != SIGKILL);
        fake.assert_only_left(&[]);
    }
}

#[test]
fn the_supervisor_ends_with_its_parent_even_if_its_input_stays_open() {
    let fake = FakeCheckout::built();
    let mut shell = fake.world.command("sh");
    shell.args(["-c", "\"$0\" serve; exit"]).arg(&fake.supervisor);
    let client = Client::spawn(&fake.world, shell, Era::Initialize);
    client.open();
    assert_eq!(fake.world.processes().len(), 3);
    process::signal(client.pid(), SIGKILL);
    fake.assert_only_left(&[]);
}

#[test]
fn the_supervisor_outlives_the_thread_that_started_it() {
    let fake = FakeCheckout::built();
    let client = std::thread::scope(|scope| scope.spawn(|| fake.client()).join().unwrap());
    assert_eq!(client.call("colab_connector", json!({"action": "reload"}))["generation"], 2);
}

#[test]
fn a_temporary_folder_too_long_for_a_socket_is_passed_over() {
    let fake = FakeCheckout::built();
    let long = fake.world.root().join("long ".repeat(30));
    fs::create_dir(&long).unwrap();
    fake.world.set("TMPDIR", &long);
    assert_eq!(fake.client().call("who", json!({}))["name"], "first");
    assert_eq!(fs::read_dir(long).unwrap().count(), 0);
}

#[test]
fn the_log_is_json_lines_at_the_level_asked_for() {
    let fake = FakeCheckout::built();
    fake.world.set("COLAB_MCP_LOG_LEVEL", "warning");
    let levels = |arguments: &[&str]| {
        let client = fake.client_of(arguments, Era::Initialize);
        client.kill_worker();
        client.call("who", json!({}));
        client.close();
        colab_mcp_tests::eventually("the crash is logged", || client.log().contains("signal 9"));
        let level = |line: &str| serde_json::from_str::<Value>(line).unwrap()["level"].clone();
        client.log().lines().map(level).collect::<Vec<_>>()
    };
    assert_eq!(levels(&["serve"]), ["ERROR"]);
    assert!(levels(&["serve", "--debug"]).contains(&json!("DEBUG")));
}

#[test]
fn a_log_that_nobody_reads_holds_up_nothing() {
    let fake = FakeCheckout::unbuilt();
    fake.edit("first", "chatter");
    fake.build();
    // Opened for reading too, so that it fills up and never breaks.
    let mut shell = fake.world.command("sh");
    shell.args(["-c", "mkfifo log && exec \"$0\" serve 2<>log"]).arg(&fake.supervisor);
    let client = Client::spawn(&fake.world, shell, Era::Initialize);
    client.open();
    assert_eq!(client.call("colab_connector", json!({"action": "reload"}))["generation"], 2);
    assert_eq!(client.call("who", json!({}))["name"], "first");
    client.close();
    fake.assert_only_left(&[]);
}

#[test]
fn other_subcommands_are_the_workers() {
    let fake = FakeCheckout::built().install();
    fake.edit("second", "");
    let run = |arguments: &[&str]| Program::start(&fake.world, fake.command(arguments)).finish();
    for arguments in [&["--debug", "call", "serve", "$(a b)"][..], &["--help"], &[]] {
        let expected =
            json!({"name": "first", "arguments": arguments, "supervisor": fake.supervisor});
        assert_eq!(run(arguments).success().json(), expected);
    }
    assert_eq!(run(&["fail"]).status.code(), Some(7));
    assert!(run(&["--version"]).success().stdout.starts_with("colab-mcp 0."));

    fs::remove_file(fake.supervisor.with_file_name("colab-mcp-worker")).unwrap();
    assert!(run(&["status"]).failure().stderr.contains("in the same folder"));
    assert_eq!(fake.count("cargo"), 0);
}

#[test]
fn in_a_checkout_a_subcommand_builds_a_worker_that_is_missing_or_stale() {
    let fake = FakeCheckout::unbuilt();
    let run = || {
        let finished = Program::start(&fake.world, fake.command(&["status"])).finish().success();
        (
            finished.json()["name"].clone(),
            fake.count("cargo build -p colab-mcp-worker --profile dev"),
        )
    };
    assert_eq!([run(), run()], [(json!("first"), 1), (json!("first"), 1)]);
    fake.edit("second", "");
    assert_eq!([run(), run()], [(json!("second"), 2), (json!("second"), 2)]);

    fake.edit("third", "");
    fs::remove_file(fake.cargo()).unwrap();
    assert_eq!(run(), (json!("second"), 2));
}
