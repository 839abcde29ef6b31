//! Splits an output stream into lines and progress-bar redraws, in the same way however its bytes
//! are chunked.

use serde::{Deserialize, Serialize};

use super::bar::{self, Bar};

/// A line is truncated to this many bytes.
const LONGEST_LINE: usize = 4096;
/// At most this many `]` in a line are tried as the end of a tqdm bar, to keep parsing time linear.
const MOST_BRACKETS: u8 = 4;
const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;

pub enum Piece<'a> {
    /// A line without its colour codes. `is_erased` if it ends in backspaces, with which Keras
    /// erases a line before redrawing it.
    Text { text: &'a [u8], is_erased: bool },
    /// A tqdm bar. `is_below` if the cursor first moved down a line, as it does for a nested bar.
    Bar { bar: Bar<'a>, is_below: bool },
    /// A bar was overwritten with spaces, as `tqdm.write` does before it prints.
    Cleared,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    #[serde(with = "as_base64")]
    unfinished: Vec<u8>,
    /// How many more `]` may end a bar in this line. tqdm begins each draw with a carriage return
    /// and ends it with nothing, so waiting for a line's end would always be one draw behind.
    brackets_left: u8,
    is_below: bool,
    /// The last text ended with a carriage return, so a line feed now is a terminal's `\r\n`.
    awaits_line_feed: bool,
    #[serde(skip)]
    plain: Vec<u8>,
}

impl Lines {
    pub fn split(&mut self, mut bytes: &[u8], mut read: impl FnMut(Piece)) {
        loop {
            let end = match self.brackets_left {
                0 => memchr::memchr2(b'\n', b'\r', bytes),
                _ => memchr::memchr3(b'\n', b'\r', b']', bytes),
            };
            let Some(end) = end else { return self.keep(bytes) };
            if bytes[end] == b']' {
                self.keep(&bytes[..=end]);
                self.try_bar(&mut read);
            } else if self.unfinished.is_empty() {
                self.end_line(&bytes[..end.min(LONGEST_LINE)], bytes[end], &mut read);
            } else {
                self.keep(&bytes[..end]);
                let mut line = std::mem::take(&mut self.unfinished);
                self.end_line(&line, bytes[end], &mut read);
                line.clear();
                self.unfinished = line;
            }
            bytes = &bytes[end + 1..];
        }
    }

    /// The line that has not ended yet, without its colours.
    pub fn unfinished(&self) -> Vec<u8> {
        without_controls(&self.unfinished, &mut Vec::new()).to_vec()
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = LONGEST_LINE.saturating_sub(self.unfinished.len());
        self.unfinished.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn try_bar(&mut self, read: &mut impl FnMut(Piece)) {
        self.brackets_left -= 1;
        if let Some(bar) = bar::tqdm(without_controls(&self.unfinished, &mut self.plain)) {
            read(Piece::Bar { bar, is_below: self.is_below });
            self.unfinished.clear();
            (self.brackets_left, self.is_below, self.awaits_line_feed) = (0, false, false);
        }
    }

    fn end_line(&mut self, line: &[u8], ending: u8, read: &mut impl FnMut(Piece)) {
        let is_return = ending == b'\r';
        self.brackets_left = if is_return { MOST_BRACKETS } else { 0 };
        let mut text = without_controls(line, &mut self.plain);
        if line.len() >= LONGEST_LINE {
            // The line was truncated, perhaps inside a number, so drop its last word.
            text = &text[..memchr::memrchr2(b' ', b',', text).unwrap_or(0)];
        }
        let text = text.trim_ascii_end();
        if !text.is_empty() {
            read(Piece::Text { text, is_erased: line.last() == Some(&BACKSPACE) });
            (self.is_below, self.awaits_line_feed) = (false, is_return);
        } else if !is_return {
            (self.is_below, self.awaits_line_feed) = (!self.awaits_line_feed, false);
        } else if line.contains(&ESCAPE) {
            (self.is_below, self.awaits_line_feed) = (false, false);
        } else if !line.is_empty() {
            self.awaits_line_feed = false;
            read(Piece::Cleared);
        }
    }
}

/// Drops backspaces and escape sequences, using `buffer` if there are any.
fn without_controls<'a>(mut line: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr::memchr2(ESCAPE, BACKSPACE, line).is_none() {
        return line;
    }
    buffer.clear();
    while let Some(at) = line.iter().position(|&byte| byte == ESCAPE || byte == BACKSPACE) {
        buffer.extend_from_slice(&line[..at]);
        line = match &line[at..] {
            [ESCAPE, b'[', sequence @ ..] => {
                let last = sequence.iter().position(|byte| (0x40..=0x7e).contains(byte));
                &sequence[last.map_or(sequence.len(), |last| last + 1)..]
            }
            other => &other[1..],
        };
    }
    buffer.extend_from_slice(line);
    buffer
}

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
