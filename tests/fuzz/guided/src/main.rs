#![no_main]

#[path = "../../../../worker/crates/monitor/analysis/tests/analysis/fuzz_target.rs"]
mod fuzz_target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    fuzz_target::check(input);
});
