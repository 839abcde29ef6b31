//! Transfers that are cut, killed or robbed of their machine half-way.

use colab_mcp_tests::process::{self, SIGKILL};
use colab_mcp_tests::{Call, eventually};

use super::*;

const SIZE: usize = 16 * MIB;

fn staged(pair: &Pair, direction: &str) -> usize {
    let stages = named(&pair.ends(direction).1, ".colab-mcp-part-");
    let parts = stages.iter().flat_map(|stage| named(stage, ""));
    parts.map(|part| fs::metadata(part).map_or(0, |it| it.len() as usize)).sum()
}

/// Starts to move a new file over a slow link, and waits until some of it is staged.
fn begin<'a>(pair: &'a Pair, direction: &str, name: &str, more: Value) -> (Call<'a>, Vec<u8>) {
    let content = pair.create(direction, name, SIZE);
    pair.net.throttle(true);
    let call = pair.client.start(SYNC, arguments(direction, more));
    eventually("part of it is staged", || staged(pair, direction) >= MIB);
    assert_eq!(pair.peers().len(), 1);
    (call, content)
}

#[track_caller]
fn unpublished_bytes(pair: &Pair, direction: &str, name: &str) -> usize {
    assert!(pair.arrived(direction, name).is_none(), "it was published");
    staged(pair, direction)
}

#[track_caller]
fn resume(pair: &Pair, direction: &str, name: &str, content: Vec<u8>, transport: &str) {
    let kept = unpublished_bytes(pair, direction, name);
    finish(pair, (direction, name), content, transport, kept);
}

#[track_caller]
fn finish(
    pair: &Pair,
    (direction, name): (&str, &str),
    content: Vec<u8>,
    transport: &str,
    kept: usize,
) {
    let reply = pair.sync(direction, json!({"transport": transport}));
    let (resumed, wire) = (number(&reply["resumed_bytes"]), number(&reply["wire_bytes"]));
    assert!(resumed >= kept.max(MIB) && resumed + wire == SIZE, "{reply}");
    assert_eq!(reply.get("webrtc").is_some(), transport == "webrtc", "{reply}");
    assert!(pair.arrived(direction, name) == Some(content));
    assert!(staged(pair, direction) == 0 && pair.peers().is_empty());
}

#[test]
fn a_file_is_whole_or_absent_when_the_link_is_cut_and_either_transport_resumes() {
    with_pair(|pair| {
        for (direction, transport) in [("push", "kernel"), ("pull", "webrtc")] {
            let (call, content) = begin(&pair, direction, direction, json!({}));
            pair.net.forward(false);
            let error = call.wait().error();
            assert_stage(&error, "transfer");
            assert_eq!(error.details["safe_to_resume"], true);
            assert!(pair.peers().is_empty());
            pair.net.forward(true);
            pair.net.throttle(false);
            resume(&pair, direction, direction, content, transport);
        }
    });
}

#[test]
fn the_runtimes_process_does_not_outlive_a_killed_server_and_its_own_death_is_reported() {
    with_pair(|mut pair| {
        // So that a killed server's transfer stays cut until the next server starts.
        pair.world.set("COLAB_MCP_DETACH", "off");
        pair.world.kill_everything();
        pair.client = pair.world.client();
        // A resumed push ends the process that could still write to its stage.
        for (direction, is_left_alone) in [("push", false), ("pull", true)] {
            let (_, content) = begin(&pair, direction, direction, json!({}));
            pair.client.kill();
            pair.net.throttle(false);
            if is_left_alone {
                eventually("the runtime's process ends", || pair.peers().is_empty());
            }
            let kept = unpublished_bytes(&pair, direction, direction);
            pair.client = pair.world.client();
            finish(&pair, (direction, direction), content, "webrtc", kept);
        }

        let (call, content) = begin(&pair, "pull", "third", json!({}));
        process::signal(pair.peers()[0].pid, SIGKILL);
        let error = call.wait().error();
        assert_stage(&error, "transfer");
        assert_eq!(error.details["runtime_said"], "it was killed by signal 9");
        pair.net.throttle(false);
        resume(&pair, "pull", "third", content, "kernel");
    });
}

/// Anyone on the network can send to an open port.
#[test]
fn stray_datagrams_do_not_disturb_a_transfer() {
    with_pair(|pair| {
        let (call, content) = begin(&pair, "pull", "file", json!({}));
        // This thread is on the home network, where only the worker has a UDP socket.
        let sockets = fs::read_to_string("/proc/thread-self/net/udp").unwrap();
        let port = sockets.lines().nth(1).unwrap().split([' ', ':']).filter(|it| !it.is_empty());
        let port = u16::from_str_radix(port.collect::<Vec<_>>()[2], 16).unwrap();
        let stranger = std::net::UdpSocket::bind((net::HOME, 0)).unwrap();
        let starts: [&[u8]; 7] = [
            &[],
            // STUN, with an attribute and without.
            &[0, 1, 0, 8, 0x21, 0x12, 0xa4, 0x42],
            &[1, 1, 0, 0, 0x21, 0x12, 0xa4, 0x42],
            // DTLS: a fatal alert in the clear, a handshake, and data.
            &[21, 0xfe, 0xfd, 0, 0, 0, 0, 0, 0, 1, 0, 0, 2, 2, 40],
            &[22, 0xfe, 0xfd, 0, 0, 0, 0, 0, 0, 1, 1, 0, 15],
            &[23, 0xfe, 0xfd, 0, 1, 0, 0, 0, 1, 0, 0, 0, 15],
            // RTP.
            &[0x80],
        ];
        for (start, filler) in starts.iter().flat_map(|start| [(start, 0), (start, 0xff)]) {
            let whole = [start, &[filler; 3000][..]].concat();
            for length in (0..40).chain([1200, 3000]) {
                stranger.send_to(&whole[..length], (net::HOME, port)).unwrap();
            }
        }
        pair.net.throttle(false);
        assert_eq!(call.wait().json()["data_transport"], "webrtc");
        assert!(pair.arrived("pull", "file") == Some(content));
    });
}

/// aioice waits half a second for each, which a full queue on a slow link outlasts.
#[test]
fn a_transfer_goes_on_while_the_answers_to_consent_checks_are_late() {
    with_pair(|pair| {
        let content = pair.create("push", "slow", 12 * MIB);
        pair.net.router.sh("tc qdisc add dev runtime root tbf rate 2mbit burst 32k limit 100k");
        let call = pair.client.start(SYNC, arguments("push", json!({})));
        eventually("part of it is staged", || staged(&pair, "push") > 0);
        // A STUN binding response starts with these two bytes.
        pair.net.home.sh("nft 'table ip late { chain leaving {
            type filter hook output priority 0; meta l4proto udp @th,64,16 0x0101 drop; }; }'");
        assert_eq!(call.wait().json()["data_transport"], "webrtc");
        assert!(pair.arrived("push", "slow") == Some(content));
    });
}

#[test]
fn a_lease_is_checked_before_and_after_and_nothing_is_published_without_it() {
    for direction in ["push", "pull"] {
        with_pair(|pair| {
            let probed = pair.client.call("colab_allocation_probe", json!({}));
            let error = pair.client.fail(SYNC, arguments(direction, json!({"lease_token": "old"})));
            assert!(
                error.code == "operation_lease_stale" && error.details["staging_path"].is_null()
            );
            let lease = json!({"lease_token": probed["lease_token"]});
            pair.create(direction, "first", MIB);
            pair.sync(direction, lease.clone());
            assert!(pair.arrived(direction, "first").is_some());

            let (call, _) = begin(&pair, direction, direction, lease);
            // Without its fingerprint, the machine is no longer the one that the lease names.
            let fingerprint = probed["runtime_fingerprint"].as_str().unwrap();
            let marker = format!("tmp/.colab-mcp-{fingerprint}/incarnation.json");
            fs::remove_file(pair.vm.folder.join(marker)).unwrap();
            pair.net.throttle(false);
            assert_eq!(call.wait().error().code, "runtime_replaced");
            assert!(pair.arrived(direction, direction).is_none());
        });
    }
}
