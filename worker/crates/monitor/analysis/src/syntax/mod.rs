//! Parses single lines of output. Nothing here remembers an earlier line's meaning.

pub mod bar;
pub mod lines;
pub mod names;
pub mod number;
pub mod pairs;

/// How far a loop has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Position {
    pub done: i64,
    pub total: Option<i64>,
}

/// The index of the first byte from `at` on that is not a space or a tab.
pub fn skip_spaces(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\t')) {
        at += 1;
    }
    at
}

/// The text from `at` on, which is empty if `at` is past the end.
pub fn rest(text: &[u8], at: usize) -> &[u8] {
    text.get(at..).unwrap_or_default()
}

pub fn find(text: &[u8], needle: &str) -> Option<usize> {
    let needle = needle.as_bytes();
    // Building a substring searcher would cost more than it saves on text as short as a line.
    memchr::memchr_iter(needle[0], text).find(|&at| text[at..].starts_with(needle))
}

pub fn contains(text: &[u8], needle: &str) -> bool {
    find(text, needle).is_some()
}

/// Calls `read` with `word` in lower case, or with an empty word if it is too long to be a keyword.
pub fn with_lowercase<T>(word: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
    let mut buffer = [0; 16];
    let Some(lower) = buffer.get_mut(..word.len()) else { return read(b"") };
    for (to, from) in lower.iter_mut().zip(word) {
        *to = from.to_ascii_lowercase();
    }
    read(lower)
}

/// The runs of letters in a text.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}
