//! Picks the part of a long text that a reply has room for.

use std::ops::Range;
use std::sync::LazyLock;

use base::Result;
use notebook::{terminal, traceback};
use regex::bytes::Regex;
use runs::Text;

use super::size::{Room, largest};

/// The most bytes read for an excerpt's head or tail. It is far more than a reply holds, as this
/// much progress-bar output can render as one line.
const WINDOW: u64 = 2 << 20;
/// How many bytes at the end of the text are searched for a traceback.
const TRACEBACK_WINDOW: u64 = 128 << 10;
const MARK_BYTES: usize = 90;

pub struct Excerpt {
    pub text: String,
    /// The byte range of the text that was left out of the excerpt's middle.
    pub left_out: Option<Range<u64>>,
    /// The offset of a traceback that was folded, that is, shown without its library frames.
    pub folded_at: Option<u64>,
}

/// Renders `range` of the text as a terminal would, leaving out the middle if it exceeds `room`.
pub fn excerpt(text: &Text, range: Range<u64>, room: Room, may_fold: bool) -> Result<Excerpt> {
    let folded_at = if may_fold { traceback_to_fold(text, &range)? } else { None };
    let show = |bytes: &[u8]| match folded_at {
        Some(_) => traceback::fold_printed(&decode(bytes, true)),
        None => decode(bytes, true),
    };
    let whole = page_end(text, range.clone(), room, true)?;
    if whole >= range.end || (folded_at.is_some() && range.end - range.start <= TRACEBACK_WINDOW) {
        let all = show(&text.read(range.clone())?);
        if folded_at.is_none() || room.holds(&all) {
            return Ok(Excerpt { text: all, left_out: None, folded_at });
        }
    }
    let room = room.less_framing(MARK_BYTES);
    let head_end = page_end(text, range.start..whole, room.resized(room.bytes() / 3), true)?;
    let head = text.shown(range.start..head_end)?;
    let tail_start =
        tail_start_as(text, head_end..range.end, room.less(room.text_size(&head)), show)?;
    let tail = show(&text.read(tail_start..range.end)?);
    let (count, lead) = (tail_start - head_end, if head.ends_with('\n') { "" } else { "\n" });
    let mark = format!("{lead}[colab-mcp: {count} bytes left out, from offset {head_end}]\n");
    Ok(Excerpt { text: head + &mark + &tail, left_out: Some(head_end..tail_start), folded_at })
}

/// The offset of the first traceback near the end of `range`, if it has library frames worth
/// hiding.
fn traceback_to_fold(text: &Text, range: &Range<u64>) -> Result<Option<u64>> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&regex::escape(traceback::OPENING)).expect("the pattern is valid")
    });
    let start = range.start.max(range.end.saturating_sub(TRACEBACK_WINDOW));
    let bytes = text.read(start..range.end)?;
    let Some(at) = OPENING.find(&bytes).map(|found| found.start()) else { return Ok(None) };
    Ok(traceback::is_worth_folding(&decode(&bytes[at..], true)).then_some(start + at as u64))
}

/// Finds where a page from the start of `range` must end to fit, never inside a character. If
/// `shown`, the text is rendered as by a terminal, and the page ends at a line break if possible.
pub fn page_end(text: &Text, range: Range<u64>, room: Room, shown: bool) -> Result<u64> {
    let most = if shown { WINDOW } else { room.bytes() as u64 + 3 };
    let bytes = text.read(range.start..range.end.min(range.start.saturating_add(most)))?;
    let mut length = largest(bytes.len(), |length| {
        let page = &bytes[..whole_characters(&bytes[..length])];
        room.holds(&decode(page, shown))
    });
    if range.start + (length as u64) < range.end {
        let line = bytes[..length].iter().rposition(|byte| *byte == b'\n').map(|end| end + 1);
        let line = line.filter(|line| shown && *line > length / 2);
        length = line.unwrap_or_else(|| whole_characters(&bytes[..length]));
        // However small the size limit, a page must advance by at least one character.
        let continuing = bytes.iter().skip(1).take(3).take_while(|it| is_continuation(**it));
        length = length.max(bytes.len().min(1 + continuing.count()));
    }
    Ok(range.start + length as u64)
}

/// Returns the start of the longest suffix of `range` that fits in `room`.
pub fn tail_start(text: &Text, range: Range<u64>, room: Room, shown: bool) -> Result<u64> {
    tail_start_as(text, range, room, |bytes| decode(bytes, shown))
}

fn tail_start_as(
    text: &Text,
    range: Range<u64>,
    room: Room,
    show: impl Fn(&[u8]) -> String,
) -> Result<u64> {
    let bytes = text.read(range.start.max(range.end.saturating_sub(WINDOW))..range.end)?;
    let fits = |length| room.holds(&show(&bytes[bytes.len() - length..]));
    let tail = &bytes[bytes.len() - largest(bytes.len(), fits)..];
    if tail.len() as u64 == range.end - range.start {
        return Ok(range.start);
    }
    let line = tail.iter().position(|byte| *byte == b'\n').map(|end| end + 1);
    let character = || tail.iter().take_while(|byte| is_continuation(**byte)).count();
    let skipped = line.filter(|line| *line < tail.len() / 2).unwrap_or_else(character);
    Ok(range.end - (tail.len() - skipped) as u64)
}

/// The text's length or, if it may still grow, the end of its last complete character.
pub fn stable_end(text: &Text, is_complete: bool) -> Result<u64> {
    if is_complete {
        return Ok(text.len());
    }
    let start = text.len().saturating_sub(3);
    Ok(start + whole_characters(&text.read(start..text.len())?) as u64)
}

fn decode(bytes: &[u8], shown: bool) -> String {
    let text = String::from_utf8_lossy(bytes);
    if shown { terminal::render(&text) } else { text.into_owned() }
}

/// The length of `bytes`, excluding an incomplete UTF-8 character at the end.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let lead = bytes.iter().rev().take(3).position(|byte| !is_continuation(*byte));
    let start = lead.map_or(bytes.len(), |from_end| bytes.len() - 1 - from_end);
    match std::str::from_utf8(&bytes[start..]) {
        Err(error) if error.error_len().is_none() => start,
        _ => bytes.len(),
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}
