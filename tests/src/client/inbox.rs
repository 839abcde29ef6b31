//! Sorts what a server writes, and notices what it should not have written.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

#[derive(Default)]
pub(super) struct Inbox {
    /// By request id, as JSON text so that `1` and `"1"` differ.
    answers: HashMap<String, Option<Value>>,
    /// Errors about input that had no usable id. A test must claim each.
    pub unaddressed: VecDeque<Value>,
    pub notifications: Vec<Value>,
    pub violations: Vec<String>,
    pub transcript: String,
    pub closed: bool,
}

impl Inbox {
    pub fn expect(&mut self, id: &Value) {
        self.answers.insert(id.to_string(), None);
    }

    pub fn answer(&self, id: &Value) -> Option<&Value> {
        self.answers.get(&id.to_string())?.as_ref()
    }

    pub fn receive(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        self.transcript.extend([&text, "\n"]);
        if let Err(problem) = self.sort(line) {
            self.violations.push(format!("{problem}: {text}"));
        }
    }

    fn sort(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let message: Value = serde_json::from_slice(line).map_err(|_| "not JSON")?;
        if message["jsonrpc"] != "2.0" {
            return Err("not JSON-RPC");
        }
        if message.get("method").is_some() {
            self.notifications.push(message);
        } else if message.get("result").is_some() == message.get("error").is_some() {
            return Err("not exactly one of result and error");
        } else if message["id"].is_null() {
            self.unaddressed.push_back(message);
        } else {
            match self.answers.get_mut(&message["id"].to_string()) {
                None => return Err("an answer to no request"),
                Some(Some(_)) => return Err("a second answer"),
                Some(slot) => *slot = Some(message),
            }
        }
        Ok(())
    }
}
