//! Pauses that grow from one retry to the next.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// By this many failures, every back-off has reached its longest pause.
const MOST_STEPS: u32 = 64;

/// Each pause is stretched at random to up to twice its length, so that processes that failed
/// together do not all try again together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: f32,
}

impl Backoff {
    /// No pause is shorter than `first`. None is longer than `longest`, if that is at least twice
    /// `first`. The pauses double.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, factor: 2.0 }
    }

    pub const fn growing_by(self, factor: f32) -> Self {
        Self { factor, ..self }
    }

    /// The pause before each of `retries` retries.
    pub fn pauses(self, retries: usize) -> impl Iterator<Item = Duration> {
        self.builder().with_max_times(retries).build()
    }

    /// The pause after a failure that followed `earlier_failures` consecutive failures.
    pub fn pause(self, earlier_failures: u32) -> Duration {
        self.nth(self.builder(), earlier_failures)
    }

    /// Like [`Self::pause`], but always the same for the same seed.
    pub fn seeded_pause(self, earlier_failures: u32, seed: u64) -> Duration {
        self.nth(self.builder().with_jitter_seed(seed), earlier_failures)
    }

    fn nth(self, builder: ExponentialBuilder, step: u32) -> Duration {
        builder.build().nth(step.min(MOST_STEPS) as usize).unwrap_or(self.longest)
    }

    fn builder(self) -> ExponentialBuilder {
        // `backon` adds up to 100% jitter after it has applied the limit, so the limit is halved.
        let limit = (self.longest / 2).max(self.first);
        let growing = ExponentialBuilder::new().with_factor(self.factor).without_max_times();
        growing.with_min_delay(self.first).with_max_delay(limit).with_jitter()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

    #[test]
    fn pauses_double_and_never_pass_the_longest() {
        for seed in 0..100 {
            for (failures, least) in [(0, 1.0), (1, 2.0), (3, 8.0), (4, 15.0), (u32::MAX, 15.0)] {
                let seconds = BACKOFF.seeded_pause(failures, seed).as_secs_f64();
                assert!((least..=2.0 * least).contains(&seconds), "{seconds} s, seed {seed}");
            }
        }
        assert_eq!(BACKOFF.pauses(3).count(), 3);
    }

    #[test]
    fn the_jitter_follows_from_the_seed_alone() {
        let pauses = || Vec::from_iter((0..100).map(|seed| BACKOFF.seeded_pause(2, seed)));
        assert_eq!(pauses(), pauses());
        assert!(HashSet::<Duration>::from_iter(pauses()).len() > 90);
    }
}
