//! A worker's process, whose stderr goes to the log. The end of its stderr is also kept, since an
//! AI agent that must repair the worker cannot read the log.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::os::Group;
use crate::text::tail;

const STDERR_KEPT: usize = 3000;

/// A longer line of the worker's stderr is logged in pieces of this size.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// How long to wait for stderr to close after an exit. A detached process may hold it open.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(250);

/// A worker's process. Dropping this kills the process and its group.
pub struct Process {
    group: Group,
    stderr: watch::Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut group = Group::spawn(command)?;
        let (kept, stderr) = watch::channel(String::new());
        tokio::spawn(pass_on(group.child.stderr.take().expect("it was piped"), kept));
        Ok(Self { group, stderr })
    }

    pub fn pid(&self) -> u32 {
        self.group.pid
    }

    /// Waits for the process to exit. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.group.child.wait().await
    }

    /// Kills the worker's process group, and returns the end of its stderr, if it wrote any.
    pub async fn end(&mut self) -> Option<String> {
        let _ = self.group.end().await;
        let _ = timeout(LAST_WORDS_LIMIT, self.stderr.wait_for(|_| false)).await;
        Some(self.stderr.borrow().trim().to_owned()).filter(|text| !text.is_empty())
    }
}

async fn pass_on(stderr: ChildStderr, kept: watch::Sender<String>) {
    let mut stderr = BufReader::new(stderr);
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&bytes).into_owned();
        kept.send_modify(|kept| *kept = tail(&format!("{kept}{line}"), STDERR_KEPT));
        protocol::stderr::write(line);
        bytes.clear();
    }
}
