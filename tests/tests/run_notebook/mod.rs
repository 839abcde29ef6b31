//! Running notebooks, judged by Jupyter's own `nbformat` and `nbclient`.

mod command;
mod failures;
mod outputs;
mod pause;
mod saving;
mod selection;

use colab_mcp_tests::{Program, Session, Value, World, checkout, json, python};

use crate::providers::servers;

fn code(source: &str) -> Value {
    json!({
        "cell_type": "code", "execution_count": null, "metadata": {}, "outputs": [],
        "source": source.split_inclusive('\n').collect::<Vec<_>>(),
    })
}

fn notebook(cells: impl IntoIterator<Item = Value>) -> Value {
    json!({"cells": Value::from_iter(cells), "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
}

fn stream(name: &str, text: &str) -> Value {
    json!({"output_type": "stream", "name": name, "text": text})
}

fn tagged(tag: &str, source: &str) -> Value {
    let mut cell = code(source);
    cell["metadata"]["tags"] = json!([tag]);
    cell
}

fn markdown(source: &str) -> Value {
    json!({"cell_type": "markdown", "metadata": {}, "source": source})
}

/// With an output from some earlier run.
fn stale(source: &str) -> Value {
    let mut cell = code(source);
    (cell["outputs"], cell["execution_count"]) = (json!([stream("stdout", "stale")]), json!(9));
    cell
}

/// Writes a notebook whose cells have the ids `a`, `b`, `c` and so on.
fn write(world: &World, path: &str, cells: impl IntoIterator<Item = Value>) {
    let mut file = notebook(cells);
    file["nbformat_minor"] = json!(5);
    for (cell, id) in file["cells"].as_array_mut().unwrap().iter_mut().zip('a'..='z') {
        cell["id"] = json!(id);
    }
    world.write(path, format!("{file:#}"));
}

fn load(world: &World, path: &str) -> Value {
    serde_json::from_slice(&std::fs::read(world.work().join(path)).unwrap()).unwrap()
}

fn joined(text: &Value) -> String {
    let lines = text.as_array().map_or(std::slice::from_ref(text), Vec::as_slice);
    lines.iter().filter_map(Value::as_str).collect()
}

/// For each cell of the file, what it printed and the name of what it raised.
fn shown(world: &World, path: &str) -> Vec<String> {
    let show = |cell: &Value| {
        let outputs = cell["outputs"].as_array().into_iter().flatten();
        outputs.map(|output| joined(&output["text"]) + &joined(&output["ename"])).collect()
    };
    load(world, path)["cells"].as_array().unwrap().iter().map(show).collect()
}

/// `colab_notebook_run`, to its end unless `more` has a timeout.
#[track_caller]
fn run(session: &Session, path: &str, more: Value) -> Value {
    let mut arguments = json!({"path": path, "timeout": 100});
    arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    session.client.call("colab_notebook_run", arguments)
}

/// The code cells and the widgets as Jupyter has them after `action`. An invalid notebook
/// fails the test.
fn reference(world: &World, action: &str, path: &str) -> (Vec<Value>, Value) {
    let ask_jupyter = || {
        let mut command = world.command(python("current"));
        command.arg(checkout().join("tests/tests/run_notebook/reference.py")).args([action, path]);
        Program::start(world, command).finish()
    };
    let mut finished = ask_jupyter();
    // On rare runs nbclient hangs, with no code of ours involved. The script then dumps its stacks
    // and exits.
    if finished.stderr.contains("Timeout (") {
        eprintln!("nbclient hung, and runs again:\n{}", finished.stderr);
        finished = ask_jupyter();
    }
    let mut found = finished.success().json();
    let cells = found["cells"].as_array().unwrap().iter();
    (cells.filter(|cell| cell["cell_type"] == "code").cloned().collect(), found["widgets"].take())
}
