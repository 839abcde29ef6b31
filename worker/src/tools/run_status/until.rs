//! Waiting for a run's end, or for a line of its output.

use base::Result;
use runs::{Match, Pace, Pattern, Text, Transcript, Watch};
use serde_json::{Value, json};
use store::Run;

use crate::tools::Call;

pub struct Until {
    /// As the caller wrote it, and compiled.
    pattern: Option<(String, Pattern)>,
    pub found: Option<Match>,
}

impl Until {
    pub fn new(until: Option<&str>) -> Result<Self> {
        let compile = |until: &str| Pattern::new("until", until).map(|it| (until.to_owned(), it));
        Ok(Self { pattern: until.map(compile).transpose()?, found: None })
    }

    /// Looks at the run, then waits until it is complete or a line of `text`
    /// from `offset` on matches.
    pub async fn wait(
        &mut self,
        call: &Call,
        run: Run,
        timeout: f64,
        offset: u64,
        text: impl Fn(&Transcript) -> Result<Text>,
    ) -> Result<Watch> {
        let pattern = self.pattern.as_ref().map(|(_, pattern)| pattern);
        let watch = call.look(run, pattern.map_or(Pace::Steady, Pattern::pace)).await;
        let (mut waiter, mut searched) = (watch.clone(), offset);
        let search = async {
            loop {
                // Read first, so that a complete run's text is searched to its end.
                let run = waiter.run();
                if let Some(pattern) = pattern {
                    let text = text(&call.work.runs.transcript(&run)?)?;
                    let range = text.resume_at(pattern, searched)?..text.len();
                    let (mut matches, next) =
                        tokio::task::block_in_place(|| text.search(pattern, range, 1))?;
                    if let Some(found) = matches.pop() {
                        return Ok(Some(found));
                    }
                    searched = searched.max(next);
                }
                if run.complete {
                    return Ok(None);
                }
                waiter.changed().await;
            }
        };
        let found: Option<Result<_>> =
            call.wait_on(&watch, call.timeout(Some(timeout)), search).await;
        self.found = found.unwrap_or(Ok(None))?;
        Ok(watch)
    }

    /// The fields that report on the pattern, if there was one.
    pub fn fields(&self) -> Value {
        json!({
            "matched": self.pattern.as_ref().map(|_| self.found.is_some()),
            "matched_line": self.found.as_ref().map(|found| &found.line),
            "matched_offset": self.found.as_ref().map(|found| found.range.start),
        })
    }

    /// What a `next` call must add to go on waiting for the same line.
    pub fn argument(&self) -> String {
        match &self.pattern {
            Some((until, _)) if self.found.is_none() => format!(" until={}", json!(until)),
            _ => String::new(),
        }
    }
}
