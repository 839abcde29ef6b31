//! A job's log: what its attempts printed, one after another, as a journal of its own.

use std::io::Read;
use std::ops::{ControlFlow, Range};

use base::{Error, Result};
use model::JournalFile;
use model::job::Job;
use runs::{Piece, Stream, Transcript};
use serde::{Deserialize, Serialize};
use store::Output;

use crate::driver::Driver;
use crate::folder;

const CHUNK_BYTES: u64 = 1 << 20;
/// Room for the log's last whole event, and for a part of one after it.
const LAST_EVENTS_BYTES: u64 = 256;

/// The attempt that is being copied, and where its own text begins in the log.
#[derive(Default, Serialize, Deserialize)]
struct Place {
    attempt: usize,
    at: u64,
}

/// A line of the log's events: the text from `at` onwards belongs to the stream named `kind`.
#[derive(Serialize, Deserialize)]
struct Label {
    at: u64,
    kind: String,
}

impl Driver {
    /// A full disk must not keep a runtime from being released, and the attempts keep their own output.
    pub(crate) fn extend_log(&self, job: &Job) {
        if let Err(error) = self.copy_log(job) {
            tracing::warn!(job = self.id, exception = %error, "cannot write a job's log");
        }
    }

    /// The log's length is the cursor, so a cut anywhere is made good by the next call.
    fn copy_log(&self, job: &Job) -> Result<()> {
        let (runs, own) = (&self.jobs.runs, self.jobs.runs.get(&self.id)?);
        let log = self.jobs.store.output(&own);
        let place_file = log.path("attempt.json");
        let mut place: Place = folder::read(&place_file).unwrap_or_default();
        for (index, attempt) in job.attempts.iter().enumerate().skip(place.attempt) {
            let Some(id) = &attempt.run_id else { continue };
            let sizes = log.cursor()?;
            let mut heading = String::new();
            if index > 0 {
                let hardware = attempt.hardware.as_deref().unwrap_or_default();
                let loss = job.attempts[index - 1].loss.as_deref().unwrap_or_default();
                heading = format!("\n--- attempt {}, on {hardware}, after {loss} ---\n", index + 1);
            }
            if index > place.attempt {
                place = Place { attempt: index, at: sizes.text + heading.len() as u64 };
                folder::write(&place_file, &place)?;
            }
            if sizes.text < place.at {
                let start = place.at - heading.len() as u64;
                write_labels(&log, [(start, Stream::Stdout)])?;
                log.put(JournalFile::Text, start, heading.as_bytes())?;
            }
            let transcript = runs.transcript(&runs.get(id)?)?;
            let text = transcript.text();
            for from in
                (sizes.text.saturating_sub(place.at)..text.len()).step_by(CHUNK_BYTES as usize)
            {
                let streams = streams_in(&transcript, from..from + CHUNK_BYTES)?;
                write_labels(&log, streams.into_iter().map(|(at, it)| (place.at + at, it)))?;
                log.put(JournalFile::Text, place.at + from, &text.read(from..from + CHUNK_BYTES)?)?;
            }
        }
        if job.stage == model::job::Stage::Ended {
            log.sync();
        }
        Ok(())
    }
}

/// Each stretch of an attempt's text that reaches into `wanted`: where it starts, and its stream.
fn streams_in(transcript: &Transcript, wanted: Range<u64>) -> Result<Vec<(u64, Stream)>> {
    let mut streams = Vec::new();
    transcript.each_from(wanted.start, |piece, range| {
        if range.start >= wanted.end {
            return ControlFlow::Break(());
        }
        let start = range.start.max(wanted.start);
        if let Piece::Stream(stream) = piece
            && start < range.end
        {
            streams.push((start, stream));
        }
        ControlFlow::Continue(())
    })?;
    Ok(streams)
}

/// Appends an event for each change of stream. Events are written before their text, so after a
/// cut the log may have some of them already.
fn write_labels(log: &Output, streams: impl IntoIterator<Item = (u64, Stream)>) -> Result<()> {
    let (mut last, end) = last_label(log)?;
    let mut lines = String::new();
    for (at, stream) in streams {
        if last.as_ref().is_none_or(|last| last.at <= at && last.kind != stream.name()) {
            let label = Label { at, kind: stream.name().to_owned() };
            lines += &serde_json::to_string(&label).map_err(Error::internal)?;
            lines.push('\n');
            last = Some(label);
        }
    }
    log.put(JournalFile::Events, end, lines.as_bytes())
}

/// The log's last whole event, and the offset at which its line ends.
fn last_label(log: &Output) -> Result<(Option<Label>, u64)> {
    let size = log.cursor()?.events;
    if size == 0 {
        return Ok((None, 0));
    }
    let (start, mut tail) = (size.saturating_sub(LAST_EVENTS_BYTES), String::new());
    let read = log.open(JournalFile::Events, start)?.read_to_string(&mut tail);
    read.map_err(|cause| Error::io("read", &log.path(JournalFile::Events.name()), cause))?;
    tail.truncate(tail.rfind('\n').map_or(0, |end| end + 1));
    let label = tail.lines().next_back().and_then(|line| serde_json::from_str(line).ok());
    Ok((label, start + tail.len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_that_were_cut_off_anywhere_are_completed_and_not_repeated() {
        let streams = (0..20).map(|at| (at, [Stream::Stdout, Stream::Stderr][at as usize / 2 % 2]));
        let folder = tempfile::tempdir().unwrap();
        let log = Output::new(folder.path().to_owned());
        write_labels(&log, streams.clone()).unwrap();
        let whole = std::fs::read_to_string(log.path("events")).unwrap();
        assert_eq!(whole.lines().count(), 10);
        for cut in 0..=whole.len() {
            std::fs::write(log.path("events"), &whole[..cut]).unwrap();
            write_labels(&log, streams.clone()).unwrap();
            assert_eq!(std::fs::read_to_string(log.path("events")).unwrap(), whole, "cut at {cut}");
        }
    }
}
