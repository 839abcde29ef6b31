//! The rules that raise alerts. Each alert's message gives the evidence and then a next step.

mod disk;
mod divergence;
mod errors;
mod gpu;
mod losses;
mod nan;
mod stall;

use std::time::Duration;

use model::AlertKind;
use serde::{Deserialize, Serialize};

pub use self::disk::Disk;
pub use self::errors::Errors;
pub use self::gpu::IdleGpu;
pub use self::losses::{HiddenNan, Losses};
pub use self::nan::{Nans, VALUES_TO_STAY};
pub use self::stall::Stall;
use crate::record::Place;
use crate::{Axis, Finding};

const MOST_STALLS: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn list(&self) -> &[Finding] {
        &self.0
    }

    /// Adds a finding (an alert to be raised), unless the run has reached the limit for its kind.
    fn add(&mut self, kind: AlertKind, message: impl FnOnce() -> String) {
        let most = if kind == AlertKind::Stalled { MOST_STALLS } else { 1 };
        if self.0.iter().filter(|finding| finding.kind == kind).count() < most {
            self.0.push(Finding { kind, message: message() });
        }
    }
}

fn at(place: Option<Place>) -> String {
    match place {
        Some(Place { axis: Axis::Step, step }) => format!(" at step {step}"),
        Some(Place { axis: Axis::Epoch, step }) => format!(" in epoch {step}"),
        _ => String::new(),
    }
}

fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// A number to three significant digits or so.
fn short(value: f64) -> String {
    match value.abs() {
        size if !(0.001..1e6).contains(&size) && size != 0.0 => format!("{value:.2e}"),
        ..1.0 => format!("{value:.3}"),
        ..100.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}
