//! Searches a run's output line by line, including the text of rich outputs such as tables.

use std::ops::Range;

use base::Result;
use runs::{Pattern, Transcript};
use serde::Serialize;

use crate::render::{Room, displays, load};

const MOST_MATCHES: usize = 1000;
/// The most rich outputs that one call searches, since each has to be loaded.
const MOST_DISPLAYS: usize = 5000;

/// A matching line, and its offset in the run's text.
#[derive(Serialize)]
pub struct MatchedLine {
    offset: u64,
    line: String,
}

#[derive(Default)]
pub struct Found {
    pub matches: Vec<MatchedLine>,
    pub next_offset: u64,
    /// The offset of an unfinished last line, which must be searched again once more of it arrives.
    pub open_line: Option<u64>,
    /// The offset of a rich output whose matches did not all fit.
    pub cut_at: Option<u64>,
}

/// Returns as many matches in `range` as fit in `room`.
pub fn search(
    transcript: &Transcript,
    pattern: &Pattern,
    range: Range<u64>,
    mut room: Room,
) -> Result<Found> {
    let (plain, searched) = transcript.text().search(pattern, range.clone(), MOST_MATCHES)?;
    let mut next_offset = if plain.len() < MOST_MATCHES { range.end } else { searched };
    let mut matches: Vec<_> = plain.into_iter().map(|it| (it.range.start, it.line)).collect();
    let mut rich_found = 0;
    let displays = displays(transcript, &(range.start..next_offset), MOST_DISPLAYS + 1)?;
    for (searched, (message, place)) in displays.into_iter().enumerate() {
        if rich_found >= MOST_MATCHES || searched == MOST_DISPLAYS {
            next_offset = place.start;
            matches.retain(|(offset, _)| *offset < next_offset);
            break;
        }
        let content = load(transcript, &message)?;
        let shown = content["data"].as_object().and_then(|it| notebook::readable(it).text);
        let is_other = |mime: &str| mime != "text/plain" || message.kind == "update_display_data";
        if let Some((_, text)) = shown.filter(|(mime, _)| is_other(mime)) {
            // Replies show this rich text in place of the output's plain text, so drop the matches
            // in the plain text.
            matches.retain(|(offset, _)| !place.contains(offset));
            if place.start >= range.start {
                let before = matches.len();
                matches.extend(pattern.lines(&text).take(MOST_MATCHES).map(|it| (place.start, it)));
                rich_found += matches.len() - before;
            }
        }
    }
    matches.sort_by_key(|(offset, _)| *offset);

    let mut shown: Vec<MatchedLine> = Vec::new();
    for (offset, line) in &matches {
        let entry = MatchedLine { offset: *offset, line: line.clone() };
        let size = room.size_of(&entry);
        if size >= room.bytes() && !shown.is_empty() {
            // All matches in one rich output have the same offset. If they overflow a whole page,
            // skip the rest of them so that paging advances.
            if *offset == matches[0].0 {
                let (next_offset, cut_at) = (offset + 1, Some(*offset));
                return Ok(Found { matches: shown, next_offset, cut_at, open_line: None });
            }
            shown.retain(|entry| entry.offset != *offset);
            return Ok(Found { matches: shown, next_offset: *offset, ..Found::default() });
        }
        room = room.less(size + 1);
        shown.push(entry);
    }
    let open_line = (next_offset == range.end).then_some(searched);
    Ok(Found { matches: shown, next_offset, open_line, cut_at: None })
}
