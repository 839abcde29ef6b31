//! The interface through which the transfer engine reaches a runtime.

use std::ops::Range;

use async_trait::async_trait;
use base::Result;
use bytes::Bytes;
use operations::Encoded;
use serde_json::Value;

/// How many messages to keep in flight: enough to fill a high-latency link, and few enough to bound
/// memory.
pub const IN_FLIGHT: usize = 4;

/// A request for one of the agent's file operations, all of which are safe to repeat.
pub struct Message {
    pub operation: Encoded,
    pub buffers: Vec<Bytes>,
    /// The approximate size in bytes of the request and its reply together.
    pub weight: usize,
    pub payload: Payload,
}

/// What kind of data a message carries. A transport chooses its route and timeout from this.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Lists of files, or checksums.
    Metadata,
    /// A request for the content of files.
    Read,
    /// One message of a push. `has_content` is the same for all messages of one attempt, since they
    /// must all take the same route. `publishes` marks the last, which moves the files into place.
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

    /// Called before `bytes` of content are transferred into the named staging folder.
    async fn open(&self, _stage: &str, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Called after the content has been transferred. If it fails, a pull moves no file into place.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// How many messages of file content to keep in flight.
    fn in_flight(&self) -> usize {
        IN_FLIGHT
    }

    /// Whether one message may carry over 1 MiB of file content.
    fn takes_large_frames(&self) -> bool {
        false
    }

    /// Sends a request and waits for its reply. Concurrent requests may overtake one another. A
    /// broken connection gives `Code::TransferFailed`.
    async fn call(&self, message: Message) -> Result<Answer>;

    /// How many calls of [`Transport::range`] to make at once. Zero if ranges are not supported.
    fn lanes(&self) -> usize;

    /// Downloads part of a file by its real path on the runtime, bypassing the agent.
    async fn range(&self, path: &str, range: Range<u64>) -> Result<Bytes>;
}
