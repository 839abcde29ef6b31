//! What our first release offered and stored. `released/` was made from it, and never changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use colab_mcp_tests::{
    AT_GATE, Program, Session, Value, World, assert_has, checkout, eventually, json, python, text,
};

const LOAD: &str =
    "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(open(sys.argv[2]).read())";

/// The released names that are gone on purpose. Each needs a row in the changelog.
const REMOVED: [&str; 1] = ["COLAB_MCP_WEBRTC_MIN_BYTES"];

/// A line for each thing that a caller may rely on.
fn describe(path: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    let list = |name: &str| schema[name].as_array().into_iter().flatten().map(text);
    lines.extend(list("enum").map(|choice| format!("{path} = {choice}")));
    lines.extend(list("required").map(|name| format!("{path}.{name} is required")));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let properties = properties.map(|(name, inner)| (format!("{path}.{name}"), inner));
    for (path, inner) in properties.chain(schema.get("items").map(|it| (format!("{path}[]"), it))) {
        lines.insert(format!("{path}: {}", text(&inner["type"])));
        describe(&path, inner, lines);
    }
}

#[test]
fn every_released_tool_and_argument_remains_and_none_has_become_required() {
    let mut now = BTreeSet::new();
    for tool in World::signed_out().client().tools() {
        now.insert(text(&tool["name"]));
        describe(&text(&tool["name"]), &tool["inputSchema"], &mut now);
    }
    let released: BTreeSet<String> =
        include_str!("released/tools.txt").lines().map(str::to_owned).collect();
    let gone: Vec<_> =
        released.difference(&now).filter(|it| !it.ends_with(" is required")).collect();
    assert!(gone.is_empty(), "{gone:#?}");
    for path in now.difference(&released).filter_map(|it| it.strip_suffix(" is required")) {
        let parent = path.rsplit_once('.').unwrap().0;
        assert!(
            !released.contains(parent) && !released.contains(&format!("{parent}: object")),
            "{path}"
        );
    }
}

#[test]
fn every_released_error_code_setting_and_option_remains() {
    let changelog = fs::read_to_string(checkout().join("docs/changelog.md")).unwrap();
    for name in REMOVED {
        assert!(changelog.contains(&format!("`{name}`")), "{name}");
    }
    // Both pages are generated from the code, and checked against it.
    for (page, names) in [
        ("docs/errors.md", include_str!("released/errors.txt")),
        ("docs/settings.md", include_str!("released/settings.txt")),
    ] {
        let page = fs::read_to_string(checkout().join(page)).unwrap();
        let kept = names.lines().filter(|it| !REMOVED.contains(it));
        let gone: Vec<_> = kept.filter(|it| !page.contains(&format!("| `{it}` |"))).collect();
        assert!(gone.is_empty(), "{gone:?}");
    }
    let world = World::signed_out();
    for (command, words) in
        include_str!("released/commands.txt").lines().filter_map(|it| it.split_once(':'))
    {
        let arguments: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
        let help = world.cli(&arguments).success().stdout;
        let starts = help.lines().flat_map(|line| line.split_whitespace().take(2));
        let offered: BTreeSet<_> = starts.collect();
        let gone: Vec<_> = words.split_whitespace().filter(|it| !offered.contains(it)).collect();
        assert!(gone.is_empty(), "`{command}` lacks {gone:?}");
    }
}

fn restore(world: &World) {
    let files: BTreeMap<String, String> =
        serde_json::from_str(include_str!("released/files.json")).unwrap();
    for (path, content) in files {
        world.write(world.state_dir().join(path), content);
    }
    let script = include_str!("released/store.sql")
        .replace("{world}", world.root().to_str().unwrap())
        .replace("{nowhere}", "http://127.0.0.1:1");
    let mut load = world.command(python("colab"));
    load.args(["-Sc", LOAD]).arg(world.state_dir().join("store.sqlite3"));
    load.arg(world.write("store.sql", script));
    Program::start(world, load).finish().success();
}

#[test]
fn a_released_state_directory_opens_whole() {
    let world = World::colab();
    restore(&world);
    let client = world.set("COLAB_MCP_KEEP_OUTPUT_DAYS", "0").client();
    let sessions = client.call("colab_sessions", json!({}));
    assert_has(&sessions[0], json!({"name": "live", "active": false}));
    assert_eq!(client.call("colab_stop", json!({}))["stopped"], "live");
    let pause = json!({"session": "done", "accelerator": "T4", "notebook_path": world.work().join("study.ipynb")});
    assert_has(&client.call("colab_paused_notebooks", json!({}))[0], pause);

    let overview = client.call("colab_run_status", json!({}));
    let runs = overview["runs"].as_array().unwrap();
    let id =
        |label: &str| runs.iter().find(|run| run["label"] == label).expect(label)["run_id"].clone();
    for (label, printed, fields) in [
        ("cell", "hello\n42\n", json!({"status": "succeeded"})),
        ("failure", "ZeroDivisionError", json!({"status": "failed"})),
        ("process", "out\nerr\n", json!({"exit_code": 0})),
        ("loop", "", json!({"completed": 4})),
        ("notebook", "from a notebook\n", json!({"outputs_saved": true})),
        ("job", "training\n", json!({"status": "succeeded", "attempt": 1})),
        ("unfinished", "begun\n", json!({"kind": "process"})),
    ] {
        let run = json!({"run_id": id(label)});
        assert_has(&client.call("colab_run_status", run.clone()), fields);
        let output = client.call("colab_run_output", run);
        assert!(text(&output["text"]).contains(printed), "{label}: {output}");
    }
    assert_eq!(
        client.reply("colab_run_status", json!({"run_id": id("failure")})).blocks("image").len(),
        1
    );
    for (label, status) in [("process", "completed"), ("unfinished", "held")] {
        let process = client.call("colab_process_status", json!({"process_id": id(label)}));
        assert_eq!(process["auto_export"]["status"], status);
    }

    // A repeat still finds its run, which takes the same digest of the same work.
    let repeat = json!({"code": "print('hello'); 6 * 7", "request_id": "first-cell"});
    assert_eq!(client.call("colab_execute", repeat)["run_id"], id("cell"));
    assert!(world.standin().vms().is_empty());
}

#[test]
fn an_export_that_the_release_left_pending_still_shows_and_comes_home() {
    let mut session = Session::start(World::colab());
    let world = session.world.clone();
    let run = session.spawn(&format!("{AT_GATE}open('later.txt', 'w').write('result')"));
    world.kill_everything();

    // The process gets the list of exports that the release stored in its own unfinished one.
    let row = include_str!("released/store.sql").lines().find(|it| it.contains(r#""open":true"#));
    let record = row.unwrap().split('\'').nth(3).unwrap();
    let record: Value = record.replace("{world}", world.root().to_str().unwrap()).parse().unwrap();
    let session_id = world.sql(&format!("SELECT session_id FROM runs WHERE id = '{run}'"));
    let exports = record["exports"].to_string().replace(&text(&record["session_id"]), &session_id);
    let change = format!("json_set(record, '$.exports', json('{exports}'))");
    world.sql(&format!("UPDATE runs SET record = {change} WHERE id = '{run}'"));

    session.client = world.client();
    let process = json!({"process_id": run});
    let status =
        || session.client.call("colab_process_status", process.clone())["auto_export"].take();
    assert_eq!(status()["status"], "watching");
    session.open_gate();
    eventually("the export is done", || status()["status"] == "completed");
    assert_eq!(status()["rules"].as_array().unwrap().len(), 1);
    assert_eq!(fs::read_to_string(world.work().join("later.txt")).unwrap(), "result");
}
