//! Derives a run's summary and alerts from its journal, as that is copied to this machine.

use std::time::Duration;

use agent_client::operations::DumpStacks;
use agent_client::{CallError, Envelope};
use analysis::{Finding, Limits};
use base::{Result, locked, time};
use model::{Alert, AlertKind, Run, State, Summary};

use super::Follower;
use crate::metrics::{self, Metrics};

/// A journal that is larger than this may take long to read, so other tasks are moved off the thread.
const LARGE_JOURNAL_BYTES: u64 = 256 << 10;
/// How long an alert is held back while the runtime installs py-spy. Its stacks then follow later.
const STACKS_WAIT: Duration = Duration::from_secs(2);

/// What the journal says of a run so far.
#[derive(Default)]
pub(super) struct Observation {
    pub summary: Option<Box<Summary>>,
    pub quiet_for: Duration,
    findings: Vec<Finding>,
    /// The stacks for the run's latest `stalled` alert, if it had none.
    pub stacks: Option<String>,
}

impl Observation {
    /// Brings a run's record up to date. Several followers may do so with the same findings.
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

    /// Whether there is anything to store at once, since it ends callers' waits.
    pub fn is_urgent_for(&self, run: &Run) -> bool {
        self.stacks.is_some() || !self.new_findings(run).is_empty()
    }

    /// The findings of each kind past the number of alerts of that kind that the run has.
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
    /// Reads what has come home since the last call. With the state in which the run `ended`, no
    /// more will come. A failure costs only the summary, so it is logged.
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
        // Taken out, so that after a failure or the end the next call starts from the cache.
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
            findings: analysis.findings().to_vec(),
            stacks: None,
        };
        if ended.is_none() {
            *slot = Some((metrics, limits));
        }
        Ok(observation)
    }

    /// Asks the runtime where the run's processes are. With `None`, the next page brings another try.
    pub(super) async fn stacks(&self) -> Option<String> {
        let dump = DumpStacks { run: self.id.clone(), wait: STACKS_WAIT.as_secs_f64() };
        match self.agent().ok()?.send(&Envelope::new(&dump).waiting(STACKS_WAIT)).await {
            Ok(reply) => reply.result.text,
            Err(CallError::Refused(error)) => Some(format!("No stacks: {}.", error.message())),
            Err(CallError::NotSent(_) | CallError::Unanswered(_)) => None,
        }
    }
}
