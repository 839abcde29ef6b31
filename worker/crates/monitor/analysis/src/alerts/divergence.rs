//! Decides whether one loss has blown up and stayed there.
//!
//! A value is compared with the loss's first values and with its recent level, so neither noise nor
//! a gradual rise counts. Consecutive high values are then averaged in blocks, and the loss has
//! diverged when a block is about as high as the one before, or higher. After a spike, a restart or
//! the start of a new model, the loss would be falling instead.

use serde::{Deserialize, Serialize};

/// How many of a loss's first values set its starting magnitude.
const FIRST_VALUES: u64 = 3;
/// The weight of each new value in the moving average of the loss (`Divergence::level`).
const SMOOTHING: f64 = 0.02;
const BLOW_UP_FACTOR: f64 = 10.0;
/// Losses are clamped to this, so that sums and products stay finite and can be stored as JSON.
const LARGEST: f64 = 1e200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Divergence {
    count: u64,
    /// The largest magnitude among the loss's first values.
    start: f64,
    /// A slow moving average of the loss's magnitude, leaving out values in a streak of high ones.
    level: f64,
    last: f64,
    has_fallen: bool,
    has_been_negative: bool,
    may_restart: bool,
    /// The current streak of values that are far above the loss's starting magnitude.
    blow_up: Option<Streak>,
    /// The current streak of values that are over halfway back up to the loss's starting magnitude.
    relapse: Option<Streak>,
}

/// What counts as divergence. Each variant includes those before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    /// Only explosive growth counts. For reinforcement learning, where a healthy loss grows with
    /// the rewards, often from nearly 0.
    Explosion,
    BlowUp,
    Relapse,
}

pub struct Rise {
    pub from: f64,
    pub values: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Streak {
    /// A loss under this value ends the streak.
    floor: f64,
    first: f64,
    length: u64,
    block_length: u64,
    /// The sum of the logarithms of the current block's values. `earlier_mean` is the previous
    /// block's mean logarithm.
    sum: f64,
    earlier_mean: Option<f64>,
    falls: u8,
}

impl Streak {
    fn new(floor: f64, first: f64, block_length: u64) -> Self {
        Self { floor, first, block_length, ..Self::default() }
    }

    /// Adds a value. Returns whether it completes a block whose geometric mean is at least `ratio`
    /// times that of the previous block.
    fn stays(&mut self, value: f64, ratio: f64) -> bool {
        self.length += 1;
        self.sum += value.max(f64::MIN_POSITIVE).ln();
        if !self.length.is_multiple_of(self.block_length) {
            return false;
        }
        let mean = std::mem::take(&mut self.sum) / self.block_length as f64;
        let Some(earlier) = self.earlier_mean.replace(mean) else { return false };
        let has_fallen = mean - earlier < ratio.ln();
        self.falls = self.falls.saturating_add(u8::from(has_fallen));
        !has_fallen
    }
}

impl Divergence {
    pub fn note_restart(&mut self) {
        self.may_restart = true;
    }

    /// Takes the loss's next finite value. Returns the rise if the loss has now diverged.
    pub fn check(&mut self, value: f64, rules: Rules) -> Option<Rise> {
        // Programs print 0 for a loss that they have not computed yet.
        if value == 0.0 {
            return None;
        }
        let value = value.clamp(-LARGEST, LARGEST);
        if std::mem::take(&mut self.may_restart)
            && value > 1.5 * self.last
            && self.blow_up.is_none()
        {
            *self = Self::default();
        }
        self.last = value;
        self.has_been_negative |= value < 0.0;
        // A loss that explodes within its first values must not raise the baseline it is judged by.
        let is_exploding = self.count > 0 && value > 1000.0 * self.start;
        if self.count < FIRST_VALUES && !is_exploding {
            self.count += 1;
            self.start = self.start.max(value.abs());
            self.level = self.start;
            return None;
        }

        if let Some(rise) = self.check_blow_up(value, rules) {
            return Some(rise);
        }
        if rules == Rules::Relapse
            && let Some(rise) = self.check_relapse(value)
        {
            return Some(rise);
        }
        let falls = |streak: &Option<Streak>| streak.as_ref().map_or(0, |streak| streak.falls);
        if falls(&self.blow_up) >= 2 || (falls(&self.relapse) >= 1 && self.blow_up.is_none()) {
            // The loss is high but falling, as a second model's would be, so start a new baseline.
            *self = Self::default();
        } else if self.blow_up.is_none() && self.relapse.is_none() {
            self.count += 1;
            // Weigh early values more, or the average would stay close to the first values.
            let haste = if value < self.level { 2.0 } else { 1.0 };
            let weight = (haste / self.count as f64).max(SMOOTHING);
            self.level += weight.min(1.0) * (value.abs() - self.level);
            self.has_fallen |= self.level < 0.7 * self.start;
        }
        None
    }

    fn check_blow_up(&mut self, value: f64, rules: Rules) -> Option<Rise> {
        // A loss that can be negative has no natural scale and passes through 0, so it must rise
        // much further.
        let factor = if self.has_been_negative { 1000.0 * BLOW_UP_FACTOR } else { BLOW_UP_FACTOR };
        let sudden = factor * self.start.max(self.level);
        let gradual =
            self.start * if self.has_fallen && !self.has_been_negative { 1e3 } else { 1e6 };
        let least = if rules == Rules::Explosion { BLOW_UP_FACTOR } else { 0.0 };
        let threshold = sudden.min(gradual).max(least);
        if self.blow_up.as_ref().is_some_and(|streak| value < streak.floor) {
            self.blow_up = None;
        } else if self.blow_up.is_none() && value > threshold {
            self.blow_up =
                Some(Streak::new(threshold / 3.0, value, (self.count / 40).clamp(5, 50)));
        }
        let streak = self.blow_up.as_mut()?;
        let stays = streak.stays(value, 0.95) && rules != Rules::Explosion;
        let is_exploding =
            streak.length >= 3 && value > 100.0 * threshold && value > 100.0 * streak.first;
        (stays || is_exploding).then_some(Rise { from: self.level, values: streak.length })
    }

    fn check_relapse(&mut self, value: f64) -> Option<Rise> {
        let threshold = (2.0 * self.level).max(self.level.midpoint(self.start));
        let has_learnt = self.level < self.start / 2.0 && !self.has_been_negative;
        if self.relapse.as_ref().is_some_and(|streak| value < streak.floor) {
            self.relapse = None;
        } else if self.relapse.is_none() && has_learnt && value > threshold {
            self.relapse = Some(Streak::new(threshold, value, (self.count / 20).clamp(25, 250)));
        }
        let streak = self.relapse.as_mut()?;
        streak.stays(value, 0.98).then_some(Rise { from: self.level, values: streak.length })
    }
}
