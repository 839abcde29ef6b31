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

/// Kills the default kernel as the system does when memory runs out.
fn kill_kernel(session: &Session) {
    let pid = session.value("__import__('os').getpid()").parse().unwrap();
    process::signal(pid, libc::SIGKILL);
    eventually("the kernel is dead", || kernel(session, "list")["kernels"][0]["status"] == "dead");
}
