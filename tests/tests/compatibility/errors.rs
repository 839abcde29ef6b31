//! The Python colab-mcp's error codes. Most are steps of the test in `results`, on its runtime.

use colab_mcp_tests::{
    Fault, Route, Session, Side, ToolError, World, assert_has, eventually, json, text,
};

use super::results::{PROCESS, call};
use super::{assert_fields, merged};

#[track_caller]
fn assert_unsent(error: ToolError, code: &str) {
    assert_has(&error.details, json!({"code": code, "request_submission": "not_submitted"}));
}

/// Before any lease has been issued.
pub fn of_leases(Session { client, started, .. }: &Session) {
    let under =
        |token: &str| client.fail("colab_execute", json!({"code": "1", "lease_token": token}));
    assert_unsent(under("unknown"), "operation_lease_missing");
    client.call("colab_allocation_probe", json!({}));
    assert_unsent(under("unknown"), "operation_lease_stale");
    // A token is a fingerprint and an expiry.
    let expired = format!("{}.1", text(&started["runtime_fingerprint"]));
    assert_unsent(under(&expired), "operation_lease_expired");
    let endless = format!("{}.99999999999999", text(&started["runtime_fingerprint"]));
    assert_unsent(under(&endless), "operation_lease_stale");
}

pub fn of_the_link(Session { client, world, .. }: &Session) {
    let standin = world.standin();
    let lose_the_answer = |message: &str, tool: &str, arguments| {
        let held = standin.inject_on_message(message, Fault::HoldAfter);
        let call = client.start(tool, arguments);
        held.wait_until_hit();
        standin.refuse_connections(Side::Runtimes);
        standin.cut_sockets();
        let error = call.wait().error();
        held.release();
        error
    };
    let stages = json!({"staging_paths": [".colab-mcp-part-1"]});
    let lost = lose_the_answer("sync_discard", "colab_transfer_cleanup", stages);
    let code = "request_submission_outcome_unknown_response_lost";
    assert_has(&lost.details, json!({"code": code, "request_submission": "outcome_unknown"}));
    let unsent = client.fail("colab_execute", json!({"code": "1"}));
    assert_unsent(unsent, "kernel_connection_failed_request_not_submitted");
    standin.accept_connections();

    world.write("cut/file", "content");
    let push = json!({"direction": "push", "local_folder": "cut", "remote_folder": "cut"});
    let cut = lose_the_answer("sync_write", "colab_workspace_sync", push);
    assert_eq!(cut.code, "transfer_failed_staging_preserved");
    let fields = "transfer_id staging_path staged_bytes chunks_completed safe_to_resume \
        resume_requires_same_incarnation";
    assert_fields(&cut.details, fields);
    standin.accept_connections();
}

pub fn of_a_lost_runtime(Session { client, world, .. }: &Session) {
    let (standin, vm) = (world.standin(), world.standin().assignments().remove(0));
    let done = client.call("colab_run_command", json!({"argv": ["touch", "result"]}));
    let running = client.call("colab_process_start", json!({"argv": ["sleep", "600"]}));
    let process = json!({"process_id": running["process_id"]});
    let export =
        json!({"process_id": done["process_id"], "remote_path": "result", "local_path": "result"});
    client.call("colab_process_export", export.clone());

    let hang = standin.inject_always(Route::Assignments, Fault::Hang);
    assert_eq!(
        client.fail("colab_allocation_probe", json!({})).code,
        "assignment_lookup_timed_out"
    );
    hang.release();

    let fingerprint = text(&client.call("colab_sessions", json!({}))[0]["runtime_fingerprint"]);
    std::fs::remove_file(vm.folder.join(format!("tmp/.colab-mcp-{fingerprint}/incarnation.json")))
        .unwrap();
    let replaced = client.fail("colab_execute", json!({"code": "1"}));
    assert_fields(&replaced.details, "session probable_cause");
    assert_unsent(replaced, "runtime_replaced");
    let lost = "last_known_process diagnostic.probable_cause diagnostic.message";
    for tool in ["process_status", "process_output", "process_signal"] {
        let reply = call(client, tool, process.clone(), &[lost]);
        assert_eq!([&reply["status"], &reply["diagnostic"]["code"]], ["lost", "runtime_replaced"]);
    }
    call(client, "process_list", json!({}), &[PROCESS, lost]);

    standin.reclaim(&vm.endpoint);
    let stale = json!([{"session": "s", "endpoint": vm.endpoint}]);
    assert_eq!(client.call("colab_reconcile", json!({}))["stale_sessions"], stale);
    assert_unsent(
        client.fail("colab_execute", json!({"code": "1"})),
        "assignment_no_longer_exists",
    );
    assert_eq!(client.fail("colab_allocation_probe", json!({})).code, "allocation_lease_lost");
    let stopped = client.call("colab_stop", json!({}));
    assert_has(&stopped, json!({"stopped": "s", "runtime_was_active": false}));

    let again =
        call(client, "process_export", merged(export, json!({"release_on_success": true})), &[]);
    assert_has(&again, json!({"disposition": "released", "runtime_released": true}));
    assert_fields(&again["release"], "stopped runtime_was_active");
}

#[test]
fn a_push_hastens_pings_a_probe_notices_a_stop_and_a_failed_release_holds() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "3600");
    let Session { client, world, .. } = &Session::start(world);
    let standin = world.standin();
    world.write("project/file", "content");
    let (held, pings) =
        (standin.inject_on_message("sync_write", Fault::HoldAfter), standin.vm().pings);
    let push = client
        .start("colab_workspace_sync", json!({"direction": "push", "local_folder": "project"}));
    eventually("the runtime is pinged during the push", || standin.vm().pings > pings);
    held.release();
    push.wait().json();

    let done =
        client.call("colab_run_command", json!({"argv": ["touch", "result"], "timeout": 100}));
    let export = json!({
        "process_id": done["process_id"], "remote_path": "result", "local_path": "result",
        "release_on_success": true, "timeout": 100,
    });
    standin.inject_always(Route::UnassignGet, Fault::status(400));
    let looked = standin.inject(Route::Assignments, Fault::Pass);
    let probe = client.start("colab_allocation_probe", json!({"observations": 5, "interval": 5}));
    looked.wait_until_hit();
    let held = client.call("colab_process_export", export);
    assert_has(&held, json!({"exported": true, "disposition": "held", "runtime_released": false}));
    assert_eq!(held["error"]["code"], "release_failed_runtime_held");
    assert_eq!(probe.wait().error().code, "allocation_lease_changed");
}
