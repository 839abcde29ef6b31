//! A loop that runs in batches. Its progress is not stored separately: a resumed loop reads how many
//! iterations are done from the project's newest run with the same name, so the two cannot disagree.

use serde::{Deserialize, Serialize};

use crate::{Run, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunked {
    pub name: String,
    /// A hash of the code and the count, to tell a repeat from another loop.
    pub key: String,
    pub iterations: u64,
    pub batch_size: u64,
    /// The iteration at which this run started or resumed the loop.
    pub first: u64,
}

impl Chunked {
    /// How many iterations are in finished batches, by the last state received for `run`.
    pub fn completed(&self, run: &Run) -> u64 {
        run.state.iterations_done.unwrap_or_default().clamp(self.first, self.iterations)
    }

    /// Whether the loop is done. A run that succeeded early, through `break`, counts as done.
    pub fn is_finished(&self, run: &Run) -> bool {
        run.state.status == Status::Succeeded || self.completed(run) == self.iterations
    }
}
