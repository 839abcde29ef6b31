//! The way to a runtime, as the engine needs it.

use std::ops::Range;

use async_trait::async_trait;
use base::Result;
use bytes::Bytes;
use operations::Encoded;
use serde_json::Value;

/// How many messages to keep in flight: enough to fill a high-latency link, and few enough to bound
/// memory.
pub const IN_FLIGHT: usize = 4;

/// One of the agent's operations on files. Each is safe to repeat.
pub struct Message {
    pub operation: Encoded,
    pub buffers: Vec<Bytes>,
    /// About how many bytes it moves, there and back.
    pub weight: usize,
    pub payload: Payload,
}

/// What a message moves, by which a transport chooses its route and its timeout.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Lists of files, or checksums.
    Metadata,
    /// A request for the content of files.
    Read,
    /// A frame of a push. `has_content` is the same for all the frames of a round, since they must
    /// all take the same route.
    Write { has_content: bool, publishes: bool },
}

impl Payload {
    pub fn has_content(self) -> bool {
        matches!(self, Self::Read | Self::Write { has_content: true, .. })
    }

    pub fn publishes(self) -> bool {
        matches!(self, Self::Write { publishes: true, .. })
    }

    /// Whether the agent may have to hash or rename a whole tree before it answers.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Metadata) || self.publishes()
    }
}

pub struct Answer {
    pub result: Value,
    pub content: Bytes,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// The transport's name in results.
    fn name(&self) -> &'static str;

    /// Hints that much data is likely to follow.
    fn prepare(&self);

    /// Called before `bytes` of content move into the named stage.
    async fn open(&self, _stage: &str, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Called after the content has moved. If it fails, a pull publishes nothing.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// How many frames to keep under way.
    fn in_flight(&self) -> usize {
        IN_FLIGHT
    }

    /// Whether a frame may be over 1 MiB.
    fn takes_large_frames(&self) -> bool {
        false
    }

    /// Messages may overtake one another. A broken link is `Code::TransferFailed`.
    async fn call(&self, message: Message) -> Result<Answer>;

    /// How many calls of [`Transport::range`] to make at once. Zero if ranges are not supported.
    fn lanes(&self) -> usize;

    /// Part of a file, by its real path on the runtime and without the agent.
    async fn range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;
}
