//! The id of an MCP task, which is all that a task consists of.

use std::fmt;

use model::{Run, RunId};

/// A wait for a run's end, or for its next alert. It is written as `RUN_ID.OLD_ALERTS`.
pub struct TaskId {
    pub run_id: RunId,
    /// How many of the run's alerts had been delivered when the task began.
    pub old_alerts: usize,
}

impl TaskId {
    /// The run's one open task.
    pub fn open_for(run: &Run) -> Self {
        Self { run_id: run.id.clone(), old_alerts: run.delivered_alerts() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (run_id, old_alerts) = text.split_once('.')?;
        Some(Self { run_id: run_id.into(), old_alerts: old_alerts.parse().ok()? })
    }

    /// The run that `text` names, by its own id or its task's. A client may show its model only the
    /// task's id.
    pub fn run_named(text: &str) -> RunId {
        Self::parse(text).map_or_else(|| text.into(), |task| task.run_id)
    }

    /// Once true this stays true, as a run's alerts only grow.
    pub fn is_completed(&self, run: &Run) -> bool {
        run.is_complete() || run.alerts.len() > self.old_alerts
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.run_id, self.old_alerts)
    }
}
