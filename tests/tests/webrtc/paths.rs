//! Finding a path: through a NAT, through a relay, or not at all.

use super::*;
use crate::net::{HOME, PASSWORD, SERVER, USER};

fn relay(scheme: &str, query: &str, password: &str) -> Value {
    json!([{"urls": format!("{scheme}:{SERVER}{query}"), "username": USER, "credential": password}])
}

#[track_caller]
fn both_ways(pair: &Pair, name: &str, path: &str) {
    for direction in ["push", "pull"] {
        let reply = pair.carry(direction, &format!("{name}-{direction}"), 2 * MIB);
        assert_eq!(reply["webrtc"]["path"], path, "{reply}");
    }
    assert!(!(pair.client.transcript() + &pair.client.log()).contains(PASSWORD));
}

#[test]
fn stun_finds_the_way_through_a_nat() {
    with_pair(|mut pair| {
        pair.net.start_turn(&pair.world);
        // Only a packet for home's public address opens a path.
        pair.net.router.sh(&format!(
            "ip route add 192.0.2.9 dev home
            nft 'table ip nat {{
                chain arriving {{ type nat hook prerouting priority -100; ip daddr 192.0.2.9 dnat to {HOME}; }}
                chain to_the_server {{ type nat hook input priority 100; ip saddr {HOME} snat to 192.0.2.9; }}
                chain passing {{ type filter hook forward priority 0; policy drop; ct status dnat accept; }}
            }}'"
        ));
        pair.set(SERVERS, json!([{"urls": [format!("stun:{SERVER}"), format!("stuns:{SERVER}")]}]));
        both_ways(&pair, "nat", "direct");
    });
}

#[test]
fn with_the_direct_path_blocked_a_relay_carries_it_over_udp_tcp_or_tls() {
    with_pair(|mut pair| {
        let authority = pair.net.start_turn(&pair.world);
        pair.set(SERVERS, relay("turn", "", PASSWORD));
        assert_eq!(pair.carry("push", "open", 1000)["webrtc"]["path"], "direct");
        pair.net.forward(false);
        both_ways(&pair, "udp", "relay");

        let no_udp = "nft 'table inet office { chain leaving {
            type filter hook output priority 0; meta l4proto udp drop; }; }'";
        pair.net.home.sh(no_udp);
        pair.set(SERVERS, relay("turn", "?transport=tcp", PASSWORD));
        both_ways(&pair, "tcp", "relay");

        pair.net.home.sh("nft add rule inet office leaving tcp dport 3478 drop");
        pair.world.set("SSL_CERT_FILE", authority);
        pair.set(SERVERS, relay("turns", ":5349?transport=tcp", PASSWORD));
        both_ways(&pair, "tls", "relay");

        // The runtime needs the credentials too, if it is the one behind the firewall.
        pair.net.home.sh("nft flush ruleset");
        pair.net.runtime.sh(no_udp);
        pair.set(SERVERS, relay("turn", "?transport=tcp", PASSWORD));
        both_ways(&pair, "theirs", "relay");
    });
}

#[test]
fn with_no_path_the_error_names_the_stage_and_what_each_server_said() {
    with_pair(|mut pair| {
        pair.net.start_turn(&pair.world);
        pair.net.forward(false);
        let wrong = "not-the-password";
        let (refused, untrusted) = (relay("turn", "", wrong), relay("turns", "", PASSWORD));
        pair.set(SERVERS, json!([refused[0], untrusted[0]]));
        let message = pair.fail_at("connecting").message;
        for part in ["no path was found in 20 s", "error 401", "certificate"] {
            assert!(message.contains(part), "{message}");
        }
        assert!(!(pair.client.transcript() + &pair.client.log()).contains(wrong));

        pair.set(SERVERS, "[]");
        for (host, whose) in [(&pair.net.runtime, "the runtime"), (&pair.net.home, "this machine")]
        {
            host.sh("ip address flush dev eth0");
            let message = pair.fail_at("gathering").message;
            assert!(message.contains(&format!("{whose} has no address")), "{message}");
        }
    });
}
