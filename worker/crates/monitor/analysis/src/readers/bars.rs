//! Follows tqdm's and Rich's bars: which of them is the main loop, and the metrics that they show.

use model::Number;
use serde::{Deserialize, Serialize};

use super::values;
use crate::Axis;
use crate::alerts::{Nans, VALUES_TO_STAY};
use crate::progress::{Counter, Source};
use crate::record::{Place, Record, Value};
use crate::syntax::bar::Bar;
use crate::syntax::names::{Role, Split};
use crate::syntax::pairs::Pairs;
use crate::syntax::{Position, contains, with_lowercase, words};

const MOST_LOOPS: usize = 8;
const MOST_SHOWN: usize = 32;
/// A learning-rate finder is one short bar, so only a bar within these limits may be one. They
/// bound how long a real divergence alert is delayed by waiting for the bar's end.
const LONGEST_FINDER_STEPS: i64 = 300;
const LONGEST_FINDER_SECONDS: u64 = 60;

/// How a bar was drawn.
#[derive(Clone, Copy, Default)]
pub struct Drawn<'a> {
    pub is_below: bool,
    /// The bar was redrawn after `tqdm.write` cleared it.
    pub is_redraw: bool,
    pub is_rich: bool,
    /// The display id of the bar's notebook widget.
    pub display: Option<&'a str>,
}

/// What a bar's description says that it counts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Purpose {
    Unknown,
    Training,
    Evaluation,
    /// A download, a save or the preparation of data.
    Chore,
}

/// Identifies the loop that a drawn bar belongs to. The bar's description cannot, as it may hold
/// changing metrics.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Key {
    Aside(Option<i64>),
    NamesEpoch,
    Outer(Option<i64>),
    Nested(Option<i64>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Loop {
    key: Key,
    counter: Counter,
    has_metrics: bool,
    has_loss: bool,
    /// The bar shows several values for each step, as with gradient accumulation.
    accumulates: bool,
    is_training: bool,
    is_lightning: bool,
}

/// A metric's name, the last value that a bar showed for it, and the step assigned to that value.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Shown(String, Number, i64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bars {
    loops: Vec<Loop>,
    /// The latest position of the outermost bar, and the display id of its notebook widget.
    outer: Option<(Position, String)>,
    /// The training loop is nested in the outer bar.
    has_nested_training: bool,
    shown: Vec<Shown>,
    /// The step of the last Rich bar, for the metrics that it wraps onto further lines.
    wrapped_step: Option<i64>,
}

impl Bars {
    /// Reads one drawing of a bar. `printed_epochs` is the total number of epochs, if the program
    /// has printed it.
    pub fn read(
        &mut self,
        bar: &Bar,
        drawn: Drawn,
        printed_epochs: Option<i64>,
        pairs: &mut Pairs,
        record: &mut Record,
    ) {
        self.wrapped_step = None;
        pairs.parse(bar.description);
        let described_metrics = has_metrics(pairs);
        pairs.parse_more(bar.postfix);
        let has_loss = values(pairs)
            .any(|it| it.meaning.role == Role::Loss && !it.meaning.split.is_held_out());
        let purpose = match purpose(bar, has_loss || described_metrics) {
            // In a description such as `val loss 0.3`, `val` labels the metric and not the bar.
            Purpose::Evaluation if described_metrics => Purpose::Unknown,
            purpose => purpose,
        };
        if purpose != Purpose::Chore && self.is_validation(bar, pairs) {
            return self.read_aside(bar, Purpose::Evaluation, pairs, record);
        }
        if matches!(purpose, Purpose::Evaluation | Purpose::Chore) {
            return self.read_aside(bar, purpose, pairs, record);
        }

        let display = drawn.display.unwrap_or_default();
        let is_nested = self.outer.as_ref().is_some_and(|(outer, outer_display)| {
            outer.total.is_some_and(|total| outer.done < total)
                && (drawn.is_below || display != outer_display)
        });
        if !is_nested {
            self.outer = Some((bar.position, display.to_owned()));
        }
        let mut epoch = pairs.epoch;
        if drawn.is_rich
            && let Some(Position { total: Some(last), .. }) = &mut epoch
        {
            // Lightning shows the index of the last epoch, and counts from 0.
            *last += 1;
        }
        let key = match (epoch, is_nested) {
            (Some(_), _) => Key::NamesEpoch,
            (None, true) => Key::Nested(bar.position.total),
            (None, false) => Key::Outer(bar.position.total),
        };
        let found = find_loop(&mut self.loops, key);
        if !found.is_lightning && (drawn.is_rich || contains(bar.postfix, "v_num=")) {
            (found.is_lightning, found.counter) = (true, Counter::per_epoch(true));
        }
        if has_loss && !std::mem::replace(&mut found.has_loss, true) {
            // The steps of an earlier loop say nothing of this one's.
            self.shown.iter_mut().for_each(|shown| shown.2 = 0);
        }
        found.has_metrics |= has_metrics(pairs);
        found.is_training |= found.has_metrics || drawn.is_redraw || purpose == Purpose::Training;

        let (last, last_step) = (found.counter.last(), found.counter.step());
        let has_restarted = last.is_some_and(|last| bar.position.done < last.done);
        let is_same_epoch = epoch.is_some_and(|epoch| Some(epoch.done) == found.counter.epoch());
        if has_restarted && bar.position.done == 0 && is_same_epoch {
            // Lightning resets its bar to 0 before it updates the epoch, so skip this drawing.
            return;
        }
        let step = if epoch.is_none() && (found.has_metrics || is_nested) {
            found.counter.count_passes(bar.position)
        } else {
            found.counter.count(bar.position, epoch.map(|epoch| epoch.done))
        };
        // If our steps for the values are still ahead when the bar's count moves, the bar shows
        // several values a step. A count that merely lagged would have caught up.
        found.accumulates |= last_step.is_some_and(|last| step > last)
            && self.shown.iter().any(|shown| {
                shown.2 > step.saturating_add(1) && values(pairs).any(|it| it.name == shown.0)
            });
        let found = found.clone();
        if last_step != Some(step) && bar.position.done > 0 {
            record.advance();
        }
        if last_step.is_some_and(|last| step < last) {
            self.shown.iter_mut().for_each(|shown| shown.2 = 0);
        } else if has_restarted && epoch.is_none() {
            record.losses.note_restart(None);
        }

        let outer_total = self.outer.as_ref().and_then(|(outer, _)| outer.total);
        let epochs = match is_nested {
            true => outer_total,
            false => printed_epochs.filter(|_| found.counter.is_per_epoch == Some(true)),
        };
        let epoch = match (epoch, epochs) {
            (Some(epoch), _) => Some(Position { total: epoch.total.or(epochs), ..epoch }),
            (None, Some(_)) => Some(Position { done: 0, total: epochs }),
            (None, None) => None,
        };
        self.report_progress(bar, &found, epoch, is_nested, record);

        if found.is_lightning {
            // Lightning's own logs count steps from 0.
            let step = (step - 1).max(0);
            self.wrapped_step = Some(step);
            self.add_changed(pairs, step, None, record);
        } else if found.has_metrics || !pairs.is_empty() {
            record.losses.may_be_finder = epoch.is_none()
                && step == bar.position.done
                && bar.position.total.is_some_and(|total| total <= LONGEST_FINDER_STEPS)
                && bar.seconds_left.is_some_and(|left| left <= LONGEST_FINDER_SECONDS);
            self.add_changed(pairs, step, Some(i64::from(!found.accumulates)), record);
            record.losses.may_be_finder = false;
        }
    }

    pub fn read_wrapped(&mut self, pairs: &Pairs, record: &mut Record) {
        if let Some(step) = self.wrapped_step {
            self.add_changed(pairs, step, None, record);
        }
    }

    /// Whether a bar is an evaluation's although its description does not say so: its total differs
    /// from the training bar's, and it names the same epoch or shows only validation or test
    /// metrics.
    fn is_validation(&self, bar: &Bar, pairs: &Pairs) -> bool {
        let mut metrics = values(pairs).filter(|it| is_metric(*it)).peekable();
        let is_held_out =
            metrics.peek().is_some() && metrics.all(|it| it.meaning.split.is_held_out());
        self.loops.iter().filter(|it| it.has_loss).any(|training| {
            let Some(Position { done, total: Some(total) }) = training.counter.last() else {
                return false;
            };
            // A loop's last draw may come before it has counted its last step.
            let is_over = done.saturating_add(1) >= total;
            bar.position.total.is_some_and(|it| it != total)
                && match (training.key, pairs.epoch) {
                    (Key::NamesEpoch, Some(epoch)) => {
                        Some(epoch.done) == training.counter.epoch() && (is_over || is_held_out)
                    }
                    (Key::Outer(_), _) => is_over && is_held_out,
                    _ => false,
                }
        })
    }

    fn read_aside(&mut self, bar: &Bar, purpose: Purpose, pairs: &Pairs, record: &mut Record) {
        let counter = &mut find_loop(&mut self.loops, Key::Aside(bar.position.total)).counter;
        let has_moved = counter.last() != Some(bar.position);
        counter.count(bar.position, None);
        if !has_moved {
            return;
        }
        record.stall.advance_aside();
        // Until its bar is full, an evaluation shows only running means.
        if purpose == Purpose::Evaluation && bar.position.total == Some(bar.position.done) {
            for mut value in values(pairs) {
                if is_metric(value) {
                    let prefix = if value.meaning.split == Split::Unknown { "val_" } else { "" };
                    let name = format!("{prefix}{}", value.name);
                    value.meaning.split = value.meaning.split.min(Split::Validation);
                    super::prints::add_next(Value { name: &name, ..value }, record);
                }
            }
        }
    }

    fn report_progress(
        &mut self,
        bar: &Bar,
        found: &Loop,
        epoch: Option<Position>,
        is_nested: bool,
        record: &mut Record,
    ) {
        let is_full = bar.position.total == Some(bar.position.done);
        if is_nested {
            if !found.is_training || bar.position.done == 0 {
                return;
            }
            self.has_nested_training = true;
        } else if bar.position.done == 0 {
            self.has_nested_training = false;
        } else if self.has_nested_training {
            if is_full {
                record.progress.complete();
            }
            return;
        }
        // A bar over the epochs themselves may name the epoch too.
        let counts_epochs = !is_nested && epoch.is_some_and(|it| it.total == bar.position.total);
        let position = match counts_epochs && found.counter.is_per_epoch != Some(true) {
            true => bar.position,
            false => found.counter.overall(epoch),
        };
        let source = if found.is_training { Source::Training } else { Source::PlainBar };
        let steps_left = |it: Position| it.total.map(|total| total.saturating_sub(it.done));
        let seconds_left =
            bar.seconds_left.filter(|_| steps_left(position) == steps_left(bar.position));
        if record.progress.report(source, position, seconds_left)
            && is_full
            && position.total.is_none()
        {
            record.progress.note_possible_end();
        }
    }

    /// Records the metric values that changed since the bar was last drawn, as it repeats them all.
    ///
    /// tqdm updates its count only ten times a second, but redraws at each `set_postfix`. So with a
    /// `least_rise`, a changed value is placed at least that many steps after the previous value.
    fn add_changed(
        &mut self,
        pairs: &Pairs,
        mut step: i64,
        least_rise: Option<i64>,
        record: &mut Record,
    ) {
        let is_at_start = step == 0;
        if let Some(least_rise) = least_rise {
            for value in values(pairs) {
                match self.shown.iter().find(|shown| shown.0 == value.name) {
                    Some(shown) if shown.1 == Number(value.value) => {}
                    Some(shown) => step = step.max(shown.2.saturating_add(least_rise)),
                    None => step = step.max(1),
                }
            }
        }
        for value in values(pairs) {
            let now = Number(value.value);
            match self.shown.iter().position(|shown| shown.0 == value.name) {
                Some(at) if self.shown[at].1 == now => {
                    let place = Place { axis: Axis::Step, step: self.shown[at].2 };
                    if step.saturating_sub(place.step) >= i64::from(VALUES_TO_STAY) {
                        Nans::check_lasting(value, Some(place), &mut record.findings);
                    }
                    continue;
                }
                Some(at) => (self.shown[at].1, self.shown[at].2) = (now, step),
                // Programs show NaN or infinity for a value that they do not have yet.
                None if !now.0.is_finite()
                    && (is_at_start || value.meaning.split.is_held_out()) =>
                {
                    continue;
                }
                None => {
                    if self.shown.len() == MOST_SHOWN {
                        let minor = self.shown.iter().rposition(|it| !it.0.contains("loss"));
                        self.shown.remove(minor.unwrap_or(MOST_SHOWN - 1));
                    }
                    self.shown.push(Shown(value.name.to_owned(), now, step));
                }
            }
            record.add(value, Place { axis: Axis::Step, step });
            record.stall.advance_aside();
        }
    }
}

fn has_metrics(pairs: &Pairs) -> bool {
    values(pairs).any(is_metric)
}

fn is_metric(value: Value) -> bool {
    matches!(value.meaning.role, Role::Loss | Role::Score)
}

fn find_loop(loops: &mut Vec<Loop>, key: Key) -> &mut Loop {
    let index = loops.iter().position(|it| it.key == key).unwrap_or_else(|| {
        if loops.len() == MOST_LOOPS {
            loops.remove(loops.iter().position(|it| !it.is_training).unwrap_or(0));
        }
        let counter = Counter::default();
        loops.push(Loop {
            key,
            counter,
            has_metrics: false,
            has_loss: false,
            accumulates: false,
            is_training: false,
            is_lightning: false,
        });
        loops.len() - 1
    });
    &mut loops[index]
}

/// Classifies a bar by its description. A bar that shows a model's metrics (`measures`) is not
/// taken for a chore such as a download, whatever words it has.
fn purpose(bar: &Bar, measures: bool) -> Purpose {
    const EVALUATIONS: [&str; 5] = ["eval", "valid", "test", "sanity", "predict"];
    #[rustfmt::skip]
    const CHORES: [&str; 18] = [
        "download", "upload", "load", "fetch", "sav", "writ", "extract", "tokeniz", "resolv", "cast",
        "filter", "split", "shard", "files", "packing", "truncat", "applying", "preprocess",
    ];
    if bar.counts_bytes {
        return Purpose::Chore;
    }
    if measures && bar.description.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"train")) {
        return Purpose::Training;
    }
    let mut purpose = Purpose::Unknown;
    for word in words(bar.description) {
        let named = with_lowercase(word, |word| {
            let begins = |stems: &[&str]| stems.iter().any(|it| word.starts_with(it.as_bytes()));
            if word == b"val" || begins(&EVALUATIONS) {
                Purpose::Evaluation
            } else if !measures && (word == b"map" || begins(&CHORES)) {
                Purpose::Chore
            } else if begins(&["train", "epoch"]) {
                Purpose::Training
            } else {
                Purpose::Unknown
            }
        });
        match named {
            Purpose::Evaluation | Purpose::Chore => return named,
            Purpose::Training => purpose = named,
            Purpose::Unknown => {}
        }
    }
    purpose
}
