//! The arguments and settings of the Python colab-mcp's 25 tools. These need no runtime.

use colab_mcp_tests::{Client, Value, World, json, text};

use super::merged;

const COMMAND: &str = "argv! cwd environment";
const PACKING: &str = "max_files[1,1000000] compression=auto{auto,gzip,none} \
    compression_min_bytes=1048576[0,10000000000] compression_min_savings=0.1[0.0,0.99]";
const EXPORT: &str = "remote_path! local_path! overwrite=false chunk_size=524288[1,2000000] \
    max_total_bytes[1,1000000000000]";
const WAIT: &str = "timeout[0.1,21600.0]";
const CELL_WAIT: &str = "cell_timeout=900[0.1,21600.0]";
const RULE: &[&str] = &[EXPORT, PACKING, "exit_codes=[0]"];

/// `name`, then `!` if required or `=default`, then `[least,most]` or `{choices}`.
/// A default that docs/migration.md lists as changed is left out.
const TOOLS: [(&str, &[&str]); 25] = [
    ("health", &[]),
    ("start", &["session! gpu=T4{T4,L4,G4,H100,A100}"]),
    ("sessions", &[]),
    ("keepalive", &["session refresh=true"]),
    ("inspect", &["session tools process_limit[1,1000]"]),
    ("allocation_probe", &["session observations=2[2,5] interval=0.25[0.0,5.0]"]),
    ("reconcile", &["forget_stale=false release_orphans=false"]),
    ("stop", &["session"]),
    ("execute", &["session code! output_limit[1,1000000] lease_token", WAIT]),
    ("run_command", &["session output_limit[1,1000000]", COMMAND, WAIT]),
    ("process_start", &["session output_limit[1,1000000000] export_on_exit lease_token", COMMAND]),
    ("process_status", &["session process_id!"]),
    ("process_list", &["session"]),
    (
        "process_output",
        &["session process_id! stream=stdout{stdout,stderr} offset=0 limit[1,1000000]"],
    ),
    ("process_signal", &["session process_id! signal=TERM{TERM,KILL,INT}"]),
    (
        "workspace_sync",
        &[
            "session direction!{push,pull} local_folder! remote_folder lease_token include",
            "chunk_size=2000000[1,2000000] max_total_bytes[1,1000000000000]",
            "transport=auto{auto,kernel,webrtc}",
            PACKING,
        ],
    ),
    ("transfer_cleanup", &["session staging_paths! lease_token"]),
    ("process_export", &["session process_id! release_on_success=false", EXPORT, PACKING]),
    ("process_export_cleanup", &["session process_id! remote_path! local_path!"]),
    ("create_notebook", &["path! code_cells"]),
    ("execute_notebook", &["session source! output!", CELL_WAIT]),
    ("pause_notebook", &["session! notebook_path!"]),
    ("resume_notebook", &["session! execute_notebook=false output_path", CELL_WAIT]),
    ("paused_notebooks", &[]),
    (
        "connector",
        &[
            "action{status,reload} expected_source_fingerprint source_root drain_timeout_seconds=300",
        ],
    ),
];

struct Argument {
    name: &'static str,
    is_required: bool,
    default: Option<&'static str>,
    accepted: Vec<Value>,
    refused: Vec<Value>,
}

fn parse(word: &'static str) -> Argument {
    let (head, range) = match word.rfind(['[', '{']).filter(|at| word[*at..].contains(',')) {
        Some(at) => word.split_at(at),
        None => (word, ""),
    };
    let (name, default) = head.split_once('=').map_or((head, None), |(name, it)| (name, Some(it)));
    let (accepted, refused) = match serde_json::from_str::<Vec<Value>>(range) {
        Ok(ends) => {
            let past = |end: &Value, step: i64| match end.as_i64() {
                Some(end) => json!(end + step),
                None => json!(end.as_f64().unwrap() + 0.05 * step as f64),
            };
            let refused = vec![past(&ends[0], -1), past(&ends[1], 1)];
            (ends, refused)
        }
        _ if range.is_empty() => (Vec::new(), Vec::new()),
        _ => {
            (range[1..range.len() - 1].split(',').map(Value::from).collect(), vec![json!("other")])
        }
    };
    let is_required = name.ends_with('!');
    Argument { name: name.trim_end_matches('!'), is_required, default, accepted, refused }
}

fn arguments(words: &[&'static str]) -> Vec<Argument> {
    words.iter().flat_map(|it| it.split_whitespace()).map(parse).collect()
}

fn check_schema(tool: &str, schema: &Value, arguments: &[Argument]) {
    for Argument { name, default, .. } in arguments {
        let property = &schema["properties"][name];
        assert!(property["description"].is_string(), "{tool} lacks `{name}`");
        let says = |default| text(&property["description"]).contains(&format!("Default {default}"));
        assert!(default.is_none_or(says), "{tool} has another default for `{name}`: {property}");
    }
    let mut required: Vec<_> =
        schema["required"].as_array().into_iter().flatten().map(text).collect();
    let mut expected: Vec<_> =
        arguments.iter().filter(|it| it.is_required).map(|it| it.name).collect();
    required.sort();
    expected.sort();
    assert_eq!(required, expected, "{tool}");
}

/// Why the call was turned away for its arguments, if it was.
fn refusal(client: &Client, tool: &str, arguments: Value) -> Option<String> {
    let reply = client.reply(tool, arguments);
    (reply.is_error() && reply.text().starts_with("invalid_argument: "))
        .then(|| reply.error().message)
}

#[test]
fn each_tool_takes_its_arguments_with_their_defaults_and_bounds() {
    let world = World::signed_out();
    let client = world.set("COLAB_MCP_HOT_RELOAD", "off").client();
    let listed = client.tools();
    let samples = json!({
        "session": "a", "code": "1", "argv": ["true"], "process_id": "p", "direction": "push",
        "local_folder": ".", "staging_paths": [".colab-mcp-part-1"], "remote_path": "a",
        "local_path": "a", "path": "a.ipynb", "source": "a.ipynb", "output": "b.ipynb",
        "notebook_path": "a.ipynb",
    });
    for (tool, words) in TOOLS {
        let (tool, arguments) = (format!("colab_{tool}"), arguments(words));
        let schema = &listed.iter().find(|it| it["name"] == tool).expect(&tool)["inputSchema"];
        check_schema(&tool, schema, &arguments);
        if let Some(rules) = schema["properties"].get("export_on_exit") {
            check_schema("a rule", &rules["items"], &self::arguments(RULE));
        }

        // What the original defaults to null may be sent as null.
        let plain = arguments.iter().filter(|it| it.default.is_none() && it.accepted.is_empty());
        let least = plain.chain(arguments.iter().filter(|it| it.is_required));
        let value =
            |it: &Argument| if it.is_required { samples[it.name].clone() } else { Value::Null };
        let least: Value = least.map(|it| (it.name, value(it))).collect();
        assert_eq!(refusal(&client, &tool, least.clone()), None, "{tool} {least}");
        for Argument { name, accepted, refused, .. } in &arguments {
            let given = |value: &Value| {
                refusal(&client, &tool, merged(least.clone(), json!({*name: value})))
            };
            for value in accepted {
                assert_eq!(given(value), None, "{tool} {name}={value}");
            }
            for value in refused {
                let names_it = |why: String| why.contains(name) || why.contains("`other`");
                assert!(given(value).is_some_and(names_it), "{tool} {name}={value}");
            }
        }
    }
    let all = json!({"direction": "push", "local_folder": ".", "compression_min_savings": 1});
    assert!(refusal(&client, "colab_workspace_sync", all).is_some());
}

#[test]
fn each_setting_is_read() {
    let servers = r#"[{"urls": ["turn:127.0.0.1:1"], "username": "name", "credential": "word"}]"#;
    let settings = [
        ("AUTH", "adc", "basic"),
        ("KEEPALIVE_SECONDS", "30", "soon"),
        ("EXPORT_POLL_SECONDS", "0.5", "soon"),
        ("PROXY_DOWNLOAD_LANES", "16", "17"),
        ("WEBRTC_ICE_SERVERS", servers, r#"[{"urls": "http://127.0.0.1"}]"#),
        ("WEBRTC_LANES", "16", "17"),
    ];
    let world = World::signed_out();
    for (name, good, bad) in settings {
        let name = format!("COLAB_MCP_{name}");
        let error = world.set(&name, bad).client().fail("colab_health", json!({}));
        assert!(error.code == "invalid_setting" && error.message.contains(&name), "{error:?}");
        world.set(&name, good);
    }
    let (state, oauth) = (world.root().join("elsewhere"), world.root().join("client.json"));
    world.set("COLAB_MCP_STATE_DIR", &state).set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    let client = world.set("COLAB_MCP_HOT_RELOAD_ROOT", colab_mcp_tests::checkout()).client();
    client.call("colab_sessions", json!({}));
    assert!(state.join("store.sqlite3").exists() && !world.state_dir().exists());
    let status = client.call("colab_connector", json!({"action": "status"}));
    assert_eq!(status["source_root"], json!(colab_mcp_tests::checkout()));
    colab_mcp_tests::eventually("a call is logged", || client.log().contains("\"DEBUG\""));
    let line = serde_json::from_str(client.log().lines().next().unwrap()).unwrap();
    super::assert_fields(&line, "timestamp level logger event");

    world.set("COLAB_MCP_OAUTH_CONFIG", &oauth).set("COLAB_MCP_AUTH", "oauth2");
    let auth = world.cli(&["auth", "--no-browser"]).failure();
    assert!(auth.stderr.contains("client.json"), "{}", auth.stderr);
}
