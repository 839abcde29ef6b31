//! Reads a run's recorded output (its journal) as it stood at one moment, without loading it all.

mod erased;
mod job;

use std::io::{BufRead, BufReader, Read};
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use base::{Error, Result};
use model::{Cursor, Exception, JournalFile, Status, Streams};
use serde::Deserialize;
use serde_json::Value;
use store::Output;

use self::job::AttemptLog;
use crate::Text;
use crate::text::Source;

/// Stop the binary search of the events file at this many bytes, as reading on is then just as
/// fast.
const SEEK_WITHIN: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    pub fn of<T>(self, streams: &mut Streams<T>) -> &mut T {
        match self {
            Self::Stdout => &mut streams.stdout,
            Self::Stderr => &mut streams.stderr,
        }
    }
}

/// One item of a run's output, or a cell boundary. Visitors get each with its byte range in the
/// text.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Stream(Stream),
    Message(Message),
    Cell { index: usize },
    CellEnd { execution_count: Option<u64> },
}

/// A kernel's message other than a stream, with its content left on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub kind: String,
    pub display_id: Option<String>,
    /// For a `clear_output`: delay the clearing until the next output arrives.
    pub wait: bool,
    data: Range<u64>,
}

impl Message {
    pub fn size(&self) -> u64 {
        self.data.end - self.data.start
    }

    /// The message's content, as JSON.
    pub(crate) fn read_from(&self, output: &Output) -> Result<Vec<u8>> {
        let mut json = Vec::new();
        let read = output
            .open(JournalFile::Data, self.data.start)?
            .take(self.size())
            .read_to_end(&mut json);
        read.map_err(|cause| Error::io("read", &output.path(""), cause))?;
        Ok(json)
    }
}

/// A line of the journal's `events` file. Each `kind` of event has only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Event {
    pub at: u64,
    pub kind: String,
    r#type: String,
    data: (u64, u64),
    display: Option<String>,
    pub wait: bool,
    /// Whether the message is only shown in tool replies, and not saved in a notebook.
    pub unsaved: bool,
    pub index: usize,
    pub widget: Option<String>,
    /// For a `place` event, the group of tagged outputs that follows. For an `erase` event,
    /// `groups` has the groups that were cleared.
    group: Option<u64>,
    groups: Vec<u64>,
    pub execution_count: Option<u64>,
    pub time: Option<i64>,
    /// Whether the cell succeeded. Older versions of the agent write this and no `status`.
    pub ok: bool,
    pub status: Option<Status>,
    pub exception: Option<Exception>,
}

impl Event {
    pub fn message(self) -> Message {
        Message {
            kind: self.r#type,
            display_id: self.display,
            wait: self.wait,
            data: self.data.0..self.data.0.saturating_add(self.data.1),
        }
    }

    /// Converts the event to a [`Piece`]. `None` for a kind that only a notebook needs, or that a
    /// newer agent added.
    fn piece(self) -> Option<Piece> {
        Some(match self.kind.as_str() {
            "stdout" => Piece::Stream(Stream::Stdout),
            "stderr" => Piece::Stream(Stream::Stderr),
            "cell" => Piece::Cell { index: self.index },
            "cell_end" => Piece::CellEnd { execution_count: self.execution_count },
            "message" => Piece::Message(self.message()),
            _ => return None,
        })
    }
}

pub struct Transcript {
    output: Output,
    sizes: Cursor,
    /// For a job, its attempts, whose output is read in place of the job's own. Empty for other
    /// runs.
    attempts: Vec<AttemptLog>,
}

impl Transcript {
    pub(crate) fn open(output: Output) -> Result<Self> {
        Ok(Self { sizes: output.cursor()?, output, attempts: Vec::new() })
    }

    /// Visits each piece of the run's output in order, with its byte range in the text.
    pub fn each(&self, mut visit: impl FnMut(Piece, Range<u64>) -> Result<()>) -> Result<()> {
        self.events(|event, range| event.piece().map_or(Ok(()), |piece| visit(piece, range)))
    }

    /// Like [`Self::each`], but starts shortly before `offset` in the text, and stops when `visit`
    /// breaks.
    pub fn each_from(
        &self,
        offset: u64,
        mut visit: impl FnMut(Piece, Range<u64>) -> ControlFlow<()>,
    ) -> Result<()> {
        self.events_from(offset, |event, range| {
            Ok(event.piece().map_or(ControlFlow::Continue(()), |piece| visit(piece, range)))
        })
    }

    pub(crate) fn events(
        &self,
        mut visit: impl FnMut(Event, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        self.events_from(0, |event, range| visit(event, range).map(ControlFlow::Continue))
    }

    /// Visits the journal's events, starting shortly before `offset` in the run's text.
    fn events_from(
        &self,
        offset: u64,
        visit: impl FnMut(Event, Range<u64>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if self.attempts.is_empty() {
            self.journal_events(offset, visit)
        } else {
            self.attempt_events(offset, visit)
        }
    }

    fn journal_events(
        &self,
        offset: u64,
        mut visit: impl FnMut(Event, Range<u64>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if self.sizes.events == 0 {
            return Ok(());
        }
        let mut events = self.open_events(self.line_before(offset)?)?;
        let (mut last, mut start) = (None, 0);
        let mut line = Vec::new();
        loop {
            self.read_line(&mut events, &mut line)?;
            // A last line with no newline is still being copied from the runtime.
            let event = line.ends_with(b"\n").then(|| serde_json::from_slice::<Event>(&line));
            let event = event.map(|parsed| parsed.unwrap_or_default());
            let end =
                event.as_ref().map_or(u64::MAX, |event| event.at).clamp(start, self.sizes.text);
            if let Some(last) = last.take()
                && visit(last, start..end)?.is_break()
            {
                return Ok(());
            }
            let Some(event) = event else { return Ok(()) };
            (last, start) = (Some(event), end);
        }
    }

    /// The position in the events file of an event shortly before `offset` in the run's text.
    /// Events are in text order, so this is a binary search, and a page costs the same wherever it
    /// is.
    fn line_before(&self, offset: u64) -> Result<u64> {
        let (mut low, mut high, mut line) = (0, self.sizes.events, Vec::new());
        while offset > 0 && high.saturating_sub(low) > SEEK_WITHIN {
            let middle = low.midpoint(high);
            let mut events = self.open_events(middle)?;
            let next = middle + self.read_line(&mut events, &mut line)?;
            self.read_line(&mut events, &mut line)?;
            let event = serde_json::from_slice::<Event>(&line).ok();
            match event.filter(|event| event.at < offset && line.ends_with(b"\n")) {
                Some(_) => low = next,
                None => high = middle,
            }
        }
        Ok(low)
    }

    fn open_events(&self, position: u64) -> Result<impl BufRead + use<>> {
        let file = self.output.open(JournalFile::Events, position)?;
        Ok(BufReader::new(file.take(self.sizes.events - position)))
    }

    /// Reads the next line of the events file into `line`, and returns its length.
    fn read_line(&self, events: &mut impl BufRead, line: &mut Vec<u8>) -> Result<u64> {
        line.clear();
        let length = events.read_until(b'\n', line).map_err(|cause| self.unreadable(cause))?;
        Ok(length as u64)
    }

    /// All that the run printed, in order.
    pub fn text(&self) -> Text {
        let sources = self.sources();
        let length = sources.iter().map(Source::length).sum();
        Text::new(sources, std::iter::once(0..length))
    }

    fn sources(&self) -> Vec<Source> {
        let mut sources = vec![Source::Journal(self.output.clone(), self.sizes.text)];
        for attempt in &self.attempts {
            sources.push(Source::Heading(attempt.heading.clone()));
            sources.extend(attempt.transcript.sources());
        }
        sources
    }

    pub fn stream(&self, wanted: Stream) -> Result<Text> {
        let mut ranges = Vec::new();
        self.each(|piece, range| {
            ranges.extend((piece == Piece::Stream(wanted)).then_some(range));
            Ok(())
        })?;
        Ok(Text::new(self.sources(), ranges))
    }

    pub fn stream_sizes(&self) -> Result<Streams<u64>> {
        let mut sizes = Streams::default();
        self.each(|piece, range| {
            if let Piece::Stream(stream) = piece {
                *stream.of(&mut sizes) += range.end - range.start;
            }
            Ok(())
        })?;
        Ok(sizes)
    }

    /// Where one cell's output lies in the text, if the cell has begun.
    pub fn cell(&self, wanted: usize) -> Result<Option<Range<u64>>> {
        let (mut found, mut inside) = (None::<Range<u64>>, false);
        self.each(|piece, range| {
            if let Piece::Cell { index } = piece {
                inside = index == wanted;
            }
            if inside {
                found.get_or_insert(range.clone()).end = range.end;
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// A message's content, or null if it cannot be understood.
    pub fn content(&self, message: &Message) -> Result<Value> {
        Ok(serde_json::from_slice(&self.json(message)?).unwrap_or_default())
    }

    pub fn json(&self, message: &Message) -> Result<Vec<u8>> {
        if let Some((attempt, message)) = self.in_attempt(message) {
            return attempt.json(&message);
        }
        if message.data.start >= self.sizes.data {
            return Ok(Vec::new());
        }
        message.read_from(&self.output)
    }

    /// The path at which to save a file that is made from the message, such as its picture.
    pub fn path_for(&self, message: &Message, extension: &str) -> PathBuf {
        if let Some((attempt, message)) = self.in_attempt(message) {
            return attempt.path_for(&message, extension);
        }
        self.output.path(&format!("output-{}.{extension}", message.data.start))
    }

    fn unreadable(&self, cause: std::io::Error) -> Error {
        Error::io("read", &self.output.path(""), cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visit_from_an_offset_misses_nothing_after_it_and_skips_most_before() {
        let folder = tempfile::tempdir().unwrap();
        let output = Output::new(folder.path().to_owned());
        // Three events at each offset, and a last line that is still being copied.
        let line = |number: u64| format!("{{\"at\":{},\"kind\":\"stdout\"}}\n", number / 3 * 2);
        let events: String = (0..9000).map(line).chain(["{\"at\":1".to_owned()]).collect();
        output.put(JournalFile::Events, 0, events.as_bytes()).unwrap();
        output.put(JournalFile::Text, 0, &[b'x'; 6000]).unwrap();
        let transcript = Transcript::open(output).unwrap();
        let from = |offset| {
            let mut ranges = Vec::new();
            let visit = |_, range| {
                ranges.push(range);
                ControlFlow::Continue(())
            };
            transcript.each_from(offset, visit).map(|()| ranges).unwrap()
        };
        let all = from(0);
        assert_eq!(all.len(), 9000);
        for offset in (1..6000).step_by(333).chain([6000, u64::MAX]) {
            let (some, wanted) = (from(offset), all.iter().filter(|it| it.end >= offset).count());
            assert!(all.ends_with(&some), "from {offset}");
            assert!((wanted..wanted + 1000).contains(&some.len()), "from {offset}");
        }
    }
}
