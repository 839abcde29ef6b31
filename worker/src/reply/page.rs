//! A page of a run's text. The journal has only the plain form of a rich output,
//! so the most readable form of its latest state is put in its place.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use base::Result;
use runs::{Message, Piece, Transcript};
use serde_json::Value;

use super::gallery::{Gallery, MOST_IMAGES, load};
use super::{Room, page_end, shrink, tail_start};

const FILE_LIST_BYTES: usize = 240 * MOST_IMAGES;
/// With less room than this, the plain form says as much as a cut rich one would.
const SMALLEST_CUT: usize = 200;

#[derive(Default)]
pub struct Page {
    pub range: Range<u64>,
    pub text: String,
    /// Each with its `offset`.
    pub pictures: Vec<Value>,
    pub files: Vec<Value>,
    pub gallery: Gallery,
    /// The offset of a rich output that was too long for the page.
    pub cut_at: Option<u64>,
}

/// The first `most` results and displays that reach into `range`, each as it was last updated.
pub fn displays(
    transcript: &Transcript,
    range: &Range<u64>,
    most: usize,
) -> Result<Vec<(Message, Range<u64>)>> {
    let (mut found, mut latest) = (Vec::new(), HashMap::new());
    transcript.each(|piece, place| {
        let Piece::Message(message) = piece else { return Ok(()) };
        let is_wanted = matches!(message.kind.as_str(), "display_data" | "execute_result")
            && place.start.max(range.start) < place.end.min(range.end)
            && found.len() < most;
        if let Some(id) = message.display_id.clone()
            && (is_wanted || latest.contains_key(&id))
        {
            latest.insert(id, message.clone());
        }
        found.extend(is_wanted.then_some((message, place)));
        Ok(())
    })?;
    for (message, _) in &mut found {
        if let Some(update) = message.display_id.as_ref().and_then(|id| latest.get(id)) {
            *message = update.clone();
        }
    }
    Ok(found)
}

/// As much of the start of `range` as fits, or of its end. A page from the start
/// ends early once it has as many pictures and files as a reply can show.
pub fn page(
    transcript: &Transcript,
    mut range: Range<u64>,
    from_end: bool,
    room: Room,
) -> Result<Page> {
    let (text, room) = (transcript.text(), room.less_framing(FILE_LIST_BYTES));
    match from_end {
        true => range.start = tail_start(&text, range.clone(), room, true)?,
        false => range.end = page_end(&text, range.clone(), room, true)?,
    }
    // A tail must reach the end, so rich forms get only what the plain text leaves.
    let spare = room.less(room.text_size(&text.shown(range.clone())?));
    let (mut page, mut at, mut left) = (Page::default(), range.start, room);
    let (mut spare, mut saved) = (spare, VecDeque::new());
    for (message, place) in displays(transcript, &range, usize::MAX)? {
        let start = place.start.max(at);
        if !from_end {
            let is_full = saved.len() == MOST_IMAGES;
            if is_full || (at < start && !left.holds(&text.shown(at..start)?)) {
                range.end = start;
                break;
            }
        }
        left = page.push(text.shown(at..start)?, left);
        at = start;

        let end = place.end.min(range.end);
        let plain = text.shown(start..end)?;
        let content = if start == place.start { load(transcript, &message)? } else { Value::Null };
        let shown = page.gallery.add_message(transcript, (&message, start), &content["data"]);
        let is_whole = (start..end) == place;
        let rich = shown.text.filter(|(mime, _)| is_whole || mime != "text/plain");
        let (mut form, end) = match rich {
            Some((_, rich)) if rich.trim() != plain.trim() => {
                let lead = if plain.starts_with('\n') { "\n" } else { "" };
                (format!("{lead}{}\n", rich.trim_end()), place.end)
            }
            _ => (notebook::without_encoded_data(plain.clone()), end),
        };
        let share =
            if from_end { spare.resized(spare.bytes() + room.text_size(&plain)) } else { left };
        if !share.holds(&form) && !from_end && at > range.start {
            page.gallery.truncate(start);
            range.end = start;
            break;
        } else if !share.holds(&form) && form != plain {
            page.cut_at.get_or_insert(start);
            let mut cut = Value::from(form);
            shrink(&mut cut, share);
            let cut = cut.as_str().filter(|_| share.bytes() >= SMALLEST_CUT);
            form = cut.map_or(plain, str::to_owned);
        }
        spare = share.less(room.text_size(&form));
        left = page.push(form, left);
        (at, range.end) = (end, range.end.max(end));
        if let Some(file) = shown.picture.map(|it| (true, it)).or(shown.file.map(|it| (false, it)))
        {
            saved.push_back((file, start));
            saved.drain(..saved.len().saturating_sub(MOST_IMAGES));
        }
    }
    if !from_end && at > range.start {
        range.end =
            if left.bytes() == 0 { at } else { page_end(&text, at..range.end, left, true)? };
    }
    page.push(text.shown(at..range.end)?, left);
    for ((is_picture, mut file), offset) in saved {
        file["offset"] = offset.into();
        if is_picture { &mut page.pictures } else { &mut page.files }.push(file);
    }
    Ok(Page { range, ..page })
}

impl Page {
    /// Returns the room that is left.
    fn push(&mut self, text: String, room: Room) -> Room {
        self.text += &text;
        room.less(room.text_size(&text))
    }
}
