//! A session, its cost and its lease.

use base::Result;
use base::time;
use model::{Lease, Phase, Session};
use serde_json::{Value, json};

use super::{release, units};
use crate::render::add;
use crate::services::Services;

/// `pending`, `ready`, `lost`, `stopping` or `stopped`.
pub fn status(session: &Session) -> &'static str {
    match session.phase() {
        Phase::Ended => "stopped",
        Phase::Saving | Phase::Stopping => "stopping",
        _ if session.is_lost() => "lost",
        Phase::Ready => "ready",
        Phase::Allocating | Phase::Connecting | Phase::SettingUp => "pending",
    }
}

pub fn keepalive_status(session: &Session) -> &'static str {
    match &session.keepalive {
        _ if session.is_gone() => "lease_lost",
        _ if sessions::is_ping_overdue(session) => "overdue",
        health if health.failures > 0 => "degraded",
        health if health.succeeded_at.is_some() => "healthy",
        _ => "scheduled",
    }
}

pub fn full(services: &Services, session: &Session) -> Result<Value> {
    let runtime = session.runtime();
    let replaced_at = session.allocation().and_then(|allocation| allocation.replaced_at);
    let lease = session.allocation().and_then(|allocation| allocation.last_lease);
    let hardware = runtime.map(|runtime| &runtime.hardware);
    let mut view = json!({
        "name": session.name,
        "status": status(session),
        "provider": session.provider,
        "account": session.account.label,
        "url": runtime.map(|runtime| runtime.server.url.as_str().trim_end_matches('/')),
        "endpoint": session.endpoint(),
        "variant": hardware.map(|hardware| hardware.accelerator.variant()),
        "accelerator": hardware.map(|hardware| hardware.accelerator.model()),
        "high_memory": hardware.map(|hardware| hardware.high_memory),
        "kernel_id": session.default_kernel(),
        "runtime_fingerprint": session.id,
        "runtime_replaced_at": replaced_at,
        "runtime_replaced_reason": replaced_at.map(|_| "its fingerprint is missing or different"),
        "keepalive_status": keepalive_status(session),
        "last_keepalive_at": session.keepalive.succeeded_at,
        "last_keepalive_error": session.keepalive.error,
        "consecutive_keepalive_failures": session.keepalive.failures,
        "operation_lease_issued_at": lease.map(|lease| lease.issued_at),
        "operation_lease_expires_at": lease.map(|lease| lease.expires_at),
    });
    let spec = &session.spec;
    let more = json!({
        "step": (status(session) == "pending").then_some(&session.step),
        "root": session.root(),
        "workdir": spec.workdir,
        "python": session.machine().map(|machine| &machine.python),
        "attached": session.ownership.is_attached().then_some(true),
        "units_per_hour": session.units_per_hour(),
        "idle_minutes": session.idle_limit().map(|limit| limit.as_secs_f64() / 60.0),
    });
    add(&mut view, more);
    add(&mut view, json!({"ends_at": session.traits().ends_at, "loss": session.loss()}));
    add(&mut view, json!({"seconds_left": seconds_left(session)}));
    add(&mut view, release::outlook(services, session)?);
    add(&mut view, session.traits().details.into());
    Ok(view)
}

/// Seconds until the provider takes a live runtime back, if it has said when.
pub fn seconds_left(session: &Session) -> Option<u64> {
    let is_live = !session.is_gone() && session.phase() != Phase::Ended;
    session.traits().ends_at.filter(|_| is_live).map(|end| time::until(end).as_secs())
}

pub fn brief(services: &Services, session: &Session) -> Result<Value> {
    let mut view =
        json!({"name": session.name, "status": status(session), "provider": session.provider});
    let hardware = session.runtime().map(|runtime| runtime.hardware.to_string());
    add(&mut view, json!({"hardware": hardware, "units_per_hour": session.units_per_hour()}));
    if matches!(keepalive_status(session), "degraded" | "overdue") {
        let health = json!({
            "keepalive_status": keepalive_status(session),
            "consecutive_keepalive_failures": session.keepalive.failures,
            "last_keepalive_error": session.keepalive.error,
        });
        add(&mut view, health);
    }
    let cause = session.loss().map(|loss| &loss.cause);
    add(&mut view, json!({"seconds_left": seconds_left(session), "cause": cause}));
    add(&mut view, release::outlook(services, session)?);
    Ok(view)
}

/// The estimated compute units that these sessions spend in an hour, and the names of those
/// whose price is not known. If only such sessions bill, the rate is null and not 0.
pub fn burn_rate(sessions: &[Session]) -> (Option<f64>, Option<Vec<&str>>) {
    let (mut sum, mut unpriced) = (0.0, Vec::new());
    for session in sessions.iter().filter(|it| it.runtime().is_some() && !it.is_gone()) {
        match session.units_per_hour() {
            Some(rate) => sum += rate,
            None => unpriced.push(session.name.as_str()),
        }
    }
    let rate = (sum > 0.0 || unpriced.is_empty()).then(|| units(sum));
    (rate, (!unpriced.is_empty()).then_some(unpriced))
}

pub fn lease(session: &Session, lease: &Lease) -> Value {
    let mut view = json!({
        "status": if lease.is_new { "stable" } else { "accepted" },
        "session": session.name,
        "endpoint": session.endpoint(),
        "runtime_fingerprint": session.id,
        "lease_token": lease.token,
        "lease_expires_at": lease.expires_at,
    });
    if lease.is_new {
        let now = time::now();
        add(&mut view, json!({"observations": 1, "observed_at": now, "heartbeat": "background"}));
    }
    view
}
