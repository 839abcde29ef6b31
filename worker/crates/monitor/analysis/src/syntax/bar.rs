//! Recognises one draw of a progress bar from tqdm, Rich or Keras.

use super::number::{self, clock};
use super::{Position, contains, find, rest, skip_spaces};

#[derive(Clone, Copy, Debug, Default)]
pub struct Bar<'a> {
    pub description: &'a [u8],
    pub position: Position,
    pub seconds_left: Option<u64>,
    pub counts_bytes: bool,
    /// What follows the rate, where programs put their metrics.
    pub postfix: &'a [u8],
}

/// Reads `desc:  8%|▊  | 5/60 [00:01<00:11, 4.7it/s, loss=0.3]` or `desc: 5it [00:01, 4.7it/s]`.
pub fn tqdm(line: &[u8]) -> Option<Bar<'_>> {
    let line = line.strip_suffix(b"]")?;
    let (open, elapsed_end) = memchr::memchr_iter(b'[', line).find_map(|open| {
        let (_, end) = clock(line, open + 1)?;
        matches!(line.get(end), Some(b'<' | b',')).then_some((open, end))
    })?;
    // The postfix may hold brackets of its own, and this `]` may close one of those.
    let inside = &line[elapsed_end..];
    let count = |bracket| memchr::memchr_iter(bracket, inside).count();
    if count(b'[') != count(b']') {
        return None;
    }
    let mut fields = inside.splitn(3, |byte| *byte == b',');
    let (remaining, rate) = (fields.next()?, fields.next()?);
    if !contains(rate, "/s") && !contains(rate, "s/") {
        return None;
    }

    let head = line[..open].trim_ascii_end();
    let (position, counts_start) = counts(head)?;
    let mut description = head[..counts_start].trim_ascii_end();
    if let Some(drawing) = description.strip_suffix(b"|") {
        description = drawing[..memchr::memrchr(b'|', drawing).unwrap_or(0)].trim_ascii_end();
    }
    if let Some(before) = description.strip_suffix(b"%") {
        let digits = before.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        description = &before[..before.len() - digits];
    }
    let description = description.trim_ascii();
    Some(Bar {
        description: description.strip_suffix(b":").unwrap_or(description),
        position,
        seconds_left: clock(remaining, 1).map(|(seconds, _)| seconds),
        counts_bytes: contains(rate, "B/s") || rate.ends_with(b"B"),
        postfix: fields.next().unwrap_or_default(),
    })
}

/// Parses the `5/60`, `1.2M/5.0M`, `0/?`, `5it` or `5 examples` at the end of `head`. Returns the
/// count and the index at which it starts.
fn counts(head: &[u8]) -> Option<(Position, usize)> {
    let word_start = |end| memchr::memrchr2(b' ', b'|', &head[..end]).map_or(0, |at| at + 1);
    let mut start = word_start(head.len());
    if !head.get(start)?.is_ascii_digit() {
        start = word_start(start.checked_sub(1)?);
    }
    let (done, end) = scaled(head, start)?;
    let total = if head.get(end) == Some(&b'/') { scaled(head, end + 1) } else { None };
    Some((Position { done, total: total.map(|(total, _)| total) }, start))
}

fn scaled(text: &[u8], start: usize) -> Option<(i64, usize)> {
    let digits = rest(text, start).iter().take(15);
    let end = start + digits.take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    let value: f64 = str::from_utf8(text.get(start..end)?).ok()?.parse().ok()?;
    match text.get(end).and_then(|prefix| b"kMGT".iter().position(|it| it == prefix)) {
        Some(power) => Some(((value * 1000_f64.powi(power as i32 + 1)).min(1e15) as i64, end + 1)),
        None => Some((value as i64, end)),
    }
}

/// Reads Lightning's `Epoch 2/9 ━━━╺━━ 3/6 0:00:01 • 0:00:01 2.6it/s loss: 0.3`.
pub fn rich(line: &[u8]) -> Option<Bar<'_>> {
    let start = find(line, "━")?;
    let after = start + line[start..].iter().position(u8::is_ascii_graphic)?;
    let (position, end) = number::fraction(line, after)?;
    let (_, end) = clock(line, skip_spaces(line, end))?;
    let remaining = rest(line, end).strip_prefix(" • ".as_bytes())?;
    Some(Bar {
        description: line[..start].trim_ascii(),
        position,
        seconds_left: clock(remaining, 0).map(|(seconds, _)| seconds),
        counts_bytes: false,
        postfix: find(remaining, "it/s").map_or(&[], |at| &remaining[at + 4..]),
    })
}

/// Reads ` 3/10 ━━━━ 2s 27ms/step - loss: 0.3`, Keras 2's ` 3/10 [=>..] - ETA: 2s - loss: 0.3`, or
/// the `10/10 - 1s - loss: 0.3` of `verbose=2`. The description is the drawing, if there is one.
pub fn keras(line: &[u8]) -> Option<Bar<'_>> {
    let (done, end) = number::count(line, skip_spaces(line, 0))?;
    let (total, end) = match rest(line, end) {
        [b'/', b'0'..=b'9', ..] => number::count(line, end + 1).map(|(it, end)| (Some(it), end))?,
        after if after.starts_with(b"/Unknown") => (None, end + "/Unknown".len()),
        _ => return None,
    };
    let start = skip_spaces(line, end);
    let length = match rest(line, start) {
        [b'[', b'=' | b'>' | b'.', ..] => memchr::memchr(b']', &line[start..])? + 1,
        after => after.iter().take_while(|byte| !byte.is_ascii()).count(),
    };
    let after = rest(line, start + length).trim_ascii_start();
    let after = after.strip_prefix(b"- ").unwrap_or(after);
    let (seconds, end) = clock(after.strip_prefix(b"ETA: ").unwrap_or(after), 0)?;
    let postfix = find(&after[end..], " - ").map_or(&[][..], |at| &after[end + at..]);
    // A log's timestamp, `03/15 10:00:00 - `, resembles a `verbose=2` line, which has no drawn bar.
    // Only Keras's line gives its time in seconds, as in `1s`.
    let is_timed = after[..end].ends_with(b"s");
    if length == 0 && !(is_timed && (contains(after, "/step") || contains(postfix, "loss: "))) {
        return None;
    }
    Some(Bar {
        description: &line[start..start + length],
        position: Position { done, total },
        // A full bar shows the time that the epoch took, and not the time left.
        seconds_left: total.map(|total| if done < total { seconds } else { 0 }),
        counts_bytes: false,
        postfix,
    })
}
