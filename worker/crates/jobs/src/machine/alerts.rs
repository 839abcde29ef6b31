//! A job's alerts, and the rules by which an alert stops the job.

use std::time::Duration;

use base::time::{Timestamp, between};
use model::job::{Job, Stage, StoppedFor};
use model::{Alert, AlertKind};

use super::give_up_at;

/// The most alerts that a job keeps, as frequent restarts could add them without end.
const MOST_ALERTS: usize = 100;
/// A job that runs for this multiple of `STALL_MINUTES` with no checkpoint raises an alert.
const UNSAVED_STALLS: u32 = 2;
/// A job raises an alert once downloading its results has been failing for this long.
const UNDELIVERED_FOR: Duration = Duration::from_secs(180);
const UNDELIVERED: &str = "The job's results cannot be brought home";

/// What is known of the command that a job is running: its program, or a step of its set-up.
#[derive(Clone, Debug, Default)]
pub struct Symptoms {
    pub alerts: Vec<Alert>,
    /// For how long the command has shown no sign of life.
    pub quiet_for: Duration,
    /// Whether we allocated the runtime, and keeping it costs money or a share of a cluster's time.
    pub is_billed: bool,
    /// Whether the runtime may be taken away, after which the job would start again on another.
    pub can_be_lost: bool,
}

/// Adds the command's new alerts and the job's own to `alerts`, and decides whether the job stops.
pub fn heed(job: &mut Job, alerts: &mut Vec<Alert>, symptoms: &Symptoms, now: Timestamp) {
    for alert in &symptoms.alerts {
        let is_same = |it: &&mut Alert| it.at == alert.at && it.message == alert.message;
        if let Some(known) = alerts.iter_mut().find(is_same) {
            known.stacks.clone_from(&alert.stacks);
        } else if alerts.len() < MOST_ALERTS {
            alerts.push(Alert { is_delivered: false, ..alert.clone() });
        }
    }
    if symptoms.can_be_lost && alerts.iter().all(|it| it.kind != AlertKind::CheckpointStale) {
        alerts.extend(nothing_to_resume_from(job, now));
    }
    if alerts.iter().all(|alert| !alert.message.starts_with(UNDELIVERED)) {
        alerts.extend(undelivered(job, now));
    }
    if job.stopped_for.is_none() && job.stage <= Stage::Running {
        job.stopped_for = reason_to_stop(job, alerts, symptoms);
    }
}

fn nothing_to_resume_from(job: &Job, now: Timestamp) -> Option<Alert> {
    // Measure up to the last search for checkpoints, not up to now, since the program may have
    // saved one while this machine slept. A job that asked for no checkpoints is never searched.
    let at_risk = job.work_at_risk(job.checkpoint_searched_at?)?;
    if job.checkpoint.is_some() || at_risk < UNSAVED_STALLS * job.limits.stall? {
        return None;
    }
    let next_step = match (&job.checkpoint_warning, job.usual_checkpoints) {
        (Some(why), _) => format!("Its newest files are no checkpoint yet: {why}"),
        (None, true) => "Make the program save, or name its files in `checkpoints`".to_owned(),
        (None, false) => "No file matches `checkpoints`; check that the program saves there".into(),
    };
    let message = format!(
        "The job has run for {} with no checkpoint, so losing its runtime would lose all of that. \
         {next_step}.",
        minutes(at_risk),
    );
    Some(Alert::new(AlertKind::CheckpointStale, message, now))
}

/// Alerts that a job's results keep failing to download, while the runtime is still being kept and
/// the user can fix the cause.
fn undelivered(job: &Job, now: Timestamp) -> Option<Alert> {
    let retry = job.retry.as_ref().filter(|_| job.stage == Stage::Saving)?;
    let held_until = give_up_at(job)?;
    (between(retry.first_at, retry.tried_at) >= UNDELIVERED_FOR).then(|| {
        let cause = &retry.message;
        let message = format!(
            "{UNDELIVERED}: {cause}. Mend that before {held_until}, when its runtime is released."
        );
        Alert::new(AlertKind::Stalled, message, now)
    })
}

fn reason_to_stop(job: &Job, alerts: &[Alert], symptoms: &Symptoms) -> Option<StoppedFor> {
    if let Some(alert) = alerts.iter().find(|alert| job.stop_on.contains(&alert.kind)) {
        let message = format!("it was stopped for its `{}` alert, as `stop_on` asks", alert.kind);
        return Some(StoppedFor { kind: alert.kind, message });
    }
    let limit = job.limits.quiet.filter(|_| symptoms.is_billed)?;
    (symptoms.quiet_for >= limit).then(|| StoppedFor {
        kind: AlertKind::Stalled,
        message: format!(
            "it was stopped, as it had shown no sign of life for {} on a billed runtime; \
             stop_on=[] would let it wait",
            minutes(limit),
        ),
    })
}

fn minutes(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds => format!("{} minutes", seconds / 60),
    }
}

#[cfg(test)]
mod tests {
    use model::SessionId;
    use model::job::{Attempt, Checkpoint, Limits, RetryState};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn running() -> Job {
        let attempt = Attempt { launched_at: Some(START), ..Attempt::new(SessionId::random()) };
        let limits = Limits { stall: Some(HOUR / 2), quiet: Some(HOUR), ..Limits::default() };
        Job { stage: Stage::Running, attempts: vec![attempt], limits, ..Job::default() }
    }

    /// The kinds of the job's alerts, and the kind that stops it, once it has run for `age`.
    fn after(
        age: Duration,
        mut job: Job,
        symptoms: &Symptoms,
    ) -> (Vec<AlertKind>, Option<AlertKind>) {
        let mut alerts = Vec::new();
        heed(&mut job, &mut alerts, symptoms, START + age);
        heed(&mut job, &mut alerts, symptoms, START + age);
        (alerts.iter().map(|it| it.kind).collect(), job.stopped_for.map(|it| it.kind))
    }

    #[test]
    fn an_alert_stops_only_a_job_that_names_its_kind() {
        let alerts = vec![Alert::new(AlertKind::Nan, String::new(), START)];
        let symptoms = Symptoms { alerts, is_billed: true, ..Symptoms::default() };
        let naming = |kind| after(HOUR, Job { stop_on: vec![kind], ..running() }, &symptoms);
        assert_eq!(naming(AlertKind::Diverged), (vec![AlertKind::Nan], None));
        assert_eq!(naming(AlertKind::Nan), (vec![AlertKind::Nan], Some(AlertKind::Nan)));
    }

    #[test]
    fn by_default_only_a_whole_idle_limit_without_life_stops_a_billed_job() {
        let stop = |quiet_for, is_billed| {
            after(HOUR, running(), &Symptoms { quiet_for, is_billed, ..Symptoms::default() }).1
        };
        assert_eq!(stop(HOUR, true), Some(AlertKind::Stalled));
        assert_eq!(stop(HOUR - Duration::from_secs(1), true), None);
        assert_eq!(stop(9 * HOUR, false), None);
    }

    #[test]
    fn a_job_that_keeps_failing_to_save_is_stalled_but_not_stopped() {
        let failing_for = |time| {
            let (message, tried_at) = ("the disk is full".to_owned(), START + time);
            let retry = RetryState {
                message,
                first_at: START,
                count: 9,
                tried_at,
                retry_at: tried_at,
                is_excused: false,
            };
            let stop_on = vec![AlertKind::Stalled];
            let mut job = Job { stage: Stage::Saving, retry: Some(retry), stop_on, ..running() };
            job.attempts[0].began_at = Some(START);
            after(time, job, &Symptoms::default())
        };
        assert_eq!(failing_for(UNDELIVERED_FOR / 2), (vec![], None));
        assert_eq!(failing_for(UNDELIVERED_FOR), (vec![AlertKind::Stalled], None));
    }

    #[test]
    fn a_checkpoint_is_missed_only_where_it_is_wanted_and_would_be_needed() {
        let at_risk = Symptoms { can_be_lost: true, ..Symptoms::default() };
        let searched = |age| Job { checkpoint_searched_at: Some(START + age), ..running() };
        assert_eq!(after(HOUR, searched(HOUR), &at_risk).0, [AlertKind::CheckpointStale]);
        assert_eq!(after(HOUR, searched(HOUR), &Symptoms::default()).0, []);
        // This machine has slept since the last search, or the job wants no checkpoints.
        assert_eq!(after(9 * HOUR, searched(HOUR / 2), &at_risk).0, []);
        assert_eq!(after(9 * HOUR, running(), &at_risk).0, []);

        let checkpoint = Checkpoint {
            id: String::new(),
            files: 1,
            bytes: 1,
            taken_at: START,
            newest: None,
            saved_at: None,
            is_guess: false,
        };
        let saved = Job { checkpoint: Some(checkpoint), ..searched(HOUR) };
        assert_eq!(after(9 * HOUR, saved, &at_risk).0, []);
    }
}
