//! Reads the dicts that Hugging Face's Trainer prints, and finds their steps.
//!
//! A dict has no step. But Trainer prints it with `tqdm.write`, which clears the progress bar and
//! then redraws it at the true step. The dicts go to stdout and the bar to stderr, so either may
//! arrive well ahead of the other. Dicts and redraws are therefore queued, and paired in order.

use std::collections::VecDeque;

use model::Number;
use serde::{Deserialize, Serialize};

use super::values;
use crate::Axis;
use crate::alerts::HiddenNan;
use crate::record::{Place, Record};
use crate::syntax::names::Role;
use crate::syntax::pairs::Pairs;

/// Limits on the values and bar redraws waiting to be paired: about as many as a full pipe holds.
const MOST_WAITING_VALUES: usize = 1024;
const MOST_REDRAWS: usize = 1024;
/// An unpaired dict or bar redraw is waited on for this many samples. One sample may fall between
/// the reads of stdout and stderr, but not two.
const SAMPLES_TO_WAIT: u8 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trainer {
    /// The printed dicts that await a bar redraw to give their step: each one's epoch, and its
    /// values by series index.
    lines: VecDeque<(f64, Vec<(u16, Number)>)>,
    /// The steps of the bar redraws that are not yet paired with a printed dict.
    redraws: VecDeque<i64>,
    samples_waited: u8,
    bar_step: Option<i64>,
    /// No progress bar was seen, as with `disable_tqdm`, so the dicts are numbered from 1 instead.
    is_counting: bool,
    /// The epoch and step of the last dict that was given a step.
    last: Option<(f64, i64)>,
    hidden_nan: HiddenNan,
}

impl Trainer {
    /// Reads a printed dict of metrics. Returns whether Hugging Face's Trainer printed it.
    pub fn read_line(&mut self, epoch: f64, pairs: &Pairs, record: &mut Record) -> bool {
        if !values(pairs).any(|value| matches!(value.meaning.role, Role::Loss | Role::Score)) {
            return false;
        }
        let axis = if self.is_counting { Axis::Count } else { Axis::Step };
        let place = self.redraws.front().map(|&step| Place { axis, step });
        if self.last.is_some_and(|(last, _)| epoch < last) {
            record.losses.note_restart(None);
        }
        let mut line = Vec::new();
        for value in values(pairs) {
            let index = record.series.open(value.name, None, value.meaning, axis);
            record.observe(index, value, place);
            line.extend(index.map(|index| (index, Number(value.value))));
        }
        self.hidden_nan.check(values(pairs), place, &mut record.findings);
        record.advance();
        if values(pairs).any(|value| value.name == "train_runtime") {
            record.progress.note_possible_end();
        }

        self.lines.push_back((epoch, line));
        self.pair_up(record);
        let waiting: usize = self.lines.iter().map(|(_, line)| line.len().max(1)).sum();
        if self.is_counting || waiting > MOST_WAITING_VALUES {
            self.flush(record);
        }
        true
    }

    /// Reads a draw of a bar that could be Trainer's.
    pub fn read_bar(&mut self, step: i64, is_redraw: bool, record: &mut Record) {
        self.bar_step = Some(step);
        if is_redraw && !self.is_counting {
            if self.redraws.len() == MOST_REDRAWS {
                self.redraws.pop_front();
            }
            self.redraws.push_back(step);
            self.pair_up(record);
        }
    }

    fn pair_up(&mut self, record: &mut Record) {
        while let (Some(&(epoch, _)), Some(&step)) = (self.lines.front(), self.redraws.front()) {
            self.redraws.pop_front();
            if !self.is_too_early(step, epoch) {
                self.plot_next(step, record);
                self.samples_waited = 0;
            }
        }
    }

    /// Whether a bar redraw's `step` is too low for a dict printed at `epoch`. If so, some other
    /// message caused the redraw.
    fn is_too_early(&self, step: i64, epoch: f64) -> bool {
        let Some((last_epoch, last_step)) = self.last.filter(|(last, _)| epoch > *last) else {
            return false;
        };
        // The epoch is printed with two decimals, or with four digits.
        let error = (epoch * 0.001).max(0.005);
        let lowest = (epoch - error) / (last_epoch + error) * last_step as f64;
        step == last_step || (step > last_step && (step as f64) < lowest * 0.98 - 1.0)
    }

    fn plot_next(&mut self, step: i64, record: &mut Record) {
        let Some((epoch, line)) = self.lines.pop_front() else { return };
        for (index, value) in line {
            let entry = record.series.entry(index);
            if self.is_counting && entry.points == 0 {
                entry.axis = Axis::Count;
            }
            record.series.plot(index, step, value.0);
        }
        self.last = Some((epoch, step));
    }

    pub fn note_sample(&mut self, record: &mut Record) {
        let is_waiting = !self.lines.is_empty() || !self.redraws.is_empty();
        self.samples_waited = if is_waiting { self.samples_waited + 1 } else { 0 };
        if self.samples_waited >= SAMPLES_TO_WAIT {
            self.flush(record);
        }
    }

    /// Stops waiting for redraws, and gives each waiting dict the best step that is known.
    pub fn flush(&mut self, record: &mut Record) {
        while let Some(&(epoch, ref line)) = self.lines.front() {
            // If no dict was ever paired, Trainer has no bar, and any bar seen was another loop's.
            self.is_counting |= self.last.is_none();
            // The printed epoch is rounded, so many steps may share it. But each step logs `loss`
            // only once, so a dict with a `loss` is a new step.
            let has_loss = line.iter().any(|(index, _)| record.series.entry(*index).name == "loss");
            let step = match self.last {
                None => 1,
                Some((_, step)) if self.is_counting && has_loss => step.saturating_add(1),
                Some((last_epoch, step)) if epoch == last_epoch => step,
                Some((_, step)) if self.is_counting => step.saturating_add(1),
                Some((last_epoch, step)) if last_epoch > 0.0 => {
                    (epoch / last_epoch * step as f64).round() as i64
                }
                Some((_, step)) => self.bar_step.unwrap_or(step),
            };
            self.plot_next(step, record);
        }
        self.redraws.clear();
        self.samples_waited = 0;
    }
}
