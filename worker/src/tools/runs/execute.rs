use agent_client::DEFAULT_KERNEL;
use base::Result;
use runs::{Pace, Signal, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Reply, Timings};
use crate::tools::shared::arguments::{LeaseToken, NewRun, Target, Wait};
use crate::tools::shared::downloads::with_downloads;
use crate::tools::shared::launch::launch_leased;
use crate::tools::shared::outputs::{WithOutputs, with_outputs};
use crate::tools::{Call, Effect, Tool};

/// Run Python in a session's kernel. It starts in the session's workdir or root, so use relative
/// paths. Variables and %cd persist. A busy kernel queues the cell. After `timeout` the code keeps
/// running: make the call in the reply's `next`. For long training prefer colab_process_start.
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

/// The result of `colab_execute`, without the cell's outputs.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Executed {
    #[serde(flatten)]
    outcome: render::run::Outcome,
    lease: Option<render::session::ShownLease>,
    timings: Timings,
}

impl Tool for Execute {
    const NAME: &str = "colab_execute";
    const EFFECT: Effect = Effect::Destroys;
    type Output = WithOutputs<Executed>;

    async fn call(self, call: &Call) -> Result<Reply<WithOutputs<Executed>>> {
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
        let mut shown_lease = None;
        // A lease token certifies that the runtime is still the same machine, so return it only
        // once the runtime has confirmed the run.
        if let Some(lease) = lease.filter(|_| progress.is_confirmed()) {
            let session = call.sessions.get(progress.run.session_id()?)?;
            call.sessions.record_lease(&session.id, &lease)?;
            shown_lease = Some(render::session::lease(&session, &lease));
        }
        let reply = Executed {
            outcome: render::run::outcome(&progress),
            lease: shown_lease,
            timings: Timings::new(call.elapsed()),
        };
        with_outputs(call, reply, &progress.run, 0, self.output_limit)
    }
}
