//! A command-line program under test.

use std::io::{Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::Value;

use crate::{World, eventually, eventually_some, lock, process, standin};

/// A running program whose output is collected. Dropping it kills it.
pub struct Program {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    _world: World,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Program {
    /// Starts a command made by [`World::command`].
    pub fn start(world: &World, mut command: Command) -> Self {
        let mut child = spawn_piped(&mut command);
        Self {
            stdin: child.stdin.take(),
            stdout: Capture::start(child.stdout.take().unwrap()),
            stderr: Capture::start(child.stderr.take().unwrap()),
            child,
            _world: world.clone(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and then standard error, so far.
    pub fn output(&self) -> String {
        format!("{}\n{}", self.stdout.text(), self.stderr.text())
    }

    /// Waits for a whole line that contains `text`, on either stream.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        eventually_some(&format!("the program prints `{text}`"), || {
            let ended = self.stdout.ended() && self.stderr.ended();
            let streams = [self.stdout.text(), self.stderr.text()];
            let mut lines = streams.iter().flat_map(|stream| stream.split_inclusive('\n'));
            let found = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            assert!(found.is_some() || !ended, "the program ended without printing `{text}`");
            found.map(|line| line.trim().to_owned())
        })
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.stdin.as_ref().unwrap(), "{line}").expect("the program closed its input");
    }

    pub fn signal(&self, signal: i32) {
        process::signal(self.pid(), signal);
    }

    /// Closes the program's input and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.stdin = None;
        self.wait()
    }

    /// Waits for the program's end, with its input left open.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status = eventually_some("the program exits", || self.child.try_wait().unwrap());
        eventually("nothing that the program left behind holds its output open", || {
            self.stdout.ended() && self.stderr.ended()
        });
        standin::assert_no_token("the program's output", &self.output());
        Finished { status, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- output of process {} ---\n{}", self.pid(), tail(&self.output()));
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts a non-zero exit code, as opposed to success or a signal.
    #[track_caller]
    pub fn failure(self) -> Self {
        let failed = self.status.code().is_some_and(|code| code != 0);
        assert!(failed, "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("the output is not JSON ({error}): {self:?}"),
        }
    }
}

pub(crate) fn spawn_piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()))
}

/// The end of a long text, for a failure report.
pub(crate) fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(6000))..]
}

/// All that a stream has given so far.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn start(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                lock(&sink).extend_from_slice(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&lock(&self.bytes)).into_owned()
    }

    pub fn ended(&self) -> bool {
        self.reader.is_finished()
    }
}
