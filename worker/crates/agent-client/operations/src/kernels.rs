//! Operations on user kernels, which act outside a kernel's queue. `kernel` is always its name.

use model::{RunId, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Figures;

/// Assigns a newly started kernel to a name and starts its supervising process (keeper), unless the
/// name already has a live kernel.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AdoptKernel {
    pub kernel: String,
    /// Jupyter's id of the kernel, or the id of the run whose process is the kernel.
    pub kernel_id: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct AdoptedKernel {
    /// The kernel that has the name now. If it is not the one offered, another worker was first.
    pub kernel_id: String,
    /// The dead kernel that had the name before.
    pub replaced: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ListKernels {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KernelList {
    pub kernels: Vec<Figures>,
    pub memory: Figures,
    /// Set if memory is low.
    pub warning: Option<String>,
}

/// Lists or deletes the variables of an idle kernel.
#[derive(Debug, Serialize, JsonSchema)]
pub struct QueryNamespace {
    pub kernel: String,
    pub action: NamespaceAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NamespaceAction {
    Variables,
    FreeMemory,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct NamespaceReply {
    /// The run that is using the kernel. If there is one, nothing was done.
    pub busy_with: Option<ActiveRun>,
    #[serde(default)]
    pub report: Figures,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ActiveRun {
    pub active_run_id: RunId,
    pub active_run_label: Option<String>,
}

/// Interrupts whatever the kernel is running.
#[derive(Debug, Serialize, JsonSchema)]
pub struct InterruptKernel {
    pub kernel: String,
    /// A unique id for this interrupt, stored on the runtime so that a resend has no effect.
    pub id: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Interruption {
    /// False if the kernel was idle.
    pub interrupted: bool,
    /// The run that was interrupted, and its status a few seconds later.
    pub run_id: Option<RunId>,
    pub run_status: Option<Status>,
}

/// Cancels the kernel's queue and ends its process.
#[derive(Debug, Serialize, JsonSchema)]
pub struct EndKernel {
    pub kernel: String,
    /// A unique id for these cancellations, stored on the runtime so that a resend has no effect.
    pub id: String,
    /// Whether the worker will start a new kernel under this name. It sets the cancelled runs'
    /// cause.
    pub is_restart: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct EndedKernel {
    pub kernel_id: String,
    pub cancelled_runs: Vec<RunId>,
}
