//! Follows the run's main loop: its step over all epochs, its total and the time left.

use model::Steps;
use serde::{Deserialize, Serialize};

use crate::syntax::Position;

/// The rate is measured over between one and two such spans.
const RATE_MILLIS: i64 = 600_000;

/// What reports a step. A later variant is a better witness of the main loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    #[default]
    None,
    File,
    Epoch,
    Step,
    /// A bar that shows no sign of being the training loop.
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
    /// The time left that the loop's own bar shows.
    shown_left: Option<u64>,
    /// The loop is at the end of a pass, and it is not known whether another follows.
    may_have_ended: bool,
    /// Samples at which the step had just risen: an old one, a newer one and the latest.
    marks: Option<[Mark; 3]>,
    /// The last report of a printed loop that was not taken, unless one has been taken since.
    refused: Option<(Source, i64)>,
}

impl Progress {
    /// Takes a report unless a better source is being followed, and returns whether it did.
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

    /// Whether a finished plain bar, which may have prepared data, is followed by another loop.
    fn is_past_plain_bar(&self, new: Position) -> bool {
        self.source == Source::PlainBar
            && self.position.is_some_and(|bar| {
                bar.total == Some(bar.done) && (new.done < bar.done / 2 || new.done > bar.done)
            })
    }

    /// Whether a printed loop moves on after the one that is followed has finished, as training does
    /// after a learning-rate finder. An epoch's heading and its summary are not enough.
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

    /// Whether the loop may be over. One that reports every tenth step may never report its last.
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
    /// The steps of earlier epochs.
    offset: i64,
    last: Option<Position>,
    epoch: Option<i64>,
    counts_from_zero: bool,
    /// The highest step that was printed, and whether step 0 was, which give an epoch's length.
    highest: i64,
    has_step_zero: bool,
    /// Whether the step starts again with each epoch, once that has been seen.
    pub is_per_epoch: Option<bool>,
}

impl Counter {
    /// A counter for a library that is known to count each epoch's steps, and epochs from 0 or 1.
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

    /// Like `count`, for printed lines. They may give no total, and those of one process may come
    /// after later ones of another.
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

    /// Like `count`, for a bar that names no epoch and begins another whenever it starts again.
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

    /// The position over all epochs, given the current epoch and their number, as far as known.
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
