//! A caller's regular expression, tried on each line of output.

use base::{Error, Result};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::literal::{ExtractKind, Extractor};

use crate::Pace;
use crate::text::shown;

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MOST_CUES: usize = 32;
const SHOWN_BYTES: usize = 400;
const ESCAPE: u8 = 0x1b;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Compiles the pattern. `argument` is the name of the tool argument, for the error message.
    pub fn new(argument: &str, pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
        regex.map(Self).map_err(|cause| {
            Error::invalid(format!("`{argument}` is not a usable regular expression: {cause}"))
        })
    }

    /// Whether the line matches, with or without its colour codes. Callers see it without them.
    pub(crate) fn matches(&self, line: &[u8]) -> bool {
        self.0.is_match(line) || (line.contains(&ESCAPE) && self.0.is_match(shown(line).as_bytes()))
    }

    /// The lines of `text` that match, each shown as by [`Self::around_match`].
    pub fn lines(&self, text: &str) -> impl Iterator<Item = String> {
        let matching = text.lines().map(str::as_bytes).filter(|line| self.matches(line));
        matching.map(|line| self.around_match(&shown(line)))
    }

    /// Returns a matching line whole, or only the part around the match if the line is long.
    pub(crate) fn around_match(&self, line: &str) -> String {
        let found = self.0.find(line.as_bytes()).map_or(0, |found| found.start());
        let start =
            found.saturating_sub(SHOWN_BYTES / 3).min(line.len().saturating_sub(SHOWN_BYTES));
        let (start, end) =
            (line.floor_char_boundary(start), line.floor_char_boundary(start + SHOWN_BYTES));
        let dots = |is_cut| if is_cut { "..." } else { "" };
        let part = notebook::without_encoded_data(line[start..end].to_owned());
        format!("{}{part}{}", dots(start > 0), dots(end < line.len()))
    }

    /// The pace at which to watch for a match. The runtime is given only literal strings to look
    /// for, as Python's regex engine could take for ever on the expression itself.
    pub fn pace(&self) -> Pace {
        let cues = [ExtractKind::Prefix, ExtractKind::Suffix].map(|end| self.cues(end));
        let shortest = |cues: &Vec<String>| cues.iter().map(String::len).min();
        cues.into_iter().flatten().max_by_key(shortest).map_or(Pace::Eager, Pace::Cued)
    }

    /// Literal strings, one of which begins (or ends, according to `end`) every match.
    fn cues(&self, end: ExtractKind) -> Option<Vec<String>> {
        let parsed = regex_syntax::parse(self.0.as_str()).ok()?;
        let found = Extractor::new().kind(end).limit_total(MOST_CUES).extract(&parsed);
        let texts = found.literals()?.iter().map(|it| String::from_utf8(it.as_bytes().into()).ok());
        texts.map(|text| text.filter(|text| !text.is_empty())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_is_cued_by_what_every_match_must_hold() {
        let pace = |pattern| Pattern::new("until", pattern).unwrap().pace();
        let cued = |cues: &[&str]| Pace::Cued(cues.iter().map(|cue| (*cue).to_owned()).collect());
        assert_eq!(pace(r"^epoch \d+"), cued(&["epoch "]));
        assert_eq!(pace(r"\w+ saved"), cued(&[" saved"]));
        assert_eq!(pace("done|Error"), cued(&["done", "Error"]));
        assert_eq!([pace(r"\w+"), pace("done|")], [Pace::Eager, Pace::Eager]);
    }
}
