use std::collections::VecDeque;
use std::ops::Range;

use base::{Error, Result};
use runs::{Pace, Pattern, Piece, Text, Transcript};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::RunId;
use super::{Call, Effect, Tool};
use crate::reply::{Gallery, MOST_IMAGES, Reply, Room, load, page_end, shrink, tail_start};
use crate::view::{self, add};

const MOST_MATCHES: usize = 1000;
const PICTURE_LIST_BYTES: usize = 200 * MOST_IMAGES;

/// Page through or search all that a run printed, as a terminal would show it. Works after the
/// runtime is gone. For one stream of a process, byte for byte, use colab_process_output.
#[derive(Deserialize, JsonSchema)]
pub struct RunOutput {
    #[serde(flatten)]
    run: RunId,
    /// Where to start, in bytes: a `next_offset` from this tool or colab_run_status.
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
    /// `preview` also shows the page's pictures. Their files are listed either way.
    #[schemars(extend("default" = "none"))]
    images: Images,
    /// Also return the code that was run.
    #[serde(default)]
    include_source: bool,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Images {
    None,
    Preview,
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
        let mut gallery = Gallery::default();
        let next_offset = tokio::task::block_in_place(|| match &pattern {
            Some(pattern) => search(&text, pattern, range.clone(), room, &mut reply),
            None => self.page(&transcript, range.clone(), room, &mut reply, &mut gallery),
        })?;
        let more = json!({
            "next_offset": next_offset,
            "total_bytes": text.len(),
            "more_available": next_offset < range.end,
            "eof": run.complete && next_offset >= range.end,
        });
        add(&mut reply, more);
        let images = if self.images == Images::Preview { gallery.images() } else { Vec::new() };
        Ok(Reply::within(reply, room).with_images(images))
    }
}

impl RunOutput {
    /// Returns where the page ends: early, if it has as many pictures as a reply can show.
    fn page(
        &self,
        transcript: &Transcript,
        mut range: Range<u64>,
        room: Room,
        reply: &mut Value,
        gallery: &mut Gallery,
    ) -> Result<u64> {
        let (text, room) = (transcript.text(), room.less_framing(PICTURE_LIST_BYTES));
        match self.tail {
            Some(_) => range.start = tail_start(&text, range.clone(), room, true)?,
            None => range.end = page_end(&text, range.clone(), room, true)?,
        }
        let mut pictures = VecDeque::new();
        transcript.each(|piece, place| {
            let Piece::Message(message) = piece else { return Ok(()) };
            if place.is_empty() || !range.contains(&place.start) {
                return Ok(());
            }
            if pictures.len() == MOST_IMAGES && self.tail.is_none() {
                range.end = place.start;
            } else if let Some(mut picture) = gallery.add(
                transcript,
                (&message, place.start),
                &load(transcript, &message)?["data"],
            ) {
                picture["offset"] = place.start.into();
                pictures.push_back(picture);
                pictures.drain(..pictures.len().saturating_sub(MOST_IMAGES));
            }
            Ok(())
        })?;
        let pictures = Some(pictures).filter(|pictures| !pictures.is_empty());
        add(
            reply,
            json!({"offset": range.start, "text": text.shown(range.clone())?, "pictures": pictures}),
        );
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
        let entry = json!({"offset": found.range.start, "line": found.line});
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
