//! Reading results: the status of runs, their outputs, and the pruning of old ones.

mod large;
mod long_logs;
mod outputs;
mod prune;
mod status;
mod tracebacks;

use colab_mcp_tests::*;

/// Calls a tool whose reply must be within the default size.
#[track_caller]
fn small(client: &Client, tool: &str, arguments: Value) -> Value {
    let reply = client.reply(tool, arguments);
    assert!(reply.size() <= 10_000, "{} bytes: {}", reply.size(), reply.message);
    reply.json()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("expected a list, got {list}"))
}

/// One field of each item.
fn each(list: &Value, key: &str) -> Value {
    items(list).iter().map(|item| item[key].clone()).collect()
}

/// Makes the call that a reply names, as in `colab_run_status run_ids=["a"] timeout=50`.
#[track_caller]
fn follow(client: &Client, next: &Value) -> Value {
    let next = text(next);
    let mut words = next.split(' ').skip_while(|word| !word.starts_with("colab_"));
    let tool = words.next().unwrap();
    let argument = |word: &str| {
        let (name, value) = word.split_once('=').unwrap();
        let value =
            serde_json::from_str(value).ok().filter(|_| name != "run_id").unwrap_or(json!(value));
        (name.to_owned(), value)
    };
    small(client, tool, words.map(argument).collect())
}

/// Writes a notebook whose cells have the ids `c0`, `c1` and so on. One that
/// begins with `# ` is markdown.
fn write_notebook(world: &World, name: &str, sources: &[&str]) {
    let cell = |(index, source): (usize, &&str)| {
        let mut cell = json!({"id": format!("c{index}"), "metadata": {}, "source": source});
        if source.starts_with("# ") {
            cell["cell_type"] = "markdown".into();
        } else {
            cell["cell_type"] = "code".into();
            (cell["outputs"], cell["execution_count"]) = (json!([]), Value::Null);
        }
        cell
    };
    let cells: Value = sources.iter().enumerate().map(cell).collect();
    let notebook = json!({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells});
    world.write(name, notebook.to_string());
}
