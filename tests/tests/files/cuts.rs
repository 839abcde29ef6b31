//! Transfers that are cut, killed, refused or raced.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use colab_mcp_tests::{Fault, Injected, Route, Side, eventually};

use super::*;

/// Holds a transfer of a large file after its first 3 MiB or so.
fn hold(pair: &Pair, direction: &str) -> Injected {
    let standin = pair.world.standin();
    if direction == "push" {
        return standin.inject_on_message("\"frame\":4", Fault::HoldBefore);
    }
    standin.inject_times(Route::Runtime, Fault::Pass, 2);
    standin.inject(Route::Runtime, Fault::HoldBefore)
}

fn staged(folder: &Path) -> usize {
    let parts = tree(folder).into_iter().filter(|(name, _)| name.contains(".colab-mcp-part-"));
    parts.map(|(_, content)| content.len()).sum()
}

fn one_lane() -> Pair {
    let world = World::colab();
    world.set("COLAB_MCP_PROXY_DOWNLOAD_LANES", "1");
    // So that a killed server's transfer stays cut until the next server starts.
    world.set("COLAB_MCP_DETACH", "off");
    Pair::in_world(world, json!({}))
}

#[test]
fn a_file_is_whole_or_absent_when_the_server_is_killed_and_a_new_one_resumes() {
    let mut pair = one_lane();
    write(&pair.local, "big", "old");
    pair.sync("push", json!({}));
    for (seed, direction) in [(1, "push"), (2, "pull")] {
        let (from, to) = pair.ends(direction);
        let name = format!("big{}", if direction == "push" { "" } else { "2" });
        let (old, new) = (fs::read(to.join(&name)).ok(), noise(seed, 12 * MIB));
        write(from, &name, &new);
        write(from, format!("a-{direction}"), "small");
        let held = hold(&pair, direction);
        pair.client.start(SYNC, arguments(direction, json!({})));
        held.wait_until_hit();
        eventually("part of it is staged", || staged(to) > 2 * MIB);
        pair.client.kill();
        held.release();
        assert!(
            fs::read(to.join(&name)).ok() == old && !to.join(format!("a-{direction}")).exists()
        );

        pair.client = pair.world.client();
        let reply = pair.sync(direction, json!({}));
        let (resumed, wire) = (number(&reply["resumed_bytes"]), number(&reply["wire_bytes"]));
        assert!(resumed > 2 * MIB && resumed + wire == new.len() + 5, "{reply}");
        pair.assert_equal();
    }
}

#[test]
fn a_file_is_whole_or_absent_when_the_link_goes_and_its_stage_is_resumed_or_cleaned() {
    let pair = one_lane();
    let standin = pair.world.standin();
    for (seed, direction) in [(1, "push"), (2, "pull")] {
        let (from, to) = pair.ends(direction);
        write(from, direction, noise(seed, 12 * MIB));
        let held = hold(&pair, direction);
        let call = pair.client.start(SYNC, arguments(direction, json!({})));
        held.wait_until_hit();
        eventually("progress tells of staged bytes", || {
            let messages =
                call.progress().into_iter().map(|it| it["message"].as_str().unwrap().to_owned());
            messages
                .map(|it| serde_json::from_str::<Value>(&it).unwrap())
                .any(|it| number(&it["bytes_sent"]) > MIB)
        });
        standin.refuse_connections(Side::Runtimes);
        standin.cut_sockets();
        let error = call.wait().error();
        held.release();
        standin.accept_connections();
        assert_eq!(error.code, "transfer_failed_staging_preserved");
        assert!(
            error.details["transfer_id"].is_string()
                && number(&error.details["staged_bytes"]) > MIB
        );
        assert!(!to.join(direction).exists());

        if direction == "push" {
            // Damage in a stage is found by the hash, and never published.
            let part = names(to).into_iter().find(|name| name.contains("-part-")).unwrap();
            write(to, part, vec![0; MIB]);
        } else {
            let paths = json!([error.details["staging_path"], "workspace/.colab-mcp-part-old"]);
            write(from, ".colab-mcp-part-old/x", "x");
            let cleanup =
                || pair.client.call("colab_transfer_cleanup", json!({"staging_paths": paths}));
            assert_eq!(cleanup()["removed"].as_array().unwrap().len(), 2);
            assert_eq!((staged(to), staged(from), &cleanup()["removed"]), (0, 0, &json!([])));
            let not_stage = json!({"staging_paths": ["workspace/.colab-mcp-part-x/.."]});
            assert_eq!(
                pair.client.fail("colab_transfer_cleanup", not_stage).code,
                "invalid_argument"
            );
        }
        pair.sync(direction, json!({}));
        pair.assert_equal();
    }
}

#[test]
fn a_repeat_joins_an_unfinished_sync_also_across_a_reload_and_sees_later_edits() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    for (seed, reload) in [(1, false), (2, true)] {
        write(&pair.local, format!("big{seed}"), noise(seed, 8 * MIB));
        let (held, before) = (hold(&pair, "push"), standin.traffic().bytes_up);
        let pending = pair.sync("push", json!({"timeout": 0.1}));
        assert!(pending["status"] == "pending" && pending["next"].is_string(), "{pending}");
        held.wait_until_hit();
        write(&pair.local, format!("later{seed}"), "x");
        if reload {
            eventually("part of it is staged", || staged(&pair.remote) > 2 * MIB);
            pair.client.call("colab_connector", json!({"action": "reload"}));
        }
        assert!(reload || pair.sync("push", json!({"timeout": 0.1}))["status"] == "pending");
        held.release();
        let reply = pair.sync("push", json!({}));
        assert!(reload || reply["files_transferred_count"] == 2, "{reply}");
        pair.assert_equal();
        // Only frames that were under way at the reload may go twice.
        let allowed = if reload { 14 * MIB } else { 9 * MIB };
        assert!(((standin.traffic().bytes_up - before) as usize) < allowed);
    }
}

#[test]
fn a_file_is_whole_or_absent_when_either_side_changes_under_a_transfer() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    for (seed, direction, operation) in [(1, "push", "sync_write"), (2, "pull", "sync_read")] {
        let (from, to) = pair.ends(direction);
        write(from, "edited", "base");
        pair.sync(direction, json!({"overwrite": true}));
        write(from, "edited", "source");
        write(from, "created", "source");
        write(from, "rewritten", noise(seed, 600_000));
        let held = standin.inject_on_message(operation, Fault::HoldBefore);
        let call = pair.client.start(SYNC, arguments(direction, json!({"chunk_size": 50_000})));
        held.wait_until_hit();
        write(to, "edited", "mine");
        write(to, "created", "mine");
        write(from, "rewritten", noise(seed + 2, 600_000));
        held.release();
        let conflicts = reasons(&call.wait().error().details["conflicts"]);
        assert_eq!(conflicts, ["created: differs_with_no_record", "edited: changed_on_both_sides"]);
        assert_eq!([text(to, "edited"), text(to, "created")], ["mine", "mine"]);
        assert!(tree(to)["rewritten"] == noise(seed + 2, 600_000), "it was not sent again");
        pair.sync(direction, json!({"overwrite": true}));
        for folder in [from, to] {
            fs::remove_file(folder.join("created")).unwrap();
        }
        pair.sync(direction, json!({}));

        // A file that never holds still is reported, or caught between two writes.
        let stop = AtomicBool::new(false);
        write(from, "busy", vec![0; 2 * MIB]);
        let file = fs::File::options().write(true).open(from.join("busy")).unwrap();
        standin.set_link(Duration::from_millis(40), None);
        let reply = std::thread::scope(|scope| {
            scope.spawn(|| {
                for count in (0_u64..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    std::os::unix::fs::FileExt::write_all_at(&file, &count.to_le_bytes(), 0)
                        .unwrap();
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
            let reply = pair.client.reply(SYNC, arguments(direction, json!({})));
            stop.store(true, Ordering::Relaxed);
            reply
        });
        assert_eq!(to.join("busy").exists(), !reply.is_error());
        if reply.is_error() {
            assert_eq!(reply.error().code, "transfer_incomplete");
            assert_eq!(reasons(&reply.error().details["left_out"]), ["busy: changing"]);
        }
        for folder in [from, to] {
            let _ = fs::remove_file(folder.join("busy"));
        }
    }
}

#[test]
fn a_file_is_whole_or_absent_when_its_stage_is_deleted_under_a_push() {
    let pair = Pair::new();
    write(&pair.local, "big", noise(1, 8 * MIB));
    let held = hold(&pair, "push");
    let call = pair.client.start(SYNC, arguments("push", json!({})));
    held.wait_until_hit();
    eventually("all before the held frame is staged", || staged(&pair.remote) >= 4 * MIB);
    fs::remove_dir_all(&pair.remote).unwrap();
    held.release();
    call.wait().json();
    pair.assert_equal();
}

#[test]
fn a_transfer_goes_on_when_the_proxy_refuses_large_frames_or_ranges() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    write(&pair.remote, "by-range", noise(1, 5 * MIB));
    standin.expire_proxy_tokens(401);
    let renewed = pair.sync("pull", json!({}));
    assert_eq!(renewed["data_transport"], "authenticated_files_proxy_parallel");

    standin.limit_messages(Some(300_000));
    write(&pair.local, "up", noise(2, 3 * MIB));
    pair.sync("push", json!({}));
    write(&pair.remote, "down", noise(3, 5 * MIB));
    standin.inject_times(Route::Runtime, Fault::status(500), 1);
    assert_eq!(pair.sync("pull", json!({}))["data_transport"], "kernel_websocket");
    pair.assert_equal();
}

#[test]
fn a_repeat_sees_what_changed_after_an_earlier_repeat_had_looked() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    for name in ["first", "second"] {
        write(&pair.remote, name, "x");
        let held = standin.inject_on_message("sync_read", Fault::HoldBefore);
        assert_eq!(pair.sync("pull", json!({"timeout": 0.1}))["status"], "pending");
        held.wait_until_hit();
        if name == "second" {
            write(&pair.remote, "last", "x");
            assert_eq!(pair.sync("pull", json!({"timeout": 0.1}))["status"], "pending");
        }
        held.release();
        eventually("the file is home", || pair.local.join(name).exists());
    }
    eventually("the last file is home", || pair.local.join("last").exists());
    assert_eq!(pair.sync("pull", json!({}))["files_transferred_count"], 3);
}

#[test]
fn ranges_that_bring_other_bytes_give_way_to_the_socket() {
    let pair = one_lane();
    write(&pair.remote, "model", noise(1, 4 * MIB));
    pair.world.standin().inject(Route::Runtime, Fault::answer(206, &[], &"x".repeat(MIB)));
    assert_eq!(pair.sync("pull", json!({}))["data_transport"], "kernel_websocket");
    pair.assert_equal();
}
