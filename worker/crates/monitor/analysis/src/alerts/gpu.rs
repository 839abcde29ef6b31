//! Finds a GPU that is paid for but unused while the program computes.

use std::time::Duration;

use model::{AlertKind, Usage};
use serde::{Deserialize, Serialize};

use super::{Findings, span};
use crate::Limits;
use crate::resources::gib;

const IDLE_PERCENT: f64 = 1.0;
const COMPUTING_CPU_PERCENT: f64 = 25.0;
/// A GPU with no model loaded uses less memory than this.
const HELD_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IdleGpu {
    /// For how long the CPU has been busy since a GPU was last in use or could not be measured.
    idle: Duration,
}

impl IdleGpu {
    pub fn check(
        &mut self,
        usage: Option<&Usage>,
        elapsed: Option<Duration>,
        limits: Limits,
        out: &mut Findings,
    ) {
        let is_idle = |usage: &&Usage| {
            !usage.gpus.is_empty()
                && usage.gpus.iter().all(|gpu| gpu.percent.is_some_and(|it| it <= IDLE_PERCENT))
        };
        let (Some(usage), Some(elapsed)) = (usage.filter(is_idle), elapsed) else {
            return self.idle = Duration::ZERO;
        };
        if !usage.cpu_percent.is_some_and(|percent| percent >= COMPUTING_CPU_PERCENT) {
            return;
        }
        self.idle = self.idle.saturating_add(elapsed);
        if !limits.is_gpu_billed || limits.stall.is_none_or(|limit| self.idle < limit) {
            return;
        }
        out.add(AlertKind::GpuIdle, || {
            let advice = match usage.gpus.iter().filter_map(|gpu| gpu.memory_bytes).max() {
                Some(held) if held >= HELD_BYTES => format!(
                    "It holds {:.1} GiB of memory, so it is probably waiting for data. Speed up the \
                     data loading, or do this part on a CPU runtime.",
                    gib(held)
                ),
                Some(_) => "It holds almost no memory, so the model was probably never moved to it. \
                            Move the model and data to the GPU, or use a CPU runtime."
                    .to_owned(),
                None => "Check that the model is on the GPU, or use a CPU runtime.".to_owned(),
            };
            let idle = span(self.idle);
            format!("The GPU has been unused for {idle} while the program computes on the CPU. {advice}")
        });
    }
}
