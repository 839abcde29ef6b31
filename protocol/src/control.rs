//! The supervisor's own requests to a worker.

/// A custom JSON-RPC request with empty `params`, which the worker answers with `{}`.
///
/// In rmcp these arrive at `ServerHandler::on_custom_request`; see [`Control::from_method`].
/// Tool calls may arrive before, between and after them, and always work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Connect to the live sessions, so that the first calls are warm. Best effort, bounded by
    /// the worker, and changing nothing stored. Only a reload's candidate is sent this.
    Prepare,
    /// The worker now serves, so it may write to the store and start background tasks. Answer at
    /// once. If a task's leader lock is still held, its holder is a retiring worker, so wait for
    /// the lock instead of skipping the task.
    Activate,
    /// Another worker serves now. Stop every background task and start no more; answer once their
    /// locks are released. Calls in flight go on.
    Retire,
    /// The drain's time is up: answer every call in flight now, with its handle. The work itself
    /// goes on. The stream is closed soon afterwards.
    EndWaits,
}

impl Control {
    pub const ALL: [Self; 4] = [Self::Prepare, Self::Activate, Self::Retire, Self::EndWaits];

    pub const fn method(self) -> &'static str {
        match self {
            Self::Prepare => "supervisor/prepare",
            Self::Activate => "supervisor/activate",
            Self::Retire => "supervisor/retire",
            Self::EndWaits => "supervisor/end_waits",
        }
    }

    pub fn from_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|control| control.method() == method)
    }
}
