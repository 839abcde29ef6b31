//! A run's series by name, with those of a job's attempts joined.

use std::collections::HashMap;

use analysis::{Axis, Series};
use base::Result;
use model::Run;
use runs::{Metrics, Runs};

use crate::Curve;

pub struct RunMetrics {
    pub run: Run,
    attempts: Vec<Attempt>,
}

struct Attempt {
    number: usize,
    metrics: Metrics,
    series: Vec<Series>,
}

/// One point of a requested series. `place` is the series' index in the list of requested names.
pub(crate) struct NamedPoint {
    pub attempt: usize,
    pub place: usize,
    pub axis: Axis,
    pub step: i64,
    pub value: f64,
}

impl RunMetrics {
    pub fn read(runs: &Runs, run: Run) -> Result<Self> {
        let mut attempts = Vec::new();
        for (number, metrics) in runs.metrics(&run)? {
            attempts.push(Attempt { number, series: metrics.series(), metrics });
        }
        Ok(Self { run, attempts })
    }

    /// The names of the program's own metrics, the most informative first. A name may repeat.
    pub fn metric_names(&self) -> Vec<String> {
        let latest_first = self.attempts.iter().rev();
        let mut names: Vec<_> = latest_first.flat_map(|it| it.metrics.main_names()).collect();
        names.extend(self.names_where(|axis| axis != Axis::Seconds));
        names
    }

    /// The names of the series of CPU, memory, GPU and disk use. A name may repeat.
    pub fn resource_names(&self) -> Vec<String> {
        self.names_where(|axis| axis == Axis::Seconds)
    }

    fn names_where(&self, is_wanted: impl Fn(Axis) -> bool) -> Vec<String> {
        let all = self.attempts.iter().flat_map(|attempt| &attempt.series);
        let wanted = all.filter(|series| !series.is_superseded && is_wanted(series.axis));
        wanted.map(|series| series.name.clone()).collect()
    }

    /// The curve of each name, or `None` where the run has no point of that name.
    pub fn curves(&self, names: &[String]) -> Result<Vec<Option<Curve>>> {
        let mut curves: Vec<Option<Curve>> = names.iter().map(|_| None).collect();
        self.each_point(names, |point| {
            let curve = curves[point.place].get_or_insert_with(|| Curve::new(point.axis));
            curve.add(point.attempt, point.step, point.value);
        })?;
        Ok(curves)
    }

    pub(crate) fn each_point(
        &self,
        names: &[String],
        mut visit: impl FnMut(NamedPoint),
    ) -> Result<()> {
        let places: HashMap<&String, usize> = names.iter().zip(0..).collect();
        for attempt in &self.attempts {
            let mut wanted = Vec::new();
            for series in &attempt.series {
                let place = places.get(&series.name).filter(|_| !series.is_superseded);
                wanted.push(place.map(|place| (*place, series.axis)));
            }
            attempt.metrics.each_point(|point| {
                if let Some(&Some((place, axis))) = wanted.get(usize::from(point.series)) {
                    let (step, value) = (point.step, point.value);
                    visit(NamedPoint { attempt: attempt.number, place, axis, step, value });
                }
            })?;
        }
        Ok(())
    }
}
