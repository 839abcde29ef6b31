//! The way to a runtime, as the engine needs it.

use std::ops::Range;

use async_trait::async_trait;
use base::Result;
use bytes::Bytes;
use serde_json::Value;

/// One of the agent's operations on files. Each is safe to repeat.
pub struct Message {
    pub operation: &'static str,
    pub arguments: Value,
    pub buffers: Vec<Bytes>,
    /// About how many bytes it moves, there and back.
    pub weight: usize,
    /// The agent may have to hash or rename a whole tree before it answers.
    pub is_slow: bool,
}

pub struct Answer {
    pub result: Value,
    pub content: Bytes,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// As results name it.
    fn name(&self) -> &'static str;

    /// Much data is likely to follow.
    fn prepare(&self);

    /// Messages may overtake one another. A broken link is `Code::TransferFailed`.
    async fn call(&self, message: Message) -> Result<Answer>;

    /// How many calls of [`Transport::range`] to make at once. Zero if it has none.
    fn lanes(&self) -> usize;

    /// Part of a file, by its real path on the runtime and without the agent.
    async fn range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;
}
