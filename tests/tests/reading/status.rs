use colab_mcp_tests::fake::FakeCheckout;
use colab_mcp_tests::*;

use super::{each, follow, items, small, write_notebook};

const STATUS: &str = "colab_run_status";
const RESOURCE: &str = "colab-mcp://server/status";

#[test]
fn following_next_sees_each_run_of_a_sweep_match_and_end() {
    let session = Session::start(World::local());
    let client = &session.client;
    let script = r#"until [ -e go$1 ]; do sleep 0.3; done; echo "epoch 1 of $1"
        until [ -e end$1 ]; do sleep 0.3; done; echo "final loss of $1 $2"; exit $(($1 == 7))"#;
    let start = |n: usize| {
        let argv = json!(["sh", "-c", script, "sh", n.to_string(), "\"".repeat(3000)]);
        let started = json!({"argv": argv, "label": format!("lr={n}")});
        client.call("colab_process_start", started)["process_id"].clone()
    };
    let ids: Vec<Value> = (0..20).map(start).collect();
    let open = |name: String| std::fs::write(session.path(&name), "").unwrap();

    open("go3".into());
    let mut reply =
        small(client, STATUS, json!({"run_ids": ids, "until": "epoch", "timeout": 100}));
    assert_eq!(each(&reply["runs"], "matched"), json!(Vec::from_iter((0..20).map(|n| n == 3))));
    assert_eq!(reply["runs"][3]["matched_line"], "epoch 1 of 3");
    assert_eq!(text(&reply["next"]).matches(',').count(), 18, "{reply}");
    (0..20).for_each(|n| open(format!("go{n}")));
    while text(&reply["next"]).contains("until") {
        reply = follow(client, &reply["next"]);
    }

    let waiting = client.start(STATUS, json!({"run_ids": ids, "timeout": 100}));
    waiting.wait_for_progress();
    open("end7".into());
    reply = waiting.wait().json();
    assert_eq!(reply["counts"], json!({"running": 19, "failed": 1}));
    assert!(!text(&reply["next"]).contains(&text(&ids[7])), "{reply}");
    open("end8".into());
    assert_eq!(follow(client, &reply["next"])["counts"], json!({"running": 18, "succeeded": 1}));
    let waiting = client.start(STATUS, json!({"run_ids": ids, "all": true, "timeout": 100}));
    waiting.wait_for_progress();
    (0..20).for_each(|n| open(format!("end{n}")));
    reply = waiting.wait().json();
    assert!(reply["counts"]["succeeded"] == 19 && reply["next"].is_null(), "{reply}");

    let all = small(client, STATUS, json!({"run_ids": ids}));
    assert_eq!(each(&all["runs"], "run_id"), json!(ids));
    for (n, row) in items(&all["runs"]).iter().enumerate() {
        assert_has(row, json!({"label": format!("lr={n}"), "exit_code": u8::from(n == 7)}));
        assert!(text(&row["last_line"]).starts_with("final"), "{row}");
    }

    for (arguments, name) in [
        (json!({"run_ids": ids, "offset": 5}), "offset"),
        (json!({"run_ids": ids, "include_cells": true}), "include_cells"),
        (json!({"run_id": ids[0], "status": "failed"}), "status"),
        (json!({"status": "done"}), "status"),
        (json!({"since": "last night"}), "since"),
        (json!({"until": "x"}), "until"),
    ] {
        assert_eq!(client.fail(STATUS, arguments).details["argument"], name);
    }
    assert_eq!(client.fail(STATUS, json!({"run_ids": [ids[0], "nope"]})).code, "run_not_found");
}

#[test]
fn the_overview_says_what_happened_overnight() {
    let session = Session::start(World::colab());
    let (client, world) = (&session.client, &session.world);
    let execute = |client: &Client, label: &str, code: &str| {
        client.call("colab_execute", json!({"code": code, "label": label, "timeout": 100}))
    };
    let training = json!({
        "argv": session.python(&format!("{AT_GATE}open('model', 'w'); print('loss 0.1')")),
        "label": "train",
        "export_on_exit": [{"remote_path": "/content/model", "local_path": "model"}],
    });
    let training = text(&client.call("colab_process_start", training)["process_id"]);
    execute(client, "early", "print('one')");
    execute(client, "broken", "1 / 0");
    let mut command = world.colab_mcp(&["serve"]);
    command.current_dir(world.home());
    let elsewhere = Client::spawn(world, command, Era::Initialize);
    elsewhere.open();
    execute(&elsewhere, "elsewhere", "pass");

    let labels = |arguments| each(&small(client, STATUS, arguments)["runs"], "label");
    assert_eq!(labels(json!({})), json!(["train", "broken", "early", "elsewhere"]));
    assert_eq!(labels(json!({"status": "RUNNING"})), json!(["train"]));
    assert_eq!(labels(json!({"session": "other"})), json!([]));
    session.open_gate();
    session.finished(&training);

    let all = small(client, STATUS, json!({"since": "12h"}));
    assert_has(&all, json!({"total_runs": 4, "counts": {"failed": 1, "succeeded": 3}}));
    assert_has(&all["sessions"][0], json!({"name": "s", "status": "ready"}));
    let [train, broken, _, other] = items(&all["runs"]) else { panic!("{all}") };
    assert_has(train, json!({"label": "train", "metrics": {"loss": 0.1}, "hardware": "CPU"}));
    assert!(text(&train["exports"][0]["local_path"]).ends_with("model"));
    assert_eq!(broken["exception"]["ename"], "ZeroDivisionError");
    assert!(other["project"].is_string() && train["project"].is_null(), "{all}");
    // The long run began before this time, and counts as it was still going.
    let since = json!({"since": broken["ended_at"]});
    assert_eq!(labels(since), json!(["train", "broken", "elsewhere"]));
    assert_eq!(labels(json!({"since": "2999-01-01"})), json!([]));

    for n in 0..45 {
        execute(client, &n.to_string(), "raise ValueError('v' * 100)");
    }
    let (mut seen, mut page) =
        (Vec::new(), small(client, STATUS, json!({"status": "failed", "since": "1h"})));
    loop {
        seen.extend(items(&page["runs"]).iter().map(|run| text(&run["label"])));
        if page["next"].is_null() {
            break;
        }
        page = follow(client, &page["next"]);
    }
    let expected = (0..45).rev().map(|n| n.to_string()).chain(["broken".to_owned()]);
    assert_eq!(seen, Vec::from_iter(expected));
}

#[test]
fn the_cells_of_a_long_notebook_are_shown_around_its_failure_and_can_be_paged() {
    let session = Session::start(World::local());
    let mut sources = vec!["print(1)"; 150];
    (sources[0], sources[100]) = ("# Title", "raise KeyError('lr')");
    write_notebook(&session.world, "long.ipynb", &sources);
    let run = json!({"path": "long.ipynb", "timeout": 100});
    let run = small(&session.client, "colab_notebook_run", run)["run_id"].clone();

    let reply = small(&session.client, STATUS, json!({"run_id": run, "include_cells": true}));
    assert_has(&reply, json!({"cell_count": 149, "failed_cell": 100, "completed_code_cells": 100}));
    let cell = |id: &str| items(&reply["cells"]).iter().find(|it| it["id"] == id).unwrap();
    assert_has(cell("c99"), json!({"index": 99, "status": "succeeded", "saved": "saved"}));
    assert_has(cell("c100"), json!({"status": "failed", "execution_count": 100}));
    assert!(cell("c100")["duration_seconds"].is_number());
    assert_eq!(cell("c101"), &json!({"id": "c101", "index": 101, "status": "not_run"}));
    let error = items(&reply["outputs"]).iter().find(|it| it["ename"] == "KeyError");
    assert_eq!(error.unwrap()["cell"], 100);

    let mut page = small(&session.client, STATUS, json!({"run_id": run, "cell_offset": 0}));
    let mut indexes = items(&each(&page["cells"], "index")).to_vec();
    while !page["more_cells"].is_null() {
        page = follow(&session.client, &page["more_cells"]);
        indexes.extend_from_slice(items(&each(&page["cells"], "index")));
    }
    assert_eq!(json!(indexes), json!(Vec::from_iter(1..150)));
}

#[test]
fn the_status_resource_is_read_in_both_eras_and_across_a_reload() {
    let fake = FakeCheckout::unbuilt();
    let worker = format!("#!/bin/sh\nexec '{}' \"$@\"\n", binaries().worker.display());
    fake.write("worker/worker.py", &worker);
    fake.build();
    let world = fake.world.clone();
    world.set("COLAB_MCP_PROVIDERS", "local").set("COLAB_MCP_PYTHON", python("current"));
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "telltale-value");
    let session = Session::start(world);
    write_notebook(&session.world, "a.ipynb", &["1"]);
    session.client.call("colab_notebook_run", json!({"path": "a.ipynb", "timeout": 100}));
    let process = json!({"argv": session.python(AT_GATE), "label": "with telltale-value"});
    let process = session.client.call("colab_process_start", process)["process_id"].clone();

    for era in Era::BOTH {
        let client = Client::spawn(&session.world, fake.command(&["serve"]), era);
        assert!(client.open()["capabilities"]["resources"].is_object());
        for is_reloaded in [false, true] {
            if is_reloaded {
                let before = client.worker_pid();
                client.call("colab_connector", json!({"action": "reload", "timeout": 100}));
                assert_ne!(client.worker_pid(), before);
            }
            let listed = client.request("resources/list", json!({}));
            assert_eq!(each(&listed.result()["resources"], "uri"), json!([RESOURCE]));
            let read = client.request("resources/read", json!({"uri": RESOURCE}));
            for result in [listed.result(), read.result()] {
                assert_eq!(result["ttlMs"] == 0, era == Era::Discover, "{result}");
            }
            let status = text(&read.result()["contents"][0]["text"]);
            assert!(!status.contains("telltale"), "{status}");
            let status: Value = serde_json::from_str(&status).unwrap();
            assert_eq!(each(&status["runs"], "run_id"), json!([process]));
            assert!(status["burn_rate"].is_number(), "{status}");
            let only = &status["sessions"][0];
            assert_has(only, json!({"name": "s", "kernel_id": session.started["kernel_id"]}));
            assert!(text(&only["notebooks"][0]["notebook_path"]).ends_with("a.ipynb"));
        }
        let unknown = client.request("resources/read", json!({"uri": "colab-mcp://other"}));
        assert!(text(&unknown.rpc_error()["message"]).contains(RESOURCE));
    }
}

#[test]
fn a_line_that_comes_while_the_reply_is_made_is_not_skipped_by_next() {
    let session = Session::start(World::local());
    let (client, world) = (&session.client, &session.world);
    let run = json!({"path": "a.ipynb", "timeout": 100});
    write_notebook(world, "a.ipynb", &["1"]);
    client.call("colab_notebook_run", run.clone());
    // While another process saves the notebook, a reply stalls after its wait has ended.
    let locks = world.state_dir().join("locks").read_dir().unwrap().map(|it| it.unwrap().path());
    let saving = locks.filter(|it| it.extension().is_some_and(|it| it == "saving")).last();
    let saving = std::fs::File::open(saving.unwrap()).unwrap();
    saving.lock().unwrap();

    let code = format!("print('a', flush=True){AT_GATE}print('needle'); time.sleep(600)");
    write_notebook(world, "a.ipynb", &[&code]);
    let running = client.start("colab_notebook_run", run);
    session.wait_at_gate();
    let id = text(&small(client, STATUS, json!({}))["runs"][0]["run_id"]);
    eventually("there is something to save", || session.output(&id) == "a\n");
    let waiting = client.start(STATUS, json!({"run_id": id, "until": "needle"}));
    assert_eq!(session.output(&id), "a\n");
    session.open_gate();
    eventually("the line is home", || session.output(&id).contains("needle"));
    drop(saving);
    let reply = waiting.wait().json();
    assert!(printed(&reply).contains("needle") && reply["matched"] == true, "{reply}");
    client.call("colab_run_cancel", json!({"run_id": id}));
    running.wait();
}

#[test]
fn a_job_is_one_row_that_says_where_its_results_are_and_which_are_missing() {
    let world = World::local();
    let client = world.client();
    world.write("source/train.sh", "echo weights > model; echo 'loss 0.1'");
    let job = json!({
        "source": "source", "argv": ["sh", "train.sh"], "artifacts": ["model", "metrics.json"],
        "label": "train", "timeout": 100,
    });
    let id = client.call("colab_job_start", job)["run_id"].clone();
    let waited = small(&client, STATUS, json!({"run_ids": [id], "timeout": 100}));
    let overview = small(&client, STATUS, json!({"since": "12h"}));
    assert_has(&overview, json!({"total_runs": 1, "sessions": []}));
    for row in [&waited["runs"][0], &overview["runs"][0]] {
        assert_has(row, json!({"kind": "job", "status": "succeeded", "metrics": {"loss": 0.1}}));
        assert!(std::path::Path::new(&text(&row["output_dir"])).join("model").exists());
        assert!(row["warnings"].to_string().contains("metrics.json"), "{row}");
    }
}
