//! Checks each value of a loss: whether it is finite, and whether it has diverged.

use model::{AlertKind, Number};
use serde::{Deserialize, Serialize};

use super::divergence::Divergence;
use super::{Findings, short};
use crate::Axis;
use crate::record::{Place, Value};
use crate::syntax::names::Role;

const MOST_WATCHED: usize = 12;
/// Mixed precision overflows now and then, and for up to 16 steps on end while it finds its scale.
const OVERFLOWS: u32 = 5;
const OVERFLOWS_AT_START: u32 = 20;
const NAN_ADVICE: &str = "Stop the run, then lower the learning rate, use bf16 or fp32 in place of \
                          fp16, or check the data and labels.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Losses {
    curves: Vec<(u16, Divergence)>,
    gradients: Vec<(u16, Gradient)>,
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
            Role::Loss if self.is_placeholder(index, value) => {}
            Role::Loss if !value.value.is_finite() => self.check_finite(value, place, out),
            // The parts of a loss, and the losses of GANs and of RL, may go anywhere.
            Role::Loss if value.meaning.is_plain => {
                let Some(curve) = watched(&mut self.curves, index) else { return };
                // Held-out loss rises when a model overfits, and unnumbered values may be of
                // several models.
                let may_relapse = !value.meaning.split.is_held_out()
                    && place.is_none_or(|place| place.axis != Axis::Count);
                if let Some(rise) = curve.check(value.value, may_relapse) {
                    out.add(AlertKind::Diverged, || {
                        format!(
                            "{} rose from about {} to {}{}, and has stayed high for {} values. Stop \
                             the run, then lower the learning rate or clip the gradients, and resume \
                             from an earlier checkpoint.",
                            value.name,
                            short(rise.from),
                            short(value.value),
                            at(place),
                            rise.values,
                        )
                    });
                }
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

    /// Before the first evaluation, programs often show its loss as infinity. Trainer never does.
    fn is_placeholder(&self, index: Option<u16>, value: Value) -> bool {
        value.value == f64::INFINITY
            && value.meaning.split.is_held_out()
            && value.name != "eval_loss"
            && self.curves.iter().all(|(series, _)| Some(*series) != index)
    }

    pub fn check_finite(&self, value: Value, place: Option<Place>, out: &mut Findings) {
        if value.meaning.role == Role::Loss && !value.value.is_finite() {
            out.add(AlertKind::Nan, || {
                format!("{} is {}{}. {NAN_ADVICE}", value.name, value.value, at(place))
            });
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

fn at(place: Option<Place>) -> String {
    match place {
        Some(Place { axis: Axis::Step, step }) => format!(" at step {step}"),
        Some(Place { axis: Axis::Epoch, step }) => format!(" in epoch {step}"),
        _ => String::new(),
    }
}

/// Finds the NaN that Hugging Face's Trainer hides. It leaves such losses out of its mean, which is
/// exactly 0 once all of them are NaN.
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
