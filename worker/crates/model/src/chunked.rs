//! A loop that runs in batches. Its checkpoint is no record of its own, but
//! the project's newest run that bears its name, so the two cannot disagree.

use serde::{Deserialize, Serialize};

use crate::{Run, Status};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunked {
    pub name: String,
    /// A hash of the code and the count, to tell a repeat from another loop.
    pub key: String,
    pub iterations: u64,
    pub batch_size: u64,
    /// Where this run took the loop up.
    pub first: u64,
}

impl Chunked {
    /// The iterations in finished batches, as far as `run` is known here.
    pub fn completed(&self, run: &Run) -> u64 {
        run.state.iterations_done.unwrap_or_default().clamp(self.first, self.iterations)
    }

    /// A `break` finishes a loop short of its count.
    pub fn is_finished(&self, run: &Run) -> bool {
        run.state.status == Status::Succeeded || self.completed(run) == self.iterations
    }
}
