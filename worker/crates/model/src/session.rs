//! A session: a named runtime, from the request for it to its release.

mod allocation;
mod ownership;
mod row;
mod spec;
mod state;

use std::path::PathBuf;
use std::time::Duration;

pub use allocation::{Allocation, Gone, IssuedLease, MachineInfo};
use base::time::{self, Timestamp};
use base::{Code, Error, Result};
pub use ownership::Ownership;
use serde::{Deserialize, Serialize};
pub use spec::SessionSpec;
pub use state::{HeldStop, Phase, SessionState, Stop};

use self::row::SessionRow;
use crate::{Owner, Rescue, RunId, SessionId};

/// A named runtime, from the request for it to its release. Ended sessions stay in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "SessionRow", into = "SessionRow")]
pub struct Session {
    pub id: SessionId,
    pub name: String,
    pub provider: String,
    /// The account under which the provider lists the runtime.
    pub account: Owner,
    /// The working directory of the MCP server that started the session.
    pub project: String,
    pub spec: SessionSpec,
    /// The job that this session is an attempt of. Only that job starts and stops it.
    pub job: Option<RunId>,
    pub ownership: Ownership,
    pub state: SessionState,
    /// The current step of starting or stopping the session, shown to waiting callers.
    pub step: String,
    pub start: Start,
    pub created_at: Timestamp,
    /// When the session was last used. Kept current only if it has an idle limit or a postponed
    /// stop.
    pub used_at: Timestamp,
    /// The idle limit that applies if a caller's stop was postponed (held) and the runtime was then
    /// used again.
    pub idle_limit_after_stop: Option<Duration>,
    /// The save directory of the process that started the session or last asked to stop it. It is
    /// stored because the process that does the saving may run in another project.
    pub save_dir: Option<PathBuf>,
    pub rescue: Rescue,
    pub keepalive: KeepAliveHealth,
}

/// The history of starting a session. It is kept after the session has ended.
#[derive(Clone, Debug, Default)]
pub struct Start {
    /// The provider's refusals so far, in the order of `spec.hardware`.
    pub refusals: Vec<Refusal>,
    pub ready_at: Option<Timestamp>,
    /// A caller has been told whether the session started, so the same request again is a new
    /// start.
    pub is_reported: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub accelerator: String,
    pub code: Code,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeepAliveHealth {
    pub tried_at: Option<Timestamp>,
    pub succeeded_at: Option<Timestamp>,
    pub error: Option<String>,
    /// How many consecutive keep-alive pings have failed.
    pub failures: u32,
    /// The time between pings, for the process that sent the last one.
    #[serde(default)]
    pub interval: Option<Duration>,
}

impl Session {
    pub fn new(
        name: String,
        provider: String,
        account: Owner,
        project: String,
        spec: SessionSpec,
    ) -> Self {
        let now = time::now();
        let ownership = match spec.attach {
            Some(_) => Ownership::Attached { is_spared: false },
            None => Ownership::Allocated,
        };
        Self {
            id: SessionId::random(),
            name,
            provider,
            account,
            project,
            spec,
            job: None,
            ownership,
            state: SessionState::Allocating,
            step: "asking for a runtime".to_owned(),
            start: Start::default(),
            created_at: now,
            used_at: now,
            idle_limit_after_stop: None,
            save_dir: None,
            rescue: Rescue::default(),
            keepalive: KeepAliveHealth::default(),
        }
    }
}

/// Returns the session, or an error if it has ended or its runtime is gone or replaced.
pub fn usable(session: Session) -> Result<Session> {
    let name = &session.name;
    let error = if session.phase() == Phase::Ended {
        Error::new(Code::AssignmentGone, format!("session `{name}` has been stopped"))
    } else if let Some(loss) = session.loss() {
        let message = format!("the runtime of `{name}` is gone: {}", loss.message);
        Error::new(Code::AssignmentGone, message)
            .with("cause", &loss.cause)
            .with("log_tail", &loss.log_tail)
    } else if session.is_gone() {
        let message = format!("the runtime of `{name}` is gone: its provider no longer lists it");
        Error::new(Code::AssignmentGone, message)
    } else if session.is_replaced() {
        let message = format!("the machine behind `{name}` is no longer the one that we set up");
        Error::new(Code::RuntimeReplaced, message).with("probable_cause", "runtime_recycled")
    } else {
        return Ok(session);
    };
    Err(error.with("session", name))
}
