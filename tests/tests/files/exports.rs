//! Results that come home by themselves, and before any release.

use colab_mcp_tests::{Fault, Route};

use super::*;

const START: &str = "colab_process_start";
const EXPORT: &str = "colab_process_export";

fn quick_to_retry(start: Value) -> Pair {
    let world = World::colab();
    world.set("COLAB_MCP_EXPORT_POLL_SECONDS", "0.2");
    Pair::in_world(world, start)
}

/// A process that runs `script` once the runtime has a file named `go`.
fn start(pair: &Pair, script: &str, rules: Value) -> Value {
    let script = format!("until [ -e go ]; do sleep 0.05; done; {script}");
    pair.client.call(START, json!({"argv": ["sh", "-c", script], "export_on_exit": rules}))
}

fn go(pair: &Pair) {
    write(pair.remote.parent().unwrap(), "go", "");
}

#[track_caller]
fn export_becomes(pair: &Pair, process: &Value, status: &str) -> Value {
    eventually_some(&format!("the export is {status}"), || {
        let now =
            pair.client.call("colab_process_status", json!({"process_id": process["process_id"]}));
        Some(now["auto_export"].clone()).filter(|export| export["status"] == status)
    })
}

#[test]
fn exports_fire_with_no_server_and_the_keepalive_then_exits() {
    // A runtime of our own would keep the keepalive going until it expires.
    let world = World::colab();
    let theirs = world.standin().open_in_browser(colab_mcp_tests::ACCOUNT, "T4");
    let mut pair = Pair::in_world(world, json!({"attach": theirs.endpoint}));
    let rules = json!([
        {"remote_path": "out", "local_path": "p/out", "exit_codes": [3]},
        {"remote_path": "/content/out/.env", "local_path": "p/log", "exit_codes": null},
        {"remote_path": "out", "local_path": "p/on-success"},
    ]);
    let process =
        start(&pair, "mkdir -p out/a; echo 1 > out/a/b; echo 2 > out/.env; exit 3", rules);
    assert_eq!(process["auto_export"]["status"], "watching");
    pair.client.close();
    go(&pair);
    eventually("the results are home", || names(&pair.local) == ["log", "out/.env", "out/a/b"]);
    eventually("nothing of ours is left running", || pair.world.processes().is_empty());

    pair.client = pair.world.client();
    let results = &export_becomes(&pair, &process, "completed")["results"];
    assert_eq!(
        (&results["export-0"]["files_transferred"], &results["export-2"]["status"]),
        (&json!(2), &json!("skipped"))
    );
    let twice =
        json!([{"remote_path": "a", "local_path": "x"}, {"remote_path": "b", "local_path": "./x"}]);
    assert_eq!(
        pair.client.fail(START, json!({"argv": ["true"], "export_on_exit": twice})).code,
        "invalid_argument"
    );
}

#[test]
fn a_failed_export_holds_the_runtime_until_it_is_mended_abandoned_or_forced() {
    let pair = quick_to_retry(json!({}));
    let standin = pair.world.standin();
    go(&pair);
    let [mended, abandoned, forced] = ["mended", "abandoned", "forced"].map(|name| {
        write(&pair.local, name, "mine");
        let process = start(
            &pair,
            "echo result > r",
            json!([{"remote_path": "r", "local_path": format!("p/{name}")}]),
        );
        let failed = export_becomes(&pair, &process, "degraded");
        assert_eq!(failed["results"]["export-0"]["error"]["code"], "destination_exists");
        process
    });
    assert_eq!(pair.client.fail("colab_stop", json!({})).code, "export_failed_runtime_held");
    assert_eq!(standin.assignments().len(), 1);

    fs::remove_file(pair.local.join("mended")).unwrap();
    export_becomes(&pair, &mended, "completed");
    let place = json!({"process_id": abandoned["process_id"], "remote_path": "r", "local_path": "p/abandoned"});
    assert_eq!(pair.client.call("colab_process_export_cleanup", place)["watcher_stopped"], true);
    export_becomes(&pair, &abandoned, "held");
    assert_eq!(
        pair.client.fail("colab_stop", json!({})).details["process_id"],
        forced["process_id"]
    );

    pair.client.call("colab_stop", json!({"force": true}));
    export_becomes(&pair, &forced, "held");
    assert!(standin.assignments().is_empty());
    assert_eq!(
        ["mended", "abandoned", "forced"].map(|it| text(&pair.local, it)),
        ["result\n", "mine", "mine"]
    );
}

#[test]
fn an_export_survives_a_kill_and_finishes_before_a_stop_or_an_idle_release() {
    for idle in [false, true] {
        let mut pair = quick_to_retry(json!({"idle_minutes": if idle { 0.05 } else { 0.0 }}));
        let standin = pair.world.standin().clone();
        start(&pair, "true", json!([{"remote_path": "workspace", "local_path": "p"}]));
        write(&pair.remote, "a", "small");
        write(&pair.remote, "model", noise(1, 5 * MIB));
        let (expected, held) =
            (tree(&pair.remote), standin.inject_always(Route::Runtime, Fault::HoldBefore));
        go(&pair);
        held.wait_until_hit();
        assert!(names(&pair.local).is_empty(), "a folder is published all at once");
        pair.client.kill();
        pair.client = pair.world.client();

        if idle {
            // Long enough for the limit to have passed twice.
            std::thread::sleep(std::time::Duration::from_secs(6));
        } else {
            assert_eq!(pair.client.call("colab_stop", json!({"timeout": 2}))["status"], "pending");
        }
        assert_eq!(standin.assignments().len(), 1);
        held.release();
        eventually("the runtime is released", || standin.assignments().is_empty());
        assert!(tree(&pair.local) == expected);
        let stopped = pair.client.call("colab_stop", json!({}));
        assert_eq!(names(&saved_folder(&stopped)), ["go"], "what was exported is not saved again");
        let mut all = names(&pair.world.work());
        all.retain(|name| !name.starts_with("colab_results/"));
        assert_eq!(all, ["p/a", "p/model"]);
    }
}

#[test]
fn a_called_export_is_all_or_nothing_and_releases_only_after_it() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    let process = pair.client.call(START, json!({"argv": ["sleep", "999"]}))["process_id"].take();
    let export = |more: Value| {
        let place =
            json!({"process_id": process, "remote_path": "workspace", "local_path": "p/out"});
        pair.client.call(EXPORT, with(with(place, json!({"release_on_success": true})), more))
    };
    assert_eq!(export(json!({}))["error"]["code"], "process_not_finished");
    pair.client.call("colab_process_signal", json!({"process_id": process}));
    pair.client.call("colab_run_status", json!({"run_id": process, "timeout": 100}));

    write(&pair.remote, "a", "result");
    write(&pair.remote, "id.key", "no exclusions");
    write(&pair.local, "taken/other", "mine");
    for (more, cause) in [
        (json!({"local_path": "p/taken", "overwrite": true}), "destination_exists"),
        (
            json!({"remote_path": "workspace/a", "local_path": "p/taken/other"}),
            "destination_exists",
        ),
        (json!({"remote_path": "nothing"}), "path_not_found"),
        (json!({"max_files": 1}), "transfer_limit_exceeded"),
    ] {
        let failed = export(more);
        assert_eq!((&failed["exported"], &failed["disposition"]), (&json!(false), &json!("held")));
        assert_eq!(
            (&failed["error"]["code"], &failed["error"]["cause"]),
            (&json!("export_failed_runtime_held"), &json!(cause))
        );
    }
    assert_eq!(
        (names(&pair.local), text(&pair.local, "taken/other")),
        (vec!["taken/other".into()], "mine".into())
    );
    let file =
        json!({"remote_path": "workspace/a", "local_path": "p/taken/other", "overwrite": true});
    let replaced = export(with(file, json!({"release_on_success": false})));
    assert_eq!(replaced["transfer"]["files_transferred"][0]["remote_path"], "/content/workspace/a");
    assert_eq!(
        (text(&pair.local, "taken/other"), standin.assignments().len()),
        ("result".into(), 1)
    );

    write(&pair.remote, "a", "too large to come with the list".repeat(1000));
    let held = standin.inject_on_message("sync_read", Fault::HoldBefore);
    assert_eq!(export(json!({"timeout": 0.1}))["status"], "pending");
    held.wait_until_hit();
    held.release();
    for _ in 0..2 {
        let done = export(json!({}));
        assert_eq!(
            (&done["exported"], &done["disposition"]),
            (&json!(true), &json!("released")),
            "{done}"
        );
    }
    assert_eq!(names(&pair.local), ["out/a", "out/id.key", "taken/other"]);
    assert!(standin.assignments().is_empty());
}

#[test]
fn a_rule_that_fails_on_its_limit_is_settled_by_a_call_with_a_wider_one() {
    let pair = Pair::new();
    go(&pair);
    let place = json!({"remote_path": "out", "local_path": "p/out"});
    let rule = with(place.clone(), json!({"max_total_bytes": 2}));
    let process = start(&pair, "mkdir out; echo model > out/a; ln -s a out/last", json!([rule]));
    export_becomes(&pair, &process, "degraded");
    let more = json!({"process_id": process["process_id"], "release_on_success": true});
    let done = pair.client.call(EXPORT, with(place, more));
    assert_eq!(done["disposition"], "released", "{done}");
    let results = &export_becomes(&pair, &process, "completed")["results"];
    assert_eq!(results["export-0"]["left_out_count"], 0);
    assert_eq!([text(&pair.local, "out/a"), text(&pair.local, "out/last")], ["model\n"; 2]);
}

#[test]
fn the_only_copy_of_a_large_model_is_exported_with_default_arguments() {
    let pair = Pair::new();
    go(&pair);
    let rule = json!([{"remote_path": "model.pt", "local_path": "p/model.pt"}]);
    export_becomes(&pair, &start(&pair, "truncate -s 150M model.pt", rule), "completed");
    assert_eq!(pair.local.join("model.pt").metadata().unwrap().len(), 150 << 20);
}

#[test]
fn an_export_brings_what_links_stand_for_and_is_not_done_while_a_part_is_left_out() {
    let pair = quick_to_retry(json!({}));
    go(&pair);
    let script = "mkdir -p out cache/blobs; echo weights > cache/blobs/1; echo 2 > out/config
        ln -s ../cache/blobs/1 out/model; ln -s $PWD/cache/blobs out/all; ln -s gone out/dangling
        echo far > $HOME/far; ln -s $HOME/far out/far";
    let process = start(&pair, script, json!([{"remote_path": "out", "local_path": "p/out"}]));
    let failing = export_becomes(&pair, &process, "degraded");
    assert!(failing["last_error"]["message"].to_string().contains("link_outside"), "{failing}");
    assert_eq!(names(&pair.local), ["out/all/1", "out/config", "out/model"]);
    assert_eq!(text(&pair.local, "out/model"), "weights\n");
    assert_eq!(pair.client.fail("colab_stop", json!({})).code, "export_failed_runtime_held");

    pair.work("cp $HOME/far copy; mv copy out/far");
    export_becomes(&pair, &process, "completed");
    assert_eq!(names(&pair.local), ["out/all/1", "out/config", "out/far", "out/model"]);
}

#[test]
fn a_repeat_can_call_off_the_release_of_an_export_under_way() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    write(&pair.remote, "model", noise(1, 5 * MIB));
    let process =
        pair.client.call("colab_run_command", json!({"argv": ["true"]}))["process_id"].take();
    let place = json!({"process_id": process, "remote_path": "workspace", "local_path": "p"});
    let held = standin.inject_always(Route::Runtime, Fault::HoldBefore);
    for release in [true, false] {
        let more = json!({"release_on_success": release, "timeout": 1});
        assert_eq!(pair.client.call(EXPORT, with(place.clone(), more))["status"], "pending");
        held.wait_until_hit();
    }
    held.release();
    assert_eq!(pair.client.call(EXPORT, place)["exported"], true);
    assert_eq!(pair.client.call("colab_run_command", json!({"argv": ["true"]}))["exit_code"], 0);
}

#[test]
fn a_process_that_ends_while_a_stop_waits_for_files_has_its_export_honoured() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    write(&pair.local, "late", "mine");
    let late = start(&pair, "echo 1 > r", json!([{"remote_path": "r", "local_path": "p/late"}]));
    write(&pair.remote, "model", noise(1, 5 * MIB));
    let held = standin.inject_always(Route::Runtime, Fault::HoldBefore);
    assert_eq!(pair.sync("pull", json!({"timeout": 0.1}))["status"], "pending");
    held.wait_until_hit();
    assert_eq!(pair.client.call("colab_stop", json!({"timeout": 2}))["status"], "pending");
    let stop = pair.client.start("colab_stop", json!({}));
    go(&pair);
    export_becomes(&pair, &late, "degraded");
    held.release();
    assert_eq!(stop.wait().error().code, "export_failed_runtime_held");
    assert!(pair.local.join("model").exists() && standin.assignments().len() == 1);
}

#[test]
fn an_export_is_a_run_that_waits_for_its_process_and_can_be_cancelled() {
    let pair = Pair::new();
    let rules = ["kept", "cancelled"]
        .map(|it| json!({"remote_path": "r", "local_path": format!("p/{it}")}));
    let process = start(&pair, "echo result > r", json!(rules));
    let [kept, cancelled] = [0, 1].map(|it| process["auto_export"]["rules"][it]["run_id"].clone());
    let status =
        |timeout| pair.client.call("colab_run_status", json!({"run_id": kept, "timeout": timeout}));
    assert_eq!(status(0)["status"], "queued");
    assert_eq!(
        pair.client.call("colab_run_cancel", json!({"run_id": cancelled}))["status"],
        "cancelled"
    );
    go(&pair);
    assert_eq!(status(100)["transfer"]["files_transferred"], 1);
    export_becomes(&pair, &process, "held");
    assert_eq!(names(&pair.local), ["kept"]);
    assert_eq!(pair.client.call("colab_run_status", json!({}))["total_runs"], 1);
}
