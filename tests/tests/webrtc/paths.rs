//! Finding a path: through a NAT, through a relay, or not at all.

use super::net::{HOME, PASSWORD, SERVER, USER};
use super::servers::{self, Jupyter, TOKEN};
use super::*;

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

        // A usual list, of which neither the first nor the last works there.
        let list = [("turn", ""), ("turn", "?transport=tcp"), ("turn", ":9?transport=tcp")];
        let list = list.map(|(scheme, query)| relay(scheme, query, PASSWORD)[0].take());
        pair.set(SERVERS, json!(list));
        assert_eq!(pair.carry("push", "listed", 1000)["webrtc"]["path"], "relay");
    });
}

#[test]
fn a_server_named_only_in_an_argument_gets_no_credential_and_our_own_relay_is_enough() {
    with_net(|net| {
        let world = servers::world();
        net.start_turn(&world);
        net.forward(false);
        net.runtime.sh("nft 'table ip watch { chain leaving {
            type filter hook output priority 0; udp dport 3478 counter; }; }'");
        let orders = json!({"namespace": net.runtime.path()});
        world.write(world.home().join("peer.json"), orders.to_string());
        world.write(world.home().join("sitecustomize.py"), "import peer_hook");
        let folders = [world.home(), checkout().join("tests/peer"), AIORTC.join("library")];
        world.set("PYTHONPATH", std::env::join_paths(folders).unwrap());
        world
            .set("COLAB_MCP_WAIT_SECONDS", "110")
            .set(SERVERS, relay("turn", "", PASSWORD).to_string());
        let server = Jupyter::start(&world, &[]);

        for (name, comparison) in [("stranger", "-eq"), ("vouched", "-gt")] {
            if name == "vouched" {
                world.set("COLAB_MCP_JUPYTER_URL", &server.url);
            }
            let client = world.client();
            let start = json!({"session": name, "url": server.url, "token": TOKEN, "timeout": 100});
            client.call("colab_start", start);
            world.write(format!("p/{name}"), name);
            let reply = client.call(SYNC, arguments("push", json!({"session": name})));
            assert_eq!(reply["webrtc"]["path"], "relay", "{reply}");
            // How many packets the runtime has sent to the relay's own port.
            let sent = "$(nft list ruleset | grep -o 'packets [0-9]*' | cut -d' ' -f2)";
            net.runtime.sh(&format!("test {sent} {comparison} 0"));
            client.call("colab_stop", json!({"session": name, "force": true}));
        }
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
