//! The engine's guarantees, over a direct path.

use colab_mcp_tests::assert_has;

use super::*;

#[test]
fn content_goes_by_the_channel_alone_with_deltas_conflicts_and_progress() {
    with_pair(|mut pair| {
        pair.set("COLAB_MCP_WEBRTC_LANES", 4);
        let standin = pair.world.standin();
        let by_proxy = || standin.traffic().bytes_up + standin.traffic().bytes_down;
        for direction in ["push", "pull"] {
            let (source, destination) = pair.ends(direction);
            let (mut content, before) = (pair.create(direction, direction, 12 * MIB), by_proxy());
            let empty = format!("empty-{direction}");
            pair.create(direction, &empty, 0);
            let (link, folder) = (format!("link-{direction}"), format!("folder-{direction}"));
            std::os::unix::fs::symlink(direction, source.join(&link)).unwrap();
            fs::create_dir(source.join(&folder)).unwrap();
            let call = pair.client.start(SYNC, arguments(direction, json!({})));
            let reply = call.wait().json();
            assert_has(&reply, json!({"data_transport": "webrtc", "files_transferred_count": 3}));
            assert!(destination.join(link).is_symlink() && destination.join(folder).is_dir());
            let modified =
                |side: &Path| side.join(direction).metadata().unwrap().modified().unwrap();
            assert_eq!(modified(&source), modified(&destination));
            assert_has(&reply["webrtc"], json!({"path": "direct", "lanes": 3}));
            assert!(by_proxy() - before < 500_000, "content went through the proxy");
            assert!(pair.arrived(direction, direction).as_ref() == Some(&content));
            assert_eq!(pair.arrived(direction, &empty), Some(Vec::new()));
            assert!(call.progress().iter().any(|it| it.to_string().contains("bundle_transfer")));
            assert!(reply["lease"].is_object() && pair.peers().is_empty(), "{reply}");

            content.splice(1000..1000, [7; 100_000]);
            fs::write(source.join(direction), &content).unwrap();
            fs::write(source.join("both"), format!("source of a {direction}")).unwrap();
            fs::write(destination.join("both"), "kept").unwrap();
            let error =
                pair.client.fail(SYNC, arguments(direction, json!({"compression": "gzip"})));
            assert_has(&error.details, json!({"code": "sync_conflict", "compression": "gzip"}));
            assert_eq!(error.details["webrtc"]["lanes"], 1);
            assert!(number(&error.details["wire_bytes"]) < MIB / 2, "{error:?}");
            assert!(pair.arrived(direction, direction) == Some(content));
            assert_eq!(pair.arrived(direction, "both").unwrap(), b"kept");
            for folder in [source, destination] {
                fs::remove_file(folder.join("both")).unwrap();
            }
        }
        pair.client
            .call("colab_execute", json!({"code": "import sys; sys.path.append('workspace')"}));
        fs::write(pair.ends("pull").0.join("model.py"), "").unwrap();
        pair.client.call("colab_execute", json!({"code": "import model"}));
        fs::write(pair.ends("push").0.join("model.py"), "size = 2").unwrap();
        assert_eq!(
            pair.sync("push", json!({"overwrite": true}))["stale_modules"],
            json!(["model"])
        );
        let private = named(&pair.vm.folder.join("tmp"), ".colab-mcp-").remove(0);
        assert_eq!(named(&private, "aiortc"), [] as [PathBuf; 0], "it was there to be used");

        // With no path, these succeed only if they open no channel.
        pair.net.forward(false);
        fs::remove_file(pair.ends("push").0.join("pull")).unwrap();
        assert_eq!(pair.sync("push", json!({"delete": true}))["deleted"], json!(["pull"]));
        pair.create("push", "large", 5 * MIB);
        assert_eq!(pair.sync("push", json!({"dry_run": true}))["files_transferred_count"], 1);
        let reply = pair.sync("push", json!({"transport": "auto"}));
        assert!(reply["data_transport"] == "kernel_websocket" && reply.get("webrtc").is_none());
        assert_eq!(pair.sync("pull", json!({}))["data_transport"], "none");
    });
}

#[test]
fn a_certificate_that_was_not_signalled_is_refused_by_either_side() {
    with_pair(|pair| {
        for whose in ["runtime", "worker"] {
            pair.order(json!({"wrong_fingerprint": whose}));
            let error = pair.fail_at("connecting");
            assert!(error.message.contains("fingerprint"), "{whose}: {error:?}");
        }
        pair.order(json!({"old_roles": true}));
        pair.carry("push", "honest-and-old", 1000);
    });
}

#[test]
fn a_malformed_setting_is_named_and_its_credential_is_not() {
    let credential = "never-to-be-seen";
    let servers = json!([{"urls": "turn://relay.test", "username": "u", "credential": credential}]);
    for (name, value) in [
        (SERVERS, &*servers.to_string()),
        (SERVERS, &format!("turn:u:{credential}@relay.test")),
        ("COLAB_MCP_WEBRTC_LANES", "17"),
    ] {
        let client = World::signed_out().set(name, value).client();
        let error = client.fail(SYNC, arguments("push", json!({})));
        assert!(error.code == "invalid_setting" && error.message.starts_with(name), "{error:?}");
        assert!(!(client.transcript() + &client.log()).contains(credential));
    }
}
