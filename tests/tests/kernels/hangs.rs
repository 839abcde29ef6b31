//! Cells that need more than one step to go wrong. `misbehaving.rs` has those that need one.

use colab_mcp_tests::*;

use super::{assert_mentions, kernel};

fn a_cell_that_leaves_its_kernel_alive_ends(world: World) {
    let session = Session::start(world);
    let ends = |code: &str| {
        let reply = session.client.call("colab_execute", json!({"code": code, "timeout": 100}));
        assert!(reply["status"] == "succeeded" || reply["status"] == "failed", "{code}: {reply}");
        assert_eq!(session.value("kept"), "1", "after {code}");
        reply
    };
    session.execute("import sys, threading, time\nkept = 1");
    // Python stands in for a login shell that is not POSIX, such as fish.
    let foreign = "from IPython.utils.process import system
usual, system.__self__._sh = system.__self__.sh, sys.executable
get_ipython().system_piped(\"print(len(open(0).read() + open('/dev/tty').read()), 'typed')\")
system.__self__._sh = usual";
    assert_eq!(printed(&ends(foreign)).trim(), "0 typed");

    ends("import io; real, sys.stdout = sys.stdout, io.StringIO()");
    ends("sys.stdout = real");

    let chatter = "
def chatter():
    while kept: print('bg', file=sys.stderr, flush=True); time.sleep(0.01)
threading.Thread(target=chatter, daemon=True).start()";
    session.execute(chatter);
    assert_eq!(session.execute("with open('log', 'w') as sys.stdout: pass")["cause"], "no_reply");
    assert_mentions(&session.execute("time.sleep(0.5); print('heard')"), "heard");
    assert!(kernel(&session, "variables")["count"].as_u64() > Some(0));
}

fn a_cell_that_ends_its_kernel_says_how(world: World) {
    let session = Session::start(world);
    let ends = |code: &str| {
        let code = format!("import os, sys, threading, time\nlost = 1\n{code}");
        let reply = session.client.call("colab_execute", json!({"code": code, "timeout": 100}));
        assert_eq!(session.value("'lost' in dir()"), "False", "after {code}: {reply}");
        reply
    };
    for (code, manner) in [
        ("import ctypes; ctypes.string_at(0)", "died of SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "as happens when memory runs out"),
        ("os._exit(3)", "exited with status 3"),
    ] {
        // Now and then the Jupyter server reaps it before the keeper has seen how it died.
        eventually(manner, || {
            let reply = ends(code);
            assert_has(&reply, json!({"status": "failed", "cause": "kernel_died"}));
            text(&reply["message"]).contains(manner)
        });
    }
    let replaced = ends("os.execv('/bin/sleep', ['sleep', '6000'])");
    assert_has(&replaced, json!({"status": "failed", "cause": "kernel_died"}));
    let lingering = "threading.Thread(target=time.sleep, args=[6000]).start()";
    let restart = ends(&format!("{lingering}\nget_ipython().kernel.do_shutdown(True)"));
    assert_eq!(restart["cause"], "kernel_exited");
    assert_eq!(ends("quit()")["cause"], "kernel_exited");
}

#[test]
fn a_cell_that_leaves_colabs_kernel_alive_ends() {
    a_cell_that_leaves_its_kernel_alive_ends(World::colab());
}

#[test]
fn a_cell_that_leaves_the_current_kernel_alive_ends() {
    a_cell_that_leaves_its_kernel_alive_ends(World::local());
}

#[test]
fn a_cell_that_ends_colabs_kernel_says_how() {
    a_cell_that_ends_its_kernel_says_how(World::colab());
}

#[test]
fn a_kernel_that_is_restarted_or_culled_from_outside_ends_its_runs() {
    let session = Session::start(World::colab());
    let standin = session.world.standin();
    let header = "x-colab-runtime-proxy-token";
    let token = standin.requests_to(Route::Socket)[0].headers[header].clone();
    for (method, tail) in [("POST", "/restart"), ("DELETE", "")] {
        let deaf = format!("import signal; signal.signal(2, signal.SIG_IGN); lost = 1{AT_GATE}");
        let (running, queued) = (session.begin(&deaf), session.begin("open('ran', 'w')"));
        session.wait_at_gate();
        let id = text(&session.client.call("colab_sessions", json!({}))[0]["kernel_id"]);
        let url = format!("{}/api/kernels/{id}{tail}", standin.vm().url);
        assert!(http::send(method, &url, &[(header, &token)], Some("")).unwrap().status < 300);
        assert_has(
            &session.finished(&running),
            json!({"status": "failed", "cause": "kernel_died"}),
        );
        assert_eq!(session.finished(&queued)["status"], "cancelled");
        assert_eq!(session.value("'lost' in dir()"), "False");
        assert!(!session.path("ran").exists());
        std::fs::remove_file(session.path("arrived")).unwrap();
    }
}
