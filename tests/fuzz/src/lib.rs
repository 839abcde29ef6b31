//! A seeded mutation fuzzer that runs as an ordinary test, on stable Rust.
//!
//! A target checks its own oracles by panicking, and returns whether the parser accepted the
//! input. Accepted inputs are mutated further, which keeps the search near the grammar without
//! any coverage. The fuzzer adds the oracles that all targets share: no hang, and bounded memory.

mod memory;
mod mutate;
mod python;

use std::any::Any;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;

pub use self::python::Python;

/// Longer than the end-to-end tests' own deadline, which fails one test and not the whole process.
const HANG: Duration = Duration::from_secs(150);
const SHRINK_FOR: Duration = Duration::from_secs(20);
const MOST_FOUND: usize = 256;
/// Slack for what is built once, such as a regular expression.
const BASE_BYTES: usize = 8 << 20;

pub struct Fuzz<'a> {
    /// Valid inputs to start from.
    pub seeds: &'a [&'a [u8]],
    /// Tokens of the grammar, which random bytes would not hit on.
    pub words: &'a [&'a str],
    /// How many to try, unless `COLAB_MCP_TEST_FUZZ_SECONDS` asks for a longer run.
    pub cases: usize,
    /// The most that the target may hold at once, for each byte of input.
    pub bytes_per_byte: usize,
}

impl Fuzz<'_> {
    pub fn run(&self, mut target: impl FnMut(&[u8]) -> bool) {
        let (seed, seconds) = (
            setting("COLAB_MCP_TEST_FUZZ_SEED").unwrap_or(0),
            setting("COLAB_MCP_TEST_FUZZ_SECONDS"),
        );
        let name = std::thread::current().name().unwrap_or("a target").to_owned();
        let watch = watchdog(name.clone());
        let mut attempt = |input: &[u8]| {
            watch.send(input.to_vec()).unwrap();
            catch_unwind(AssertUnwindSafe(|| {
                let (is_accepted, peak) = memory::peak(|| target(input));
                let allowed = BASE_BYTES + self.bytes_per_byte * input.len();
                assert!(peak <= allowed, "too much memory: {peak} bytes, of {allowed}");
                is_accepted
            }))
            .map_err(cause)
        };

        for input in self.seeds {
            assert_eq!(attempt(input), Ok(true), "the seed {}", input.escape_ascii());
        }
        let (mut random, began) = (Rng::with_seed(seed), Instant::now());
        let (mut found, mut cases, mut accepted) = (Vec::<Vec<u8>>::new(), 0, 0);
        while seconds.map_or(cases < self.cases, |seconds| began.elapsed().as_secs() < seconds) {
            let mut pick = || match random.choice(&found).filter(|_| random.bool()) {
                Some(input) => input.clone(),
                None => random.choice(self.seeds).unwrap().to_vec(),
            };
            let (mut input, other) = (pick(), pick());
            for _ in 0..1 << random.u8(..3) {
                mutate::once(&mut input, &other, self.words, &mut random);
            }
            cases += 1;
            match attempt(&input) {
                Ok(false) => continue,
                Ok(true) => accepted += 1,
                Err(cause) => {
                    let small = shrink(input, |it| attempt(it).is_err_and(|it| alike(&it, &cause)));
                    panic!("seed {seed}, case {cases}: {cause}\ninput: {}", small.escape_ascii());
                }
            }
            if found.len() == MOST_FOUND {
                found.swap_remove(random.usize(..MOST_FOUND));
            }
            // Or the inputs would only ever grow.
            found.extend((input.len() < 4096).then_some(input));
        }
        assert!(accepted * 20 > cases, "only {accepted} of {cases} got past the parser");
        if seconds.is_some() {
            let _ = writeln!(std::io::stderr(), "{name}: {cases} cases, {accepted} accepted");
        }
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A thread cannot be stopped, so an input that is not followed by another ends the process.
fn watchdog(name: String) -> mpsc::Sender<Vec<u8>> {
    let (sender, inputs) = mpsc::channel::<Vec<u8>>();
    std::thread::spawn(move || {
        let mut last = Vec::new();
        loop {
            match inputs.recv_timeout(HANG) {
                Ok(input) => last = input,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let _ = writeln!(std::io::stderr(), "{name} hangs on {}", last.escape_ascii());
                    std::process::abort();
                }
            }
        }
    });
    sender
}

fn cause(panic: Box<dyn Any + Send>) -> String {
    let fixed = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    fixed.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default()
}

/// Whether two failures look like one fault, whatever values they quote.
fn alike(one: &str, other: &str) -> bool {
    one.chars().take(16).eq(other.chars().take(16))
}

fn shrink(mut input: Vec<u8>, mut fails: impl FnMut(&[u8]) -> bool) -> Vec<u8> {
    let (began, mut step) = (Instant::now(), input.len());
    while step > 0 {
        let mut at = 0;
        while at + step <= input.len() && began.elapsed() < SHRINK_FOR {
            let shorter = [&input[..at], &input[at + step..]].concat();
            match fails(&shorter) {
                true => input = shorter,
                false => at += step.div_ceil(8),
            }
        }
        step = if step > 16 { step / 2 } else { step - 1 };
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(target: impl FnMut(&[u8]) -> bool) -> String {
        let fuzz = Fuzz { seeds: &[b"one two"], words: &["bad"], cases: 500, bytes_per_byte: 1 };
        cause(catch_unwind(AssertUnwindSafe(|| fuzz.run(target))).unwrap_err())
    }

    #[test]
    fn a_panic_a_greedy_target_and_one_that_refuses_all_are_caught() {
        let is_bad = |input: &[u8]| input.windows(3).any(|it| it == b"bad");
        assert!(failure(|it| !is_bad(it) || panic!("no")).ends_with("no\ninput: bad"));
        let greedy = |it: &[u8]| !is_bad(it) || !vec![0_u8; 2 * BASE_BYTES].is_empty();
        assert!(failure(greedy).contains("too much memory"));
        assert!(failure(|it| it == b"one two").contains("got past the parser"));
    }
}
