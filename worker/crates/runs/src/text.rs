//! Reads and searches selected byte ranges of a run's text output, as if they were one file.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use base::{Error, Result};
use model::JournalFile;
use store::Output;

use crate::Pattern;

/// How many bytes are read into memory at once. A longer line is searched in pieces of this size.
const WINDOW: u64 = 1 << 20;
const LONGEST_RESUMED: u64 = 4096;

/// One piece of a log. Only a job's log has more than one.
pub(crate) enum Source {
    /// A journal's text, and how many bytes to read from its start.
    Journal(Output, u64),
    Heading(String),
}

impl Source {
    pub fn length(&self) -> u64 {
        match self {
            Self::Journal(_, length) => *length,
            Self::Heading(text) => text.len() as u64,
        }
    }

    fn append_to(&self, bytes: &mut Vec<u8>, ranges: &[Range<u64>]) -> Result<()> {
        match self {
            Self::Journal(output, _) => {
                let mut file = output.open(JournalFile::Text, 0)?;
                for range in ranges {
                    file.seek(SeekFrom::Start(range.start))
                        .and_then(|_| (&file).take(range.end - range.start).read_to_end(bytes))
                        .map_err(|cause| Error::io("read", &output.path(""), cause))?;
                }
            }
            Self::Heading(text) => {
                for range in ranges {
                    bytes.extend(&text.as_bytes()[range.start as usize..range.end as usize]);
                }
            }
        }
        Ok(())
    }
}

pub struct Text {
    sources: Vec<Source>,
    /// For each selected range: its start offset in this text, and its position in the concatenated
    /// sources.
    stretches: Vec<(u64, Range<u64>)>,
    length: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    pub range: Range<u64>,
    /// The line as a terminal would show it. A long line is cut to the part around the match.
    pub line: String,
}

pub(crate) fn shown(bytes: &[u8]) -> String {
    notebook::terminal::render(&String::from_utf8_lossy(bytes))
}

impl Text {
    pub(crate) fn new(sources: Vec<Source>, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut length = 0;
        let placed = ranges.into_iter().filter(|range| !range.is_empty()).map(|range| {
            let start = length;
            length += range.end - range.start;
            (start, range)
        });
        let stretches = placed.collect();
        Self { sources, stretches, length }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The bytes in `range`, as far as there are any.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let end = range.end.min(self.length);
        let mut bytes = Vec::new();
        if range.start >= end {
            return Ok(bytes);
        }
        let first = self.stretches.partition_point(|(start, _)| *start <= range.start) - 1;
        let stretches = self.stretches[first..].iter().take_while(|(start, _)| *start < end);
        let mut source_start = 0;
        for source in &self.sources {
            let source_end = source_start + source.length();
            let mut wanted = Vec::new();
            for (start, stretch) in stretches.clone() {
                let from = source_start.max(stretch.start + range.start.saturating_sub(*start));
                let to = source_end.min(stretch.end).min(stretch.start + (end - start));
                if from < to {
                    wanted.push(from - source_start..to - source_start);
                }
            }
            if !wanted.is_empty() {
                source.append_to(&mut bytes, &wanted)?;
            }
            source_start = source_end;
        }
        Ok(bytes)
    }

    /// The bytes in `range` as a terminal would display them, with control codes applied.
    pub fn shown(&self, range: Range<u64>) -> Result<String> {
        self.read(range).map(|bytes| shown(&bytes))
    }

    /// Where the last `lines` lines before `end` begin.
    pub fn start_of_tail(&self, end: u64, lines: u64) -> Result<u64> {
        // Skip the last byte, as a trailing newline ends the last line and does not start another.
        let mut end = end.min(self.length).saturating_sub(1);
        let (mut left, mut window) = (lines, 4096);
        while end > 0 {
            let start = end.saturating_sub(window);
            for (place, byte) in self.read(start..end)?.into_iter().enumerate().rev() {
                left -= u64::from(byte == b'\n');
                if left == 0 {
                    return Ok(start + place as u64 + 1);
                }
            }
            (end, window) = (start, WINDOW.min(4 * window));
        }
        Ok(0)
    }

    /// The last line that is not blank, as a terminal would display it.
    pub fn last_line(&self) -> Result<Option<String>> {
        let shown = self.shown(self.length.saturating_sub(4096)..self.length)?;
        let line = shown.lines().map(str::trim).rfind(|line| !line.is_empty());
        Ok(line.map(|line| notebook::without_encoded_data(line.to_owned())))
    }

    /// The offset from which to search for matches that are new since `offset`. If a line was
    /// unfinished at `offset`, that is the line's start, unless it had matched already.
    pub fn resume_at(&self, pattern: &Pattern, offset: u64) -> Result<u64> {
        let before = self.read(offset.saturating_sub(LONGEST_RESUMED)..offset)?;
        let begun = before.rsplit(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default();
        let is_new = offset <= self.length && !pattern.matches(begun);
        Ok(if is_new { offset - begun.len() as u64 } else { offset })
    }

    /// The first `limit` matching lines in `range`, and the offset at which to resume the search. A
    /// carriage return also ends a line, so each state of a progress bar counts. An unfinished last
    /// line is tested, and if it does not match, the next search tests it again.
    pub fn search(
        &self,
        pattern: &Pattern,
        range: Range<u64>,
        limit: usize,
    ) -> Result<(Vec<Match>, u64)> {
        let (mut from, end) = (range.start, range.end.min(self.length));
        let mut matches = Vec::new();
        while from < end {
            let window = self.read(from..end.min(from + WINDOW))?;
            let (window_start, is_last) = (from, from + WINDOW >= end);
            for piece in window.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
                let line = piece.strip_suffix(b"\n").or(piece.strip_suffix(b"\r"));
                if line.is_none() && !is_last && from > window_start {
                    break; // It goes on in the next window.
                }
                let after = from + piece.len() as u64;
                let text = line.unwrap_or(piece);
                if !text.is_empty() && pattern.matches(text) {
                    matches.push(Match {
                        range: from..after,
                        line: pattern.around_match(&shown(text)),
                    });
                } else if line.is_none() && is_last {
                    return Ok((matches, from));
                }
                from = after;
                if matches.len() == limit {
                    return Ok((matches, from));
                }
            }
        }
        Ok((matches, from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(content: &[u8], ranges: Vec<Range<u64>>) -> (tempfile::TempDir, Text) {
        let folder = tempfile::tempdir().unwrap();
        let output = Output::new(folder.path().to_owned());
        output.put(JournalFile::Text, 0, content).unwrap();
        (folder, Text::new(vec![Source::Journal(output, content.len() as u64)], ranges))
    }

    fn whole(content: &[u8]) -> (tempfile::TempDir, Text) {
        text_of(content, std::iter::once(0..content.len() as u64).collect())
    }

    #[test]
    fn any_page_of_any_stretches_is_byte_exact() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let content: Vec<u8> = (0..200).map(|_| random.u8(..)).collect();
            let mut cuts: Vec<u64> = (0..12).map(|_| random.u64(0..=200)).collect();
            cuts.sort_unstable();
            let ranges: Vec<_> = cuts.chunks(2).map(|pair| pair[0]..pair[1]).collect();
            let expected: Vec<u8> = ranges
                .iter()
                .flat_map(|range| range.clone().map(|i| content[i as usize]))
                .collect();
            let (_folder, text) = text_of(&content, ranges);
            let (start, length) = (random.usize(0..150), random.usize(0..150));
            let page: Vec<u8> = expected.iter().copied().skip(start).take(length).collect();
            let read = text.read(start as u64..(start + length) as u64).unwrap();
            assert_eq!((read, text.len()), (page, expected.len() as u64), "seed {seed}");
        }
    }

    #[test]
    fn a_tail_is_counted_in_lines_whether_or_not_the_last_is_closed() {
        for (content, lines, start) in
            [("a\nb\nc\n", 2, 2), ("a\nb\nc", 2, 2), ("a\nb\n", 5, 0), ("", 1, 0), ("a\n\n", 1, 2)]
        {
            let (_folder, text) = whole(content.as_bytes());
            assert_eq!(text.start_of_tail(u64::MAX, lines).unwrap(), start, "{content:?}");
        }
    }

    #[test]
    fn a_search_sees_through_colours_and_progress_bars_and_resumes_at_an_open_line() {
        let (_folder, text) = whole(b"1%\rloss \x1b[32m0.5\x1b[0m\r\nlos");
        let pattern = Pattern::new("until", r"^loss 0\.\d$").unwrap();
        let (matches, next) = text.search(&pattern, 0..u64::MAX, 5).unwrap();
        assert_eq!(matches, [Match { range: 3..21, line: "loss 0.5".into() }]);
        assert_eq!(next, 22);
    }

    #[test]
    fn a_line_across_two_windows_still_matches() {
        let mut content = vec![b'x'; WINDOW as usize - 3];
        content.extend(b"\nneedle\n");
        let (_folder, text) = whole(&content);
        let (matches, _) =
            text.search(&Pattern::new("search", "needle").unwrap(), 0..u64::MAX, 5).unwrap();
        assert_eq!(matches, [Match { range: WINDOW - 2..WINDOW + 5, line: "needle".into() }]);
    }
}
