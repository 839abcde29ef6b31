//! When the Python colab-mcp's files are read, and what a bad one leads to.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use colab_mcp_tests::{DEADLINE, Program, Value, World, binaries, eventually, json};

use super::merged;
use super::predecessor::{self, leave, stale_session};

const LISTS: [&str; 5] = [
    "colab_sessions",
    "colab_reconcile",
    "colab_paused_notebooks",
    "colab_process_list",
    "colab_run_status",
];

fn one_session(changes: Value) -> String {
    format!("{:#}", json!({"a": merged(stale_session("a"), changes)}))
}

#[test]
fn a_broken_file_is_named_by_every_list_until_it_is_mended() {
    let world = predecessor::world();
    let client = world.set("COLAB_MCP_DETACH", "off").client();
    client.close();
    let write = |file: &str, content: &str| world.write(world.state_dir().join(file), content);
    let files = ["sessions.json", "processes.json", "suspended.json"];
    write(files[0], &one_session(json!({}))[..90]);
    let client = world.client();
    for (file, content, cause) in [
        (files[0], one_session(json!({}))[..90].to_owned(), "line 5"),
        (files[0], "[]".to_owned(), "expected a map"),
        (files[0], r#"{"a": {"name": "a"}}"#.to_owned(), "missing field `token`"),
        (files[0], one_session(json!({"runtime_fingerprint": "../x"})), "an id must be"),
        (files[0], one_session(json!({"url": "ftp://127.0.0.1"})), "not an https URL"),
    ] {
        let path = write(file, &content);
        for tool in LISTS {
            let error = client.fail(tool, json!({}));
            assert_eq!(
                (error.code.as_str(), &error.details["path"]),
                ("store_unreadable", &json!(path))
            );
            assert!(error.message.contains(file) && error.message.contains(cause), "{error:?}");
        }
        assert_eq!(client.fail("colab_stop", json!({"session": "a"})).code, "store_unreadable");
        assert_eq!(fs::read_to_string(path).unwrap(), content);
    }
    client.call("colab_create_notebook", json!({"path": "unaffected.ipynb"}));

    // As Notepad would save it. The session can be used while the other files are still broken.
    write(files[1], "{");
    write(files[2], "{");
    write(files[0], &format!("\u{feff}{}\r\n", one_session(json!({})).replace('\n', "\r\n")));
    assert_eq!(client.call("colab_keepalive", json!({"refresh": false}))["session"], "a");
    assert!(client.fail("colab_sessions", json!({})).message.contains(files[1]));
    write(files[1], r#"{"a": {"p": {"argv": ["train"]}}}"#);
    assert!(client.fail("colab_sessions", json!({})).message.contains(files[2]));
    write(files[2], "");
    assert_eq!(client.call("colab_process_list", json!({}))[0]["argv"], json!(["train"]));
}

#[test]
fn sessions_wait_for_a_sign_in_and_only_where_colab_is_in_use() {
    let world = World::signed_out();
    leave(&world, "sessions.json", json!({"a": stale_session("a")}));
    let error = world.client().fail("colab_sessions", json!({}));
    assert_eq!(error.code, "not_signed_in");
    assert!(error.message.contains("sessions.json"), "{error:?}");
    let local = world.set("COLAB_MCP_PROVIDERS", "local").client();
    assert_eq!(local.call("colab_sessions", json!({})), json!([]));
}

#[test]
fn a_reloads_candidate_imports_nothing_until_it_is_activated() {
    let world = predecessor::world();
    leave(&world, "sessions.json", json!({"a": stale_session("a")}));
    let socket = world.root().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut worker = world.command(&binaries().worker);
    worker.args(["worker", "--socket"]).arg(&socket);
    let _worker = Program::start(&world, worker);

    // The supervisor's side.
    let (link, _) =
        colab_mcp_tests::eventually_some("the worker connects", || listener.accept().ok());
    link.set_nonblocking(false).unwrap();
    link.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut lines = BufReader::new(&link).lines().map(Result::unwrap);
    let send = |message: Value| writeln!(&link, "{message}").unwrap();
    send(json!({"protocol": 1, "oldest_protocol": 1}));
    lines.next().unwrap();
    let mut ask = |method: &str, params: Value| {
        send(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
        let answer: Value = serde_json::from_str(&lines.next().unwrap()).unwrap();
        assert!(answer["result"].is_object() && answer["result"]["isError"] != true, "{answer}");
    };
    let me = json!({"name": "test", "version": "0"});
    ask(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me}),
    );
    send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    ask("tools/list", json!({}));
    ask("tools/call", json!({"name": "colab_health", "arguments": {}}));
    ask("supervisor/prepare", json!({}));
    assert_eq!(fs::read_dir(world.state_dir()).unwrap().count(), 1);

    ask("supervisor/activate", json!({}));
    eventually("it imports", || world.state_dir().join("store.sqlite3").exists());
}
