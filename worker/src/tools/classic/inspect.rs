use agent_client::operations::MachineReport;
use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render::{Reply, Room};
use crate::tools::shared::arguments::Target;
use crate::tools::{Call, Effect, Tool};

const USUAL_TOOLS: [&str; 8] = ["bash", "git", "python", "pip", "uv", "gcc", "make", "nvidia-smi"];
const USUAL_PROCESSES: usize = 100;

/// Report a runtime's OS, Python, CPU, memory, disk, GPUs, ML packages, tools and processes, with
/// `warnings` for resources that are low. Works while the kernel is busy.
#[derive(Deserialize, JsonSchema)]
pub struct Inspect {
    #[serde(flatten)]
    target: Target,
    /// Programs to look for on the runtime. Default: bash, git, python, pip, uv, gcc, make,
    /// nvidia-smi.
    #[schemars(length(max = 100), inner(length(min = 1, max = 200)))]
    tools: Option<Vec<String>>,
    /// How many processes to list, newest first. Default: up to 100, within 10 KB.
    #[schemars(range(min = 1, max = 1000))]
    process_limit: Option<usize>,
}

impl Tool for Inspect {
    const NAME: &str = "colab_inspect";
    const EFFECT: Effect = Effect::Reads;
    type Output = MachineReport;

    async fn call(self, call: &Call) -> Result<Reply<MachineReport>> {
        let session = call.ready(self.target.name())?;
        let tools = self.tools.unwrap_or_else(|| USUAL_TOOLS.map(str::to_owned).into());
        crate::tools::shared::arguments::refuse_nul("tools", &tools.concat())?;
        let process_limit = self.process_limit.unwrap_or(USUAL_PROCESSES);
        let mut report = call.sessions.inspect(&session, tools, process_limit).await?;

        let processes = std::mem::take(&mut report.processes);
        let room = Room::beside(&report, self.process_limit.map(|_| usize::MAX));
        let count = processes.len();
        report.processes = room.first_that_fit(processes);
        report.processes_truncated |= report.processes.len() < count;
        Ok(Reply::within(report, room))
    }
}
