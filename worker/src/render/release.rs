//! When a runtime will be released, and what a release did with its files.

use base::time::Timestamp;
use base::{Code, Result};
use indicatif::DecimalBytes;
use model::{FileSummary, Phase, Saved, Session, Trigger};
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use crate::render::{Room, Shortened};
use crate::services::Services;

const LARGEST_SUMMARY: Room = Room::Wire(1500);

/// When a runtime will be released if nobody acts, and why a requested stop has not released it.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Outlook {
    pub expires: Option<Expires>,
    /// A program, not part of any run, whose activity keeps the runtime from counting as idle.
    busy_in_background: Option<String>,
    pub held: Option<Held>,
    saved: Option<Saved>,
}

/// The first time limit that a runtime will reach, and who enforces it.
#[derive(Serialize)]
pub struct Expires {
    pub at: Option<Timestamp>,
    pub reason: &'static str,
    enforced_by: Option<&'static str>,
}

/// Why a session's stop has not released its runtime, such as files that could not be downloaded.
#[derive(Serialize)]
pub struct Held {
    code: Code,
    pub message: String,
}

/// What became of an ended session's files and variables.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Outcome {
    pub saved: Option<Saved>,
    pub destroyed: Option<Shortened<FileSummary>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kernels_lost: Vec<String>,
    pub warning: Option<String>,
}

/// A session that was released automatically, so that no caller was told the outcome.
#[derive(Serialize)]
pub struct Unattended {
    pub name: String,
    ended_at: Option<Timestamp>,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub fn outlook(services: &Services, session: &Session) -> Result<Outlook> {
    if session.phase() == Phase::Ended || session.is_gone() {
        return Ok(Outlook::default());
    }
    let ours = services.lifecycle.expiry(session)?.map(|expiry| {
        let reason = match expiry.trigger {
            _ if session.hold().is_some_and(|hold| hold.until == expiry.at) => "hold",
            Trigger::Idle | Trigger::Request => "idle",
            Trigger::MaxHours => "max_hours",
        };
        expires(expiry.at, reason)
    });
    let providers = session.traits().ends_at.map(|at| Expires {
        at: Some(at),
        reason: "walltime",
        enforced_by: Some("provider"),
    });
    let never =
        session.runtime().map(|_| Expires { at: None, reason: "no_limit", enforced_by: None });
    let first = ours.into_iter().chain(providers).min_by_key(|expires| expires.at);
    let held = session.held_stop().filter(|held| held.hold.is_some()).map(|held| &held.why);
    Ok(Outlook {
        expires: first.or(never),
        busy_in_background: session.busy_program().map(str::to_owned),
        held: held.map(|why| Held { code: why.code(), message: why.message().to_owned() }),
        saved: session.rescue.saved.clone(),
    })
}

/// Describes the current step of a session that is starting or stopping. While a stop downloads
/// unsaved files, it gives that download's progress.
pub fn step(services: &Services, session: &Session) -> Result<String> {
    let rescue = services.transfers.rescue_for_stop(session)?;
    let Some(transfer) = rescue.as_ref().and_then(|run| run.transfer()) else {
        return Ok(session.step.clone());
    };
    let (done, total) = (transfer.progress.staged_bytes, transfer.progress.total_bytes);
    if total == 0 {
        return Ok("saving unsaved files".to_owned());
    }
    Ok(format!("saving unsaved files: {} of {}", DecimalBytes(done), DecimalBytes(total)))
}

/// Describes a time limit that colab-mcp enforces from this machine, not one set by the provider.
pub fn expires(at: Timestamp, reason: &'static str) -> Expires {
    Expires { at: Some(at), reason, enforced_by: Some("this_machine") }
}

/// Limits the JSON size of a summary of a runtime's files, whose names may be of any length.
pub fn summary(files: &FileSummary) -> Shortened<FileSummary> {
    Shortened::new(files.clone(), LARGEST_SUMMARY)
}

pub fn outcome(session: &Session) -> Outcome {
    let rescue = &session.rescue;
    Outcome {
        saved: rescue.saved.clone(),
        destroyed: rescue.left.as_ref().map(summary),
        kernels_lost: rescue.kernels.clone(),
        warning: rescue.problem.clone(),
    }
}

pub fn unattended(session: &Session) -> Unattended {
    Unattended {
        name: session.name.clone(),
        ended_at: session.ended_at(),
        reason: session.end_reason().map(str::to_owned),
        outcome: outcome(session),
    }
}
