use base::{Result, time};
use runs::{Pace, Stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render;
use crate::render::{Reply, Room, add, excerpt};
use crate::tools::shared::arguments::{Command, NewRun, Target, Wait};
use crate::tools::shared::launch::launch;
use crate::tools::shared::outputs::wait_call;
use crate::tools::{Call, Effect, Tool};

/// Run a command and wait for it, even while the kernel is busy. After `timeout` it keeps running:
/// follow `next`. To return at once use colab_process_start.
#[derive(Deserialize, JsonSchema)]
pub struct RunCommand {
    #[serde(flatten)]
    command: Command,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    wait: Wait,
    /// Bytes of each stream to show (default: what fits in 10 KB). All output is stored regardless.
    #[schemars(range(min = 1, max = 1_000_000))]
    output_limit: Option<usize>,
    #[serde(flatten)]
    run: NewRun,
}

impl Tool for RunCommand {
    const NAME: &str = "colab_run_command";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let submission = self.command.submission(call, self.run)?;
        let timeout = call.timeout(self.wait.timeout);
        let watch =
            launch(call, &self.target, submission, timeout, Pace::Steady, |_| false).await?;

        let progress = watch.progress();
        let (run, continues) = (&progress.run, !progress.run.state.has_ended());
        let mut reply = json!({
            "process_id": run.id,
            "run_id": run.id,
            "argv": render::run::argv(run),
            "cwd": run.state.cwd,
            "status": render::process::status(&progress),
            "exit_code": run.state.exit_code(),
            "timed_out": continues,
            "process_continues": continues,
            "duration_seconds": time::seconds(render::run::duration(run).unwrap_or_default()),
        });
        add(&mut reply, json!({"error": run.state.message}));
        add(&mut reply, render::process::cause(&progress));
        add(&mut reply, render::run::caveats(&progress));
        add(&mut reply, render::process::loss(&progress));

        let transcript = call.runs.transcript(run)?;
        let mut streams =
            [Stream::Stdout, Stream::Stderr].map(|it| (it.name(), transcript.stream(it)));
        // Render the shorter stream first, so that the longer gets the space it leaves.
        streams.sort_by_key(|(_, text)| text.as_ref().map_or(0, |text| text.len()));
        let room = Room::beside(&reply, self.output_limit);
        let mut share = if room.is_default() { room.resized(room.bytes() / 2) } else { room };
        let mut next = None;
        for (name, text) in streams {
            let text = text?;
            let shown = excerpt(&text, 0..text.len(), share, room.is_default())?;
            share = room.less_framing(room.text_size(&shown.text));
            reply[format!("{name}_truncated")] =
                (shown.left_out.is_some() || shown.folded_at.is_some()).into();
            reply[name] = shown.text.into();
            let page = |from| {
                format!("colab_process_output process_id={} stream={name} offset={from}", run.id)
            };
            add(&mut reply, json!({"whole_traceback": shown.folded_at.map(page)}));
            next = shown.left_out.map(|left_out| page(left_out.start)).or(next);
        }
        if !run.is_complete() {
            next = Some(wait_call(call, run, transcript.text().len()));
        }
        add(&mut reply, json!({"next": next}));
        Ok(Reply::within(reply, room))
    }
}
