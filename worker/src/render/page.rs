//! A page of a run's text output. The recorded text has only the plain form of a rich output, such
//! as a table, so the page replaces that with the most readable form of the output's latest
//! version.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};

use base::Result;
use runs::{Message, Piece, Transcript};
use serde_json::Value;

use super::gallery::{Attachment, Gallery, MOST_IMAGES, Shown, load};
use super::{Room, page_end, shrink, tail_start};

const FILE_LIST_BYTES: usize = 240 * MOST_IMAGES;
/// If fewer bytes than this are available, a rich output's plain text is shown instead of a
/// truncated rich form.
const SMALLEST_CUT: usize = 200;

#[derive(Default)]
pub struct Page {
    pub range: Range<u64>,
    pub text: String,
    /// The page's pictures, each with its `offset`.
    pub pictures: Vec<Attachment>,
    pub files: Vec<Attachment>,
    pub gallery: Gallery,
    /// The offset of a rich output that was too long for the page.
    pub cut_at: Option<u64>,
}

/// Returns the first `most` rich outputs whose text overlaps `range`, each in its latest version.
pub fn displays(
    transcript: &Transcript,
    range: &Range<u64>,
    most: usize,
) -> Result<Vec<(Message, Range<u64>)>> {
    let (mut found, mut latest) = (Vec::new(), HashMap::new());
    transcript.each_from(range.start, |piece, place| {
        // Once no more outputs are wanted, read on only if one that was found may be updated later,
        // as it has a display id.
        if latest.is_empty() && (place.start >= range.end || found.len() == most) {
            return ControlFlow::Break(());
        }
        let Piece::Message(message) = piece else { return ControlFlow::Continue(()) };
        let is_wanted = matches!(message.kind.as_str(), "display_data" | "execute_result")
            && place.start.max(range.start) < place.end.min(range.end)
            && found.len() < most;
        if let Some(id) = message.display_id.clone()
            && (is_wanted || latest.contains_key(&id))
        {
            latest.insert(id, message.clone());
        }
        found.extend(is_wanted.then_some((message, place)));
        ControlFlow::Continue(())
    })?;
    for (message, _) in &mut found {
        if let Some(update) = message.display_id.as_ref().and_then(|id| latest.get(id)) {
            *message = update.clone();
        }
    }
    Ok(found)
}

/// Renders as much of the start of `range` as fits in `room`, or of its end if `from_end`. A page
/// from the start ends early once it has as many pictures and files as a reply can show.
pub fn page(
    transcript: &Transcript,
    mut range: Range<u64>,
    from_end: bool,
    room: Room,
) -> Result<Page> {
    let lists = if from_end { 2 * FILE_LIST_BYTES } else { FILE_LIST_BYTES };
    let (text, room) = (transcript.text(), room.less_framing(lists));
    match from_end {
        true => range.start = tail_start(&text, range.clone(), room, true)?,
        false => range.end = page_end(&text, range.clone(), room, true)?,
    }
    // A page read `from_end` cannot be ended early, so rich outputs may grow only into the space
    // that the plain text leaves free.
    let mut spare = room.less(room.text_size(&text.shown(range.clone())?));
    let (mut page, mut at, mut left) = (Page::default(), range.start, room);
    for (message, place) in displays(transcript, &range, usize::MAX)? {
        let start = place.start.max(at);
        let before = text.shown(at..start)?;
        if !from_end
            && (page.pictures.len() + page.files.len() == MOST_IMAGES || !left.holds(&before))
        {
            range.end = start;
            break;
        }
        (left, at) = (page.push(&before, left), start);

        let part = start..place.end.min(range.end);
        let plain = text.shown(part.clone())?;
        let content = if start == place.start { load(transcript, &message)? } else { Value::Null };
        let shown = page.gallery.add_message(transcript, (&message, start), &content["data"]);
        let (mut form, end) = match better_form(&shown, &plain, part == place) {
            Some(form) => (form, place.end),
            None => (notebook::without_encoded_data(plain.clone()), part.end),
        };
        let share =
            if from_end { spare.resized(spare.bytes() + room.text_size(&plain)) } else { left };
        if !share.holds(&form) && !from_end && start > range.start {
            // Leave this output for the next page, where it comes first and has the whole size
            // limit.
            page.gallery.truncate(start);
            range.end = start;
            break;
        } else if !share.holds(&form) && form != plain {
            page.cut_at.get_or_insert(start);
            form = cut(form, share).unwrap_or(plain);
        }
        spare = share.less(room.text_size(&form));
        (left, at, range.end) = (page.push(&form, left), end, range.end.max(end));
        page.list(shown, start);
    }
    if !from_end && at > range.start {
        range.end =
            if left.bytes() == 0 { at } else { page_end(&text, at..range.end, left, true)? };
    }
    page.push(&text.shown(at..range.end)?, left);
    Ok(Page { range, ..page })
}

/// Returns a rich output's more readable text to show in place of `plain`, if it has any. A
/// plain-text output that is only partly on this page is not replaced, so that paging can go
/// through it.
fn better_form(shown: &Shown, plain: &str, is_whole: bool) -> Option<String> {
    let (mime, text) = shown.text.as_ref()?;
    let lead = if plain.starts_with('\n') { "\n" } else { "" };
    let is_better = (is_whole || mime != "text/plain") && text.trim() != plain.trim();
    is_better.then(|| format!("{lead}{}\n", text.trim_end()))
}

fn cut(form: String, room: Room) -> Option<String> {
    let mut form = Value::from(form);
    shrink(&mut form, room);
    form.as_str().filter(|_| room.bytes() >= SMALLEST_CUT).map(str::to_owned)
}

impl Page {
    /// Appends `text` to the page, and returns what is left of `room`.
    fn push(&mut self, text: &str, room: Room) -> Room {
        self.text += text;
        room.less(room.text_size(text))
    }

    /// Lists an output's picture or file on the page. Only the last few are kept, as a page read
    /// from the end may cover more than a reply can show.
    fn list(&mut self, shown: Shown, offset: u64) {
        for (list, file) in [(&mut self.pictures, shown.picture), (&mut self.files, shown.file)] {
            let Some(mut file) = file else { continue };
            file.offset = Some(offset);
            list.push(file);
            list.drain(..list.len().saturating_sub(MOST_IMAGES));
        }
    }
}
