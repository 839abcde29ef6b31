//! Values that must stay out of results, errors and logs.
//!
//! [`Secret`] keeps them out by type. [`scrub`] is the fallback for text that we did not write,
//! such as a proxy's error page or a printed variable.

use std::collections::VecDeque;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer, Serialize};

use crate::locked;

pub const MASK: &str = "[secret]";
/// The length of the shortest secret that is masked. Masking shorter ones would mangle ordinary
/// text and hide nothing.
pub const SHORTEST_MASKED: usize = 4;
/// How many recent tokens are masked. Tokens are renewed endlessly, and older ones have expired.
const TOKENS_REMEMBERED: usize = 512;

static TOKENS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
static PINNED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A credential. It prints as a mask, and serializes in full, for storage.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        if value.len() >= SHORTEST_MASKED {
            let mut tokens = locked(&TOKENS);
            tokens.retain(|known| *known != value);
            tokens.push_front(value.clone());
            tokens.truncate(TOKENS_REMEMBERED);
        }
        Self(value)
    }

    /// A secret that never expires, and so is masked for the life of the process.
    pub fn pinned(value: impl Into<String>) -> Self {
        let value = value.into();
        let mut pinned = locked(&PINNED);
        if value.len() >= SHORTEST_MASKED && !pinned.contains(&value) {
            pinned.push(value.clone());
        }
        Self(value)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

/// Masks every secret that this process has seen.
pub fn scrub(text: &str) -> String {
    let (tokens, pinned) = (locked(&TOKENS), locked(&PINNED));
    let mut present: Vec<&String> =
        tokens.iter().chain(pinned.iter()).filter(|secret| text.contains(*secret)).collect();
    // Mask the longest first, so that a secret containing another is masked completely.
    present.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    present.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_stay_out_of_debug_output_and_scrubbed_text() {
        let inner = Secret::new("tok-12345");
        let outer: Secret = serde_json::from_str("\"long-tok-12345-tail\"").unwrap();
        assert_eq!(format!("{inner:?} {outer:?}"), "[secret] [secret]");
        assert_eq!(scrub("a long-tok-12345-tail b tok-12345"), "a [secret] b [secret]");
    }

    #[test]
    fn short_values_are_not_masked() {
        Secret::new("ab");
        assert_eq!(scrub("about"), "about");
    }
}
