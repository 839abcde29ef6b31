//! Worker processes: starting one, checking it, and carrying its lines.

mod candidate;
mod process;
mod pump;
mod socket;

use std::io;
use std::process::ExitStatus;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub use self::candidate::{Candidate, Flaw, Rejection};
pub use self::pump::Worker;
use crate::message::Message;
use crate::os;

/// The longest line read from a worker: far above any reply, but endless output cannot fill memory.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// Reads a worker's next message, or `None` at the end of the stream. A line that is not JSON-RPC
/// is an error of kind `InvalidData`.
async fn read_message(link: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Message>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let length = link.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") && (length as u64) < MAX_LINE_BYTES {
            return Ok(None);
        }
    }
    // The error does not quote the line, since the supervisor cannot tell what in it is secret.
    let garbage = |problem| io::Error::new(io::ErrorKind::InvalidData, problem);
    Message::parse(&line).map(Some).map_err(|malformed| garbage(malformed.problem))
}

/// Describes an exit, as the rest of a sentence that begins "the worker ...".
fn describe_exit(status: &io::Result<ExitStatus>) -> String {
    match status.as_ref().ok().and_then(|status| os::return_code(*status)) {
        Some(code) if code < 0 && cfg!(unix) => format!("was killed by signal {}", -code),
        Some(code) => format!("exited with code {code}"),
        None => "exited".to_owned(),
    }
}
