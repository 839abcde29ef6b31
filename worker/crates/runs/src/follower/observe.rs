//! Derives a run's summary and alerts from its journal (its recorded output and samples), while the
//! journal is being copied to this machine.

use std::time::Duration;

use agent_client::operations::DumpStacks;
use agent_client::{CallError, Envelope};
use analysis::{Finding, Limits};
use base::{Result, locked, time};
use model::{Alert, AlertKind, Run, State, Summary};

use super::Follower;
use super::copy::POLL_SECONDS;
use crate::metrics::{self, Metrics};

/// A run with more output than this may take long to analyse, so that is done in `block_in_place`.
const LARGE_JOURNAL_BYTES: u64 = 256 << 10;
/// How long a `stalled` alert waits for its stacks while the runtime installs py-spy. After that
/// the alert is stored without them, and they are added later.
const STACKS_WAIT: Duration = Duration::from_secs(2);

/// The summary and the faults found so far in a run's output and samples.
#[derive(Default)]
pub(super) struct Observation {
    pub summary: Option<Box<Summary>>,
    pub quiet_for: Duration,
    /// Whether the next poll may wait its whole time while the run shows no sign of life.
    pub can_rest: bool,
    findings: Vec<Finding>,
    /// Newly fetched Python stacks, for the run's latest `stalled` alert if it has none.
    pub stacks: Option<String>,
}

impl Observation {
    /// Stores the summary and new alerts in the run's record. Idempotent, as several processes may
    /// follow the same run.
    pub fn apply_to(&self, run: &mut Run) {
        if self.summary.is_some() {
            run.summary.clone_from(&self.summary);
        }
        for finding in self.new_findings(run) {
            run.alerts.push(Alert::new(finding.kind, finding.message.clone(), time::now()));
        }
        if let Some(alert) = run.alerts.iter_mut().rfind(|it| it.kind == AlertKind::Stalled) {
            alert.stacks = alert.stacks.take().or_else(|| self.stacks.clone());
        }
    }

    /// Whether there are new alerts or stacks. Those are stored at once, as callers may be waiting.
    pub fn is_urgent_for(&self, run: &Run) -> bool {
        self.stacks.is_some() || !self.new_findings(run).is_empty()
    }

    /// The findings that are not stored as alerts of the run yet, matched by counting each kind.
    fn new_findings(&self, run: &Run) -> Vec<&Finding> {
        let mut stored: Vec<AlertKind> = run.alerts.iter().map(|alert| alert.kind).collect();
        let mut new = Vec::new();
        for finding in &self.findings {
            match stored.iter().position(|kind| *kind == finding.kind) {
                Some(index) => drop(stored.remove(index)),
                None => new.push(finding),
            }
        }
        new
    }

    /// Whether the run has a `stalled` alert, or is about to, that does not have its stacks yet.
    pub fn wants_stacks(&self, run: &Run) -> bool {
        let latest = run.alerts.iter().rfind(|alert| alert.kind == AlertKind::Stalled);
        latest.is_some_and(|alert| alert.stacks.is_none())
            || self.new_findings(run).iter().any(|finding| finding.kind == AlertKind::Stalled)
    }
}

impl Follower {
    /// Analyses the output and samples copied since the last call. `ended` is the run's final
    /// state, once no more will come. An error is only logged, so that copying the output goes on.
    pub(super) fn observe(&self, run: &Run, ended: Option<&State>) -> Observation {
        let observed = self.output.cursor().and_then(|sizes| {
            if sizes.total() > LARGE_JOURNAL_BYTES {
                tokio::task::block_in_place(|| self.read_journal(run, ended))
            } else {
                self.read_journal(run, ended)
            }
        });
        observed.unwrap_or_else(|error| {
            tracing::warn!(run = %self.id, exception = %error, "cannot read the run's metrics");
            Observation::default()
        })
    }

    fn read_journal(&self, run: &Run, ended: Option<&State>) -> Result<Observation> {
        let mut slot = locked(&self.metrics);
        // Take the analysis out of its slot, so that after an error or the run's end the next call
        // starts from the cache on disk.
        let (mut metrics, limits): (Metrics, Limits) = match slot.take() {
            Some(kept) => kept,
            None => (Metrics::open(self.output.clone()), metrics::limits(&self.sessions, run)?),
        };
        match ended {
            Some(state) => metrics.read_to_end(state, limits)?,
            None => metrics.read_on(limits)?,
        }
        let analysis = metrics.analysis();
        let summary = analysis.summary();
        let observation = Observation {
            summary: (summary != Summary::default()).then(|| Box::new(summary)),
            quiet_for: analysis.quiet_for(),
            can_rest: analysis.can_rest_for(Duration::from_secs_f64(POLL_SECONDS), limits),
            findings: analysis.findings().to_vec(),
            stacks: None,
        };
        if ended.is_none() {
            *slot = Some((metrics, limits));
        }
        Ok(observation)
    }

    /// Asks the runtime for the Python stacks of the run's processes. `None` if they are not
    /// available yet; the request is then repeated after the next page of output.
    pub(super) async fn stacks(&self) -> Option<String> {
        let dump = DumpStacks { run: self.id.clone(), wait: STACKS_WAIT.as_secs_f64() };
        match self.agent().ok()?.send(&Envelope::new(&dump).waiting(STACKS_WAIT)).await {
            Ok(reply) => reply.result.text,
            Err(CallError::Refused(error)) => Some(format!("No stacks: {}.", error.message())),
            Err(CallError::NotSent(_) | CallError::Unanswered(_)) => None,
        }
    }
}
