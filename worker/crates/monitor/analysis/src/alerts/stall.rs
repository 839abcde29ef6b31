//! Finds a run that shows no sign of life, or that is alive but has stopped making progress.

use std::time::Duration;

use model::AlertKind;
use serde::{Deserialize, Serialize};

use super::{Findings, span};
use crate::progress::Progress;
use crate::syntax::{with_lowercase, words};
use crate::{Limits, Stream};

/// Progress is steady once a run has reported this many steps, over `STEADY_SAMPLES` samples.
const STEADY_ADVANCES: u64 = 10;
const STEADY_SAMPLES: u64 = 3;
/// A pause in progress is normal up to this many times the run's longest earlier pause.
const PAUSE_FACTOR: u32 = 3;
const ADVICE: &str = "Look at its stacks and its last output, and cancel it if it is stuck.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stall {
    printed_advances: u64,
    file_advances: u64,
    samples_with_progress: u64,
    /// Whether the main loop has advanced since the last sample. `has_moved` also counts other
    /// progress, such as a download's.
    has_advanced: bool,
    has_moved: bool,
    pause: Duration,
    longest_pause: Duration,
    announcement: Option<Announcement>,
    /// Whether the current time without any sign of life has raised an alert. `is_pause_reported`
    /// is the same for the current time without progress.
    is_silence_reported: bool,
    is_pause_reported: bool,
}

/// The program has said that it is evaluating, saving or the like, or that it has finished.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Announcement {
    stream: Option<Stream>,
    /// No sample has come since the announcement, so steps that now arrive on the other output
    /// stream may have been printed before it.
    is_fresh: bool,
}

impl Stall {
    pub fn advance(&mut self, stream: Option<Stream>) {
        self.printed_advances += 1;
        (self.has_advanced, self.has_moved) = (true, true);
        self.announcement.take_if(|it| it.stream == stream || !it.is_fresh);
    }

    pub fn advance_in_file(&mut self, points: usize) {
        self.file_advances += points as u64;
        (self.has_advanced, self.has_moved) = (true, true);
        // Log files are flushed late, so their steps cancel an announcement such as "Saving" only
        // if the program prints no steps.
        if self.printed_advances == 0 {
            self.announcement.take_if(|it| !it.is_fresh);
        }
    }

    /// Notes progress that is not the main loop's, such as a download's or an evaluation's.
    pub fn advance_aside(&mut self) {
        self.has_moved = true;
    }

    pub fn begin_cell(&mut self) {
        *self = Self { is_silence_reported: self.is_silence_reported, ..Self::default() };
    }

    /// Reads a line without metrics, which may announce work such as saving that excuses a pause.
    pub fn read_line(&mut self, line: &[u8], stream: Option<Stream>) {
        if self.printed_advances + self.file_advances == 0 {
            return;
        }
        let mut announces = false;
        for word in words(&line[..line.len().min(256)]).filter(|word| word.len() >= 4) {
            match with_lowercase(word, announces_other_work) {
                Some(true) => announces = true,
                Some(false) => return self.announcement = None,
                None => {}
            }
        }
        if announces {
            self.announcement = Some(Announcement { stream, is_fresh: true });
        }
    }

    /// Checks for a stall at each sample. `elapsed` is the time since the previous sample, or
    /// `None` if the gap is too long to know what happened in it.
    pub fn check(
        &mut self,
        elapsed: Option<Duration>,
        quiet: Duration,
        limits: Limits,
        progress: &Progress,
        out: &mut Findings,
    ) {
        self.measure_pause(elapsed);
        let Some(limit) = limits.stall else { return };
        let step =
            || progress.steps().map(|it| format!(" at step {}", it.step)).unwrap_or_default();
        let is_silent = quiet >= limit;
        if is_silent && !self.is_silence_reported && !self.is_pause_reported {
            out.add(AlertKind::Stalled, || {
                format!(
                    "The run has shown no sign of life for {}{}: no output, no file or network \
                     traffic, and no CPU or GPU use. {ADVICE}",
                    span(quiet),
                    step()
                )
            });
        }
        self.is_silence_reported = is_silent;

        let is_steady = self.samples_with_progress >= STEADY_SAMPLES
            && self.printed_advances + self.file_advances >= STEADY_ADVANCES;
        let is_expected = self.announcement.is_some() || progress.may_have_ended();
        let is_long =
            self.pause >= limit && self.pause > self.longest_pause.saturating_mul(PAUSE_FACTOR);
        if is_steady && is_silent {
            self.is_pause_reported = true;
        } else if is_steady && is_long && !is_expected && !self.is_pause_reported {
            self.is_pause_reported = true;
            out.add(AlertKind::Stalled, || {
                format!(
                    "The run made steady progress, but has made none for {}{}. It may be \
                     deadlocked, or retrying something for ever. {ADVICE}",
                    span(self.pause),
                    step()
                )
            });
        }
    }

    /// The least time until a run that has been `quiet` and stays so can be found stalled. `None` if
    /// it cannot be, or already has been.
    pub fn due_in(&self, quiet: Duration, limits: Limits) -> Option<Duration> {
        let limit =
            limits.stall.filter(|_| !self.is_silence_reported && !self.is_pause_reported)?;
        let has_progressed = self.samples_with_progress >= STEADY_SAMPLES;
        Some(limit.saturating_sub(if has_progressed { quiet.max(self.pause) } else { quiet }))
    }

    fn measure_pause(&mut self, elapsed: Option<Duration>) {
        self.samples_with_progress += u64::from(std::mem::take(&mut self.has_advanced));
        if std::mem::take(&mut self.has_moved) {
            // Neither the wait for the first step nor a stall is one of the run's normal pauses.
            if self.samples_with_progress > 1 && !self.is_pause_reported {
                self.longest_pause = self.longest_pause.max(self.pause);
            }
            (self.pause, self.is_pause_reported) = (Duration::ZERO, false);
        } else {
            self.pause = elapsed.map_or(Duration::ZERO, |it| self.pause.saturating_add(it));
        }
        if let Some(announcement) = &mut self.announcement {
            announcement.is_fresh = false;
        }
    }
}

/// `Some(true)` for a word that announces work without steps, such as "saving". `Some(false)` for a
/// word that signals trouble, such as "retrying".
#[rustfmt::skip]
fn announces_other_work(word: &[u8]) -> Option<bool> {
    match word {
        b"benchmarking" | b"compiling" | b"complete" | b"completed" | b"computing" | b"converting"
        | b"done" | b"downloading" | b"eval" | b"evaluating" | b"evaluation" | b"exporting"
        | b"finished" | b"generating" | b"inference" | b"loading" | b"merging" | b"plotting"
        | b"predicting" | b"pushing" | b"quantizing" | b"sampling" | b"saving" | b"stopped"
        | b"stopping" | b"testing" | b"uploading" | b"validating" | b"validation" | b"writing" => {
            Some(true)
        }
        b"reconnecting" | b"retry" | b"retrying" | b"traceback" => Some(false),
        _ => None,
    }
}
