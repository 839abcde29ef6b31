//! The hello: the line of protocol versions that supervisor and worker each send before JSON-RPC.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The newest version of the protocol that this build speaks.
///
/// 1: hello, `initialize`, and the requests of [`crate::Control`].
pub const VERSION: u32 = 1;

/// The oldest version that this build still speaks. Raising it past a running supervisor's
/// [`VERSION`] makes that supervisor refuse the reload and ask for a client restart.
pub const OLDEST_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub oldest_protocol: u32,
    /// Sent only by a worker: a sentence on how to find the work of a call that it never answered.
    /// The supervisor uses it as the error's `hint` if the worker dies with calls in flight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_call_hint: Option<String>,
}

impl Hello {
    pub fn supervisor() -> Self {
        Self { protocol: VERSION, oldest_protocol: OLDEST_VERSION, lost_call_hint: None }
    }

    pub fn worker(lost_call_hint: &str) -> Self {
        Self { lost_call_hint: Some(lost_call_hint.to_owned()), ..Self::supervisor() }
    }

    /// The newest protocol version that both the supervisor and the worker speak.
    pub fn agree(supervisor: &Self, worker: &Self) -> Result<u32, Mismatch> {
        let version = supervisor.protocol.min(worker.protocol);
        if version >= supervisor.oldest_protocol.max(worker.oldest_protocol) {
            return Ok(version);
        }
        Err(Mismatch {
            supervisor: (supervisor.oldest_protocol, supervisor.protocol),
            worker: (worker.oldest_protocol, worker.protocol),
        })
    }
}

/// The supervisor and the worker share no protocol version. Each pair is (oldest, newest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    supervisor: (u32, u32),
    worker: (u32, u32),
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |(oldest, newest): (u32, u32)| {
            if oldest == newest { newest.to_string() } else { format!("{oldest} to {newest}") }
        };
        write!(
            f,
            "the worker speaks protocol version {} and the supervisor speaks {}; \
             build both from the same sources and restart the client",
            span(self.worker),
            span(self.supervisor),
        )
    }
}

impl std::error::Error for Mismatch {}
