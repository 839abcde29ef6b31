use std::ops::Range;

use base::{Error, Result};
use runs::{Pace, Pattern, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::RunId;
use super::{Call, Effect, Tool};
use crate::reply::{Reply, Room, page_end, shrink, tail_start};
use crate::view::{self, add};

const MOST_MATCHES: usize = 1000;

/// Page through or search all that a run printed, as a terminal would show it. Works after the
/// runtime is gone. For one stream of a process, byte for byte, use colab_process_output.
#[derive(Deserialize, JsonSchema)]
pub struct RunOutput {
    #[serde(flatten)]
    run: RunId,
    /// Where to start, in bytes: an earlier `next_offset`.
    #[serde(default)]
    offset: u64,
    /// Bytes to show, instead of what fits in 10 KB.
    #[schemars(range(min = 1, max = 1_000_000))]
    limit: Option<usize>,
    /// Only the last so many lines.
    #[schemars(range(min = 1, max = 1_000_000))]
    tail: Option<u64>,
    /// A regular expression: return the lines that match, with their offsets.
    #[schemars(length(min = 1, max = 1000))]
    search: Option<String>,
    /// Only this one of the run's code cells, counted from 0.
    cell: Option<usize>,
    /// Also return the code that was run.
    #[serde(default)]
    include_source: bool,
}

impl Tool for RunOutput {
    const NAME: &str = "colab_run_output";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let runs = &call.work.runs;
        let pattern = self.search.as_deref().map(|it| Pattern::new("search", it)).transpose()?;
        let progress = call.look(self.run.find(call)?, Pace::Steady).await.progress();
        let run = &progress.run;
        let transcript = runs.transcript(run)?;
        let text = transcript.text();
        let mut range = match self.cell {
            None => 0..text.len(),
            Some(cell) if cell < run.cells => transcript.cell(cell)?.unwrap_or_default(),
            Some(cell) => {
                return Err(Error::invalid(format!("`cell` is {cell}; the run has {}", run.cells)));
            }
        };
        range.start = self.offset.clamp(range.start, range.end);
        if let Some(lines) = self.tail {
            range.start = range.start.max(text.start_of_tail(range.end, lines)?);
        }

        let mut reply = json!({"run_id": run.id, "status": view::run::status(&progress)});
        add(&mut reply, view::run::caveats(&progress));
        if self.include_source {
            let cells = runs.source(run);
            reply["source"] =
                json!(self.cell.map_or(&cells[..], |it| cells.get(it..=it).unwrap_or_default()));
            shrink(&mut reply["source"], self.limit.map_or(Room::Wire(4000), Room::Text));
        }
        let room = Room::beside(&reply, self.limit);
        let next_offset = tokio::task::block_in_place(|| match &pattern {
            Some(pattern) => search(&text, pattern, range.clone(), room, &mut reply),
            None => self.page(&text, range.clone(), room, &mut reply),
        })?;
        let more = json!({
            "next_offset": next_offset,
            "total_bytes": text.len(),
            "more_available": next_offset < range.end,
            "eof": run.complete && next_offset >= range.end,
        });
        add(&mut reply, more);
        Ok(Reply::within(reply, room))
    }
}

impl RunOutput {
    fn page(
        &self,
        text: &Text,
        mut range: Range<u64>,
        room: Room,
        reply: &mut Value,
    ) -> Result<u64> {
        match self.tail {
            Some(_) => range.start = tail_start(text, range.clone(), room, true)?,
            None => range.end = page_end(text, range.clone(), room, true)?,
        }
        add(reply, json!({"offset": range.start, "text": text.shown(range.clone())?}));
        Ok(range.end)
    }
}

fn search(
    text: &Text,
    pattern: &Pattern,
    range: Range<u64>,
    mut room: Room,
    reply: &mut Value,
) -> Result<u64> {
    let (matches, searched) = text.search(pattern, range.clone(), MOST_MATCHES)?;
    let mut next_offset = if matches.len() < MOST_MATCHES { range.end } else { searched };
    let mut shown = Vec::new();
    for found in matches {
        let mut entry = json!({"offset": found.range.start, "line": found.line});
        shrink(&mut entry, Room::Wire(600));
        if room.size(&entry) >= room.bytes() && !shown.is_empty() {
            next_offset = found.range.start;
            break;
        }
        room = room.less(room.size(&entry) + 1);
        shown.push(entry);
    }
    reply["matches"] = shown.into();
    Ok(next_offset)
}
