use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any one wait may take. It is generous because it only ever ends a
/// test that has already failed.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Waits until `holds`. `what` completes the sentence "timed out waiting until ...".
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Waits until `look` finds something, and returns it.
#[track_caller]
pub fn eventually_some<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    match poll(DEADLINE, look) {
        Some(found) => found,
        None => panic!("timed out waiting until {what}"),
    }
}

pub(crate) fn poll<T>(limit: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        let found = look();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
