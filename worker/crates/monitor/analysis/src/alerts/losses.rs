//! Detects a diverged loss, and a NaN loss that shows only as a non-finite gradient norm or as a
//! loss of exactly 0.

use model::{AlertKind, Number};
use serde::{Deserialize, Serialize};

use super::divergence::{Divergence, Rules};
use super::nan::ADVICE as NAN_ADVICE;
use super::{Findings, at, short};
use crate::Axis;
use crate::record::{Place, Value};
use crate::syntax::names::{Role, is_reward};
use crate::syntax::{contains, words};

const MOST_WATCHED: usize = 12;
/// This many non-finite gradient norms in a row raise an alert. Mixed precision overflows now and
/// then, and for up to 16 steps in a row at the start, while it finds its loss scale.
const OVERFLOWS: u32 = 5;
const OVERFLOWS_AT_START: u32 = 20;
/// A learning-rate finder is recognised by a rate that grows by over `SWEEP_FACTOR`, `SWEEP_RISES`
/// times in a row. A linear warm-up can do so only 20 times.
const SWEEP_FACTOR: f64 = 1.05;
const SWEEP_RISES: u32 = 25;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Losses {
    curves: Vec<(u16, Divergence)>,
    gradients: Vec<(u16, Gradient)>,
    has_reward: bool,
    /// The last learning rate, and how often in a row it has risen steeply.
    rate: Option<Number>,
    rate_rises: u32,
    /// The values that are being read may be those of a learning-rate finder, which ends by
    /// blowing the loss up.
    #[serde(skip)]
    pub may_be_finder: bool,
    /// A diverged loss that may be a learning-rate finder's, and its alert message. The alert is
    /// held back until later output shows whether it was a finder.
    held: Option<(f64, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Gradient {
    has_been_finite: bool,
    overflows_in_a_row: u32,
}

impl Losses {
    pub fn check(
        &mut self,
        index: Option<u16>,
        value: Value,
        place: Option<Place>,
        out: &mut Findings,
    ) {
        match value.meaning.role {
            // Check only the overall loss: its components and GAN losses may rise when healthy.
            Role::Loss if value.meaning.is_plain && value.value.is_finite() => {
                self.check_divergence(index, value, place, out);
            }
            Role::Score | Role::Vague if !self.has_reward => {
                self.has_reward = is_reward(value.name)
            }
            Role::LearningRate => {
                let has_risen = self.rate.is_some_and(|it| value.value > it.0 * SWEEP_FACTOR);
                self.rate_rises = if has_risen { self.rate_rises.saturating_add(1) } else { 0 };
                self.rate = Some(Number(value.value));
            }
            Role::GradNorm => {
                let Some(gradient) = watched(&mut self.gradients, index) else { return };
                if value.value.is_finite() {
                    *gradient = Gradient { has_been_finite: true, overflows_in_a_row: 0 };
                    return;
                }
                let count = gradient.overflows_in_a_row.saturating_add(1);
                gradient.overflows_in_a_row = count;
                if count >= if gradient.has_been_finite { OVERFLOWS } else { OVERFLOWS_AT_START } {
                    out.add(AlertKind::Nan, || {
                        let (name, at) = (value.name, at(place));
                        format!(
                            "{name} has not been finite for {count} values in a row{at}, so the \
                             model is not learning. {NAN_ADVICE}"
                        )
                    });
                }
            }
            _ => {}
        }
    }

    fn check_divergence(
        &mut self,
        index: Option<u16>,
        value: Value,
        place: Option<Place>,
        out: &mut Findings,
    ) {
        let is_held_out = value.meaning.split.is_held_out();
        if !self.may_be_finder && !is_held_out {
            // If the loss is low again, a learning-rate finder blew it up, so drop the alert.
            self.held.take_if(|(high, _)| value.value < *high / 3.0);
            self.report_held(out);
        }
        let rules = if self.has_reward {
            Rules::Explosion
        } else if is_held_out || place.is_some_and(|place| place.axis == Axis::Count) {
            // Use the laxer rule: a validation loss rises when a model overfits, and values with no
            // step may come from several models.
            Rules::BlowUp
        } else {
            Rules::Relapse
        };
        let Some(curve) = watched(&mut self.curves, index) else { return };
        let Some(rise) = curve.check(value.value, rules) else { return };
        let message = || {
            format!(
                "{} rose from about {} to {}{}, and has stayed high for {} values. Stop the run, \
                 then lower the learning rate or clip the gradients, and resume from an earlier \
                 checkpoint.",
                value.name,
                short(rise.from),
                short(value.value),
                at(place),
                rise.values,
            )
        };
        if self.rate_rises >= SWEEP_RISES {
            return;
        }
        if self.may_be_finder {
            self.held.get_or_insert_with(|| (value.value, message()));
        } else {
            out.add(AlertKind::Diverged, message);
        }
    }

    /// Reads a line without metrics. If it mentions a learning rate, it is taken for the result of
    /// a learning-rate finder, and the pending divergence alert is dropped.
    pub fn read_line(&mut self, line: &[u8]) {
        self.held.take_if(|_| {
            let line = line.to_ascii_lowercase();
            words(&line).any(|word| word == b"lr") || contains(&line, "learning rate")
        });
    }

    /// Notes that the run or its cell has ended.
    pub fn conclude(&mut self, out: &mut Findings) {
        self.report_held(out);
        (self.has_reward, self.rate_rises) = (false, 0);
    }

    fn report_held(&mut self, out: &mut Findings) {
        if let Some((_, message)) = self.held.take() {
            out.add(AlertKind::Diverged, || message);
        }
    }

    /// Notes that the next values of one series, or of all, may be those of another model.
    pub fn note_restart(&mut self, series: Option<u16>) {
        for (index, curve) in &mut self.curves {
            if series.is_none_or(|series| series == *index) {
                curve.note_restart();
            }
        }
    }
}

fn watched<T: Default>(list: &mut Vec<(u16, T)>, index: Option<u16>) -> Option<&mut T> {
    let index = index?;
    let at = list.iter().position(|(series, _)| *series == index).unwrap_or_else(|| {
        if list.len() == MOST_WATCHED {
            list.pop();
        }
        list.push((index, T::default()));
        list.len() - 1
    });
    Some(&mut list[at].1)
}

/// Detects the NaN losses that Hugging Face's Trainer hides. Trainer leaves them out of the mean
/// loss that it logs, so that mean is exactly 0 once all of them are NaN.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HiddenNan {
    last_nonzero: Option<Number>,
    zeros_in_a_row: u32,
    /// The loss has been negative, or comes with a reward. Such a loss can well be 0.
    is_reinforcement: bool,
}

impl HiddenNan {
    pub fn check<'a>(
        &mut self,
        values: impl Iterator<Item = Value<'a>>,
        place: Option<Place>,
        out: &mut Findings,
    ) {
        let (mut loss, mut gradient) = (None, None);
        for value in values {
            match value.name {
                "loss" => loss = Some(value.value),
                "grad_norm" => gradient = Some(value.value),
                name => self.is_reinforcement |= name.contains("reward"),
            }
        }
        let Some(loss) = loss else { return };
        if loss != 0.0 {
            self.is_reinforcement |= loss < 0.0;
            (self.last_nonzero, self.zeros_in_a_row) = (Some(Number(loss)), 0);
            return;
        }
        self.zeros_in_a_row = self.zeros_in_a_row.saturating_add(1);
        let is_hidden = match (gradient, self.last_nonzero) {
            (Some(gradient), _) if gradient.is_finite() => false,
            (Some(_), Some(_)) if !self.is_reinforcement => true,
            _ if self.is_reinforcement => false,
            (Some(gradient), _) => gradient.is_nan() || self.zeros_in_a_row >= 3,
            // A loss that shrinks until it is printed as 0 is healthy.
            (None, Some(last)) => last.0 >= 0.05,
            (None, None) => self.zeros_in_a_row >= 3,
        };
        if is_hidden {
            out.add(AlertKind::Nan, || {
                let gradient = gradient.map(|it| format!(" and grad_norm is {it}")).unwrap_or_default();
                format!(
                    "loss is exactly 0{gradient}{}, which is how Trainer shows a NaN loss. {NAN_ADVICE}",
                    at(place)
                )
            });
        }
    }
}
