use base::Result;
use model::RunId;
use runs::{Stream, Text, Transcript};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::process::{ExitReason, Loss, ProcessStatus};
use crate::render::{Reply, Room, page_end, tail_start, whole_characters};
use crate::tools::shared::arguments::Process;
use crate::tools::shared::until::{Matched, Until};
use crate::tools::{Call, Effect, Tool};

/// Read a process's raw output, optionally waiting for its exit or for a matching line. Works after
/// the runtime is gone. Progress bars read better through colab_run_output.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessOutput {
    #[serde(flatten)]
    process: Process,
    /// The stream to read; `both` interleaves them as written.
    #[schemars(extend("default" = "stdout"))]
    stream: Which,
    /// Byte offset in this stream, such as this tool's last `next_offset`.
    #[serde(default)]
    offset: u64,
    /// Bytes to read. Default: what fits in 10 KB.
    #[schemars(range(min = 1, max = 1_000_000))]
    limit: Option<usize>,
    /// Read only the last N lines.
    #[schemars(range(min = 1, max = 1_000_000))]
    tail: Option<u64>,
    /// Seconds to wait for the process to exit or `until` to match.
    #[schemars(range(min = 0, max = 21600), extend("default" = 0))]
    timeout: f64,
    /// Wait until a line from `offset` on matches this regex.
    #[schemars(length(min = 1, max = 1000))]
    until: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Which {
    Stdout,
    Stderr,
    Both,
}

impl Which {
    fn only(self) -> Option<Stream> {
        match self {
            Self::Stdout => Some(Stream::Stdout),
            Self::Stderr => Some(Stream::Stderr),
            Self::Both => None,
        }
    }

    fn text(self, transcript: &Transcript) -> Result<Text> {
        self.only().map_or_else(|| Ok(transcript.text()), |stream| transcript.stream(stream))
    }
}

/// A page of a process's output.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct OutputPage {
    #[serde(flatten)]
    state: StreamState,
    offset: u64,
    next_offset: u64,
    more_available: bool,
    eof: bool,
    data: String,
    next: Option<String>,
}

/// The state of the process, and of the stream that is read.
#[skip_serializing_none]
#[derive(Serialize)]
struct StreamState {
    process_id: RunId,
    stream: &'static str,
    status: ProcessStatus,
    /// Whether the process wrote more than `output_limit`.
    truncated: bool,
    stored_bytes: u64,
    total_bytes: u64,
    total_bytes_final: bool,
    #[serialize_always]
    output_limit: Option<u64>,
    exit_code: Option<i32>,
    #[serde(flatten)]
    reason: ExitReason,
    #[serde(flatten)]
    matched: Matched,
    #[serde(flatten)]
    caveats: render::run::Caveats,
    #[serde(flatten)]
    loss: Option<Loss>,
}

impl Tool for ProcessOutput {
    const NAME: &str = "colab_process_output";
    const EFFECT: Effect = Effect::Reads;
    type Output = OutputPage;

    async fn call(self, call: &Call) -> Result<Reply<OutputPage>> {
        call.keep_own_reply();
        let mut until = Until::new(self.until.as_deref(), self.offset)?;
        let text_of = |transcript: &Transcript| self.stream.text(transcript);
        let watch = until.wait(call, self.process.find(call)?, self.timeout, text_of).await?;

        let progress = watch.progress();
        let (run, stream) = (&progress.run, self.stream.only());
        let text = text_of(&call.runs.transcript(run)?)?;
        let mut counted = run.state.total_bytes;
        let counted = stream.map_or(counted.stdout + counted.stderr, |it| *it.of(&mut counted));
        let is_truncated = |name: &String| stream.is_none_or(|stream| stream.name() == name);
        let is_truncated = run.state.truncated.iter().any(is_truncated);
        // A truncated stream's stored text includes the notices about its gaps, so its length is
        // not what the process wrote.
        let total =
            if is_truncated && run.state.has_ended() { counted } else { counted.max(text.len()) };
        let stream_name = stream.map_or("both", Stream::name);
        let status = render::process::status(&progress);
        let state = StreamState {
            process_id: run.id.clone(),
            stream: stream_name,
            status,
            truncated: is_truncated,
            stored_bytes: text.len(),
            total_bytes: total,
            total_bytes_final: status == ProcessStatus::Exited,
            output_limit: run.execution().map(|execution| execution.output_limit),
            exit_code: run.state.exit_code(),
            reason: render::process::exit_reason(&progress),
            matched: until.matched(),
            caveats: render::run::caveats(&progress).without_stacks(),
            loss: render::process::loss(&progress),
        };

        let room = Room::beside(&state, self.limit).less_framing(2 * until.argument().len());
        let (offset, data) = self.page(&text, room, run.is_complete())?;
        let next_offset = offset + data.len() as u64;
        let read = |offset| {
            format!(
                "colab_process_output process_id={} stream={stream_name} offset={offset}",
                run.id
            )
        };
        let next = match &until.found {
            // Point `next` at the matched line, which is past this page. Waiting again from
            // `next_offset` would only match the same line.
            Some(found) if found.range.end > next_offset => Some(read(found.range.start)),
            _ if next_offset < text.len() => Some(read(next_offset)),
            _ if run.is_complete() => None,
            _ => Some(format!(
                "{} timeout={}{}",
                read(next_offset),
                call.timeout(None).as_secs_f64(),
                until.argument()
            )),
        };
        let reply = OutputPage {
            state,
            offset,
            next_offset,
            more_available: next_offset < text.len(),
            eof: run.is_complete() && next_offset >= text.len(),
            data: String::from_utf8_lossy(&data).into_owned(),
            next,
        };
        if let Some(stream) = stream {
            call.runs.set_read_position(&run.id, |at| *stream.of(at) = Some(next_offset))?;
        }
        Ok(Reply::within(reply, room))
    }
}

impl ProcessOutput {
    /// Reads the requested page of output, and returns its start offset and its bytes.
    fn page(&self, text: &Text, room: Room, is_final: bool) -> Result<(u64, Vec<u8>)> {
        let mut range = self.offset..text.len().max(self.offset);
        match self.tail {
            Some(lines) => {
                range.start = range.start.max(text.start_of_tail(range.end, lines)?);
                range.start = tail_start(text, range.clone(), room, false)?;
            }
            None => range.end = page_end(text, range.clone(), room, false)?,
        }
        let mut data = text.read(range.clone())?;
        if !is_final && range.end == text.len() {
            // The process may be partway through writing a UTF-8 character, so leave that for the
            // next page.
            data.truncate(whole_characters(&data));
        }
        Ok((range.start, data))
    }
}
