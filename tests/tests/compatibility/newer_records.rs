//! Records as a newer worker leaves them, met by this one after a rollback.

use colab_mcp_tests::*;

/// Changes a field's text in place.
fn rewrite(world: &World, table: &str, id: &str, from: &str, to: &str) {
    let change = format!("SET record = replace(record, '{from}', '{to}')");
    let rows = format!("WHERE id = '{id}' AND instr(record, '{from}')");
    assert_eq!(world.sql(&format!("SELECT count(*) FROM {table} {rows}")), "1");
    world.sql(&format!("UPDATE {table} {change} {rows}"));
}

#[test]
fn a_newer_field_inside_an_array_survives_our_changes() {
    let world = World::colab();
    let client = world.client();
    let job = json!({"argv": ["sleep", "600"], "gpu": "CPU"});
    let id = text(&client.call("colab_job_start", job)["run_id"]);
    eventually("it runs", || {
        client.call("colab_run_status", json!({"run_id": id}))["status"] == "running"
    });
    rewrite(&world, "runs", &id, r#""attempts":[{"#, r#""attempts":[{"later":7,"#);

    world.cli(&["job", "cancel", &id]).success();
    let record: Value =
        world.sql(&format!("SELECT record FROM runs WHERE id = '{id}'")).parse().unwrap();
    let attempt = &record["job"]["attempts"][0];
    assert!(attempt["later"] == 7 && attempt["ended_at"].is_string(), "{attempt}");
}

#[test]
fn an_unreadable_record_is_named_fails_no_list_and_costs_no_runtime() {
    let world = World::colab();
    let session = Session::start(world.clone());
    let (good, bad) = (session.spawn("print(1)"), session.spawn(AT_GATE));
    session.finished(&good);
    let newer = json!({"session": "newer", "gpu": "CPU", "timeout": 600});
    let newer = text(&session.client.call("colab_start", newer)["runtime_fingerprint"]);
    session.client.kill();
    rewrite(&world, "sessions", &newer, r#""phase":"ready""#, r#""phase":"hibernating""#);
    rewrite(&world, "runs", &bad, r#""cells":0"#, r#""cells":{"total":0}"#);

    let client = world.client();
    let listed = client.call("colab_sessions", json!({}));
    assert_has(&listed[0], json!({"name": "s", "status": "ready"}));
    assert_has(&listed[1], json!({"name": "newer", "status": "unreadable"}));
    let overview = client.call("colab_run_status", json!({}));
    assert_eq!(overview["unreadable_records"]["count"], 2, "{overview}");
    assert_has(&overview["runs"][0], json!({"run_id": bad, "cause": "record_unreadable"}));
    assert_has(&overview["runs"][1], json!({"run_id": good, "status": "succeeded"}));
    assert!(world.cli(&["status"]).success().stdout.contains("unreadable"));

    let reconciled = client.call("colab_reconcile", json!({"release_orphans": true}));
    assert_eq!(reconciled["orphan_endpoints"], json!([]));
    assert_eq!(reconciled["errors"].as_array().unwrap().len(), 2, "{reconciled}");
    let again = client.fail("colab_start", json!({"session": "newer", "gpu": "CPU"}));
    assert_eq!(again.code, "store_unreadable");
    assert_eq!(client.fail("colab_stop", json!({"session": "s"})).code, "store_unreadable");
    assert_eq!(world.standin().assignments().len(), 2);
    client.call("colab_stop", json!({"session": "s", "force": true}));
    assert_eq!(world.standin().assignments().len(), 1);
}
