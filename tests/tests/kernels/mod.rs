//! Kernels: what can be done to one, loops in batches, the output model, and cells that misbehave.

mod actions;
mod chunked;
mod colab;
mod hangs;
mod misbehaving;
mod outputs;

use colab_mcp_tests::*;

#[track_caller]
fn kernel(session: &Session, action: &str) -> Value {
    session.client.call("colab_kernel", json!({"action": action}))
}

#[track_caller]
fn assert_mentions(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "no `{words}` in {value}");
}

/// A kernel passes on a `!command`'s output only once it is ready to catch an interrupt for it.
#[track_caller]
fn wait_for_output(session: &Session, run: &str, line: &str) {
    let until = json!({"run_id": run, "until": line, "timeout": 100});
    assert_has(&session.client.call("colab_run_status", until), json!({"matched": true}));
}

/// Kills the default kernel as the system does when memory runs out.
fn kill_kernel(session: &Session) {
    let pid = session.value("__import__('os').getpid()").parse().unwrap();
    process::signal(pid, libc::SIGKILL);
    eventually("the kernel is dead", || kernel(session, "list")["kernels"][0]["status"] == "dead");
}
