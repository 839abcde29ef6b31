//! Decides which build to start after a failure, and when. It does no I/O.

use std::time::Duration;

/// After this many failures in a row, the supervisor falls back to the previous build.
const FALL_BACK_AFTER: u32 = 3;

/// Failures in a row after which a worker is started only when a call asks for one.
const GIVE_UP_AFTER: u32 = 8;

/// A worker that ran this long resets the count of failures in a row, even if nobody called it.
const STEADY: Duration = Duration::from_secs(60);

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_EARLIER_BUILDS: usize = 4;

pub struct Lineage<B> {
    current: B,
    /// The builds that served before, oldest first.
    earlier: Vec<B>,
    failures: u32,
}

#[derive(Debug, PartialEq)]
pub enum Recovery {
    Retry {
        after: Duration,
    },
    /// The previous build has become the current one; start it at once.
    FallBack,
    GiveUp,
}

impl<B: PartialEq> Lineage<B> {
    pub fn new(first: B) -> Self {
        Self { current: first, earlier: Vec::new(), failures: 0 }
    }

    pub fn current(&self) -> &B {
        &self.current
    }

    pub fn previous(&self) -> Option<&B> {
        self.earlier.last()
    }

    pub fn answered(&mut self) {
        self.failures = 0;
    }

    /// The current build crashed after serving for `served`, or did not start.
    pub fn failed(&mut self, served: Duration) -> Recovery {
        self.failures = if served >= STEADY { 1 } else { self.failures.saturating_add(1) };
        if self.failures >= FALL_BACK_AFTER
            && let Some(previous) = self.earlier.pop()
        {
            (self.current, self.failures) = (previous, 0);
            return Recovery::FallBack;
        }
        match self.failures {
            1 => Recovery::Retry { after: Duration::ZERO },
            GIVE_UP_AFTER.. => Recovery::GiveUp,
            failures => Recovery::Retry { after: FIRST_BACKOFF * (1 << (failures - 2)) },
        }
    }

    /// The current build's file is gone, so trying it again would not help.
    pub fn missing(&mut self) -> Recovery {
        self.failures = GIVE_UP_AFTER;
        self.failed(Duration::ZERO)
    }

    /// Records a successful reload. The replaced build is kept for rollback, unless
    /// it kept failing.
    pub fn advance(&mut self, build: B) {
        self.earlier.retain(|earlier| *earlier != build);
        let replaced = std::mem::replace(&mut self.current, build);
        if replaced != self.current && self.failures < FALL_BACK_AFTER {
            self.earlier.push(replaced);
        }
        self.earlier.drain(..self.earlier.len().saturating_sub(MAX_EARLIER_BUILDS));
        self.failures = 0;
    }

    /// Records a successful rollback to `build`. The build that it replaces is forgotten.
    pub fn return_to(&mut self, build: B) {
        self.earlier.retain(|earlier| *earlier != build);
        (self.current, self.failures) = (build, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crash(lineage: &mut Lineage<char>) -> Recovery {
        lineage.failed(Duration::ZERO)
    }

    fn retry(millis: u64) -> Recovery {
        Recovery::Retry { after: Duration::from_millis(millis) }
    }

    #[test]
    fn the_backoff_doubles_until_a_call_is_answered() {
        let mut lineage = Lineage::new('a');
        for millis in [0, 100, 200, 400, 800, 1600, 3200] {
            assert_eq!(crash(&mut lineage), retry(millis));
        }
        assert_eq!(
            [crash(&mut lineage), crash(&mut lineage)],
            [Recovery::GiveUp, Recovery::GiveUp]
        );
        lineage.answered();
        assert_eq!([crash(&mut lineage), crash(&mut lineage)], [retry(0), retry(100)]);
        assert_eq!(lineage.failed(STEADY), retry(0));
    }

    #[test]
    fn a_crashing_build_gives_way_to_the_one_before() {
        let mut lineage = Lineage::new('a');
        for build in ['b', 'c', 'c'] {
            lineage.advance(build);
        }
        let recoveries = [(); 3].map(|()| crash(&mut lineage));
        assert_eq!(recoveries, [retry(0), retry(100), Recovery::FallBack]);
        assert_eq!((lineage.current(), lineage.previous()), (&'b', Some(&'a')));
        assert_eq!(lineage.missing(), Recovery::FallBack);
        assert_eq!(lineage.missing(), Recovery::GiveUp);
    }

    #[test]
    fn a_build_that_kept_failing_is_not_one_to_return_to() {
        let mut lineage = Lineage::new('a');
        lineage.missing();
        lineage.advance('b');
        assert_eq!(lineage.previous(), None);
    }

    #[test]
    fn rollbacks_go_back_through_the_last_few_builds() {
        let mut lineage = Lineage::new('a');
        ('b'..='g').for_each(|build| lineage.advance(build));
        let mut visited = String::new();
        while let Some(&previous) = lineage.previous() {
            lineage.return_to(previous);
            visited.push(*lineage.current());
        }
        assert_eq!(visited, "fedc");
    }
}
