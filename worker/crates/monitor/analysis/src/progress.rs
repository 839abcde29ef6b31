//! Follows the run's main loop: its step over all epochs, its total and the time left.

use model::Steps;
use serde::{Deserialize, Serialize};

use crate::syntax::Position;

/// The rate of steps is measured over the last one to two windows of this length.
const RATE_MILLIS: i64 = 600_000;

/// Where a step count came from. Later variants are more likely to be the main loop, and so win.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    #[default]
    None,
    File,
    Epoch,
    Step,
    /// A progress bar that shows no sign of being the training loop.
    PlainBar,
    EpochOfTotal,
    Training,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    time: i64,
    step: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    source: Source,
    position: Option<Position>,
    /// By how much the step last rose.
    stride: i64,
    /// The seconds left, as the loop's own progress bar shows them.
    shown_left: Option<u64>,
    /// The loop is at the end of an epoch or of its bar, and it is not known whether more follows.
    may_have_ended: bool,
    /// The times and steps for estimating the rate: the window's start, its next start, and the
    /// latest sample at which the step had risen.
    marks: Option<[Mark; 3]>,
    /// The source and step of the last printed report that was ignored in favour of a better
    /// source. Cleared when a report is accepted.
    refused: Option<(Source, i64)>,
}

impl Progress {
    /// Accepts a report of the loop's position, unless a more reliable source is being followed.
    /// Returns whether it was accepted.
    pub fn report(
        &mut self,
        source: Source,
        position: Position,
        seconds_left: Option<u64>,
    ) -> bool {
        if source < self.source
            && !self.is_past_plain_bar(position)
            && !self.is_overtaken(source, position)
        {
            return false;
        }
        self.refused = None;
        let earlier = self.position.filter(|_| source == self.source);
        match earlier.map(|earlier| position.done.saturating_sub(earlier.done)) {
            Some(0) => {}
            Some(rise) if rise > 0 => self.stride = rise,
            _ => (self.stride, self.marks) = (0, None),
        }
        let total = position.total.filter(|total| *total >= position.done && *total > 0);
        self.position = Some(Position { total, ..position });
        (self.source, self.shown_left, self.may_have_ended) = (source, seconds_left, false);
        true
    }

    /// Whether the bar being followed is a finished non-training bar, such as one that prepared
    /// data, and `new` belongs to another loop.
    fn is_past_plain_bar(&self, new: Position) -> bool {
        self.source == Source::PlainBar
            && self.position.is_some_and(|bar| {
                bar.total == Some(bar.done) && (new.done < bar.done / 2 || new.done > bar.done)
            })
    }

    /// Whether a printed loop keeps advancing after the loop being followed has finished, as
    /// training does after a learning-rate finder. An epoch's heading and its summary line are not
    /// enough.
    fn is_overtaken(&mut self, source: Source, new: Position) -> bool {
        let is_printed = matches!(source, Source::Epoch | Source::EpochOfTotal | Source::Step);
        if !is_printed || self.position.is_none_or(|it| it.total != Some(it.done)) {
            return false;
        }
        let earlier = self.refused.replace((source, new.done));
        earlier.is_some_and(|(earlier, done)| earlier == source && new.done > done.max(2))
    }

    pub fn note_possible_end(&mut self) {
        self.may_have_ended = true;
    }

    pub fn complete(&mut self) {
        if let Some(Position { done, total: Some(total) }) = &mut self.position {
            *done = *total;
        }
        self.may_have_ended = true;
    }

    /// Notes that the run or its cell has ended. The last step stays until any other is reported.
    pub fn stop(&mut self) {
        *self = Self { position: self.position, ..Self::default() };
    }

    pub fn note_time(&mut self, time: i64) {
        let Some(position) = self.position.filter(|_| self.source != Source::None) else { return };
        let now = Mark { time, step: position.done };
        let [old, newer, latest] = self.marks.get_or_insert([now; 3]);
        if now.step > latest.step {
            *latest = now;
            if time.saturating_sub(newer.time) > RATE_MILLIS {
                (*old, *newer) = (*newer, now);
            }
        }
    }

    /// Whether the loop may be over. If it reports every tenth step, it may never report its last.
    pub fn may_have_ended(&self) -> bool {
        let is_last = |it: Position| {
            it.total.is_some_and(|total| it.done.saturating_add(self.stride) >= total)
        };
        self.may_have_ended || (self.source != Source::None && self.position.is_some_and(is_last))
    }

    pub fn steps(&self) -> Option<Steps> {
        let Position { done, total } = self.position?;
        let seconds_left = total.filter(|total| *total > done).and_then(|total| {
            self.shown_left.or_else(|| {
                let [old, _, latest] = self.marks?;
                let seconds = latest.time.saturating_sub(old.time) as f64 / 1000.0;
                let steps = latest.step.saturating_sub(old.step) as f64;
                let left = total.saturating_sub(done) as f64;
                (steps > 0.0 && seconds > 0.0).then(|| (left * seconds / steps).round() as u64)
            })
        });
        Some(Steps { step: done, total, seconds_left })
    }
}

/// Turns a step that may start again with each epoch into a step over all epochs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    /// The total number of steps in earlier epochs.
    offset: i64,
    last: Option<Position>,
    epoch: Option<i64>,
    counts_from_zero: bool,
    /// The highest step that was printed, and whether step 0 was, which give an epoch's length.
    highest: i64,
    has_step_zero: bool,
    /// Whether the step restarts with each epoch. `None` until the output has shown which.
    pub is_per_epoch: Option<bool>,
}

impl Counter {
    /// A counter for a library whose step is known to restart with each epoch. `counts_from_zero`
    /// is whether its first epoch is 0 rather than 1.
    pub fn per_epoch(counts_from_zero: bool) -> Self {
        Self { is_per_epoch: Some(true), counts_from_zero, ..Self::default() }
    }

    pub fn last(&self) -> Option<Position> {
        self.last
    }

    pub fn epoch(&self) -> Option<i64> {
        self.epoch
    }

    pub fn step(&self) -> Option<i64> {
        self.last.map(|last| last.done.saturating_add(self.offset))
    }

    /// Returns the step over all epochs. A step that falls within one epoch begins a new count.
    pub fn count(&mut self, step: Position, epoch: Option<i64>) -> i64 {
        self.counts_from_zero |= epoch == Some(0);
        let epochs_passed = epoch.zip(self.epoch).map_or(0, |(now, before)| now - before);
        match self.last {
            Some(last) if epochs_passed > 0 => {
                let is_repeat = step == last && step.total.is_some_and(|it| step.done > it / 2);
                if step.done < last.done || is_repeat || self.is_per_epoch == Some(true) {
                    self.add_epochs(last, epochs_passed);
                } else if step.done > last.done || step.total.is_some() {
                    self.is_per_epoch = Some(false);
                }
            }
            Some(last) if epochs_passed == 0 && step.done >= last.done => {}
            _ => self.offset = self.resumed_offset(step, epoch),
        }
        (self.last, self.epoch) = (Some(step), epoch.or(self.epoch));
        step.done.saturating_add(self.offset)
    }

    /// Like `count`, for printed lines. These may give no total, and with several processes a line
    /// may arrive after later lines from another process.
    pub fn count_printed(&mut self, step: Position, epoch: Option<i64>, is_training: bool) -> i64 {
        let epochs_passed = epoch.zip(self.epoch).map(|(now, before)| now - before);
        let has_restarted =
            |last: Position| step.done < last.done || (is_training && step.done == last.done);
        if epochs_passed > Some(0) && self.last.is_some_and(has_restarted) {
            self.is_per_epoch.get_or_insert(true);
        }
        let counted = match epochs_passed {
            Some(passed @ -1..) if step.total.is_none() && self.is_per_epoch == Some(true) => {
                let length = self.highest + i64::from(self.has_step_zero);
                self.offset = self.offset.saturating_add(length.saturating_mul(passed)).max(0);
                (self.last, self.epoch) = (Some(step), epoch);
                step.done.saturating_add(self.offset)
            }
            _ => self.count(step, epoch),
        };
        if epochs_passed < Some(-1) {
            (self.highest, self.has_step_zero) = (0, false);
        }
        self.highest = self.highest.max(step.done);
        self.has_step_zero |= step.done == 0;
        counted
    }

    /// Like `count`, for a bar that names no epoch. Each restart of the bar counts as a new epoch.
    pub fn count_passes(&mut self, step: Position) -> i64 {
        if let Some(last) = self.last.filter(|last| step.done < last.done) {
            self.add_epochs(last, 1);
        }
        self.last = Some(step);
        step.done.saturating_add(self.offset)
    }

    fn add_epochs(&mut self, last: Position, epochs: i64) {
        let length = last.total.unwrap_or(last.done);
        self.offset = self.offset.saturating_add(length.saturating_mul(epochs));
        self.is_per_epoch = Some(true);
    }

    fn resumed_offset(&self, step: Position, epoch: Option<i64>) -> i64 {
        match (self.is_per_epoch, step.total, epoch) {
            (Some(true), Some(total), Some(epoch)) => {
                total.saturating_mul(epoch - i64::from(!self.counts_from_zero)).max(0)
            }
            _ => 0,
        }
    }

    /// The position over all epochs. `epoch` has the current epoch and their total, if known.
    pub fn overall(&self, epoch: Option<Position>) -> Position {
        let length = self.last.and_then(|last| last.total);
        let total = match (self.is_per_epoch, epoch) {
            (Some(false), _) | (None, None) => length,
            (_, Some(Position { total: Some(epochs), .. })) => {
                length.map(|length| length.saturating_mul(epochs))
            }
            _ => None,
        };
        // A run that was resumed in a later epoch has done the earlier ones too.
        let skipped = match (total, length, epoch) {
            (Some(total), Some(length), Some(epoch)) if total > length => {
                length.saturating_mul(epoch.done - i64::from(!self.counts_from_zero))
            }
            _ => 0,
        };
        let done = self.last.map_or(0, |last| last.done.saturating_add(self.offset.max(skipped)));
        Position { done, total }
    }
}
