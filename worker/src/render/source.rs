//! A cell's source as replies show it.

use std::sync::LazyLock;

use base::secret::{MASK, scrub};
use regex::{Captures, Regex};

/// Base64 data in a cell's source is shown up to this length, as that costs less than explaining
/// why it is missing.
const LONGEST_ENCODED: usize = 1000;

/// Returns a cell's source with secrets masked and long base64 left out (Colab pastes whole
/// pictures into cells). Call it before truncating the text, since a partial secret or data URL
/// would not be recognised.
pub fn shown(source: &str) -> String {
    static ENCODED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(";base64,([A-Za-z0-9+/=]+)").expect("it is well formed"));
    let fold = |found: &Captures| match found[1].len() {
        ..=LONGEST_ENCODED => found[0].to_owned(),
        bytes => format!(";base64,[colab-mcp: {bytes} bytes left out]"),
    };
    let masked = scrub(source);
    if masked.contains(";base64,") { ENCODED.replace_all(&masked, fold).into() } else { masked }
}

/// Detects a placeholder that a caller copied from a reply into a cell's `new` source: a secret's
/// mask or a "left out" notice, which only stood for part of the `old` source.
pub fn copied_mark<'a>(old: &str, new: &'a str) -> Option<&'a str> {
    static LEFT_OUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\[colab-mcp: [0-9]+ bytes left out\]").expect("it is well formed")
    });
    let masks = |text: &str| text.matches(MASK).count();
    if masks(new) > masks(old) && masks(&scrub(old)) > masks(old) {
        return Some(MASK);
    }
    let mark =
        LEFT_OUT.find(new).filter(|_| old.len() > LONGEST_ENCODED && !LEFT_OUT.is_match(old));
    mark.map(|mark| mark.as_str())
}
