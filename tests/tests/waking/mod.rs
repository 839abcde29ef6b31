//! Being told of a run's end or alert: by an MCP task, by `colab-mcp wait`, and by a POST.
//!
//! `clients/real.rs` has the test in which a task wakes the real Claude Code.

mod notices;
mod tasks;
mod wait;

use std::fs;

use colab_mcp_tests::*;

/// Python that defines `gate(name)`, which blocks until [`open`], and `train(last_loss)`.
fn program(world: &World, code: &str) -> String {
    let folder = json!(world.root());
    format!(
        "
import os, sys, time
def gate(name):
    while not os.access({folder} + '/open-' + name, os.F_OK): time.sleep(0.02)
def train(last_loss):
    for step in range(1, 21): print(f'step {{step}} loss {{1 / step:.3f}}', flush=True)
    for step in range(21, 31): print(f'step {{step}} loss {{last_loss}}', flush=True)
{code}"
    )
}

fn open(world: &World, gate: &str) {
    fs::write(world.root().join(format!("open-{gate}")), "").unwrap();
}

/// The arguments of a job that runs [`program`].
fn job(world: &World, code: &str, more: Value) -> Value {
    let mut arguments = json!({"argv": ["python", "-Sc", program(world, code)], "gpu": "CPU"});
    arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    arguments
}

#[track_caller]
fn assert_says(said: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| said.contains(part)), "expected {parts:?} in: {said}");
}
