//! Operations on the runtime as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Figures;

/// Does nothing, except that like every operation it checks that the machine is still the
/// session's.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Probe {}

/// Describes the machine.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Inspect {
    /// The programs to look for on the `PATH`.
    pub tools: Vec<String>,
    pub process_limit: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MachineReport {
    pub warnings: Vec<String>,
    pub os: Figures,
    pub python: Figures,
    pub cpu: Figures,
    pub memory: Figures,
    pub disk: Figures,
    pub gpu: Vec<Figures>,
    pub cuda: Figures,
    pub packages: Figures,
    pub tools: Figures,
    /// One line for each process, the newest first.
    pub processes: Vec<String>,
    pub processes_truncated: bool,
}

/// Looks for a busy program that belongs to no run, such as one that a cell started with `nohup`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FindBackgroundWork {
    /// Seconds between the worker's checks. A program that wrote a file within that time counts as
    /// busy.
    pub seconds: f64,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct BackgroundWork {
    pub program: Option<String>,
}

/// Ends our processes on a machine that outlives the session. The agent's folder is deleted when
/// the control kernel then exits.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Leave {}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct OurKernels {
    /// The user kernels, for the worker to shut down.
    pub kernel_ids: Vec<String>,
}
