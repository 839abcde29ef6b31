//! The one task that owns a serving worker's socket and process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use protocol::link::Link;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::process::Process;
use super::{Candidate, describe_exit, read_message};
use crate::builds::Build;
use crate::os;
use crate::relay::{Event, Exit, Generation};

/// How long a worker has to exit once its socket is closed.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

/// A handle to a worker's I/O task. The task's last event is [`Event::Exited`], sent once the
/// process is gone.
pub struct Worker {
    pub pid: u32,
    /// Lines to send to the worker. The queue is unbounded, so a hung worker never
    /// blocks the relay.
    lines: mpsc::UnboundedSender<String>,
    open: Option<oneshot::Sender<()>>,
    /// Keeps the binary from being pruned while it runs.
    _build: Arc<Build>,
}

impl Worker {
    pub fn serve(
        candidate: Candidate,
        generation: Generation,
        events: mpsc::Sender<Event>,
    ) -> Self {
        let (lines, outbox) = mpsc::unbounded_channel();
        let (open, closed) = oneshot::channel();
        let Candidate { build, process, link, .. } = candidate;
        let pid = process.pid();
        tokio::spawn(async move {
            let exit = pump(process, link, outbox, closed, generation, &events).await;
            let _ = events.send(Event::Exited(generation, exit)).await;
        });
        Self { pid, lines, open: Some(open), _build: build }
    }

    /// Queues a line for the worker. If the worker is gone, its [`Exit`] shows the line as unread.
    pub fn send(&self, line: String) {
        let _ = self.lines.send(line);
    }

    /// Closes the socket, which tells the worker to exit. A worker that does not exit is killed.
    pub fn close(&mut self) {
        self.open = None;
    }
}

#[derive(Default)]
struct Written {
    lines: u64,
    /// Whether part of a further line has been written.
    partial: bool,
}

async fn pump(
    mut process: Process,
    link: Link,
    outbox: mpsc::UnboundedReceiver<String>,
    closed: oneshot::Receiver<()>,
    generation: Generation,
    events: &mpsc::Sender<Event>,
) -> Exit {
    let (reader, writer) = tokio::io::split(link);
    let mut written = Written::default();
    let ending = tokio::select! {
        ending = read(reader, generation, events) => ending,
        ending = write(writer, outbox, &mut written) => ending,
        _ = closed => Ok(()),
        // Also stop soon after the process exits, as its child could hold the socket open. Normally
        // the socket closes first, after the last answers.
        () = async {
            let _ = process.wait().await;
            sleep(EXIT_LIMIT).await;
        } => Ok(()),
    };

    // Linux reports a reset only if the worker left bytes unread, so it never got the whole of the
    // last line. A call sent just after a `kill -9` can thus be safely sent again.
    let was_reset =
        ending.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset);
    let last_unread = cfg!(target_os = "linux") && was_reset && !written.partial;
    let lines_read = written.lines.saturating_sub(last_unread.into());

    let (cause, code) = match ending {
        // Stop a worker that wrote an unparsable line: we cannot tell which call that answered.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            (format!("was stopped for writing garbage ({error})"), None)
        }
        _ => match timeout(EXIT_LIMIT, process.wait()).await {
            Ok(status) => (describe_exit(&status), status.ok().and_then(os::return_code)),
            Err(_) => ("was killed after its socket closed".into(), None),
        },
    };
    Exit { cause, code, lines_read, stderr: process.end().await }
}

async fn read(
    link: ReadHalf<Link>,
    generation: Generation,
    events: &mpsc::Sender<Event>,
) -> io::Result<()> {
    let mut link = BufReader::new(link);
    while let Some(message) = read_message(&mut link).await? {
        if events.send(Event::Worker(generation, message)).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Writes queued lines to the worker. After a failed write it waits before returning, so that the
/// reading side can first collect the worker's last answers.
async fn write(
    mut link: WriteHalf<Link>,
    mut outbox: mpsc::UnboundedReceiver<String>,
    written: &mut Written,
) -> io::Result<()> {
    while let Some(line) = outbox.recv().await {
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match link.write(rest).await {
                Ok(count) if count > 0 => (rest, written.partial) = (&rest[count..], true),
                _ => {
                    sleep(EXIT_LIMIT).await;
                    return Ok(());
                }
            }
        }
        *written = Written { lines: written.lines + 1, partial: false };
    }
    Ok(())
}
