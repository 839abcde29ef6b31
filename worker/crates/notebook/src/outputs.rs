//! Jupyter's output model: from a kernel's messages to the outputs of cells.

pub(crate) mod content;

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::mime;
use crate::stream::StreamText;

/// The memory that an empty output takes as a `Value`.
const OUTPUT_BYTES: usize = 512;
/// Once the memory limit is reached, each cell may still use this many bytes of a shared reserve,
/// which is an eighth of the limit. So one cell's flood of output does not cost others theirs.
const SHARE_BYTES: usize = 64 << 10;

/// The outputs of the cells that share a kernel, as a front end would hold them. Outputs that
/// exceed the memory limit are replaced by a note.
#[derive(Debug)]
pub struct Outputs {
    cells: HashMap<usize, Area>,
    /// The content of each display id. All outputs with that id show it, so it is stored once.
    displays: HashMap<String, Display>,
    /// The memory that the outputs use, in bytes, in the form that `take` will return.
    held: usize,
    room: usize,
}

#[derive(Debug, Default)]
struct Area {
    outputs: Vec<Output>,
    clear_before_next: bool,
    /// How many bytes this cell has used of the reserve beyond the memory limit.
    borrowed: usize,
}

#[derive(Debug)]
enum Output {
    Stream { name: String, text: StreamText },
    Display(Shown),
    Result { shown: Shown, execution_count: Option<u64> },
    Error(Value),
    LeftOut,
}

#[derive(Debug)]
enum Shown {
    Fixed(Bundle),
    Updatable { display_id: String },
}

#[derive(Debug, Default)]
struct Display {
    bundle: Bundle,
    /// How many outputs show this display.
    uses: usize,
}

#[derive(Clone, Debug, Default)]
struct Bundle {
    data: Map<String, Value>,
    metadata: Map<String, Value>,
    weight: usize,
}

impl Default for Outputs {
    fn default() -> Self {
        Self::within(Self::ROOM)
    }
}

impl Outputs {
    /// The default memory limit for outputs. Saving takes a few times this much, and the notebook
    /// must stay small enough to open.
    pub const ROOM: usize = 128 << 20;

    pub fn within(room: usize) -> Self {
        Self { cells: HashMap::new(), displays: HashMap::new(), held: 0, room }
    }

    /// Parses a message's content. Use the result only for `apply` or in a notebook, as integers
    /// wider than 64 bits are specially encoded in it. Returns null if the JSON is invalid, and
    /// `None` if it is too large.
    pub fn read(&self, json: &[u8]) -> Option<Value> {
        content::read(json, self.room)
    }

    /// Counts `new` in place of `old` against the memory limit, for data that is kept beside the
    /// outputs, such as a widget's state. Returns false if `new` does not fit.
    pub fn exchange(&mut self, old: Option<&Value>, new: &Value) -> bool {
        let held = self.held - old.map_or(0, content::weight) + content::weight(new);
        let fits = held <= self.room.max(self.held);
        if fits {
            self.held = held;
        }
        fits
    }

    /// Applies one kernel message to the outputs of `cell`. Message types that produce no output
    /// are ignored.
    pub fn apply(&mut self, cell: usize, msg_type: &str, content: Value) {
        let Value::Object(mut content) = content else { return };
        match msg_type {
            "stream" => {
                let name = content.get("name").and_then(Value::as_str).unwrap_or("stdout");
                self.print(cell, name, &field(&content, "text"));
            }
            "display_data" => {
                if let Some(shown) = self.show(cell, content) {
                    self.area(cell).outputs.push(Output::Display(shown));
                }
            }
            "execute_result" => {
                let execution_count = content.get("execution_count").and_then(Value::as_u64);
                if let Some(shown) = self.show(cell, content) {
                    self.area(cell).outputs.push(Output::Result { shown, execution_count });
                }
            }
            "error" => {
                let error = error(&content);
                // Reset the cell's allowance beyond the memory limit, so that the error is kept: it
                // matters more than anything the cell printed.
                self.next_in(cell).borrowed = 0;
                if self.admit(cell, content::weight(&error)) {
                    self.area(cell).outputs.push(Output::Error(error));
                }
            }
            "update_display_data" => {
                let bundle = Bundle::take_from(&mut content);
                if let Some(id) = display_id(&content).filter(|id| self.displays.contains_key(*id))
                {
                    self.update(cell, id, bundle, 0);
                }
            }
            "clear_output" if content.get("wait") == Some(&Value::Bool(true)) => {
                self.area(cell).clear_before_next = true;
            }
            "clear_output" => self.clear(cell),
            _ => {}
        }
    }

    /// Removes the cell's outputs and returns them in notebook format 4. A later cell can still
    /// update a display, so call this only once all cells have run.
    pub fn take(&mut self, cell: usize) -> Vec<Value> {
        let area = self.cells.remove(&cell).unwrap_or_default();
        area.outputs.into_iter().map(|output| self.saved(output)).collect()
    }

    /// Appends the text of a `stream` message to the cell's outputs.
    pub fn print(&mut self, cell: usize, name: &str, more: &str) {
        let last = self.next_in(cell).outputs.last();
        let goes_on = matches!(last, Some(Output::Stream { name: last, .. }) if last == name);
        if more.is_empty() || !self.admit(cell, more.len() + if goes_on { 0 } else { OUTPUT_BYTES })
        {
            return;
        }
        let outputs = &mut self.area(cell).outputs;
        if !goes_on {
            outputs.push(Output::Stream { name: name.to_owned(), text: StreamText::default() });
        }
        if let Some(Output::Stream { text, .. }) = outputs.last_mut() {
            let unfolded = text.len() + more.len();
            text.push(more);
            let kept = text.len();
            self.held = self.held + kept - unfolded;
        }
    }

    /// Notes that an output of this cell was too large to keep.
    pub fn leave_out(&mut self, cell: usize) {
        let outputs = &mut self.next_in(cell).outputs;
        if !matches!(outputs.last(), Some(Output::LeftOut)) {
            outputs.push(Output::LeftOut);
        }
    }

    /// Counts `bytes` against the memory limit. If they do not fit, adds an "output left out" note
    /// to the cell and returns false.
    fn admit(&mut self, cell: usize, bytes: usize) -> bool {
        let (held, room) = (self.held + bytes, self.room);
        if bytes > 0 && held > room {
            let area = self.area(cell);
            if area.borrowed + bytes > SHARE_BYTES || held > room + room / 8 {
                self.leave_out(cell);
                return false;
            }
            area.borrowed += bytes;
        }
        self.held = held;
        true
    }

    fn area(&mut self, cell: usize) -> &mut Area {
        self.cells.entry(cell).or_default()
    }

    /// The cell's output area, after applying any `clear_output(wait=True)` that was pending.
    fn next_in(&mut self, cell: usize) -> &mut Area {
        if self.cells.get(&cell).is_some_and(|area| area.clear_before_next) {
            self.clear(cell);
        }
        self.area(cell)
    }

    fn clear(&mut self, cell: usize) {
        for output in self.cells.remove(&cell).unwrap_or_default().outputs {
            self.held -= match output {
                Output::Stream { text, .. } => OUTPUT_BYTES + text.len(),
                Output::Display(shown) | Output::Result { shown, .. } => self.release(shown).weight,
                Output::Error(error) => content::weight(&error),
                Output::LeftOut => 0,
            };
        }
    }

    /// Stores the content of a new rich output. Earlier outputs with its display id
    /// are updated too.
    fn show(&mut self, cell: usize, mut content: Map<String, Value>) -> Option<Shown> {
        self.next_in(cell);
        let bundle = Bundle::take_from(&mut content);
        let Some(id) = display_id(&content) else {
            return self.admit(cell, bundle.weight).then_some(Shown::Fixed(bundle));
        };
        self.update(cell, id, bundle, 1).then(|| Shown::Updatable { display_id: id.to_owned() })
    }

    /// Replaces a display's content, and records `more` new outputs that show it. Each counts
    /// against the memory limit, as it will be a copy in the notebook.
    fn update(&mut self, cell: usize, id: &str, bundle: Bundle, more: usize) -> bool {
        let (old, uses) = self.displays.get(id).map_or((0, 0), |it| (it.bundle.weight, it.uses));
        let (old, new) = (old * uses, bundle.weight * (uses + more));
        let fits = self.admit(cell, new.saturating_sub(old));
        if fits {
            self.held -= old.saturating_sub(new);
            self.displays.insert(id.to_owned(), Display { bundle, uses: uses + more });
        }
        fits
    }

    /// Returns the content of an output that is being removed. A display is deleted with the last
    /// output that shows it.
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
            Output::LeftOut => {
                let text = "[colab-mcp: output left out, as there is too much for a notebook; \
                    colab_run_output has it]\n";
                json!({"output_type": "stream", "name": "stderr", "text": text})
            }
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
            if !mime::is_json(mime) && content::is_not_text(value) {
                *value = text(value).into();
            }
        }
        let metadata = object("metadata");
        let members = data.iter().chain(&metadata);
        let weight: usize = members.map(|(key, value)| key.len() + content::weight(value)).sum();
        Self { data, metadata, weight: OUTPUT_BYTES + weight }
    }

    fn saved_as(self, output_type: &str) -> Value {
        let mut saved = json!({"output_type": output_type});
        saved["data"] = self.data.into();
        saved["metadata"] = self.metadata.into();
        saved
    }
}

/// Like `mime::text`, for a value that may hold encoded integers wider than 64 bits.
fn text(value: &Value) -> String {
    let is_line = |line| !content::is_not_text(line);
    match value {
        Value::Null => String::new(),
        Value::Array(lines) if lines.iter().all(is_line) => mime::text(value).into_owned(),
        other => content::spelled(other),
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
