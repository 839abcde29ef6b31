//! When a runtime will be released, and what a release did with its files.

use base::Result;
use base::time::Timestamp;
use indicatif::DecimalBytes;
use model::{FileSummary, Phase, Session, Trigger};
use serde_json::{Value, json};

use crate::render::{Room, add, shrink};
use crate::services::Services;

const LARGEST_SUMMARY: Room = Room::Wire(1500);

/// When the runtime ends if nobody acts, and why its stop is held, if it is.
pub fn outlook(services: &Services, session: &Session) -> Result<Value> {
    if session.phase() == Phase::Ended || session.is_gone() {
        return Ok(json!({}));
    }
    let ours = services.lifecycle.expiry(session)?.map(|expiry| {
        let reason = match expiry.trigger {
            _ if session.hold().is_some_and(|hold| hold.until == expiry.at) => "hold",
            Trigger::Idle | Trigger::Request => "idle",
            Trigger::MaxHours => "max_hours",
        };
        (expiry.at, expires(expiry.at, reason))
    });
    let providers = session
        .traits()
        .ends_at
        .map(|at| (at, json!({"at": at, "reason": "walltime", "enforced_by": "provider"})));
    let never = match session.runtime() {
        Some(_) => json!({"at": null, "reason": "no_limit", "enforced_by": null}),
        None => Value::Null,
    };
    let first = ours.into_iter().chain(providers).min_by_key(|(at, _)| *at);
    let held = session.held_stop().filter(|held| held.hold.is_some()).map(|held| &held.why);
    let mut view = json!({});
    let more = json!({
        "expires": first.map_or(never, |(_, view)| view),
        "busy_in_background": session.busy_program(),
        "held": held.map(|why| json!({"code": why.code(), "message": why.message()})),
        "saved": session.rescue.saved,
    });
    add(&mut view, more);
    Ok(view)
}

/// What a start or a stop is doing now. During a stop's rescue, that is the rescue's progress.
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

/// Describes an expiry that our own processes enforce, as opposed to the provider.
pub fn expires(at: Timestamp, reason: &str) -> Value {
    json!({"at": at, "reason": reason, "enforced_by": "this_machine"})
}

/// Renders a file summary within a fixed size, since the runtime's names may be of any length.
pub fn summary(files: Option<&FileSummary>) -> Value {
    let mut view = json!(files);
    shrink(&mut view, LARGEST_SUMMARY);
    view
}

/// What became of an ended session's files and variables.
pub fn outcome(session: &Session) -> Value {
    let rescue = &session.rescue;
    let mut view = json!({});
    let more = json!({
        "saved": rescue.saved,
        "destroyed": summary(rescue.left.as_ref()),
        "kernels_lost": Some(&rescue.kernels).filter(|kernels| !kernels.is_empty()),
        "warning": rescue.problem,
    });
    add(&mut view, more);
    view
}

/// Describes a session that was released with no caller waiting, and what became of its files.
pub fn unattended(session: &Session) -> Value {
    let mut view = json!({"name": session.name, "ended_at": session.ended_at(), "reason": session.end_reason()});
    add(&mut view, outcome(session));
    view
}
