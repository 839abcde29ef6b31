//! Creating, reading and editing notebooks, with no runtime.

mod editing;
mod editors;
mod reading;
mod safety;

use std::path::PathBuf;

use colab_mcp_tests::{Client, ToolError, Value, World, json, python};

const READ: &str = "colab_notebook_read";
const EDIT: &str = "colab_notebook_edit";
const CREATE: &str = "colab_create_notebook";

/// A server, and the folder that it works in.
struct Desk {
    client: Client,
    world: World,
}

impl Desk {
    fn new() -> Self {
        Self::of(World::signed_out())
    }

    fn of(world: World) -> Self {
        Self { client: world.client(), world }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.world.work().join(name)
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// Saves cells in format 4 with this minor version, as another program would.
    fn save(&self, name: &str, minor: u64, cells: &[Value]) {
        self.world.write(name, notebook(minor, cells));
    }

    #[track_caller]
    fn read(&self, name: &str, mut arguments: Value) -> Value {
        arguments["path"] = name.into();
        let reply = self.client.reply(READ, arguments);
        assert!(reply.size() <= 10_000 || !reply.blocks("image").is_empty(), "{}", reply.size());
        reply.json()
    }

    /// The `cells` of every page.
    #[track_caller]
    fn read_all(&self, name: &str, mut arguments: Value) -> Vec<Value> {
        let mut cells = Vec::new();
        loop {
            let page = self.read(name, arguments.clone());
            cells.extend(page["cells"].as_array().unwrap().iter().cloned());
            match page.get("next_offset") {
                Some(next) => {
                    assert!(next.as_u64() > arguments["offset"].as_u64(), "paging stands still");
                    arguments["offset"] = next.clone();
                }
                None => return cells,
            }
        }
    }

    fn ids(&self, name: &str) -> Vec<String> {
        column(&self.read_all(name, json!({})), "id")
    }

    fn sources(&self, name: &str) -> Vec<String> {
        column(&self.read_all(name, json!({"cells": ["0..-1"]})), "source")
    }

    #[track_caller]
    fn edit(&self, name: &str, edits: Value) -> Value {
        self.client.call(EDIT, json!({"path": name, "edits": edits}))
    }

    /// The edits must be refused, and the file left as it was.
    #[track_caller]
    fn refuse(&self, name: &str, edits: Value) -> ToolError {
        let before = std::fs::read(self.path(name)).unwrap();
        let error = self.client.fail(EDIT, json!({"path": name, "edits": edits}));
        assert_eq!(std::fs::read(self.path(name)).unwrap(), before);
        error
    }

    /// Runs `nbformat_checks.py` in the working folder.
    #[track_caller]
    fn nbformat(&self, check: &str, names: &[&str]) {
        let mut command = self.world.command(python("current"));
        let script = include_str!("nbformat_checks.py");
        let output = command.args(["-c", script, check]).args(names).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

fn notebook(minor: u64, cells: &[Value]) -> String {
    format!(
        "{:#}\n",
        json!({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": minor})
    )
}

fn code(source: &str) -> Value {
    let source: Value = source.split_inclusive('\n').collect();
    json!({"cell_type": "code", "execution_count": null, "metadata": {}, "outputs": [], "source": source})
}

fn with(mut cell: Value, members: Value) -> Value {
    cell.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    cell
}

/// A cell with an id, which has run and printed this.
fn ran(id: &str, source: &str, printed: &str) -> Value {
    let output = json!({"name": "stdout", "output_type": "stream", "text": [printed]});
    with(code(source), json!({"id": id, "execution_count": 7, "outputs": [output]}))
}

fn column(cells: &[Value], field: &str) -> Vec<String> {
    cells.iter().map(|cell| cell[field].as_str().unwrap().to_owned()).collect()
}
