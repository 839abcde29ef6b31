//! Decides when a NaN or infinite loss deserves an alert. It does not always: programs skip a bad
//! batch and go on, and print NaN or infinity for a value that they do not have yet.

use model::{AlertKind, Number};
use serde::{Deserialize, Serialize};

use super::errors::tells_of_recovery;
use super::{Findings, at};
use crate::record::{Place, Value};
use crate::syntax::names::Meaning;

pub const ADVICE: &str = "Stop the run, then lower the learning rate, use bf16 or fp32 in place of \
                          fp16, or check the data and labels.";
/// This many non-finite values of a loss in a row raise an alert.
pub const VALUES_TO_STAY: u32 = 3;
/// Replaces `VALUES_TO_STAY` for a component of a loss whose total is finite, and for batches that
/// the program says it skips.
const VALUES_TO_STAY_IF_HANDLED: u32 = 20;
const MOST_SUSPECTS: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nans {
    suspects: Vec<Suspect>,
    /// Whether the main training loss has had a finite value.
    has_main_loss: bool,
}

/// A loss whose latest value is not finite.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Suspect {
    name: String,
    meaning: Meaning,
    value: Number,
    place: Option<Place>,
    in_a_row: u32,
    was_finite: bool,
    is_skipped: bool,
    has_seen_sample: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Value,
    /// A sample has come, and the program has had time to print a finite value.
    Pause,
    End {
        has_succeeded: bool,
    },
}

impl Suspect {
    /// Whether the value may only be the infinity to which a program initialises its loss.
    fn is_initial(&self) -> bool {
        !self.was_finite && self.value.0 == f64::INFINITY
    }

    fn is_fault(&self, moment: Moment, has_main_loss: bool) -> bool {
        // A validation loss that was never finite may be a placeholder. `eval_loss` never is, as
        // Hugging Face's Trainer prints it only after an evaluation.
        let awaits_evaluation =
            self.meaning.split.is_held_out() && !self.was_finite && self.name != "eval_loss";
        let has_ended = matches!(moment, Moment::End { .. });
        if awaits_evaluation && (has_main_loss || self.is_initial()) {
            self.value.0.is_nan() && moment == Moment::End { has_succeeded: true }
        } else if has_main_loss && !self.meaning.is_plain {
            self.in_a_row >= VALUES_TO_STAY_IF_HANDLED
        } else if self.is_skipped {
            has_ended || self.in_a_row >= VALUES_TO_STAY_IF_HANDLED
        } else {
            let has_stood = moment == Moment::Pause && !self.is_initial();
            has_ended || has_stood || self.in_a_row >= VALUES_TO_STAY
        }
    }
}

impl Nans {
    /// Takes the next value of a loss. `was_finite` is whether its previous value was finite.
    pub fn check(
        &mut self,
        value: Value,
        was_finite: bool,
        place: Option<Place>,
        out: &mut Findings,
    ) {
        let is_it = |it: &Suspect| it.name == value.name && it.meaning == value.meaning;
        if value.value.is_finite() {
            let is_main = value.meaning.is_main_loss();
            self.has_main_loss |= is_main;
            // A finite main loss also clears skipped batches and initial infinities under other
            // names, as a message about those may name the loss differently from the regular log.
            let is_remark = |it: &Suspect| it.is_skipped || it.is_initial();
            self.suspects.retain(|it| !(is_it(it) || (is_main && is_remark(it))));
            return;
        }
        if let Some(suspect) = self.suspects.iter_mut().find(|it| is_it(it)) {
            suspect.in_a_row = suspect.in_a_row.saturating_add(1);
        } else {
            self.suspects.truncate(MOST_SUSPECTS - 1);
            self.suspects.push(Suspect {
                name: value.name.to_owned(),
                meaning: value.meaning,
                value: Number(value.value),
                place,
                in_a_row: 1,
                was_finite,
                is_skipped: false,
                has_seen_sample: false,
            });
        }
        self.judge(Moment::Value, out);
    }

    /// Notes whether a line with a non-finite value says that the program skips the batch or
    /// retries. Call it after `check` has taken the line's values.
    pub fn read_line(&mut self, line: &[u8]) {
        if let Some(suspect) = self.suspects.last_mut() {
            suspect.is_skipped |= tells_of_recovery(line);
        }
    }

    /// Reports the losses that are still not finite when a sample arrives. A run that `is_printing`
    /// may be about to print a finite value, so it gets until the next sample.
    pub fn note_sample(&mut self, is_printing: bool, out: &mut Findings) {
        for suspect in &mut self.suspects {
            let has_waited = std::mem::replace(&mut suspect.has_seen_sample, true) || !is_printing;
            if has_waited && suspect.is_fault(Moment::Pause, self.has_main_loss) {
                report(&suspect.name, suspect.value.0, suspect.place, out);
            }
        }
    }

    /// Notes that the run or its cell has ended.
    pub fn conclude(&mut self, has_succeeded: bool, out: &mut Findings) {
        self.judge(Moment::End { has_succeeded }, out);
        *self = Self::default();
    }

    fn judge(&self, moment: Moment, out: &mut Findings) {
        if let Some(it) = self.suspects.iter().find(|it| it.is_fault(moment, self.has_main_loss)) {
            report(&it.name, it.value.0, it.place, out);
        }
    }

    /// Reports a non-finite main loss at once. For a value that has been shown for several steps,
    /// or is a running mean and so cannot recover.
    pub fn check_lasting(value: Value, place: Option<Place>, out: &mut Findings) {
        if value.meaning.is_main_loss() && !value.value.is_finite() {
            report(value.name, value.value, place, out);
        }
    }
}

fn report(name: &str, value: f64, place: Option<Place>, out: &mut Findings) {
    out.add(AlertKind::Nan, || format!("{name} is {value}{}. {ADVICE}", at(place)));
}
