//! The results of the Python colab-mcp's 25 tools, on one runtime and the one that resumes it.

use std::fs;

use colab_mcp_tests::{Client, Session, Value, World, assert_has, eventually_some, json, text};

use super::{assert_fields, errors, merged};

const SESSION: &str = "name url endpoint variant accelerator kernel_id runtime_fingerprint \
    runtime_replaced_at runtime_replaced_reason keepalive_status last_keepalive_at \
    last_keepalive_error consecutive_keepalive_failures operation_lease_issued_at \
    operation_lease_expires_at";
const LEASE: &str = "status session endpoint runtime_fingerprint lease_token lease_expires_at";
const ISSUED: &str = "observations observed_at heartbeat";
pub const PROCESS: &str = "process_id pid argv cwd created_at environment_keys output_limit status";
const EXITED: &str = "exit_code ended_at duration_seconds stdout_total_bytes stderr_total_bytes \
    stdout_truncated stderr_truncated";
const OBSERVED: &str = "session runtime_fingerprint last_observed_at";
const TRANSFER: &str = "files_transferred files_skipped total_bytes wire_bytes compression \
    data_transport transport_data_seconds lease timings.data_transfer_seconds timings.total_seconds";
const MOVED: &str = "local_path remote_path size sha256 compression";
const DOWNLOADED: &str = "content_bytes wire_bytes wire_ratio transport";
const PAUSE: &str = "session notebook_path accelerator variant";
const STOP: &str = "stopped runtime_was_active";

/// Calls a tool, and asserts that the result has the fields of each of these records.
#[track_caller]
pub fn call(client: &Client, tool: &str, arguments: Value, records: &[&str]) -> Value {
    let reply = client.call(&format!("colab_{tool}"), arguments);
    assert_fields(if reply.is_array() { &reply[0] } else { &reply }, &records.join(" "));
    reply
}

#[test]
fn each_tool_returns_its_fields_and_its_errors() {
    let world = World::colab();
    let client = world.set("COLAB_MCP_WAIT_SECONDS", "110").client();
    let started = call(&client, "start", json!({"session": "s"}), &[SESSION]);
    assert_has(&started, json!({"variant": "GPU", "accelerator": "T4"}));
    assert_eq!(text(&started["runtime_fingerprint"]).len(), 32);
    let session = Session { client, world, started };
    the_server(&session.client);
    runtimes(&session.client);
    errors::of_leases(&session);
    execution(&session.client);
    processes(&session);
    files(&session);
    errors::of_the_link(&session);
    notebooks(&session);
    errors::of_a_lost_runtime(&session);
}

fn the_server(client: &Client) {
    let fields = "version self_repair.repository self_repair.github_client self_repair.missing_gh";
    let health = json!({
        "ready": true, "platform": "cross-platform", "requires_wsl": false, "transport": "stdio",
        "supported_operating_systems": ["Windows", "macOS", "Linux"], "interactive_auth_allowed": false,
    });
    assert_has(&call(client, "health", json!({}), &[fields]), health);

    let fields = "supervised generation worker_pid worker_running source_root reload_available \
        active_source_fingerprint available_source_fingerprint in_flight_requests \
        preserves_remote_assignments reload_scope";
    let before = call(client, "connector", json!({"action": "status"}), &[fields]);
    let stale = json!({"action": "reload", "expected_source_fingerprint": "0".repeat(64)});
    let refused = client.reply("colab_connector", stale).error();
    assert_has(&refused.details, json!({"reloaded": false, "rollback_used": true}));
    assert_fields(&refused.details, "error.message error.resolution");
    assert_eq!(refused.details["error"]["code"], "hot_reload_failed");
    let reloaded =
        call(client, "connector", json!({"action": "reload"}), &[fields, "validated_tool_count"]);
    let expected = json!({"reloaded": true, "rollback_used": false, "generation": 2});
    assert_has(&reloaded, merged(expected, json!({"previous_worker_pid": before["worker_pid"]})));
    client.wait_for_notification("notifications/tools/list_changed");
}

fn runtimes(client: &Client) {
    call(client, "sessions", json!({}), &[SESSION, "active"]);
    let listed = client.reply("colab_sessions", json!({}));
    let block: Value = serde_json::from_str(listed.text()).unwrap();
    assert_eq!(listed.result()["structuredContent"]["result"], json!([block]));

    let fields =
        "session last_keepalive_at last_error consecutive_failures background_task_running";
    let pinged = json!({
        "status": "healthy", "refresh_succeeded": true, "interval_seconds": 60.0,
        "guarantees_runtime_persistence": false,
    });
    assert_has(&call(client, "keepalive", json!({}), &[fields]), pinged);
    let unpinged = call(client, "keepalive", json!({"refresh": false}), &[fields]);
    assert_has(&unpinged, json!({"refresh_succeeded": null}));

    let fields = "os.system os.release os.machine os.platform python.version python.executable \
        cpu.logical_count cpu.model memory.total_bytes memory.available_bytes disk.path \
        disk.total_bytes disk.used_bytes disk.free_bytes gpu.0.index gpu.0.name \
        gpu.0.vram_total_mib gpu.0.vram_free_mib gpu.0.driver_version cuda.version \
        cuda.driver_version cuda.nvidia_smi tools.bash tools.git tools.python tools.pip tools.uv \
        tools.gcc tools.make tools.nvidia-smi processes.0 processes_truncated";
    call(client, "inspect", json!({}), &[fields]);
    let narrow = call(client, "inspect", json!({"tools": ["absent"], "process_limit": 1}), &[]);
    assert_has(&narrow, json!({"tools": {"absent": null}, "processes_truncated": true}));

    let fields = "stale_sessions orphan_endpoints forgotten_sessions released_orphans errors";
    call(client, "reconcile", json!({}), &[fields]);
}

fn execution(client: &Client) {
    let probe = json!({"observations": 3, "interval": 0});
    let lease = call(client, "allocation_probe", probe, &[LEASE, ISSUED]);
    assert_has(&lease, json!({"status": "stable", "observations": 3, "heartbeat": "background"}));

    let fields = &["outputs timings.total_seconds"];
    let raised = call(client, "execute", json!({"code": "x = 6; 1 / 0"}), fields);
    assert_has(
        &raised["outputs"][0],
        json!({"output_type": "error", "ename": "ZeroDivisionError"}),
    );
    assert_fields(&raised["lease"], &[LEASE, ISSUED].join(" "));
    let cell = json!({"code": "print(str(x) * 5000)", "output_limit": 500, "lease_token": lease["lease_token"]});
    let cut = call(client, "execute", cell, fields);
    assert_fields(&cut["lease"], LEASE);
    assert_eq!(cut["lease"]["status"], "accepted");
    let last = cut["outputs"].as_array().unwrap().last().unwrap();
    assert_has(last, json!({"output_type": "stream", "name": "stderr"}));
    assert!(text(&last["text"]).starts_with("[colab-mcp: output truncated]"), "{last}");

    let fields =
        &["process_id argv cwd status exit_code timed_out process_continues stdout stderr \
        stdout_truncated stderr_truncated duration_seconds"];
    let command = json!({"argv": ["sh", "-c", "echo $A; seq 999 >&2"], "environment": {"A": "b"}, "output_limit": 200});
    let expected = json!({
        "status": "exited", "exit_code": 0, "cwd": "/content", "stdout": "b\n",
        "stdout_truncated": false, "stderr_truncated": true, "timed_out": false,
    });
    assert_has(&call(client, "run_command", command, fields), expected);
    let slow =
        call(client, "run_command", json!({"argv": ["sleep", "600"], "timeout": 0.1}), fields);
    assert_has(&slow, json!({"timed_out": true, "process_continues": true, "exit_code": null}));

    let process = json!({"process_id": slow["process_id"]});
    let early = merged(process.clone(), json!({"remote_path": "a", "local_path": "a"}));
    let held = call(client, "process_export", early, &["error.message last_known_process"]);
    assert_has(&held, json!({"exported": false, "disposition": "held", "runtime_released": false}));
    assert_eq!(held["error"]["code"], "process_not_finished");
    let signalled = call(client, "process_signal", process.clone(), &["process_id"]);
    assert_has(&signalled, json!({"signal": "TERM", "previous_status": "running"}));
    assert_eq!(call(client, "process_status", process, &[PROCESS, EXITED])["exit_code"], -15);
}

fn processes(Session { client, world, .. }: &Session) {
    let rules = json!([
        {"remote_path": "model", "local_path": "model"},
        {"remote_path": "model", "local_path": "crash", "exit_codes": [1]},
        {"remote_path": "absent", "local_path": "absent", "exit_codes": null},
    ]);
    let argv = json!(["sh", "-c", "echo 0123456789; echo weights > model"]);
    let start = json!({"argv": argv, "output_limit": 4, "export_on_exit": rules});
    let started = call(client, "process_start", start, &[PROCESS, "timings.total_seconds"]);
    let process = json!({"process_id": started["process_id"]});
    let with = |more: Value| merged(process.clone(), more);
    let exports = eventually_some("each rule has a result", || {
        let exports = call(client, "process_status", process.clone(), &[PROCESS, OBSERVED]);
        Some(exports["auto_export"].clone())
            .filter(|it| it["results"].as_object().unwrap().len() == 3)
    });
    assert_has(&exports, json!({"status": "degraded", "exit_code": 0}));
    assert_fields(&exports, "configured_at last_error last_attempt_at");
    let rule = json!({
        "rule_id": "export-0", "remote_path": "/content/model",
        "local_path": world.work().join("model"), "exit_codes": [0], "overwrite": false,
        "chunk_size": 524_288, "max_total_bytes": 1_000_000_000_000_u64, "max_files": 1_000_000,
        "compression": "auto", "compression_min_bytes": 1_048_576, "compression_min_savings": 0.1,
    });
    assert_has(&exports["rules"][0], rule);
    for (rule, status, fields) in [
        (
            "export-0",
            "exported",
            "local_path total_bytes wire_bytes compression files_transferred files_skipped",
        ),
        ("export-1", "skipped", "reason"),
        ("export-2", "degraded", "error recoverable_export"),
    ] {
        assert_eq!(exports["results"][rule]["status"], status);
        assert_fields(&exports["results"][rule], fields);
    }

    let page = json!({
        "stream": "stdout", "offset": 1, "next_offset": 3, "data": "12", "more_available": true,
        "eof": false, "status": "exited", "truncated": true, "stored_bytes": 58, "total_bytes": 11,
        "total_bytes_final": true, "output_limit": 4,
    });
    assert_has(
        &call(client, "process_output", with(json!({"offset": 1, "limit": 2})), &["process_id"]),
        page,
    );
    let once_read = "stdout_next_offset stdout_stored_bytes";
    call(client, "process_list", json!({}), &[PROCESS, EXITED, OBSERVED, once_read]);

    let fields = "process_id session exported disposition runtime_released";
    let place = with(json!({"remote_path": "model", "local_path": "copy"}));
    let exported = call(client, "process_export", place, &[fields, "local_path"]);
    assert_fields(&exported["transfer"], TRANSFER);
    assert_fields(&exported["transfer"]["files_transferred"][0], &[MOVED, DOWNLOADED].join(" "));
    let place = with(json!({"remote_path": "absent", "local_path": "absent"}));
    let failed = call(
        client,
        "process_export",
        place.clone(),
        &[fields, "error.message last_known_process"],
    );
    assert_eq!(failed["error"]["code"], "export_failed_runtime_held");
    assert_fields(&failed["recoverable_export"], "staging_path staging_exists resume cleanup");
    let cleaned =
        call(client, "process_export_cleanup", place, &["process_id session staging_path removed"]);
    assert_eq!(cleaned["watcher_stopped"], true);
    assert_eq!(call(client, "process_status", process, &[])["auto_export"]["status"], "held");
}

fn files(session: &Session) {
    let Session { client, world, .. } = session;
    for file in ["a.py", "b.txt", "deep/.env"] {
        world.write(format!("project/{file}"), file);
    }
    let both = json!({"mode": "content_hash_incremental", "deletes_destination_extras": false});
    let sync = |direction: &str, folder: &str, more: &str| {
        let arguments =
            json!({"direction": direction, "local_folder": folder, "include": ["*.py", ".env"]});
        let reply = call(client, "workspace_sync", arguments, &[TRANSFER, more]);
        assert_has(&reply, merged(both.clone(), json!({"direction": direction})));
        assert_fields(&reply["lease"], LEASE);
        reply
    };
    let push =
        "transfer_id strategy progress_events_emitted staging_cleanup timings.manifest_seconds";
    let pushed = sync("push", "project", &format!("{push} timings.publication_seconds"));
    assert_has(
        &pushed,
        json!({"strategy": "verified_bundle_delta", "data_transport": "kernel_websocket"}),
    );
    assert_fields(&pushed["files_transferred"][0], MOVED);
    assert_eq!(fs::read_dir(session.path("workspace")).unwrap().count(), 1);
    let unchanged = sync("push", "project", push);
    assert_has(&unchanged, json!({"transfer_id": null, "data_transport": "none"}));
    assert_fields(&unchanged["files_skipped"][0], "local_path remote_path sha256");
    assert_fields(
        &sync("pull", "back", "")["files_transferred"][0],
        &[MOVED, DOWNLOADED].join(" "),
    );

    let paths = ["/content/a.colab-mcp-wire-1", "/content/a.colab-mcp-part-1"];
    fs::write(session.path("a.colab-mcp-wire-1"), "").unwrap();
    let cleaned = call(client, "transfer_cleanup", json!({"staging_paths": paths}), &["lease"]);
    assert_has(&cleaned, json!({"removed": [paths[0]], "already_missing": [paths[1]]}));
}

fn notebooks(Session { client, world, .. }: &Session) {
    let path = world.work().join("new/study.ipynb");
    let cells = json!({"path": path, "code_cells": ["1", "1 / 0", "3"]});
    assert_has(
        &call(client, "create_notebook", cells, &[]),
        json!({"notebook_path": path, "cells": 3}),
    );
    let ran = call(client, "execute_notebook", json!({"source": path, "output": "ran.ipynb"}), &[]);
    assert_has(&ran, json!({"output_path": world.work().join("ran.ipynb"), "executed_cells": 2}));

    let paused =
        call(client, "pause_notebook", json!({"session": "s", "notebook_path": path}), &[PAUSE]);
    assert_has(&paused, json!({"state": "paused", "runtime_released": true}));
    call(client, "paused_notebooks", json!({}), &[PAUSE]);
    call(client, "stop", json!({}), &[STOP]);
    let resume = json!({"session": "s", "execute_notebook": true});
    let resumed = call(client, "resume_notebook", resume, &["notebook_path"]);
    assert_has(&resumed, json!({"state": "resumed", "fresh_runtime": true}));
    assert_fields(&resumed["session"], SESSION);
    let output = path.with_extension("resumed.ipynb");
    assert_has(&resumed["execution"], json!({"output_path": output, "executed_cells": 2}));
    assert_eq!(client.call("colab_paused_notebooks", json!({})), json!([]));
}
