//! Getting the right machine, and telling ours from the others.

use colab_mcp_tests::*;

#[test]
fn fallback_follows_the_callers_list_and_nothing_else() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    standin.set_entitled(&["A100", "L4", "T4"]);
    standin.set_out_of_stock(&["A100"]);
    let start = |fallback: Value| json!({"session": "s", "gpu": "H100", "fallback": fallback});
    let refusals = json!([
        {"accelerator": "H100", "code": "accelerator_not_entitled"},
        {"accelerator": "A100", "code": "no_stock"},
    ]);
    let refused = client.fail("colab_start", start(json!(["A100"])));
    assert_eq!((refused.code.as_str(), &refused.details["refusals"]), ("no_stock", &refusals));
    assert!(standin.vms().is_empty());

    let started = client.call("colab_start", start(json!(["A100", "l4", "T4"])));
    assert_has(&started, json!({"accelerator": "L4", "variant": "GPU", "refusals": refusals}));
    assert_eq!(standin.vm().accelerator, "L4");
    let gpu = &client.call("colab_inspect", json!({}))["gpu"][0];
    assert!(
        text(&gpu["name"]).contains("L4") && gpu["vram_total_mib"].as_u64() > Some(20_000),
        "{gpu}"
    );
    assert_eq!(client.call("colab_run_status", json!({}))["burn_rate"], started["units_per_hour"]);

    standin.set_delivered(Some("H100"));
    let other = client.call("colab_start", json!({"session": "t"}));
    assert_has(
        &other,
        json!({"accelerator": "H100", "warning": "T4 was asked for, but H100 was delivered."}),
    );
    // Its rate is not known, which is not to say that it is free.
    let known = json!({"burn_rate": started["units_per_hour"], "burn_rate_excludes": ["t"]});
    assert_has(&client.call("colab_run_status", json!({})), known);
    let unsure = client.fail("colab_execute", json!({"code": "1"}));
    assert_eq!(
        (unsure.code.as_str(), &unsure.details["sessions"]),
        ("session_ambiguous", &json!(["s", "t"]))
    );
    client.call("colab_stop", json!({"session": "s", "timeout": 100}));
    let unknown = json!({"burn_rate": null, "burn_rate_excludes": ["t"]});
    assert_has(&client.call("colab_run_status", json!({})), unknown);
}

#[test]
fn packages_and_set_up_are_remembered_for_the_next_runtime() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let wheel = world.root().join("tiny-1.0-py3-none-any.whl");
    let build = "import sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w') as wheel:
    wheel.writestr('tiny.py', 'answer = 42')
    wheel.writestr('tiny-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n')
    wheel.writestr('tiny-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n')
    wheel.writestr('tiny-1.0.dist-info/RECORD', '')";
    assert!(
        world.command(python("colab")).args(["-c", build]).arg(&wheel).status().unwrap().success()
    );
    let (packages, setup) = (json!(["--no-index", wheel]), json!([["mkdir", "data dir"]]));
    let check = || {
        let code = "import os, tiny; print(tiny.answer, os.path.isdir('data dir'))";
        assert_eq!(printed(&client.call("colab_execute", json!({"code": code}))), "42 True\n");
    };
    client.call(
        "colab_start",
        json!({"session": "s", "gpu": null, "packages": packages, "setup": setup}),
    );
    assert_eq!(standin.vm().accelerator, "NONE");
    check();

    // One call rebuilds the session, though nothing has yet noticed the loss.
    standin.reclaim(&standin.vm().endpoint);
    let again = client.call("colab_start", json!({"session": "s", "gpu": "CPU"}));
    assert_has(&again, json!({"status": "ready", "packages": packages, "setup": setup}));
    check();

    client.call("colab_stop", json!({}));
    let plain = client.call("colab_start", json!({"session": "s", "gpu": "CPU", "setup": []}));
    assert!(plain.get("packages").is_none() && plain.get("setup").is_none(), "{plain}");
}

#[test]
fn a_lost_session_starts_again_in_its_workdir_and_says_what_was_lost() {
    let world = World::colab();
    let (client, standin) = (world.client(), world.standin());
    let first = json!({"session": "s", "gpu": "L4", "workdir": "project", "timeout": 100});
    assert_eq!(client.call("colab_start", first).get("lost"), None);
    let training = client.call("colab_process_start", json!({"argv": ["sleep", "600"]}));
    standin.reclaim(&standin.vm().endpoint);

    let start = json!({"session": "s", "timeout": 100});
    let again = client.call("colab_start", start.clone());
    assert_has(
        &again,
        json!({"workdir": "/content/project", "earlier_hardware": "L4 (high memory)"}),
    );
    assert!(again["lost"].to_string().contains("files under /content"), "{again}");
    assert_eq!(again["ended_runs"], json!([{"run_id": training["run_id"], "kind": "process"}]));
    let folder = client.call("colab_run_command", json!({"argv": ["pwd"]}));
    assert!(text(&folder["stdout"]).ends_with("/project\n"), "{folder}");

    // One that was stopped on purpose has lost nothing that needs saying.
    client.call("colab_stop", json!({"timeout": 100}));
    let brief = json!({"session": "s", "idle_minutes": 0.1, "timeout": 100});
    assert_eq!(client.call("colab_start", brief).get("lost"), None);
    eventually("it is released", || client.call("colab_sessions", json!({})) == json!([]));
    let after_idling = client.call("colab_start", start);
    assert!(after_idling["lost"].is_array() && after_idling["earlier_end_reason"].is_string());
}

#[test]
fn a_runtime_from_a_browser_is_attached_and_never_released_unasked() {
    let world = World::colab();
    world.set("COLAB_MCP_IDLE_MINUTES", "0.001");
    let (client, standin) = (world.client(), world.standin());
    standin.set_balance(42.5);
    let theirs = standin.open_in_browser(ACCOUNT, "T4");
    standin.open_in_browser(OTHER_ACCOUNT, "L4");
    let capacity = client.call("colab_capacity", json!({}));
    let offered = json!([{"endpoint": theirs.endpoint, "accelerator": "T4", "high_memory": false}]);
    assert_has(&capacity, json!({"account": ACCOUNT, "balance": 42.5, "attachable": offered}));
    assert!(
        capacity["burn_rate"].as_f64() > Some(0.0)
            && capacity["eligible"].to_string().contains("A100")
    );

    let attach = |name: &str, setup: Value| json!({"session": name, "attach": theirs.endpoint, "setup": setup});
    assert_eq!(client.fail("colab_start", attach("s", json!([["false"]]))).code, "setup_failed");
    let started = client.call("colab_start", attach("s", json!([])));
    assert_has(&started, json!({"attached": true, "accelerator": "T4"}));
    assert!(started.get("idle_minutes").is_none(), "{started}");
    assert_eq!(client.fail("colab_start", attach("twin", json!([]))).code, "session_exists");
    assert_eq!(client.call("colab_capacity", json!({}))["attachable"], json!([]));

    client.call("colab_process_start", json!({"argv": ["sleep", "600"]}));
    assert_eq!(client.call("colab_stop", json!({"release": false}))["runtime_released"], false);
    eventually("only its Jupyter server is left", || standin.processes(&theirs).len() == 1);
    assert_eq!(standin.assignments().len(), 2);
    assert!(standin.requests_to(Route::AssignPost).is_empty());

    client.call("colab_start", attach("s", json!([])));
    assert_eq!(client.call("colab_stop", json!({}))["runtime_released"], true);
    assert_eq!(standin.vm().account, OTHER_ACCOUNT);
    assert_eq!(
        client.fail("colab_start", attach("s", json!([]))).code,
        "assignment_no_longer_exists"
    );
}

#[test]
fn reconcile_changes_nothing_unless_told_to_and_spares_a_start_in_progress() {
    let session = Session::start(World::colab());
    let (client, standin) = (&session.client, session.world.standin());
    let stale = json!([{"session": "s", "endpoint": session.started["endpoint"]}]);
    standin.reclaim(&text(&session.started["endpoint"]));
    let orphan = standin.open_in_browser(ACCOUNT, "NONE").endpoint;
    let held = standin.inject(Route::AssignPost, Fault::HoldAfter);
    let starting = client.start("colab_start", json!({"session": "new", "timeout": 100}));
    held.wait_until_hit();

    let mut expected = json!({
        "stale_sessions": stale,
        "orphan_endpoints": [orphan],
        "forgotten_sessions": [],
        "released_orphans": [],
        "errors": [],
    });
    assert_eq!(client.call("colab_reconcile", json!({})), expected);
    assert_eq!(standin.assignments().len(), 2);
    let probe = client.fail("colab_allocation_probe", json!({"session": "s"}));
    assert_eq!(probe.code, "allocation_lease_lost");

    (expected["forgotten_sessions"], expected["released_orphans"]) =
        (json!(["s"]), json!([orphan]));
    assert_eq!(
        client.call("colab_reconcile", json!({"forget_stale": true, "release_orphans": true})),
        expected
    );
    held.release();
    assert_eq!(starting.wait().json()["endpoint"], standin.vm().endpoint);

    let _hanging = standin.inject_always(Route::Assignments, Fault::Hang);
    assert_eq!(
        client.fail("colab_allocation_probe", json!({})).code,
        "assignment_lookup_timed_out"
    );
}

#[test]
fn tools_use_only_the_providers_that_are_enabled() {
    let session = Session::start(World::local());
    let world = &session.world;
    assert_eq!(
        session.client.fail("colab_start", json!({"session": "t", "provider": "colab"})).code,
        "provider_not_enabled"
    );
    assert_eq!(
        session.client.fail("colab_start", json!({"session": "t", "gpu": "T4"})).code,
        "not_supported"
    );

    world.unset("COLAB_MCP_PROVIDERS");
    let client = world.client();
    for (tool, arguments) in [
        ("colab_start", json!({"session": "t", "provider": "local"})),
        ("colab_execute", json!({"session": "s", "code": "open('ran', 'w')"})),
        ("colab_run_command", json!({"session": "s", "argv": ["touch", "ran"]})),
    ] {
        assert_eq!(client.fail(tool, arguments).code, "provider_not_enabled");
    }
    // There is no silent fallback to the one session that happens to exist.
    assert_eq!(
        client.fail("colab_execute", json!({"code": "open('ran', 'w')"})).code,
        "session_not_found"
    );
    assert!(!session.path("ran").exists());
}
