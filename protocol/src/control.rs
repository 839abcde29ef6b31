//! The supervisor's own requests to a worker.

/// A custom JSON-RPC request with empty `params`, which the worker answers with `{}`.
///
/// In rmcp these arrive at `ServerHandler::on_custom_request`; see [`Control::from_method`].
/// Tool calls may arrive before, between and after them, and always work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Connect to the live sessions, so that the first tool calls are fast. This is best effort,
    /// has a time limit, and changes nothing stored. It is sent only to a reload's new worker.
    Prepare,
    /// The worker now serves, so it may write to the store and start background tasks. Answer at
    /// once. If a task's leader lock is still held, its holder is a retiring worker, so wait for
    /// the lock instead of skipping the task.
    Activate,
    /// Another worker serves now. Stop every background task and start no more; answer once the
    /// tasks' locks are released. Tool calls in flight continue.
    Retire,
    /// The time for finishing calls after a reload is up: answer every call in flight now, with a
    /// handle to its work, which keeps running. The stream is closed soon afterwards.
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
