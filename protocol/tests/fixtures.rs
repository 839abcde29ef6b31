//! Messages as released versions wrote them. A fixture is never edited: a supervisor that wrote
//! it may still be running.

use colab_mcp_protocol::{Control, Hello, OLDEST_VERSION, VERSION, tool_error};
use serde_json::{Value, json};

fn fixture(version: u32, name: &str) -> String {
    let path = format!("{}/fixtures/v{version}/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|e| panic!("{path}: {e}")).trim_end().to_owned()
}

fn hello(version: u32, side: &str) -> Hello {
    serde_json::from_str(&fixture(version, &format!("{side}-hello.json"))).unwrap()
}

#[test]
fn this_version_writes_its_fixtures() {
    let written = |hello| serde_json::to_string(&hello).unwrap();
    assert_eq!(written(Hello::supervisor()), fixture(VERSION, "supervisor-hello.json"));
    assert_eq!(written(Hello::worker("List the runs.")), fixture(VERSION, "worker-hello.json"));

    let details = json!({"run_id": "r1", "code": "ignored"}).as_object().unwrap().clone();
    let text = tool_error::text("run_unknown", "no run is named `r1`", "List the runs.", details);
    assert_eq!(text, fixture(VERSION, "tool-error.txt"));
}

#[test]
fn every_supported_version_is_still_understood() {
    for version in OLDEST_VERSION..=VERSION {
        assert_eq!(Hello::agree(&hello(version, "supervisor"), &Hello::worker("")), Ok(version));
        assert_eq!(Hello::agree(&Hello::supervisor(), &hello(version, "worker")), Ok(version));

        let controls: Vec<_> = fixture(version, "controls.jsonl")
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .map(|request| Control::from_method(request["method"].as_str().unwrap()).unwrap())
            .collect();
        assert!(version != VERSION || controls == Control::ALL, "{controls:?}");
    }
}

#[test]
fn a_newer_worker_that_still_speaks_our_version_is_accepted() {
    let worker = json!({"protocol": VERSION + 3, "oldest_protocol": VERSION, "new_field": []});
    let worker = serde_json::from_value(worker).unwrap();
    assert_eq!(Hello::agree(&Hello::supervisor(), &worker), Ok(VERSION));
}

#[test]
fn a_worker_that_dropped_our_version_asks_for_a_client_restart() {
    let worker = Hello { protocol: 9, oldest_protocol: 8, lost_call_hint: None };
    assert_eq!(
        Hello::agree(&hello(1, "supervisor"), &worker).unwrap_err().to_string(),
        "the worker speaks protocol version 8 to 9 and the supervisor speaks 1; \
         build both from the same sources and restart the client"
    );
}
