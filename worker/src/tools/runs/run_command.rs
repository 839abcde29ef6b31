use base::{Result, time};
use model::{Cause, RunId};
use runs::{Pace, Stream, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Reply, Room, Shortened, excerpt};
use crate::tools::shared::arguments::{Command, NewRun, Target, Wait};
use crate::tools::shared::launch::launch;
use crate::tools::shared::outputs::wait_call;
use crate::tools::{Call, Effect, Tool};

/// Run a command on the runtime and wait for it, even while the kernel is busy. After `timeout` it
/// keeps running: make the call in the reply's `next`. To return at once use colab_process_start.
#[derive(Deserialize, JsonSchema)]
pub struct RunCommand {
    #[serde(flatten)]
    command: Command,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    wait: Wait,
    /// Bytes of stdout, and of stderr, to show (default: what fits in 10 KB). All output is stored
    /// regardless.
    #[schemars(range(min = 1, max = 1_000_000))]
    output_limit: Option<usize>,
    #[serde(flatten)]
    run: NewRun,
}

/// A command and what it printed.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct CommandResult {
    #[serde(flatten)]
    state: CommandState,
    #[serde(flatten)]
    shorter: Printed,
    #[serde(flatten)]
    longer: Printed,
    next: Option<String>,
}

/// A command's status: how it ended, or that it is still running.
#[skip_serializing_none]
#[derive(Serialize)]
struct CommandState {
    process_id: RunId,
    run_id: RunId,
    #[serialize_always]
    argv: Option<Shortened<Vec<String>>>,
    #[serialize_always]
    cwd: Option<String>,
    status: render::process::ProcessStatus,
    #[serialize_always]
    exit_code: Option<i32>,
    timed_out: bool,
    process_continues: bool,
    duration_seconds: f64,
    error: Option<String>,
    cause: Option<Cause>,
    #[serde(flatten)]
    caveats: render::run::Caveats,
    #[serde(flatten)]
    loss: Option<render::process::Loss>,
}

/// The part of stdout or stderr that fits in the reply. If a traceback's library frames were
/// hidden, `whole_traceback` is the tool call that shows them.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
enum Printed {
    Stdout { stdout_truncated: bool, stdout: String, whole_traceback: Option<String> },
    Stderr { stderr_truncated: bool, stderr: String, whole_traceback: Option<String> },
}

impl Tool for RunCommand {
    const NAME: &str = "colab_run_command";
    const EFFECT: Effect = Effect::Destroys;
    type Output = CommandResult;

    async fn call(self, call: &Call) -> Result<Reply<CommandResult>> {
        let submission = self.command.submission(call, self.run)?;
        let timeout = call.timeout(self.wait.timeout);
        let watch =
            launch(call, &self.target, submission, timeout, Pace::Steady, |_| false).await?;

        let progress = watch.progress();
        let (run, continues) = (&progress.run, !progress.run.state.has_ended());
        let state = CommandState {
            process_id: run.id.clone(),
            run_id: run.id.clone(),
            argv: render::run::argv(run),
            cwd: run.state.cwd.clone(),
            status: render::process::status(&progress),
            exit_code: run.state.exit_code(),
            timed_out: continues && !watch.has_new_alert(),
            process_continues: continues,
            duration_seconds: time::seconds(render::run::duration(run).unwrap_or_default()),
            error: run.state.message.clone(),
            cause: render::process::exit_reason(&progress).cause,
            caveats: render::run::caveats(&progress),
            loss: render::process::loss(&progress),
        };

        let transcript = call.runs.transcript(run)?;
        let mut streams = [
            (Stream::Stdout, transcript.stream(Stream::Stdout)?),
            (Stream::Stderr, transcript.stream(Stream::Stderr)?),
        ];
        // Render the shorter stream first, so that the longer gets the space it leaves.
        streams.sort_by_key(|(_, text)| text.len());
        let room = Room::beside(&state, self.output_limit);
        let mut share = if room.is_default() { room.resized(room.bytes() / 2) } else { room };
        let mut next = None;
        let mut show = |(stream, text): &(Stream, Text)| -> Result<Printed> {
            let shown = excerpt(text, 0..text.len(), share, room.is_default())?;
            share = room.less_framing(room.text_size(&shown.text));
            let name = stream.name();
            let page = |from| {
                format!("colab_process_output process_id={} stream={name} offset={from}", run.id)
            };
            if let Some(left_out) = &shown.left_out {
                next = Some(page(left_out.start));
            }
            let is_cut = shown.left_out.is_some() || shown.folded_at.is_some();
            let (text, whole_traceback) = (shown.text, shown.folded_at.map(page));
            Ok(match stream {
                Stream::Stdout => {
                    Printed::Stdout { stdout_truncated: is_cut, stdout: text, whole_traceback }
                }
                Stream::Stderr => {
                    Printed::Stderr { stderr_truncated: is_cut, stderr: text, whole_traceback }
                }
            })
        };
        let (shorter, longer) = (show(&streams[0])?, show(&streams[1])?);
        if !run.is_complete() {
            next = Some(wait_call(call, run, transcript.text().len()));
        }
        Ok(Reply::within(CommandResult { state, shorter, longer, next }, room))
    }
}
