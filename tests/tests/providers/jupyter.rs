//! The `jupyter` provider: servers that someone else started, and all that comes between.

use std::fs;

use colab_mcp_tests::process::SIGSTOP;
use colab_mcp_tests::{
    AT_GATE, Client, Session, Value, World, assert_has, eventually, json, printed, python, text,
};

use super::servers::{Jupyter, Page, TOKEN, Tunnel, world};

fn attach(world: &World, url: &str) -> Session {
    let client = world.client();
    let started = point(&client, json!({"url": url}));
    Session { client, world: world.clone(), started }
}

/// `colab_start` of the session `s`.
#[track_caller]
fn point(client: &Client, mut arguments: Value) -> Value {
    (arguments["session"], arguments["timeout"]) = (json!("s"), json!(100));
    let started = client.call("colab_start", arguments);
    assert_eq!(started["status"], "ready", "{started}");
    started
}

#[track_caller]
fn assert_unseen(client: &Client, secret: &str) {
    for seen in [client.transcript(), client.log()] {
        let answers = seen.lines().filter(|line| !line.contains(r#""method":"tools/call""#));
        assert_eq!(answers.clone().find(|line| line.contains(secret)), None);
    }
}

#[test]
fn a_hubs_server_is_found_from_any_link_whatever_its_default_kernel() {
    let world = world();
    world.set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    let spec = json!({"argv": ["false"], "display_name": "R", "language": "R"});
    world.write(world.home().join(".local/share/jupyter/kernels/ir/kernel.json"), spec.to_string());
    let options =
        ["--ServerApp.base_url=/lab/user/tree/", "--MultiKernelManager.default_kernel_name=ir"];
    let server = Jupyter::start(&world, &options);
    assert_eq!(server.api("GET", "kernelspecs").json()["default"], "ir");
    let (base, bare) = (&server.url, server.url.trim_end_matches('/'));

    let session = attach(&world, &format!("  {base}lab?token={TOKEN}\n"));
    assert_has(&session.started, json!({"url": bare, "root": server.folder.join("root")}));
    session.execute("kept = 1");
    for pasted in [
        json!({"url": format!("{base}tree/sub?token={TOKEN}#x")}),
        json!({"url": format!("{base}notebooks/lab/x.ipynb"), "token": format!(" {TOKEN} ")}),
        json!({"url": format!("{}?token=stale", bare.replace("http://", "")), "token": TOKEN}),
        json!({"token": TOKEN}),
    ] {
        assert_eq!(point(&session.client, pasted)["url"], bare);
    }
    assert_eq!(session.value("kept"), "1");

    // Far past the rates at which Jupyter drops a kernel's output.
    let flood = session.execute("for n in range(5000): print(f'{n:999}', flush=True)");
    let last = json!({"run_id": flood["run_id"], "tail": 1});
    assert!(text(&session.client.call("colab_run_output", last)["text"]).ends_with("4999\n"));
    let shown = session.execute("import os; print(os.environ['JUPYTER_TOKEN'])");
    assert_eq!(printed(&shown), "[secret]\n");
    let again = world.client().call("colab_run_output", json!({"run_id": shown["run_id"]}));
    assert_eq!(again["text"], "[secret]\n", "a server that was never given the token");
    assert_unseen(&session.client, TOKEN);

    let stopped = session.client.call("colab_stop", json!({}));
    assert_has(&stopped, json!({"runtime_released": false}));
    assert_eq!(server.kernels(), Vec::<String>::new());
    let left = fs::read_dir(server.folder.join("tmp")).unwrap().flatten();
    assert_eq!(left.map(|entry| entry.file_name()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn each_obstacle_has_its_own_error_and_leaves_nothing() {
    let world = world();
    let (server, client) = (Jupyter::start(&world, &[]), world.client());
    let fails = |url: &str, token: &str| {
        let error = client.fail("colab_start", json!({"session": "s", "url": url, "token": token}));
        assert_eq!(client.call("colab_sessions", json!({})), json!([]));
        error
    };
    assert_eq!(fails(&server.url, "wrong-token").code, "jupyter_token_refused");
    assert!(fails(&server.url, "").message.contains("none was given"));
    assert_eq!(fails(&format!("{}elsewhere/", server.url), TOKEN).code, "jupyter_not_found");
    assert_eq!(fails("", "").code, "invalid_argument");
    assert_eq!(fails(&server.url, "two\nlines").code, "invalid_argument");

    let elsewhere = Page::serve("200 OK", "<html>Sign in</html>");
    let redirect = Page::serve(&format!("302 Found\r\nLocation: {}/sso", elsewhere.url), "");
    assert_eq!(fails(&redirect.url, TOKEN).code, "jupyter_login_page");
    assert_eq!(elsewhere.heard(), "", "a redirect is not followed");
    assert_eq!(fails(&elsewhere.url, TOKEN).code, "jupyter_login_page");
    assert_eq!(
        fails(&Page::serve("502 Bad Gateway", "<p>").url, TOKEN).code,
        "jupyter_tunnel_down"
    );

    let named = Tunnel::open(&world, &server, &["--host", "tunnel.example"]);
    assert!(fails(&named.url, TOKEN).hint.contains("allow_remote_access"));
    let plain = Tunnel::open(&world, &server, &["--no-websockets"]);
    assert!(fails(&plain.url, TOKEN).hint.contains("WebSockets"));
    drop(plain.program);
    assert_eq!(fails(&plain.url, TOKEN).code, "jupyter_tunnel_down");

    let hardware = json!({"session": "s", "url": server.url, "gpu": "T4"});
    assert_eq!(client.fail("colab_start", hardware).code, "not_supported");
    assert_eq!(server.kernels(), Vec::<String>::new());
    assert_unseen(&client, TOKEN);
    assert_unseen(&client, "wrong-token");
}

#[test]
fn tls_needs_a_trusted_certificate_and_a_server_needs_no_token() {
    let world = world();
    let server = Jupyter::start(&world, &["--IdentityProvider.token="]);
    let authority = world.root().join("ca.pem");
    let tunnel = Tunnel::open(&world, &server, &["--tls", authority.to_str().unwrap()]);
    let refused = world.client().fail("colab_start", json!({"session": "s", "url": tunnel.url}));
    assert_eq!(refused.code, "certificate_refused", "{refused:?}");

    world.set("SSL_CERT_FILE", authority);
    let session = attach(&world, &tunnel.url);
    assert_eq!(session.value("1 + 1"), "2");
    session.client.call("colab_stop", json!({}));
    assert_eq!(server.kernels(), Vec::<String>::new());
}

#[test]
fn a_new_url_finds_the_running_work_and_a_wrong_one_changes_nothing() {
    let world = world();
    let (server, other) = (Jupyter::start(&world, &[]), Jupyter::start(&world, &[]));
    let first = Tunnel::open(&world, &server, &[]);
    let session = attach(&world, &format!("{}/?token={TOKEN}", first.url));
    let client = &session.client;
    let run = session.begin(&format!("kept = 42{AT_GATE}print('through')"));
    let is_running =
        || client.call("colab_run_status", json!({"run_id": run}))["status"] == "running";
    eventually("the cell is known to run", is_running);

    drop(first);
    let listed = &client.call("colab_sessions", json!({}))[0];
    assert_has(listed, json!({"status": "ready", "active": null}));
    assert_eq!(listed["active_error"]["code"], "jupyter_tunnel_down");
    assert_eq!(client.fail("colab_execute", json!({"code": "0"})).code, "jupyter_tunnel_down");
    assert_eq!(client.fail("colab_stop", json!({})).code, "jupyter_tunnel_down");
    let wrong = client.fail("colab_start", json!({"session": "s", "url": other.url}));
    assert_eq!((wrong.code.as_str(), other.kernels()), ("runtime_replaced", Vec::new()));
    let more = json!({"session": "s", "url": server.url, "packages": ["numpy"]});
    assert_eq!(client.fail("colab_start", more).code, "session_exists");
    assert!(is_running());

    // This one dies in silence, and another server is told of the third.
    let second = Tunnel::open(&world, &server, &[]);
    point(client, json!({"url": second.url}));
    client.call("colab_run_command", json!({"argv": ["true"]}));
    second.program.signal(SIGSTOP);
    let third = Tunnel::open(&world, &server, &[]);
    point(&world.client(), json!({"url": third.url}));
    session.open_gate();
    assert_has(&session.finished(&run), json!({"status": "succeeded"}));
    assert_eq!((session.output(&run), session.value("kept")), ("through\n".into(), "42".into()));

    drop(third);
    client.call("colab_stop", json!({"force": true}));
    assert_eq!(client.call("colab_sessions", json!({})), json!([]));
    assert_eq!(fs::read_dir(world.state_dir().join("jupyter")).unwrap().count(), 0);
}

#[test]
fn secrets_and_our_token_never_go_to_a_url_from_an_argument() {
    let world = world();
    let server = Jupyter::start(&world, &[]);
    world.set("COLAB_MCP_JUPYTER_URL", format!("{}lab", server.url));
    world.set("COLAB_MCP_JUPYTER_TOKEN", TOKEN);
    world.set("COLAB_MCP_SECRETS", "API_KEY").set("API_KEY", "hunter2-key");
    let session = attach(&world, &format!("{}tree", server.url));
    let client = &session.client;
    let cell = json!({"code": "open('ran', 'a').write('x')", "secrets": ["API_KEY"]});
    client.call("colab_execute", cell.clone());

    let stranger = Page::serve("403 Forbidden", "{}");
    for name in ["s", "new"] {
        let refused = client.fail("colab_start", json!({"session": name, "url": stranger.url}));
        assert_eq!(refused.code, "jupyter_token_refused");
    }
    // Nor once it has come in a pasted link.
    point(client, json!({"url": format!("{}lab?token={TOKEN}", server.url)}));
    client.fail("colab_start", json!({"session": "s", "url": stranger.url}));
    assert!(stranger.heard().contains("GET /api/kernels") && !stranger.heard().contains(TOKEN));

    // The same machine, but by a way that only the caller vouches for.
    let tunnel = Tunnel::open(&world, &server, &[]);
    point(client, json!({"url": tunnel.url, "token": TOKEN}));
    let touch = json!(["touch", "touched"]);
    let code = json!({"cell_type": "code", "metadata": {}, "source": "open('touched', 'w')", "outputs": [], "execution_count": null});
    let notebook = json!({"cells": [code], "metadata": {}, "nbformat": 4, "nbformat_minor": 4});
    world.write("n.ipynb", notebook.to_string());
    for (tool, mut arguments) in [
        ("colab_execute", cell.clone()),
        ("colab_run_command", json!({"argv": touch})),
        ("colab_process_start", json!({"argv": touch})),
        ("colab_notebook_run", json!({"path": "n.ipynb"})),
        (
            "colab_start",
            json!({"session": "t", "url": tunnel.url, "token": TOKEN, "setup": [touch]}),
        ),
    ] {
        arguments["secrets"] = json!(["API_KEY"]);
        assert_eq!(client.fail(tool, arguments).code, "secret_not_available", "{tool}");
    }
    assert!(!session.path("touched").exists());

    point(client, json!({"url": server.url}));
    client.call("colab_execute", cell);
    assert_eq!(session.read("ran"), "xx");
}

#[test]
fn a_resume_goes_to_the_newest_url_with_the_newest_token() {
    let world = world();
    let server = Jupyter::start(&world, &[]);
    let first = Tunnel::open(&world, &server, &[]);
    let client = attach(&world, &format!("{}/?token={TOKEN}", first.url)).client;
    drop(first);
    let notebook = json!({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 4});
    world.write("n.ipynb", notebook.to_string());
    for change in [json!({"url": server.url}), json!({"token": TOKEN})] {
        point(&client, change);
        client.call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
        let resume = json!({"session": "s", "execute_notebook": false, "timeout": 100});
        let resumed = client.call("colab_resume_notebook", resume);
        assert_eq!(resumed["session"]["url"], server.url.trim_end_matches('/'));
    }
    assert_unseen(&client, TOKEN);
}

#[test]
fn a_culled_kernel_is_reported_and_processes_run_on() {
    let world = world();
    let server = Jupyter::start(&world, &[]);
    let session = attach(&world, &format!("{}?token={TOKEN}", server.url));
    session.execute("kept = 1");
    let run = session.spawn(&format!("{AT_GATE}print('through')"));
    session.wait_at_gate();

    // The culler's own call, without its timer.
    for kernel in server.kernels() {
        assert_eq!(server.api("DELETE", &format!("kernels/{kernel}")).status, 204);
    }
    session.open_gate();
    assert_has(&session.finished(&run), json!({"status": "succeeded"}));
    assert_eq!(
        session.client.fail("colab_execute", json!({"code": "kept"})).code,
        "kernel_restarted"
    );
    assert_eq!(session.value("'kept' in dir()"), "False");
    session.client.call("colab_stop", json!({}));
    eventually("our kernels are gone", || server.kernels().is_empty());
}

/// As when another program is using one of its ports for a moment. Jupyter then tries again.
#[test]
fn a_kernel_that_dies_at_its_first_launch_is_waited_for() {
    let world = world();
    let launch = r#"mkdir "$1.tried" && exit 1; exec "$0" -m ipykernel_launcher -f "$1""#;
    let argv = json!(["sh", "-c", launch, python("current"), "{connection_file}"]);
    let spec = json!({"argv": argv, "display_name": "Unlucky", "language": "python"});
    let place = world.home().join(".local/share/jupyter/kernels/unlucky/kernel.json");
    world.write(place, spec.to_string());
    let server = Jupyter::start(&world, &["--MultiKernelManager.default_kernel_name=unlucky"]);

    let session = attach(&world, &format!("{}?token={TOKEN}", server.url));
    assert_eq!(session.value("1 + 1"), "2");
    let named = json!({"code": "print(3)", "kernel": "other", "timeout": 600});
    assert_eq!(printed(&session.client.call("colab_execute", named)), "3\n");
    let tried = server.kernels().into_iter().map(|id| format!("run/kernel-{id}.json.tried"));
    assert_eq!(tried.map(|mark| server.folder.join(mark).exists()).collect::<Vec<_>>(), [true; 3]);
}
