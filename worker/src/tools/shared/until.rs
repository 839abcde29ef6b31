//! Waiting for a run's end, or for a line of its output.

use std::time::Duration;

use base::Result;
use model::Run;
use runs::{Match, Pace, Pattern, Text, Transcript, Watch};
use serde::Serialize;
use serde_json::json;
use serde_with_macros::skip_serializing_none;

use crate::tools::Call;

/// While waiting for a matching line, how often to fetch the newest output of a run that has
/// exceeded its output limit. The runtime sends that output only on request.
const FETCH_END_EVERY: Duration = Duration::from_millis(500);

/// The state of a wait for one run to end, or to print a line that matches `until`.
#[derive(Clone)]
pub struct Until {
    /// The pattern as the caller wrote it, and its compiled form.
    pattern: Option<(String, Pattern)>,
    /// The offset up to which the output has been searched without a match.
    searched: u64,
    pub found: Option<Match>,
}

/// The reply's fields that say whether `until` matched a line. All are omitted if it was not given.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Matched {
    matched: Option<bool>,
    matched_line: Option<String>,
    matched_offset: Option<u64>,
}

impl Until {
    pub fn new(until: Option<&str>, offset: u64) -> Result<Self> {
        let compile = |until: &str| Pattern::new("until", until).map(|it| (until.to_owned(), it));
        Ok(Self { pattern: until.map(compile).transpose()?, searched: offset, found: None })
    }

    pub fn pace(&self) -> Pace {
        self.pattern.as_ref().map_or(Pace::Steady, |(_, pattern)| pattern.pace())
    }

    /// Refreshes the run's state, then waits until it is complete, raises an alert, or a line of
    /// `text` matches.
    pub async fn wait(
        &mut self,
        call: &Call,
        run: Run,
        timeout: f64,
        text: impl Fn(&Transcript) -> Result<Text>,
    ) -> Result<Watch> {
        if self.pattern.is_some() {
            // A task would sleep through the line that the caller waits for.
            call.keep_own_reply();
        }
        let watch = call.look(run, self.pace()).await;
        let reached = self.reached(call, watch.clone(), &text);
        call.wait_or_alert(&watch, call.timeout(Some(timeout)), reached).await.transpose()?;
        if self.found.is_none() {
            call.fetch_end(&watch).await;
            self.search(call, &watch.run(), text)?;
        }
        Ok(watch)
    }

    /// Waits until the run is complete or a line matches. Cancel-safe: a later search resumes where
    /// this one stopped.
    pub async fn reached(
        &mut self,
        call: &Call,
        mut watch: Watch,
        text: impl Fn(&Transcript) -> Result<Text>,
    ) -> Result<()> {
        let (has_pattern, observer) = (self.pattern.is_some(), watch.clone());
        let cues = if let Pace::Cued(cues) = self.pace() { cues } else { Vec::new() };
        let mut fetch_ends = std::pin::pin!(async {
            loop {
                tokio::time::sleep(FETCH_END_EVERY).await;
                // Ignore errors: an unreachable runtime is reported through the run's `Progress`.
                let _ = call.runs.fetch_end(observer.run(), cues.clone()).await;
            }
        });
        loop {
            // Read the run's state before searching, so that if it is complete the search has seen
            // all its output.
            let run = watch.run();
            self.search(call, &run, &text)?;
            if run.is_complete() || self.found.is_some() {
                return Ok(());
            }
            tokio::select! {
                () = watch.changed() => {}
                () = &mut fetch_ends, if has_pattern => {}
            }
        }
    }

    /// Searches the output lines that have arrived since the last search.
    pub fn search(
        &mut self,
        call: &Call,
        run: &Run,
        text: impl Fn(&Transcript) -> Result<Text>,
    ) -> Result<()> {
        match self.pattern {
            Some(_) => self.search_in(&text(&call.runs.transcript(run)?)?),
            None => Ok(()),
        }
    }

    pub fn search_in(&mut self, text: &Text) -> Result<()> {
        let (Some((_, pattern)), None) = (&self.pattern, &self.found) else { return Ok(()) };
        let range = text.resume_at(pattern, self.searched)?..text.len();
        let (mut matches, next) = tokio::task::block_in_place(|| text.search(pattern, range, 1))?;
        (self.found, self.searched) = (matches.pop(), self.searched.max(next));
        Ok(())
    }

    pub fn matched(&self) -> Matched {
        Matched {
            matched: self.pattern.as_ref().map(|_| self.found.is_some()),
            matched_line: self.found.as_ref().map(|found| found.line.clone()),
            matched_offset: self.found.as_ref().map(|found| found.range.start),
        }
    }

    /// The ` until=...` argument that the reply's `next` call needs to keep waiting for the same
    /// pattern. Empty if there is no pattern, or it has matched.
    pub fn argument(&self) -> String {
        match &self.pattern {
            Some((until, _)) if self.found.is_none() => format!(" until={}", json!(until)),
            _ => String::new(),
        }
    }
}
