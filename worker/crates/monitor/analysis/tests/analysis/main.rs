//! Tests of the analysis through its public interface.

mod bounds;
mod corpus;
mod faults;
mod formats;
mod fuzz_target;
mod fuzzing;
mod imitations;
mod libraries;
mod run;
mod samples;
mod stalls;
