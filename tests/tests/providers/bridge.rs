//! `docs/bridge.ipynb`, run in a local session's kernel in place of Colab's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use colab_mcp_tests::{Session, Value, World, checkout, http, json, printed, python, text};

use super::servers::{self, Tunnel};

/// Runs the notebook's code with this `TUNNEL`, and returns the last cell's reply.
fn run_all(host: &Session, tunnel: Value) -> Value {
    let file = fs::read_to_string(checkout().join("docs/bridge.ipynb")).unwrap();
    let notebook: Value = file.parse().unwrap();
    let cells = notebook["cells"].as_array().unwrap().iter();
    let replies = cells.filter(|cell| cell["cell_type"] == "code").map(|cell| {
        let source: String = cell["source"].as_array().unwrap().iter().map(text).collect();
        host.execute(&source.replace(r#"TUNNEL = "cloudflared""#, &format!("TUNNEL = {tunnel}")))
    });
    replies.collect::<Vec<_>>().pop().unwrap()
}

fn arguments(reply: &Value) -> Value {
    printed(reply).lines().last().and_then(|line| line.parse().ok()).expect("a line of JSON")
}

#[test]
fn the_bridge_is_guarded_by_its_token_and_outlives_its_tunnel() {
    let lender = World::local();
    // The host's own settings ask for no token, as Colab's do.
    let open = "c.ServerApp.token = c.IdentityProvider.token = ''";
    lender.write(lender.home().join(".jupyter/jupyter_server_config.py"), open);
    let host = Session::start(lender);
    let forwarder = json!([python("colab"), Tunnel::script(), "{port}", "--host", "x.example"]);
    let first = arguments(&run_all(&host, forwarder.clone()));
    let link = text(&first["url"]);
    let (base, token) = link.split_once("?token=").unwrap();
    assert_eq!(http::get(&format!("{base}api/kernels")).status, 403);
    assert!(!format!("{:?}", host.world.processes()).contains(token));

    let world = servers::world();
    let client = world.client();
    let started = client.call("colab_start", first.clone());
    let session = Session { client, world, started };
    session.execute("kept = 42");
    assert_eq!(session.value("get_ipython().kernel.parent.transport"), "'ipc'");

    let second = arguments(&run_all(&host, forwarder));
    assert_ne!(second["url"], first["url"]);
    session.client.call("colab_start", second);
    assert_eq!(session.value("kept"), "42");
    session.client.call("colab_stop", json!({}));

    // The named tunnels are played by scripts that print what the real ones do.
    host.execute("os.environ['NGROK_AUTHTOKEN'] = 'given'");
    for (name, says, url) in [
        (
            "cloudflared",
            "INF see https://www.cloudflare.com/website-terms/\nINF |  https://a-b.trycloudflare.com  |",
            "https://a-b.trycloudflare.com",
        ),
        (
            "ngrok",
            "lvl=info msg=started addr=http://127.0.0.1:1 url=https://1f.ngrok-free.app",
            "https://1f.ngrok-free.app",
        ),
    ] {
        let script = format!("#!/bin/sh\necho '{says}'\nexec sleep 900\n");
        let program = host.world.write(host.world.root().join("bin").join(name), script);
        fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
        assert_eq!(arguments(&run_all(&host, json!(name)))["url"], format!("{url}/?token={token}"));
    }
    let failed = run_all(&host, json!(["sh", "-c", "echo no $((6 * 7)) route"]));
    assert!(failed.to_string().contains("no 42 route"), "{failed}");

    host.execute("bridge.close()");
    assert!(!format!("{:?}", host.world.processes()).contains("-m jupyter_server"));
}
