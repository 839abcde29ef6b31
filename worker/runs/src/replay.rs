//! A run's journal, turned into what a notebook holds.

use base::Result;
use notebook::Outputs;
use serde_json::{Value, json};

use crate::{Piece, Transcript};

#[derive(Default)]
pub struct Replay {
    /// One for each cell of the run; `None` for one that has not begun.
    pub cells: Vec<Option<CellOutputs>>,
    /// For the notebook's `metadata.widgets`.
    pub widgets: Option<Value>,
}

#[derive(Clone, Default)]
pub struct CellOutputs {
    pub outputs: Vec<Value>,
    pub execution_count: Option<u64>,
    /// The runtime's times, in milliseconds since the epoch.
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub has_ended: bool,
}

impl Transcript {
    pub fn replay(&self, cells: usize) -> Result<Replay> {
        let (mut outputs, mut all) = (Outputs::default(), vec![None::<CellOutputs>; cells]);
        let (text, mut current) = (self.text(), 0);
        self.each(|piece, range| {
            match piece {
                Piece::Cell { index } => {
                    current = index;
                    all.get_mut(index).into_iter().for_each(|it| *it = Some(Default::default()));
                }
                Piece::CellEnd { execution_count } => {
                    if let Some(Some(cell)) = all.get_mut(current) {
                        (cell.execution_count, cell.has_ended) = (execution_count, true);
                    }
                }
                Piece::Stream(stream) => {
                    let printed = String::from_utf8_lossy(&text.read(range)?).into_owned();
                    outputs.apply(
                        current,
                        "stream",
                        json!({"name": stream.name(), "text": printed}),
                    );
                }
                Piece::Message(message) => {
                    let mut content = self.content(&message)?;
                    if content.is_null() {
                        // Nested too deeply to read, so its plain text has to do.
                        content = json!({"data": {"text/plain": text.shown(range)?.trim()}});
                    }
                    outputs.apply(current, &message.kind, content);
                }
            }
            Ok(())
        })?;
        for (index, cell) in all.iter_mut().enumerate() {
            cell.iter_mut().for_each(|cell| cell.outputs = outputs.take(index));
        }
        Ok(Replay { cells: all, widgets: None })
    }
}
