mod overview;
pub mod until;

use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use store::Run;

use self::overview::overview;
use self::until::Until;
use super::arguments::find_run;
use super::{Call, Effect, Tool};
use crate::reply::{Reply, Room, outputs};
use crate::view::{self, add};

/// One run's status and output, after waiting for its end or for a matching line. With no id:
/// recent runs, live sessions and burn rate. Works after the runtime is gone.
#[derive(Deserialize, JsonSchema)]
pub struct RunStatus {
    /// A run_id or process_id.
    run_id: Option<String>,
    /// The run's session; optional.
    session: Option<String>,
    /// Seconds to wait for the end or a match.
    #[schemars(range(min = 0, max = 21600), extend("default" = 0))]
    timeout: f64,
    /// A regular expression, tried on each line from `offset`. Returns `matched`.
    #[schemars(length(min = 1, max = 1000))]
    until: Option<String>,
    /// Show only what is new since this tool's last `next_offset`. With no id: runs to skip.
    #[serde(default)]
    offset: u64,
}

impl Tool for RunStatus {
    const NAME: &str = "colab_run_status";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let Some(id) = &self.run_id else {
            return overview(call, self.offset.try_into().unwrap_or(u32::MAX)).await;
        };
        let mut until = Until::new(self.until.as_deref())?;
        let run = find_run(call, id, self.session.as_deref())?;
        let watch = until.wait(call, run, self.timeout, self.offset, |it| Ok(it.text())).await?;

        let progress = watch.progress();
        let mut reply = view::run::history(&progress);
        add(&mut reply, until.fields());
        outputs_and_next(call, reply, &progress.run, self.offset, None, &until.argument())
    }
}

/// Completes a reply about a run with its outputs, and with the call to make next.
pub fn with_outputs(
    call: &Call,
    reply: Value,
    run: &Run,
    from: u64,
    limit: Option<usize>,
) -> Result<Reply> {
    outputs_and_next(call, reply, run, from, limit, "")
}

fn outputs_and_next(
    call: &Call,
    mut reply: Value,
    run: &Run,
    from: u64,
    limit: Option<usize>,
    until: &str,
) -> Result<Reply> {
    let transcript = call.work.runs.transcript(run)?;
    let room = Room::beside(&reply, limit).less_framing(2 * until.len());
    let outputs = tokio::task::block_in_place(|| outputs(&transcript, from, room))?;
    let end = transcript.text().len();
    let page = outputs.cut_at.map(|at| format!("colab_run_output run_id={} offset={at}", run.id));
    reply["outputs"] = outputs.list.into();
    let more = match run.complete {
        true => json!({"output_bytes": page.as_ref().map(|_| end), "next": page}),
        false => {
            json!({"left_out": page, "next_offset": end, "next": wait_call(call, run, end) + until})
        }
    };
    add(&mut reply, more);
    Ok(Reply::within(reply, room).with_images(outputs.gallery.images()))
}

/// The call that waits on for a run, and shows its output from `offset`.
pub fn wait_call(call: &Call, run: &Run, offset: u64) -> String {
    let timeout = call.work.settings.wait.as_secs_f64();
    format!("colab_run_status run_id={} timeout={timeout} offset={offset}", run.id)
}
