//! The lines of a run that match, in its text and in what its rich outputs show.

use std::ops::Range;

use base::Result;
use runs::{Pattern, Transcript};
use serde_json::{Value, json};

use crate::reply::{Room, displays, load};

const MOST_MATCHES: usize = 1000;
/// Each has to be loaded, so one call looks through no more than this.
const MOST_DISPLAYS: usize = 5000;

/// As many matches as fit, and the offset to search on from.
pub fn search(
    transcript: &Transcript,
    pattern: &Pattern,
    range: Range<u64>,
    mut room: Room,
) -> Result<(Vec<Value>, u64)> {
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
            // A page shows this text in place of the plain one.
            matches.retain(|(offset, _)| !place.contains(offset));
            if place.start >= range.start {
                let before = matches.len();
                matches.extend(pattern.lines(&text).take(MOST_MATCHES).map(|it| (place.start, it)));
                rich_found += matches.len() - before;
            }
        }
    }
    matches.sort_by_key(|(offset, _)| *offset);

    let mut shown: Vec<Value> = Vec::new();
    for (offset, line) in &matches {
        let entry = json!({"offset": offset, "line": notebook::without_encoded_data(line.clone())});
        if room.size(&entry) >= room.bytes() && !shown.is_empty() {
            // The lines of one rich output share an offset, and paging must get past it.
            if *offset == matches[0].0 {
                return Ok((shown, offset + 1));
            }
            shown.retain(|entry| entry["offset"] != *offset);
            return Ok((shown, *offset));
        }
        room = room.less(room.size(&entry) + 1);
        shown.push(entry);
    }
    Ok((shown, next_offset))
}
