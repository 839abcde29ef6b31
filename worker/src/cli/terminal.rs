//! Shows a run's progress and output in a terminal.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use base::Result;
use base::secret::scrub;
use indicatif::{ProgressBar, ProgressStyle};
use model::Run;
use runs::{Piece, Stream, Transcript};

const CHUNK_BYTES: u64 = 1 << 20;

/// Prints progress steps to stderr: as a spinner on a terminal, otherwise as one line per step.
pub struct Terminal {
    bar: ProgressBar,
    step: String,
    /// Whether the output ended mid-line. A spinner would erase that line, so none is shown.
    in_mid_line: bool,
    alerts_shown: usize,
}

impl Terminal {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            step: String::new(),
            in_mid_line: false,
            alerts_shown: 0,
        }
    }

    pub fn step(&mut self, step: &str) {
        if !std::io::stderr().is_terminal() {
            if step != self.step {
                self.say(step);
            }
        } else if !self.in_mid_line {
            if self.bar.is_hidden() || self.bar.is_finished() {
                let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}");
                self.bar = ProgressBar::new_spinner().with_elapsed(self.bar.elapsed());
                style.into_iter().for_each(|style| self.bar.set_style(style));
                self.bar.enable_steady_tick(Duration::from_millis(100));
            }
            self.bar.set_message(inert(step));
        }
        step.clone_into(&mut self.step);
    }

    pub fn say(&mut self, line: &str) {
        let lead = if std::mem::take(&mut self.in_mid_line) { "\n" } else { "" };
        self.bar.finish_and_clear();
        let _ = writeln!(std::io::stderr(), "{lead}colab-mcp: {}", inert(line));
    }

    /// Prints the run's alerts that have not been printed yet.
    pub fn show_alerts(&mut self, run: &Run) {
        for alert in run.alerts.iter().skip(self.alerts_shown) {
            let stacks = alert.stacks.as_ref().map(|it| format!("\n{it}")).unwrap_or_default();
            self.say(&format!("alert {}: {}{stacks}", alert.kind, alert.message));
            self.alerts_shown += 1;
        }
    }

    /// Prints the run's output from byte offset `shown`, sending each part to stdout or stderr as
    /// the run did. Returns the offset reached.
    pub fn show(&mut self, transcript: &Transcript, mut shown: u64) -> Result<u64> {
        let text = transcript.text();
        transcript.each(|piece, range| {
            let is_error = piece == Piece::Stream(Stream::Stderr)
                || matches!(&piece, Piece::Message(message) if message.kind == "error");
            while shown < range.end {
                let bytes = text.read(shown..range.end.min(shown + CHUNK_BYTES))?;
                shown += bytes.len() as u64;
                self.in_mid_line = !bytes.ends_with(b"\n");
                self.bar.finish_and_clear();
                let _ = match is_error {
                    true => print(std::io::stderr(), &bytes),
                    false => print(std::io::stdout(), &bytes),
                };
            }
            Ok(())
        })?;
        Ok(shown)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Strips terminal control codes and masks secrets, as our messages quote logs, names and
/// providers' answers.
pub fn inert(text: &str) -> String {
    // Mask twice: applying the control codes may break a secret apart, or join its pieces into one.
    scrub(&notebook::terminal::render(&scrub(text)))
}

fn print(mut stream: impl Write, bytes: &[u8]) -> std::io::Result<()> {
    stream.write_all(bytes)?;
    stream.flush()
}
