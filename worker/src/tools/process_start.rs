use base::{Result, time};
use runs::{Pace, Progress, Submission};
use runtime::Lease;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::{Command, NewRun, Target, Wait};
use super::launch::launch;
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::{self, add};

/// Start a command and return at once. It outlives this server, keeps its runtime awake, and its
/// log is copied home as it runs. Prefer it for training.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessStart {
    #[serde(flatten)]
    command: Command,
    #[serde(flatten)]
    target: Target,
    /// Bytes of each stream to keep; the rest is only counted.
    #[schemars(range(min = 1, max = 1_000_000_000), extend("default" = 10_000_000))]
    output_limit: u64,
    /// From colab_allocation_probe: refuse to run on any other machine.
    #[schemars(length(max = 200))]
    lease_token: Option<String>,
    #[serde(flatten)]
    wait: Wait,
    #[serde(flatten)]
    run: NewRun,
}

impl Tool for ProcessStart {
    const NAME: &str = "colab_process_start";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let submission = Submission {
            output_limit: self.output_limit,
            lease: self.lease_token.map(|token| Lease { token, issue: false }),
            ..self.command.submission(call, self.run)?
        };
        let has_begun = |progress: &Progress| progress.run.state.revision > 0;
        let timeout = call.timeout(self.wait.timeout);
        let watch = launch(call, &self.target, submission, timeout, Pace::Eager, has_begun).await?;

        let progress = watch.progress();
        let run = &progress.run;
        let mut reply = view::process::record(&progress);
        add(&mut reply, view::process::loss(&progress));
        let more = json!({
            "run_id": run.id,
            "timings": {"total_seconds": time::seconds(call.elapsed())},
            "next": super::run_status::wait_call(call, run, 0),
        });
        add(&mut reply, more);
        Ok(Reply::new(reply))
    }
}
