//! Jupyter's output model: from a kernel's messages to the outputs of cells.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::mime;
use crate::stream::StreamText;

/// The outputs of the cells that share a kernel, as a front end would hold them.
#[derive(Debug, Default)]
pub struct Outputs {
    cells: HashMap<usize, Area>,
    /// All outputs with one display id show the same thing, so it is held once.
    displays: HashMap<String, Display>,
}

#[derive(Debug, Default)]
struct Area {
    outputs: Vec<Output>,
    clear_before_next: bool,
}

#[derive(Debug)]
enum Output {
    Stream { name: String, text: StreamText },
    Display(Shown),
    Result { shown: Shown, execution_count: Option<u64> },
    Error(Value),
}

#[derive(Debug)]
enum Shown {
    Fixed(Bundle),
    Updatable { display_id: String },
}

#[derive(Debug, Default)]
struct Display {
    bundle: Bundle,
    /// How many outputs show it.
    uses: usize,
}

#[derive(Clone, Debug, Default)]
struct Bundle {
    data: Map<String, Value>,
    metadata: Map<String, Value>,
}

impl Outputs {
    /// Takes in one message that the kernel sent on behalf of `cell`. Types
    /// that leave no output are ignored.
    pub fn apply(&mut self, cell: usize, msg_type: &str, content: Value) {
        let Value::Object(mut content) = content else { return };
        match msg_type {
            "stream" => {
                let name = content.get("name").and_then(Value::as_str).unwrap_or("stdout");
                self.print(cell, name, &field(&content, "text"));
            }
            "display_data" => {
                let shown = self.show(content);
                self.next_in(cell).push(Output::Display(shown));
            }
            "execute_result" => {
                let execution_count = content.get("execution_count").and_then(Value::as_u64);
                let shown = self.show(content);
                self.next_in(cell).push(Output::Result { shown, execution_count });
            }
            "error" => self.next_in(cell).push(Output::Error(error(&content))),
            "update_display_data" => {
                if let Some(shown) = display_id(&content).and_then(|id| self.displays.get_mut(id)) {
                    shown.bundle = Bundle::take_from(&mut content);
                }
            }
            "clear_output" if content.get("wait") == Some(&Value::Bool(true)) => {
                self.cells.entry(cell).or_default().clear_before_next = true;
            }
            "clear_output" => self.clear(cell),
            _ => {}
        }
    }

    /// Removes the cell's outputs and gives them in notebook format 4. A later
    /// cell can still update a display, so take them once all cells have run.
    pub fn take(&mut self, cell: usize) -> Vec<Value> {
        let area = self.cells.remove(&cell).unwrap_or_default();
        area.outputs.into_iter().map(|output| self.saved(output)).collect()
    }

    /// Takes in the text of a `stream` message.
    pub fn print(&mut self, cell: usize, name: &str, more: &str) {
        let outputs = self.next_in(cell);
        match outputs.last_mut() {
            Some(Output::Stream { name: last, text }) if last == name => text.push(more),
            _ if more.is_empty() => {}
            _ => {
                let mut text = StreamText::default();
                text.push(more);
                outputs.push(Output::Stream { name: name.to_owned(), text });
            }
        }
    }

    /// The list that the cell's next output goes on, after any clearing that waited for it.
    fn next_in(&mut self, cell: usize) -> &mut Vec<Output> {
        if self.cells.get(&cell).is_some_and(|area| area.clear_before_next) {
            self.clear(cell);
        }
        &mut self.cells.entry(cell).or_default().outputs
    }

    fn clear(&mut self, cell: usize) {
        for output in self.cells.remove(&cell).unwrap_or_default().outputs {
            if let Output::Display(shown) | Output::Result { shown, .. } = output {
                self.release(shown);
            }
        }
    }

    /// Showing an id again also updates the earlier outputs that have it.
    fn show(&mut self, mut content: Map<String, Value>) -> Shown {
        let bundle = Bundle::take_from(&mut content);
        let Some(id) = display_id(&content) else { return Shown::Fixed(bundle) };
        let display = self.displays.entry(id.to_owned()).or_default();
        display.bundle = bundle;
        display.uses += 1;
        Shown::Updatable { display_id: id.to_owned() }
    }

    /// What an output shows as it leaves. A display goes with its last output.
    fn release(&mut self, shown: Shown) -> Bundle {
        match shown {
            Shown::Fixed(bundle) => bundle,
            Shown::Updatable { display_id } => match self.displays.get_mut(&display_id) {
                Some(display) if display.uses > 1 => {
                    display.uses -= 1;
                    display.bundle.clone()
                }
                _ => self.displays.remove(&display_id).unwrap_or_default().bundle,
            },
        }
    }

    fn saved(&mut self, output: Output) -> Value {
        match output {
            Output::Stream { name, text } => {
                let mut saved = json!({"output_type": "stream", "name": name});
                saved["text"] = text.finish().into();
                saved
            }
            Output::Display(shown) => self.release(shown).saved_as("display_data"),
            Output::Result { shown, execution_count } => {
                let mut saved = self.release(shown).saved_as("execute_result");
                saved["execution_count"] = execution_count.into();
                saved
            }
            Output::Error(saved) => saved,
        }
    }
}

impl Bundle {
    fn take_from(content: &mut Map<String, Value>) -> Self {
        let mut object = |name| match content.remove(name) {
            Some(Value::Object(object)) => object,
            _ => Map::new(),
        };
        let mut data = object("data");
        data.retain(|mime, value| mime::is_json(mime) || !value.is_null());
        for (mime, value) in &mut data {
            if !mime::is_json(mime) && !value.is_string() {
                *value = mime::text(value).into();
            }
        }
        Self { data, metadata: object("metadata") }
    }

    fn saved_as(self, output_type: &str) -> Value {
        let mut saved = json!({"output_type": output_type});
        saved["data"] = self.data.into();
        saved["metadata"] = self.metadata.into();
        saved
    }
}

fn display_id(content: &Map<String, Value>) -> Option<&str> {
    content.get("transient")?.get("display_id")?.as_str().filter(|id| !id.is_empty())
}

fn field<'a>(content: &'a Map<String, Value>, name: &str) -> std::borrow::Cow<'a, str> {
    content.get(name).map(mime::text).unwrap_or_default()
}

fn error(content: &Map<String, Value>) -> Value {
    let traceback = match content.get("traceback") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(frames)) => frames.iter().map(mime::text).collect(),
        Some(whole) => vec![mime::text(whole)],
    };
    json!({
        "output_type": "error",
        "ename": field(content, "ename"),
        "evalue": field(content, "evalue"),
        "traceback": traceback,
    })
}
