//! Converts a run's recorded output (its journal) into notebook outputs and widget state.

use std::collections::HashMap;
use std::ops::Range;

use base::Result;
use notebook::{Outputs, WIDGET_STATE};
use serde_json::{Map, Value, json};

use crate::cells::Summaries;
use crate::transcript::{Event, Message};
use crate::{CellSummary, Text, Transcript};

/// A stream is read in pieces, so that the only whole copy is the output itself.
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Replay {
    /// The outputs of each cell of the run; `None` for a cell that has not begun.
    pub cells: Vec<Option<CellOutputs>>,
    /// For the notebook's `metadata.widgets`: the widget models that this run made, changed or
    /// showed.
    pub widgets: Option<Value>,
}

#[derive(Clone, Default)]
pub struct CellOutputs {
    pub outputs: Vec<Value>,
    pub execution_count: Option<u64>,
}

impl Transcript {
    pub fn replay(&self, cells: usize) -> Result<Replay> {
        let mut player = Player {
            transcript: self,
            text: self.text(),
            summaries: Summaries::new(cells),
            outputs: Outputs::default(),
            area: 0,
            widget_areas: HashMap::new(),
            models: Map::new(),
        };
        self.unerased_events(|event, range| player.take(event, range))?;
        Ok(player.finish())
    }
}

struct Player<'a> {
    transcript: &'a Transcript,
    text: Text,
    summaries: Summaries,
    outputs: Outputs,
    /// Where output goes now: a cell's index, or a number past the last cell for an Output widget.
    area: usize,
    widget_areas: HashMap<String, usize>,
    models: Map<String, Value>,
}

impl Player<'_> {
    fn take(&mut self, event: Event, range: Range<u64>) -> Result<()> {
        self.summaries.take(&event, &range);
        match event.kind.as_str() {
            "cell" | "place" => {
                let next = self.summaries.cells.len() + self.widget_areas.len();
                let area = event.widget.map(|id| *self.widget_areas.entry(id).or_insert(next));
                self.area = area.unwrap_or(event.index);
            }
            name @ ("stdout" | "stderr") => self.stream(name, range)?,
            "message" if !event.unsaved => {
                let message = event.message();
                let Some(mut content) = self.content(&message)? else {
                    self.outputs.leave_out(self.area);
                    return Ok(());
                };
                if content.is_null() {
                    // The message is nested too deeply to parse, so use its plain text instead.
                    content = json!({"data": {"text/plain": self.text.shown(range)?.trim()}});
                }
                self.outputs.apply(self.area, &message.kind, content);
            }
            "widget_clear" => {
                self.outputs.apply(self.area, "clear_output", json!({"wait": event.wait}));
            }
            "widgets" => {
                if let Some(Value::Object(models)) = self.content(&event.message())? {
                    for (id, model) in models {
                        if self.outputs.exchange(self.models.get(&id), &model) {
                            self.models.insert(id, model);
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads a message's content, or `None` if it is too large for a notebook.
    fn content(&self, message: &Message) -> Result<Option<Value>> {
        if message.size() > Outputs::ROOM as u64 {
            return Ok(None);
        }
        Ok(self.outputs.read(&self.transcript.json(message)?))
    }

    fn stream(&mut self, name: &str, mut range: Range<u64>) -> Result<()> {
        while !range.is_empty() {
            let mut piece =
                self.text.read(range.start..range.end.min(range.start + PIECE_BYTES))?;
            if range.start + (piece.len() as u64) < range.end {
                // Leave the last UTF-8 character for the next piece, as it may be incomplete.
                let last_start = piece.iter().rposition(|byte| byte & 0xC0 != 0x80);
                piece.truncate(last_start.filter(|start| *start > 0).unwrap_or(piece.len()));
            }
            if piece.is_empty() {
                break; // The file was pruned under us.
            }
            range.start += piece.len() as u64;
            self.outputs.print(self.area, name, &String::from_utf8_lossy(&piece));
        }
        Ok(())
    }

    fn finish(mut self) -> Replay {
        let summaries = std::mem::take(&mut self.summaries.cells).into_iter().enumerate();
        let cell = |(index, summary): (usize, Option<CellSummary>)| {
            let execution_count = summary?.execution_count;
            Some(CellOutputs { outputs: self.outputs.take(index), execution_count })
        };
        let cells = summaries.map(cell).collect();
        for (id, area) in self.widget_areas {
            let model = self.models.get_mut(&id);
            if let Some(Value::Array(held)) = model.and_then(|it| it.pointer_mut("/state/outputs"))
            {
                held.extend(self.outputs.take(area));
            }
        }
        let widgets = (!self.models.is_empty()).then(|| {
            let mut saved = json!({"state": null, "version_major": 2, "version_minor": 0});
            saved["state"] = self.models.into();
            Value::Object([(WIDGET_STATE.to_owned(), saved)].into_iter().collect())
        });
        Replay { cells, widgets }
    }
}
