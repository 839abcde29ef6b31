//! The id of an MCP task. The id holds all of the task's state, so nothing else is stored.

use std::fmt;

use model::{Run, RunId};

/// A wait for a run's end, or for its next alert. It is written as `RUN_ID.OLD_ALERTS`.
pub struct TaskId {
    pub run_id: RunId,
    /// How many of the run's alerts had been delivered when the task began.
    pub old_alerts: usize,
}

impl TaskId {
    /// The id of the task that waits for the run's end or its first undelivered alert.
    pub fn open_for(run: &Run) -> Self {
        Self { run_id: run.id.clone(), old_alerts: run.delivered_alerts() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (run_id, old_alerts) = text.split_once('.')?;
        Some(Self { run_id: run_id.into(), old_alerts: old_alerts.parse().ok()? })
    }

    /// The run id in `text`, which is either a run id or a task id. Task ids are accepted because a
    /// client may show its model nothing else.
    pub fn run_named(text: &str) -> RunId {
        Self::parse(text).map_or_else(|| text.into(), |task| task.run_id)
    }

    /// Whether the run has ended or raised a new alert. Once true this stays true, as alerts are
    /// never removed.
    pub fn is_completed(&self, run: &Run) -> bool {
        run.is_complete() || run.alerts.len() > self.old_alerts
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.run_id, self.old_alerts)
    }
}
