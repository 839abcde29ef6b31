use std::time::Duration;

use agent_client::{CallError, Operation};
use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::render::{Reply, Room};
use crate::tools::shared::arguments::Target;
use crate::tools::{Call, Effect, Tool};

const USUAL_TOOLS: [&str; 8] = ["bash", "git", "python", "pip", "uv", "gcc", "make", "nvidia-smi"];
const USUAL_PROCESSES: usize = 100;
/// A GPU's tool may take this long to fail.
const SLOW_TOOLS: Duration = Duration::from_secs(10);

/// A runtime's OS, Python, CPU, memory, disk, GPUs, ML packages, tools and processes, with
/// `warnings` of what runs low. Answers while the kernel is busy.
#[derive(Deserialize, JsonSchema)]
pub struct Inspect {
    #[serde(flatten)]
    target: Target,
    /// Programs to look for. Default: bash, git, python, pip, uv, gcc, make, nvidia-smi.
    #[schemars(length(max = 100), inner(length(min = 1, max = 200)))]
    tools: Option<Vec<String>>,
    /// Processes to list, newest first. Default: up to 100, as fit in 10 KB.
    #[schemars(range(min = 1, max = 1000))]
    process_limit: Option<usize>,
}

impl Tool for Inspect {
    const NAME: &str = "colab_inspect";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let session = call.ready(self.target.name())?;
        let tools = self.tools.unwrap_or_else(|| USUAL_TOOLS.map(str::to_owned).into());
        crate::tools::shared::arguments::refuse_nul("tools", &tools.concat())?;
        let asked =
            json!({"tools": tools, "process_limit": self.process_limit.unwrap_or(USUAL_PROCESSES)});
        let operation = Operation::new("inspect", asked).waiting(SLOW_TOOLS);
        let answer = call.sessions.agent(&session.id).call(&operation).await;
        let mut report: Value =
            answer.map_err(CallError::into_cause)?.result::<serde_json::Map<_, _>>()?.into();

        let mut processes = report["processes"].take().as_array().cloned().unwrap_or_default();
        let room = Room::beside(&report, self.process_limit.map(|_| usize::MAX));
        let (listed, mut used) = (processes.len(), 0);
        processes.retain(|line| {
            used += room.size(line) + 1;
            used <= room.bytes()
        });
        if processes.len() < listed {
            report["processes_truncated"] = true.into();
        }
        report["processes"] = processes.into();
        Ok(Reply::within(report, room))
    }
}
