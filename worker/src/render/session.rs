//! How replies describe a session, its cost and its lease token.

use base::Result;
use base::time::{self, Timestamp};
use model::{Lease, Loss, Phase, Session, SessionId};
use serde::Serialize;
use serde_json::{Map, Value};
use serde_with_macros::skip_serializing_none;

use super::{release, units, unreadable};
use crate::services::Services;

/// A session's status as callers see it, which merges several internal phases.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionStatus {
    Pending,
    Ready,
    Lost,
    Stopping,
    Stopped,
}

/// Whether the pings that keep a runtime allocated are getting through.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeepAliveStatus {
    Scheduled,
    Healthy,
    Degraded,
    Overdue,
    LeaseLost,
}

/// The full description of a session in a reply.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Full {
    pub name: String,
    pub status: SessionStatus,
    pub provider: String,
    pub account: String,
    #[serialize_always]
    pub url: Option<String>,
    #[serialize_always]
    pub endpoint: Option<String>,
    #[serialize_always]
    pub variant: Option<&'static str>,
    #[serialize_always]
    pub accelerator: Option<String>,
    #[serialize_always]
    pub high_memory: Option<bool>,
    #[serialize_always]
    pub kernel_id: Option<String>,
    pub runtime_fingerprint: SessionId,
    #[serialize_always]
    pub runtime_replaced_at: Option<Timestamp>,
    #[serialize_always]
    pub runtime_replaced_reason: Option<&'static str>,
    pub keepalive_status: KeepAliveStatus,
    #[serialize_always]
    pub last_keepalive_at: Option<Timestamp>,
    #[serialize_always]
    pub last_keepalive_error: Option<String>,
    pub consecutive_keepalive_failures: u32,
    #[serialize_always]
    pub operation_lease_issued_at: Option<Timestamp>,
    #[serialize_always]
    pub operation_lease_expires_at: Option<Timestamp>,
    /// The current step of a session that is still starting.
    pub step: Option<String>,
    pub root: Option<String>,
    pub workdir: Option<String>,
    pub python: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub attached: bool,
    pub units_per_hour: Option<f64>,
    pub idle_minutes: Option<f64>,
    /// When the provider takes the runtime back.
    pub ends_at: Option<Timestamp>,
    pub loss: Option<Loss>,
    pub seconds_left: Option<u64>,
    #[serde(flatten)]
    pub outlook: release::Outlook,
    #[serde(flatten)]
    pub of_provider: Map<String, Value>,
}

/// The short description of a session, for status overviews.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Brief {
    name: String,
    status: SessionStatus,
    provider: String,
    hardware: Option<String>,
    units_per_hour: Option<f64>,
    #[serde(flatten)]
    keepalive: Option<KeepAliveTrouble>,
    seconds_left: Option<u64>,
    /// Why the session's runtime was lost, if it was.
    cause: Option<String>,
    #[serde(flatten)]
    outlook: release::Outlook,
}

/// The fields shown for a session whose keep-alive pings are failing or overdue.
#[skip_serializing_none]
#[derive(Serialize)]
struct KeepAliveTrouble {
    keepalive_status: KeepAliveStatus,
    consecutive_keepalive_failures: u32,
    last_keepalive_error: Option<String>,
}

/// The combined hourly cost of the tracked sessions, and which sessions it leaves out.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Spending {
    /// Estimated compute units per hour. Null instead of 0 if the only sessions that may cost
    /// anything have unknown prices.
    #[serialize_always]
    pub burn_rate: Option<f64>,
    unreadable_records: Option<unreadable::Summary>,
    /// The sessions whose price is not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub burn_rate_excludes: Vec<String>,
}

/// A lease: a token with which a caller can later check that a session is still on the same
/// machine.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct ShownLease {
    status: &'static str,
    session: String,
    #[serialize_always]
    endpoint: Option<String>,
    runtime_fingerprint: SessionId,
    lease_token: String,
    lease_expires_at: Timestamp,
    pub observations: Option<u32>,
    observed_at: Option<Timestamp>,
    heartbeat: Option<&'static str>,
}

fn status(session: &Session) -> SessionStatus {
    match session.phase() {
        Phase::Ended => SessionStatus::Stopped,
        Phase::Saving | Phase::Stopping => SessionStatus::Stopping,
        _ if session.is_lost() => SessionStatus::Lost,
        Phase::Ready => SessionStatus::Ready,
        Phase::Allocating | Phase::Connecting | Phase::SettingUp => SessionStatus::Pending,
    }
}

pub fn keepalive_status(session: &Session) -> KeepAliveStatus {
    match &session.keepalive {
        _ if session.is_gone() => KeepAliveStatus::LeaseLost,
        _ if sessions::is_ping_overdue(session) => KeepAliveStatus::Overdue,
        health if health.failures > 0 => KeepAliveStatus::Degraded,
        health if health.succeeded_at.is_some() => KeepAliveStatus::Healthy,
        _ => KeepAliveStatus::Scheduled,
    }
}

pub fn full(services: &Services, session: &Session) -> Result<Full> {
    let runtime = session.runtime();
    let replaced_at = session.allocation().and_then(|allocation| allocation.replaced_at);
    let lease = session.allocation().and_then(|allocation| allocation.last_lease);
    let hardware = runtime.map(|runtime| &runtime.hardware);
    Ok(Full {
        name: session.name.clone(),
        status: status(session),
        provider: session.provider.clone(),
        account: session.account.label.clone(),
        url: runtime.map(|runtime| runtime.server.url.as_str().trim_end_matches('/').to_owned()),
        endpoint: session.endpoint().map(str::to_owned),
        variant: hardware.map(|hardware| hardware.accelerator.variant()),
        accelerator: hardware.map(|hardware| hardware.accelerator.model().to_owned()),
        high_memory: hardware.map(|hardware| hardware.high_memory),
        kernel_id: session.default_kernel().cloned(),
        runtime_fingerprint: session.id.clone(),
        runtime_replaced_at: replaced_at,
        runtime_replaced_reason: replaced_at.map(|_| "its fingerprint is missing or different"),
        keepalive_status: keepalive_status(session),
        last_keepalive_at: session.keepalive.succeeded_at,
        last_keepalive_error: session.keepalive.error.clone(),
        consecutive_keepalive_failures: session.keepalive.failures,
        operation_lease_issued_at: lease.map(|lease| lease.issued_at),
        operation_lease_expires_at: lease.map(|lease| lease.expires_at),
        step: (status(session) == SessionStatus::Pending).then(|| session.step.clone()),
        root: session.root().map(str::to_owned),
        workdir: session.spec.workdir.clone(),
        python: session.machine().map(|machine| machine.python.clone()),
        attached: session.ownership.is_attached(),
        units_per_hour: session.units_per_hour(),
        idle_minutes: session.idle_limit().map(|limit| limit.as_secs_f64() / 60.0),
        ends_at: session.traits().ends_at,
        loss: session.loss().cloned(),
        seconds_left: seconds_left(session),
        outlook: release::outlook(services, session)?,
        of_provider: session.traits().details,
    })
}

/// Seconds until the provider takes a live runtime back, if it has said when.
fn seconds_left(session: &Session) -> Option<u64> {
    let is_live = !session.is_gone() && session.phase() != Phase::Ended;
    session.traits().ends_at.filter(|_| is_live).map(|end| time::until(end).as_secs())
}

pub fn brief(services: &Services, session: &Session) -> Result<Brief> {
    let keepalive_status = keepalive_status(session);
    let has_trouble =
        matches!(keepalive_status, KeepAliveStatus::Degraded | KeepAliveStatus::Overdue);
    Ok(Brief {
        name: session.name.clone(),
        status: status(session),
        provider: session.provider.clone(),
        hardware: session.runtime().map(|runtime| runtime.hardware.to_string()),
        units_per_hour: session.units_per_hour(),
        keepalive: has_trouble.then(|| KeepAliveTrouble {
            keepalive_status,
            consecutive_keepalive_failures: session.keepalive.failures,
            last_keepalive_error: session.keepalive.error.clone(),
        }),
        seconds_left: seconds_left(session),
        cause: session.loss().map(|loss| loss.cause.clone()),
        outlook: release::outlook(services, session)?,
    })
}

pub fn spending(services: &Services, sessions: &[Session]) -> Result<Spending> {
    let (mut sum, mut unpriced) = (0.0, Vec::new());
    for session in sessions.iter().filter(|it| it.runtime().is_some() && !it.is_gone()) {
        match session.units_per_hour() {
            Some(rate) => sum += rate,
            None => unpriced.push(session.name.clone()),
        }
    }
    Ok(Spending {
        burn_rate: (sum > 0.0 || unpriced.is_empty()).then(|| units(sum)),
        unreadable_records: unreadable::summary(&services.sessions.unreadable()?),
        burn_rate_excludes: unpriced,
    })
}

pub fn lease(session: &Session, lease: &Lease) -> ShownLease {
    ShownLease {
        status: if lease.is_new { "stable" } else { "accepted" },
        session: session.name.clone(),
        endpoint: session.endpoint().map(str::to_owned),
        runtime_fingerprint: session.id.clone(),
        lease_token: lease.token.clone(),
        lease_expires_at: lease.expires_at,
        observations: lease.is_new.then_some(1),
        observed_at: lease.is_new.then(time::now),
        heartbeat: lease.is_new.then_some("background"),
    }
}
