//! Every mistake gets an error that names it, and the server goes on.

mod answers;
mod full_disk;
mod fuzzing;
mod ineffective;
mod limits;
mod splicing;

use colab_mcp_tests::*;

#[test]
fn wrong_arguments_are_named_and_nothing_runs() {
    let session = Session::start(World::colab());
    let client = &session.client;
    std::os::unix::fs::symlink("/etc", session.path("link")).unwrap();
    let invalid = "invalid_argument";
    for (tool, arguments, code, words) in [
        ("colab_execute", json!({}), invalid, "`code` is required"),
        ("colab_execute", json!({"code": 5}), invalid, "`code` must be a string, not a number"),
        ("colab_execute", json!({"code": ""}), invalid, "`code` must not be empty"),
        ("colab_execute", json!({"code": "x".repeat(1_000_001)}), invalid, "the limit is 1000000"),
        (
            "colab_execute",
            json!({"code": "1", "timeout": "soon"}),
            invalid,
            "`timeout` must be a number",
        ),
        ("colab_execute", json!({"code": "1", "timeout": -1}), invalid, "at least 0.1"),
        ("colab_execute", json!({"code": "1", "output_limit": 1.5}), invalid, "must be an integer"),
        ("colab_execute", json!({"code": "1", "output_limit": 1e30}), invalid, "at most 1000000"),
        (
            "colab_execute",
            json!({"code": "1", "timout": 1}),
            invalid,
            "`timout` is not an argument",
        ),
        ("colab_execute", json!({"code": "1", "session": "nope"}), "session_not_found", "`nope`"),
        (
            "colab_start",
            json!({"session": "t", "gpu": "K80"}),
            invalid,
            "unknown accelerator `K80`",
        ),
        ("colab_start", json!({"session": "t", "fallback": ["T5"]}), invalid, "`T5`"),
        (
            "colab_start",
            json!({"session": "t", "provider": "aws"}),
            invalid,
            "unknown provider `aws`",
        ),
        (
            "colab_start",
            json!({"session": "t", "setup": ["ls -l"]}),
            invalid,
            "`setup[0]` must be an array",
        ),
        ("colab_start", json!({"session": "a\nb"}), invalid, "on one line"),
        ("colab_run_command", json!({"argv": "ls -l"}), invalid, "`argv` must be an array"),
        ("colab_run_command", json!({"argv": ["ls", 1]}), invalid, "`argv[1]` must be a string"),
        ("colab_run_command", json!({"argv": ["ls", "a\0b"]}), invalid, "NUL"),
        (
            "colab_run_command",
            json!({"argv": ["x".repeat(100_001)]}),
            invalid,
            "the limit is 100000",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "environment": {"A=B": "c"}}),
            invalid,
            "`A=B`",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "cwd": "/etc"}),
            "path_outside_root",
            "`/etc`",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "cwd": "/content/.."}),
            "path_outside_root",
            "..",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "cwd": "/contents"}),
            "path_outside_root",
            "/contents",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "cwd": "link"}),
            "path_outside_root",
            "`link`",
        ),
        (
            "colab_run_command",
            json!({"argv": ["ls"], "cwd": "absent"}),
            "path_not_found",
            "`absent`",
        ),
        ("colab_run_status", json!({"run_id": "../../x"}), "run_not_found", "`../../x`"),
        ("colab_run_output", json!({"run_id": "r", "search": "("}), invalid, "`search`"),
        ("colab_run_output", json!({"run_id": "r", "offset": -1}), invalid, "at least 0"),
        (
            "colab_process_signal",
            json!({"process_id": "p", "signal": "HUP"}),
            invalid,
            "TERM, KILL, INT",
        ),
        ("colab_stop", json!({"release": false}), invalid, "would leak"),
        ("colab_nothing", json!({}), "unknown_tool", "`colab_nothing`"),
    ] {
        let reply = client.reply(tool, arguments);
        let error = reply.error();
        assert!(error.code == code && error.message.contains(words), "{tool}, {words}: {error:?}");
        assert!(reply.size() < 2000, "{tool}, {words}");
    }
    assert_eq!(session.world.standin().vms().len(), 1);
    assert_eq!(client.call("colab_process_list", json!({})), json!([]));

    // What clients really send: JSON as text, and null for "not given".
    let lenient = json!({"argv": "[\"printenv\", \"A\"]", "environment": "{\"A\": \"b\"}", "timeout": "60",
        "output_limit": 100.0, "cwd": null, "session": null, "secrets": null});
    assert_has(
        &client.call("colab_run_command", lenient),
        json!({"stdout": "b\n", "cwd": "/content"}),
    );
}

#[test]
fn a_damaged_store_is_named_and_its_repair_needs_no_restart() {
    let mut session = Session::start(World::colab());
    session.execute("kept = 5");
    session.client.close();
    let folder = session.world.state_dir();
    let names = ["store.sqlite3", "store.sqlite3-wal"];
    let whole = names.map(|name| std::fs::read(folder.join(name)).unwrap_or_default());
    std::fs::write(folder.join(names[0]), "not a database ".repeat(999)).unwrap();
    std::fs::write(folder.join(names[1]), "").unwrap();

    session.client = session.world.client();
    for (tool, arguments) in [
        ("colab_sessions", json!({})),
        ("colab_run_status", json!({})),
        ("colab_start", json!({"session": "t"})),
        ("colab_stop", json!({"session": "s"})),
    ] {
        let error = session.client.fail(tool, arguments);
        assert!(error.code == "store_unreadable" && error.message.contains(names[0]), "{error:?}");
    }
    assert_eq!(session.client.call("colab_health", json!({}))["ready"], true);
    assert_eq!(session.world.standin().vms().len(), 1);

    for (name, content) in names.into_iter().zip(whole).rev() {
        std::fs::write(folder.join(name), content).unwrap();
    }
    assert_eq!(session.value("kept"), "5");
}

#[test]
fn signed_out_every_tool_is_listed_and_a_call_says_how_to_sign_in() {
    let world = World::signed_out();
    let client = world.client();
    assert_eq!(client.tools(), World::local().client().tools());
    let health = client.call("colab_health", json!({}));
    assert!(health["ready"] == false && text(&health["next"]).contains("`colab-mcp auth`"));
    assert!(!world.state_dir().join("store.sqlite3").exists());
    for (tool, arguments) in [
        ("colab_start", json!({"session": "s"})),
        ("colab_capacity", json!({})),
        ("colab_reconcile", json!({})),
        ("colab_execute", json!({"code": "1"})),
    ] {
        assert!(client.fail(tool, arguments).hint.contains("`colab-mcp auth`"), "{tool}");
    }
    assert!(world.tripped().is_empty());
}

#[test]
fn a_bad_setting_is_named_by_every_call() {
    for (name, value) in
        [("COLAB_MCP_PROVIDERS", "colab,aws"), ("COLAB_MCP_COLAB_URL", "http://colab.test")]
    {
        let world = World::signed_out();
        let client = world.set(name, value).client();
        assert!(client.tools().len() > 10);
        let error = client.fail("colab_sessions", json!({}));
        assert!(error.code == "invalid_setting" && error.message.starts_with(name), "{error:?}");
        assert!(world.cli(&["status"]).failure().stderr.contains(name));
    }
}

#[test]
fn schemas_are_plain_and_the_list_is_small() {
    fn check(schema: &Value, place: &str) {
        const ALLOWED: [&str; 7] = [
            "type",
            "description",
            "enum",
            "items",
            "properties",
            "additionalProperties",
            "required",
        ];
        let fields = schema.as_object().unwrap_or_else(|| panic!("{place} is not an object"));
        assert!(fields.keys().all(|key| ALLOWED.contains(&key.as_str())), "{place}: {schema}");
        let types = ["string", "number", "integer", "boolean", "array", "object"];
        assert!(types.iter().any(|name| schema["type"] == *name), "{place}: {schema}");
        assert!(schema["type"] != "array" || fields.contains_key("items"), "{place}");
        for key in ["items", "additionalProperties"] {
            fields.get(key).into_iter().for_each(|inner| check(inner, &format!("{place}.{key}")));
        }
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            assert!(inner["description"].as_str().is_some_and(|it| it.len() > 5), "{place}.{name}");
            check(inner, &format!("{place}.{name}"));
        }
    }
    let tools = World::signed_out().client().tools();
    assert!(tools.len() <= 40 && json!(tools).to_string().len() <= 56_000);
    for tool in &tools {
        check(&tool["inputSchema"], &text(&tool["name"]));
        assert!(
            ["readOnlyHint", "destructiveHint"]
                .iter()
                .all(|it| tool["annotations"][it].is_boolean())
        );
    }
    let named = |name: &str| tools.iter().find(|tool| tool["name"] == name).unwrap();
    assert_eq!(
        named("colab_stop")["annotations"],
        json!({"readOnlyHint": false, "destructiveHint": true})
    );
    let limit = &named("colab_process_start")["inputSchema"]["properties"]["output_limit"];
    assert!(text(&limit["description"]).ends_with("From 1 to 1000000000. Default 1000000000."));
}
