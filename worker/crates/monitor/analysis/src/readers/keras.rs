//! Reads Keras's bars. Only an epoch's last line gives points, as the others show running means.

use model::Number;
use serde::{Deserialize, Serialize};

use super::values;
use crate::Axis;
use crate::alerts::Nans;
use crate::progress::Source;
use crate::record::{Place, Record, Value};
use crate::syntax::Position;
use crate::syntax::bar::Bar;
use crate::syntax::names::Split;
use crate::syntax::pairs::Pairs;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keras {
    /// The last `Epoch 2/10` heading. Keras prints none when it fits a single epoch.
    epoch: Option<Position>,
    stage: Stage,
    last: Position,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Training,
    /// The epoch's bar is full, but a callback that prints can make Keras draw it once more.
    Trained,
    /// Bars that come before the next `Epoch` heading belong to `evaluate` or `predict`.
    Evaluating,
}

impl Keras {
    pub fn read_heading(&mut self, pairs: &Pairs) {
        if pairs.epoch.is_some_and(|epoch| epoch.total.is_some()) {
            (self.epoch, self.stage) = (pairs.epoch, Stage::Training);
        }
    }

    pub fn read(&mut self, bar: &Bar, is_erased: bool, pairs: &Pairs, record: &mut Record) {
        let position = bar.position;
        let has_moved = std::mem::replace(&mut self.last, position) != position;
        if pairs.is_empty() {
            return record.stall.advance_aside();
        }
        let is_last = position.total == Some(position.done) && !is_erased;
        let has_validation = values(pairs).any(|value| value.meaning.split.is_held_out());
        if self.stage == Stage::Trained && !has_validation {
            let is_drawn_again = !has_moved && !bar.description.is_empty() && position.done > 1;
            if !is_drawn_again {
                self.stage = Stage::Evaluating;
            }
        }
        if self.stage == Stage::Evaluating && !has_validation {
            record.stall.advance_aside();
            if is_last {
                add_evaluation(pairs, record);
            }
            return;
        }

        let epoch = self.epoch.unwrap_or(Position { done: 1, total: Some(1) });
        let place = Place { axis: Axis::Epoch, step: epoch.done };
        for value in values(pairs) {
            let index = record.series.open(value.name, None, value.meaning, Axis::Epoch);
            let is_plotted = index.is_some_and(|index| {
                let entry = record.series.entry(index);
                self.stage == Stage::Trained && entry.points > 0 && entry.step == epoch.done
            });
            if is_last && !is_plotted {
                record.add_to(index, value, place);
            } else if let Some(index) = index {
                Nans::check_lasting(value, Some(place), &mut record.findings);
                record.series.entry(index).latest = Number(value.value);
            }
        }
        if is_last {
            self.stage = if has_validation { Stage::Evaluating } else { Stage::Trained };
        }
        if has_moved || is_last {
            record.advance();
        }
        report_progress(bar, epoch, record);
    }
}

fn report_progress(bar: &Bar, epoch: Position, record: &mut Record) {
    let Position { done, total: length } = bar.position;
    let earlier = length.unwrap_or(0).saturating_mul((epoch.done - 1).max(0));
    let total = length.zip(epoch.total).map(|(length, epochs)| length.saturating_mul(epochs));
    let seconds_left = bar.seconds_left.filter(|_| Some(epoch.done) == epoch.total);
    let position = Position { done: done.saturating_add(earlier), total };
    record.progress.report(Source::Training, position, seconds_left);
}

/// Records the metrics of Keras's `evaluate` with the prefix `eval_`, as `fit` uses the same names.
fn add_evaluation(pairs: &Pairs, record: &mut Record) {
    for mut value in values(pairs) {
        let name = format!("eval_{}", value.name);
        value.meaning.split = Split::Validation;
        super::prints::add_next(Value { name: &name, ..value }, record);
    }
}
