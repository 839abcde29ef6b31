//! One series of one run: its statistics, and enough of its points to draw it.

use analysis::Axis;

/// Each attempt's points are merged into at most this many groups. When the limit is reached,
/// neighbouring groups are merged in pairs.
const MOST_GROUPS: usize = 600;
const MOST_MARKED: usize = 32;

/// A point as it is drawn: its place on the horizontal axis, and its value.
type Xy = (f64, f64);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    pub count: u64,
    pub first: f64,
    pub last: f64,
    /// The least and the greatest finite value, if there is one.
    pub range: Option<(f64, f64)>,
    pub last_step: i64,
    pub not_finite: u64,
}

pub struct Curve {
    pub statistics: Statistics,
    axis: Axis,
    stretches: Vec<Stretch>,
    /// The x positions of NaN and infinite values. Only every `marked_every`th one is kept.
    not_finite_at: Vec<f64>,
    marked_every: u64,
    last_x: f64,
}

/// The points of one attempt, in groups of `group_size` neighbours.
struct Stretch {
    attempt: usize,
    /// The offset added to each step, on axes that restart from zero with each attempt.
    shift: f64,
    first_x: f64,
    groups: Vec<Group>,
    group_size: u64,
    count: u64,
    last: Option<Xy>,
}

/// Neighbouring points, reduced to the lowest and the highest so that thinning loses no spike.
#[derive(Clone, Copy)]
struct Group {
    lowest: Xy,
    highest: Xy,
}

impl Curve {
    pub(crate) fn new(axis: Axis) -> Self {
        let statistics = Statistics::default();
        Self {
            statistics,
            axis,
            stretches: Vec::new(),
            not_finite_at: Vec::new(),
            marked_every: 1,
            last_x: 0.0,
        }
    }

    pub(crate) fn add(&mut self, attempt: usize, step: i64, value: f64) {
        self.statistics.add(step, value);
        if self.stretches.last().is_none_or(|stretch| stretch.attempt != attempt) {
            // A program's own steps show where it resumed. The point counts and seconds that we
            // assign restart with each attempt, so shift them to follow the previous attempt.
            let is_ours = matches!(self.axis, Axis::Count | Axis::Seconds);
            let shift = if is_ours { self.last_x } else { 0.0 };
            self.stretches.push(Stretch::new(attempt, shift, shift + step as f64));
        }
        let Some(stretch) = self.stretches.last_mut() else { return };
        self.last_x = stretch.shift + step as f64;
        if value.is_finite() {
            stretch.add((self.last_x, value));
        } else if (self.statistics.not_finite - 1).is_multiple_of(self.marked_every) {
            if self.not_finite_at.len() == MOST_MARKED {
                self.not_finite_at = self.not_finite_at.iter().copied().step_by(2).collect();
                self.marked_every *= 2;
            }
            self.not_finite_at.push(self.last_x);
        }
    }

    /// What the horizontal axis counts.
    pub fn axis_name(&self) -> &'static str {
        match self.axis {
            Axis::Step => "step",
            Axis::Epoch => "epoch",
            Axis::Count => "report",
            Axis::Seconds => "seconds",
        }
    }

    /// The line to draw for each attempt.
    pub fn lines(&self) -> Vec<Vec<Xy>> {
        self.stretches.iter().map(Stretch::line).collect()
    }

    /// Where each attempt after the first began, on the horizontal axis.
    pub(crate) fn restarts(&self) -> impl Iterator<Item = f64> {
        self.stretches.iter().filter(|stretch| stretch.attempt > 1).map(|stretch| stretch.first_x)
    }

    pub(crate) fn not_finite_at(&self) -> &[f64] {
        &self.not_finite_at
    }
}

impl Statistics {
    fn add(&mut self, step: i64, value: f64) {
        if self.count == 0 {
            self.first = value;
        }
        self.count += 1;
        (self.last, self.last_step) = (value, step);
        if value.is_finite() {
            let (least, greatest) = self.range.unwrap_or((value, value));
            self.range = Some((least.min(value), greatest.max(value)));
        } else {
            self.not_finite += 1;
        }
    }
}

impl Stretch {
    fn new(attempt: usize, shift: f64, first_x: f64) -> Self {
        Self { attempt, shift, first_x, groups: Vec::new(), group_size: 1, count: 0, last: None }
    }

    fn add(&mut self, point: Xy) {
        if self.count == MOST_GROUPS as u64 * self.group_size {
            self.groups = self.groups.chunks(2).map(|pair| pair[0].joined(pair[1])).collect();
            self.group_size *= 2;
        }
        let alone = Group { lowest: point, highest: point };
        match self.groups.last_mut() {
            Some(group) if !self.count.is_multiple_of(self.group_size) => {
                *group = group.joined(alone)
            }
            _ => self.groups.push(alone),
        }
        self.count += 1;
        self.last = Some(point);
    }

    fn line(&self) -> Vec<Xy> {
        let mut line = Vec::new();
        for &Group { lowest, highest } in &self.groups {
            line.extend(if lowest.0 <= highest.0 { [lowest, highest] } else { [highest, lowest] });
        }
        line.extend(self.last);
        line.dedup();
        line
    }
}

impl Group {
    fn joined(self, other: Self) -> Self {
        Self {
            lowest: if other.lowest.1 < self.lowest.1 { other.lowest } else { self.lowest },
            highest: if other.highest.1 > self.highest.1 { other.highest } else { self.highest },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_is_thinned_but_keeps_its_spikes_and_its_end() {
        let mut curve = Curve::new(Axis::Step);
        for step in 1..=100_000 {
            let value = match step {
                31_337 => 50.0,
                77_777 => -50.0,
                90_000 => f64::NAN,
                _ => 1.0 / step as f64,
            };
            curve.add(1, step, value);
        }
        let line = curve.lines().remove(0);
        assert!(line.len() <= 2 * MOST_GROUPS + 1 && line.is_sorted_by_key(|point| point.0));
        for point in [(1.0, 1.0), (31_337.0, 50.0), (77_777.0, -50.0), (100_000.0, 1e-5)] {
            assert!(line.contains(&point), "{point:?}");
        }
        let expected = Statistics {
            count: 100_000,
            first: 1.0,
            last: 1e-5,
            range: Some((-50.0, 50.0)),
            last_step: 100_000,
            not_finite: 1,
        };
        assert_eq!((curve.statistics, curve.not_finite_at()), (expected, &[90_000.0][..]));
    }

    #[test]
    fn a_long_time_of_nan_is_marked_to_its_end() {
        let mut curve = Curve::new(Axis::Step);
        (0..1024).for_each(|step| curve.add(1, step, f64::NAN));
        let every_32nd: Vec<f64> = (0..1024).step_by(32).map(f64::from).collect();
        assert_eq!(curve.not_finite_at(), every_32nd);
    }

    #[test]
    fn a_restart_repeats_the_programs_steps_but_continues_our_own_count() {
        for (axis, restart) in [(Axis::Step, 2.0), (Axis::Count, 5.0), (Axis::Seconds, 5.0)] {
            let mut curve = Curve::new(axis);
            for (attempt, step) in [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)] {
                curve.add(attempt, step, 0.5);
            }
            assert_eq!(curve.restarts().collect::<Vec<_>>(), [restart]);
            assert_eq!(curve.lines().len(), 2);
        }
    }
}
