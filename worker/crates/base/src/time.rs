//! Wall-clock times, for what is stored or shown.

use std::time::Duration;

pub use jiff::Timestamp;

/// The time now, in whole milliseconds, which is how it is stored and shown.
pub fn now() -> Timestamp {
    from_millis(Timestamp::now().as_millisecond())
}

pub fn from_millis(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::UNIX_EPOCH)
}

pub fn from_now(wait: Duration) -> Timestamp {
    now().checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The time from `earlier` to `later`, or zero if they are the other way round.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

pub fn since(earlier: Timestamp) -> Duration {
    between(earlier, now())
}

/// How far `time` is from now, in the past or the future. Periodic work uses this, so that setting
/// the clock back does not stall it.
pub fn distance(time: Timestamp) -> Duration {
    since(time).max(until(time))
}

pub fn until(later: Timestamp) -> Duration {
    between(now(), later)
}

/// A duration as results show it: seconds, to the millisecond.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
