//! A started session, and the few moves that most tests make on one.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Client, World, eventually};

/// Python that blocks until [`Session::open_gate`], wherever it runs.
///
/// What a signal's handler raises here is never swallowed. It would be while an open file is being
/// dropped, and an `OSError` would be in `os.path.exists`.
pub const AT_GATE: &str = "
import os, time
with open('arrived', 'a') as _mark: _mark.write('x')
while not os.access('gate', os.F_OK): time.sleep(0.01)
";

pub struct Session {
    pub client: Client,
    pub world: World,
    /// What `colab_start` returned.
    pub started: Value,
}

impl Session {
    /// The session `s`, on a CPU runtime, through a new client.
    pub fn start(world: World) -> Self {
        let client = world.client();
        let started =
            client.call("colab_start", json!({"session": "s", "gpu": "CPU", "timeout": 600}));
        assert_eq!(started["status"], "ready", "{started}");
        Self { client, world, started }
    }

    /// `kill -9` of the server, and a new one in its place.
    pub fn restart(&mut self) {
        self.client.kill();
        self.client = self.world.client();
    }

    /// The real place of a path under `/content`.
    pub fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(self.started["root"].as_str().unwrap()).join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs a cell to its end.
    #[track_caller]
    pub fn execute(&self, code: &str) -> Value {
        self.client.call("colab_execute", json!({"code": code, "timeout": 600}))
    }

    /// The text of a cell's result.
    #[track_caller]
    pub fn value(&self, code: &str) -> String {
        let reply = self.execute(code);
        let last = reply["outputs"].as_array().and_then(|outputs| outputs.last());
        let text = last.and_then(|output| output["data"]["text/plain"].as_str());
        text.unwrap_or_else(|| panic!("no result in {reply}")).to_owned()
    }

    /// Starts a cell that will outlast its wait, and returns its `run_id`.
    #[track_caller]
    pub fn begin(&self, code: &str) -> String {
        text(&self.client.call("colab_execute", json!({"code": code, "timeout": 0.1}))["run_id"])
    }

    /// The argv that runs this Python on the runtime.
    pub fn python(&self, code: &str) -> Value {
        json!([self.started["python"], "-c", code])
    }

    /// Starts this Python as a process, and returns its id.
    #[track_caller]
    pub fn spawn(&self, code: &str) -> String {
        text(
            &self.client.call("colab_process_start", json!({"argv": self.python(code)}))["process_id"],
        )
    }

    pub fn wait_at_gate(&self) {
        eventually("the code is at the gate", || !self.read("arrived").is_empty());
    }

    pub fn open_gate(&self) {
        fs::write(self.path("gate"), "").unwrap();
    }

    /// Readies the gate for another use.
    pub fn close_gate(&self) {
        for name in ["gate", "arrived"] {
            fs::remove_file(self.path(name)).unwrap();
        }
    }

    /// The run's status once it has ended.
    #[track_caller]
    pub fn finished(&self, run: &str) -> Value {
        self.client.call("colab_run_status", json!({"run_id": run, "timeout": 100}))
    }

    /// All that the run printed, read page by page.
    pub fn output(&self, run: &str) -> String {
        let (mut whole, mut offset) = (String::new(), json!(0));
        loop {
            let page =
                self.client.call("colab_run_output", json!({"run_id": run, "offset": offset}));
            whole += page["text"].as_str().unwrap();
            offset = page["next_offset"].clone();
            if page["more_available"] == false {
                return whole;
            }
        }
    }
}

/// A JSON string's content.
#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("expected a string, got {value}")).to_owned()
}

/// All the stream text among a reply's `outputs`.
pub fn printed(reply: &Value) -> String {
    reply["outputs"].as_array().unwrap().iter().filter_map(|it| it["text"].as_str()).collect()
}

/// Asserts that `actual` has each field of `expected`, with the same value.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "field `{name}` of {actual}");
    }
}
