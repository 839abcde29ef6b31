//! Finds metrics, progress and faults in what a run prints and what its runtime measures.
//!
//! An [`Analysis`] is fed a run's journal (its recorded output and samples) in order. It does no
//! I/O and reads no clock, and it can be serialised and resumed in another process.
//!
//! Text passes through `syntax`, which parses one line, and then `readers`, which remember what
//! earlier lines said. The readers write to `record`, which keeps the series and the progress, and
//! passes each value to the rules in `alerts`.

mod alerts;
mod progress;
mod readers;
mod record;
mod resources;
mod series;
mod syntax;

use std::time::Duration;

use model::{AlertKind, Sample, State, Status, Summary};
use serde::{Deserialize, Serialize};

use crate::alerts::{Disk, IdleGpu};
use crate::readers::Readers;
use crate::record::Record;
use crate::resources::Resources;
use crate::syntax::lines::Lines;

/// Samples come every few seconds, or every 30 s when space is short. After a longer gap than this,
/// nothing is assumed about what the run did in between.
const LONGEST_GAP_MILLIS: i64 = 90_000;
/// A run whose last output is younger than this is in the midst of printing.
const PRINTING_MILLIS: i64 = 1000;
/// By this time without a sign of life, every alert that a run's last output can raise has come.
const SETTLED_AFTER: Duration = Duration::from_secs(10);

/// The settings that a run's alerts depend on, besides its output and samples.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a run may show no life or progress, or leave its GPU unused, before an alert.
    /// `None` means no limit.
    pub stall: Option<Duration>,
    /// Whether the runtime has a GPU that is paid for.
    pub is_gpu_billed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The point's series, as an index into [`Analysis::series`].
    pub series: u16,
    /// The training step or, in a series of resource use, the seconds since the first sample.
    pub step: i64,
    pub value: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub axis: Axis,
    /// This printed series is hidden, because a log file has the same metric with more digits.
    pub is_superseded: bool,
}

/// What the steps of a series count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Axis {
    Step,
    Epoch,
    /// The program gave no step, so the points are numbered from 1.
    Count,
    /// Only series of resource use have this axis.
    Seconds,
}

/// A detected fault, which the caller stores as an alert of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: AlertKind,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Analysis {
    stdout: Lines,
    stderr: Lines,
    readers: Readers,
    record: Record,
    resources: Resources,
    idle_gpu: IdleGpu,
    disk: Disk,
    sampled_at: Option<i64>,
    output_at: Option<i64>,
    quiet_seconds: f64,
}

impl Analysis {
    /// Raise this whenever the serialised form changes, or the way in which output is interpreted.
    /// A stored analysis of another version is then rebuilt from the run's output and samples.
    pub const VERSION: u32 = 4;

    /// Reads the next bytes of a stream, which may end anywhere in a line.
    pub fn read_text(&mut self, stream: Stream, bytes: &[u8]) {
        let lines = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        };
        self.record.stream = Some(stream);
        lines.split(bytes, |piece| self.readers.read(piece, &mut self.record));
        self.record.stream = None;
    }

    /// Reads the JSON content of a kernel's `display_data`, `update_display_data` or `error`.
    pub fn read_message(&mut self, kind: &str, display_id: Option<&str>, content: &[u8]) {
        self.readers.read_message(kind, display_id, content, &mut self.record);
    }

    /// Notes that a kernel begins its next cell.
    pub fn begin_cell(&mut self) {
        self.end_output();
        self.readers = Readers::default();
        self.record.begin_cell();
    }

    /// Reads a sample, after the text that was printed before it.
    pub fn read_sample(&mut self, sample: &Sample, limits: Limits) {
        let gap = self.sampled_at.map(|earlier| sample.time.saturating_sub(earlier));
        let elapsed = gap.filter(|gap| (0..=LONGEST_GAP_MILLIS).contains(gap));
        let elapsed = elapsed.map(|millis| Duration::from_millis(millis.unsigned_abs()));
        self.sampled_at = Some(sample.time);
        self.output_at = sample.output_at.or(self.output_at);
        let quiet = sample.usage.as_ref().map_or(0.0, |usage| usage.quiet_seconds);
        self.quiet_seconds = Duration::try_from_secs_f64(quiet).unwrap_or_default().as_secs_f64();
        let quiet = self.quiet_for();

        let record = &mut self.record;
        for lines in [&self.stdout, &self.stderr] {
            self.readers.peek(&lines.unfinished(), record);
        }
        self.readers.note_sample(record);
        for scalars in &sample.scalars {
            readers::read_scalars(scalars, record);
        }
        record.progress.note_time(sample.time);
        let is_printing =
            self.output_at.is_some_and(|at| sample.time.saturating_sub(at) < PRINTING_MILLIS);
        record.nans.note_sample(is_printing, &mut record.findings);

        let usage = sample.usage.as_ref();
        if let Some(usage) = usage {
            self.resources.read(sample.time, usage, &mut record.series);
            self.disk.check(sample.time, usage, &mut record.findings);
        }
        self.idle_gpu.check(usage, elapsed, limits, &mut record.findings);
        record.errors.note_peaks(&self.resources);
        record.errors.check_hang(elapsed, quiet, &mut record.findings);
        record.stall.check(elapsed, quiet, limits, &record.progress, &mut record.findings);
    }

    /// Finishes the analysis with the run's final state, and reads any last line without a newline.
    pub fn finish(&mut self, state: &State) {
        self.end_output();
        self.record.conclude(state.status == Status::Succeeded);
        self.record.errors.check_ending(state, &self.resources, &mut self.record.findings);
    }

    fn end_output(&mut self) {
        self.read_text(Stream::Stdout, b"\n");
        self.read_text(Stream::Stderr, b"\n");
        self.readers.flush(&mut self.record);
    }

    /// Returns the points that were found since the last call. Points are not serialised with the
    /// analysis, so the caller must keep them.
    pub fn take_points(&mut self) -> Vec<Point> {
        self.record.series.take_points()
    }

    /// Every series so far, in the order of their indexes, which never change. A series may have no
    /// point yet, and its name and axis may change as more is learnt.
    pub fn series(&self) -> Vec<Series> {
        self.record.series.list()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            steps: self.record.progress.steps(),
            metrics: self.record.series.most_telling(),
            resources: self.resources.summary(),
            last_output_at: self.output_at.map(base::time::from_millis),
        }
    }

    /// Whether further samples without a sign of life would raise no alert for at least `time`.
    pub fn can_rest_for(&self, time: Duration, limits: Limits) -> bool {
        let quiet = self.quiet_for();
        quiet >= SETTLED_AFTER
            && self.record.stall.due_in(quiet, limits).is_none_or(|due| due > time)
    }

    /// Every finding so far, oldest first. The list only grows.
    pub fn findings(&self) -> &[Finding] {
        self.record.findings.list()
    }

    /// For how long the run had shown no sign of life at its last sample.
    pub fn quiet_for(&self) -> Duration {
        Duration::try_from_secs_f64(self.quiet_seconds).unwrap_or_default()
    }
}
