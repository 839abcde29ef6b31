use agent_client::DEFAULT_KERNEL;
use base::{Result, time};
use runs::{Pace, Signal, Task};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render;
use crate::render::{Reply, add};
use crate::tools::shared::arguments::{LeaseToken, NewRun, Target, Wait};
use crate::tools::shared::downloads::with_downloads;
use crate::tools::shared::launch::launch_leased;
use crate::tools::shared::outputs::with_outputs;
use crate::tools::{Call, Effect, Tool};

/// Run Python in a session's kernel. It starts in the workdir or root, so use relative paths.
/// Variables and %cd persist. A busy kernel queues the cell. After `timeout` the code keeps
/// running: follow `next`. For long training prefer colab_process_start.
#[derive(Deserialize, JsonSchema)]
pub struct Execute {
    /// Python code; IPython magics work.
    #[schemars(length(min = 1, max = 1_000_000))]
    code: String,
    #[serde(flatten)]
    target: Target,
    /// Kernel name. Each kernel has its own variables and starts on first use.
    #[schemars(length(min = 1, max = 4096), extend("default" = DEFAULT_KERNEL))]
    kernel: String,
    #[serde(flatten)]
    wait: Wait,
    /// Bytes of output to show (default: what fits in 10 KB). All output is stored regardless.
    #[schemars(range(min = 1, max = 1_000_000))]
    output_limit: Option<usize>,
    #[serde(flatten)]
    lease: LeaseToken,
    #[serde(flatten)]
    run: NewRun,
}

impl Tool for Execute {
    const NAME: &str = "colab_execute";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let task = Task::Cell { kernel: self.kernel, code: self.code };
        let submission = self.run.submission(call, task)?;
        let timeout = call.timeout(self.wait.timeout);
        let (mut watch, lease) = launch_leased(
            call,
            &self.target,
            &self.lease,
            submission,
            timeout,
            Pace::Steady,
            |_| false,
        )
        .await?;
        if call.was_stopped() {
            call.runs.signal(&mut watch, Signal::Int).await?;
        }

        let progress = with_downloads(call, watch.progress(), timeout).await?;
        let mut reply = render::run::outcome(&progress);
        // A lease vouches for the machine, so it is given only once the machine has answered.
        if let Some(lease) = lease.filter(|_| progress.is_confirmed()) {
            let session = call.sessions.get(progress.run.session_id()?)?;
            call.sessions.record_lease(&session.id, &lease)?;
            reply["lease"] = render::session::lease(&session, &lease);
        }
        add(&mut reply, json!({"timings": {"total_seconds": time::seconds(call.elapsed())}}));
        with_outputs(call, reply, &progress.run, 0, self.output_limit)
    }
}
