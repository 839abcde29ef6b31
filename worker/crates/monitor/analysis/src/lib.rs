//! Finds metrics, progress and faults in what a run prints and what its runtime measures.
//!
//! An [`Analysis`] is fed a run's journal in order. It does no I/O and reads no clock, and it can be
//! stored and go on in another process.

use std::time::Duration;

use model::{AlertKind, Sample, State, Summary};
use serde::{Deserialize, Serialize};

/// What the alerts of one run depend on, besides its journal.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a run may show no life or progress, or leave its GPU unused. `None` is for ever.
    pub stall: Option<Duration>,
    /// Whether the runtime has a GPU that is paid for.
    pub is_gpu_billed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// A log file has the same metric with more digits, so this printed series is not shown.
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

/// The evidence for an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: AlertKind,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Analysis {
    findings: Vec<Finding>,
}

impl Analysis {
    /// Raise this whenever the stored form or the reading of a journal changes. A stored analysis
    /// of another version is then made again from the journal.
    pub const VERSION: u32 = 1;

    /// Reads the next bytes of a stream, which may end anywhere in a line.
    pub fn read_text(&mut self, _stream: Stream, _bytes: &[u8]) {}

    /// Reads the JSON content of a kernel's `display_data`, `update_display_data` or `error`.
    pub fn read_message(&mut self, _kind: &str, _display_id: Option<&str>, _content: &[u8]) {}

    /// Notes that a kernel begins its next cell.
    pub fn begin_cell(&mut self) {}

    /// Reads a sample, after the text that was printed before it.
    pub fn read_sample(&mut self, _sample: &Sample, _limits: Limits) {}

    /// Reads how the run ended, and any last line that has no end.
    pub fn finish(&mut self, _state: &State) {}

    /// Returns the points that were found since the last call. They are not part of the stored form.
    pub fn take_points(&mut self) -> Vec<Point> {
        Vec::new()
    }

    /// Every series so far, in the order of their indexes, which never change.
    pub fn series(&self) -> Vec<Series> {
        Vec::new()
    }

    pub fn summary(&self) -> Summary {
        Summary::default()
    }

    /// Every finding so far, oldest first. The list only grows.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// For how long the run had shown no sign of life at its last sample.
    pub fn quiet_for(&self) -> Duration {
        Duration::ZERO
    }
}
