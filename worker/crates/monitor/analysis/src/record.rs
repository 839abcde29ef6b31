//! Collects the metric values and progress that readers find, and passes them to the alert rules.

use model::Number;
use serde::{Deserialize, Serialize};

use crate::alerts::{Errors, Findings, Losses, Nans, Stall};
use crate::progress::Progress;
use crate::series::Table;
use crate::syntax::names::{Meaning, Role};
use crate::{Axis, Stream};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub series: Table,
    pub progress: Progress,
    pub findings: Findings,
    pub losses: Losses,
    pub nans: Nans,
    pub stall: Stall,
    pub errors: Errors,
    /// The stream whose text is being read.
    #[serde(skip)]
    pub stream: Option<Stream>,
}

/// One value of a metric.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub name: &'a str,
    pub meaning: Meaning,
    pub value: f64,
}

/// The step or epoch at which a value belongs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub axis: Axis,
    pub step: i64,
}

impl Record {
    /// Adds a point to a printed series, unless it only repeats the last one.
    pub fn add(&mut self, value: Value, place: Place) {
        let index = self.series.open(value.name, None, value.meaning, place.axis);
        if let Some(index) = index {
            let entry = self.series.entry(index);
            if entry.points > 0 && entry.step == place.step && entry.latest == Number(value.value) {
                return;
            }
        }
        self.add_to(index, value, place);
    }

    /// Adds a point to the series at `index`. `None` means that the table of series was full; the
    /// value can then still raise an alert.
    pub fn add_to(&mut self, index: Option<u16>, value: Value, place: Place) {
        if let Some(index) = index {
            let entry = self.series.entry(index);
            if entry.points > 0 && place.step < entry.step {
                self.losses.note_restart(Some(index));
            }
        }
        self.observe(index, value, Some(place));
        if let Some(index) = index {
            self.series.plot(index, place.step, value.value);
        }
    }

    /// Stores a value as its series' latest and checks it for alerts, but adds no point.
    pub fn observe(&mut self, index: Option<u16>, value: Value, place: Option<Place>) {
        self.losses.check(index, value, place, &mut self.findings);
        let mut was_finite = false;
        if let Some(index) = index {
            let latest = &mut self.series.entry(index).latest;
            was_finite = std::mem::replace(latest, Number(value.value)).0.is_finite();
        }
        if value.meaning.role == Role::Loss {
            self.nans.check(value, was_finite, place, &mut self.findings);
        }
    }

    /// Notes that the run's main work has moved on.
    pub fn advance(&mut self) {
        self.stall.advance(self.stream);
        self.errors.advance();
    }

    /// Notes that the run or its cell has ended, and raises the alerts that awaited later values.
    pub fn conclude(&mut self, has_succeeded: bool) {
        self.progress.stop();
        self.losses.conclude(&mut self.findings);
        self.nans.conclude(has_succeeded, &mut self.findings);
    }

    pub fn begin_cell(&mut self) {
        self.conclude(true);
        self.stall.begin_cell();
        self.errors.begin_cell(&mut self.findings);
        self.losses.note_restart(None);
    }
}
