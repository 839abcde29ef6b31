//! Writes what a run left into the file that a person asked for.

use std::path::Path;

use base::{Result, files};
use notebook::{Document, Outputs};
use runs::{Piece, Transcript};
use serde_json::json;

/// Saves the notebook with the run's outputs. `cells` gives, for each cell of
/// the run, its index in the document. Those that did not run are left blank.
pub fn notebook(
    mut document: Document,
    cells: &[usize],
    transcript: &Transcript,
    path: &Path,
) -> Result<()> {
    let (mut outputs, mut counts) = (Outputs::default(), vec![None; cells.len()]);
    let (text, mut current) = (transcript.text(), 0);
    transcript.each(|piece, range| {
        match piece {
            Piece::Cell { index } => current = index,
            Piece::CellEnd { execution_count } => {
                counts.get_mut(current).into_iter().for_each(|count| *count = execution_count);
            }
            Piece::Stream(stream) => {
                let printed = String::from_utf8_lossy(&text.read(range)?).into_owned();
                outputs.apply(current, "stream", json!({"name": stream.name(), "text": printed}));
            }
            Piece::Message(message) => {
                let mut content = transcript.content(&message)?;
                if content.is_null() {
                    // Nested too deeply to read, so its plain text has to do.
                    content = json!({"data": {"text/plain": text.shown(range)?.trim()}});
                }
                outputs.apply(current, &message.kind, content);
            }
        }
        Ok(())
    })?;
    for (cell, (index, count)) in cells.iter().zip(counts).enumerate() {
        document.set_outputs(*index, outputs.take(cell), count);
    }
    files::write_whole(path, &document.to_bytes())
}

/// Saves all that a script printed.
pub fn log(transcript: &Transcript, path: &Path) -> Result<()> {
    let text = transcript.text();
    files::write_whole(path, &text.read(0..text.len())?)
}
