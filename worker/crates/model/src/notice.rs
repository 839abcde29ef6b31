//! Tracks which of a run's alerts, and whether its end, are still to be posted to the webhook.

use base::Settings;
use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Run, RunKind};

/// Except for jobs, a run's end is posted only if the run took at least this long.
const LONG_RUN_MILLISECONDS: i64 = 60_000;

/// Progress in posting a run's notices to the webhook. They are posted one at a time: the alerts
/// first, then the run's end.
///
/// The store's `owes_notice` column repeats the rule of [`Run::next_notice`] in SQL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notices {
    /// How many alerts, from the oldest on, have been posted or given up.
    pub alerts_done: usize,
    /// The run's end is posted only if the run took at least this long. `None` once the end has
    /// been posted or given up.
    pub end_after_milliseconds: Option<i64>,
    /// A process has begun to post the next notice, so no other may.
    pub is_being_posted: bool,
    /// How often the next notice has been refused, or could not be sent.
    pub failures: u32,
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The run's alert with this index.
    Alert(usize),
    End,
}

impl Notices {
    /// The state once `notice` has been posted or given up.
    pub fn after(&self, notice: Notice) -> Self {
        let (alerts_done, end_after_milliseconds) = match notice {
            Notice::Alert(index) => (index + 1, self.end_after_milliseconds),
            Notice::End => (self.alerts_done, None),
        };
        Self { alerts_done, end_after_milliseconds, ..Self::default() }
    }
}

impl Run {
    /// Whether notices should be enabled for this run, and are not yet. A run that is part of other
    /// work, such as an export, a set-up command or a job's attempt, gets none.
    pub fn needs_notices(&self, settings: &Settings) -> bool {
        if settings.notify_url.is_none() || self.notices.is_some() || self.is_complete() {
            return false;
        }
        match &self.kind {
            RunKind::Transfer { transfer, parent } => {
                parent.is_none() && transfer.purpose.is_none()
            }
            _ if self.request_id.as_ref().is_some_and(|id| id.starts_with(Self::SETUP)) => false,
            _ => self.execution().is_none_or(|execution| execution.job.is_none()),
        }
    }

    /// Marks the run so that its end and its future alerts are posted, if it [should have
    /// that](Self::needs_notices).
    pub fn enable_notices(&mut self, settings: &Settings) {
        if self.needs_notices(settings) {
            let shortest = if self.job().is_some() { 0 } else { LONG_RUN_MILLISECONDS };
            self.notices = Some(Notices {
                alerts_done: self.alerts.len(),
                end_after_milliseconds: Some(shortest),
                ..Notices::default()
            });
        }
    }

    pub fn next_notice(&self) -> Option<Notice> {
        let notices = self.notices.as_ref()?;
        if notices.alerts_done < self.alerts.len() {
            return Some(Notice::Alert(notices.alerts_done));
        }
        let ended_at = self.state.ended_at().filter(|_| self.is_complete())?;
        let took = ended_at.saturating_sub(self.state.started_at.unwrap_or(ended_at)).max(0);
        (took >= notices.end_after_milliseconds?).then_some(Notice::End)
    }
}
