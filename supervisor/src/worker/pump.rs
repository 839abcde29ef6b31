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

/// A handle to the task, which reports [`Event::Exited`] last, once the process is gone.
pub struct Worker {
    pub pid: u32,
    /// Unbounded: the relay must never wait for a worker that has hung.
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

    /// If the worker is gone, its [`Exit`] will show that it never read this.
    pub fn send(&self, line: String) {
        let _ = self.lines.send(line);
    }

    /// Closes the socket, which tells the worker to exit. One that does not is killed.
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
        // The socket normally ends first, after the last answers. A child could hold it open.
        () = async {
            let _ = process.wait().await;
            sleep(EXIT_LIMIT).await;
        } => Ok(()),
    };

    // Linux reports a reset only if the other side left bytes unread, so the last line written
    // never arrived whole. That is the call that came just after a `kill -9`.
    let was_reset =
        ending.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset);
    let last_unread = cfg!(target_os = "linux") && was_reset && !written.partial;
    let lines_read = written.lines.saturating_sub(last_unread.into());

    let (cause, code) = match ending {
        // There is no telling which call that line was meant to answer.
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

/// After a failed write this waits before it returns, so that the reader can first collect what the
/// worker wrote.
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
