//! The transport that every runtime has: the control kernel's sockets, and on
//! Colab the server's `/files` route.

mod peer_link;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use agent_client::{Agent, Envelope, Reply};
use async_trait::async_trait;
use base::{Code, Error, Result, Settings};
use bytes::Bytes;
use model::Session;
use serde::de::DeserializeOwned;
use sync::{Answer, Message, Transport};

pub use self::peer_link::{PeerLink, PeerPath};

/// A message up to this size is too small to delay others, so it does not use the bulk socket.
const LIGHT_BYTES: usize = 16 << 10;
/// A transfer below this total size finishes before the bulk socket could open.
const DIAL_FROM_BYTES: usize = 512 << 10;
/// Opening the bulk socket takes three round trips. Meanwhile this many bytes may use the control
/// socket, which is enough for a whole small transfer.
const HEAD_START_BYTES: usize = 3 << 20;
/// The timeouts of normal and slow operations. Pings detect a dead socket much sooner.
const PATIENCE: Duration = Duration::from_secs(100);
const SLOW_PATIENCE: Duration = Duration::from_secs(900);
/// How long the bulk socket stays open after a transfer, as another often follows soon.
const KEEP_BULK_FOR: Duration = Duration::from_secs(30);

pub struct KernelLink {
    agent: Agent,
    lanes: usize,
    head_start_used: AtomicUsize,
    dialled: OnceLock<()>,
}

impl KernelLink {
    pub fn new(agent: Agent, settings: &Settings, session: &Session) -> Self {
        let serves_files = session.traits().serves_files;
        Self {
            agent,
            lanes: if serves_files { settings.download_lanes } else { 0 },
            head_start_used: AtomicUsize::new(0),
            dialled: OnceLock::new(),
        }
    }

    async fn ask<R: DeserializeOwned>(&self, envelope: &Envelope<R>) -> Result<Reply<R>> {
        self.agent.send(envelope).await.map_err(|error| match error.into_cause() {
            cut if cut.code() == Code::NotSubmitted => {
                Error::new(Code::TransferFailed, cut.message())
            }
            other => other,
        })
    }

    fn needs_bulk(&self, weight: usize) -> bool {
        if self.agent.has_bulk() {
            return weight > LIGHT_BYTES;
        }
        let used = weight + self.head_start_used.fetch_add(weight, Ordering::Relaxed);
        if used > DIAL_FROM_BYTES {
            self.prepare();
        }
        used > HEAD_START_BYTES
    }
}

#[async_trait]
impl Transport for KernelLink {
    fn name(&self) -> &'static str {
        "kernel_websocket"
    }

    fn prepare(&self) {
        self.dialled.get_or_init(|| {
            let agent = self.agent.clone();
            // Deliberately detached: the task ends by itself, and the first call reports any
            // failure.
            tokio::spawn(async move { agent.open_bulk().await });
        });
    }

    fn takes_large_frames(&self) -> bool {
        true
    }

    async fn call(&self, message: Message) -> Result<Answer> {
        let patience = if message.payload.is_slow() { SLOW_PATIENCE } else { PATIENCE };
        let mut envelope = Envelope::untyped(message.operation);
        if self.needs_bulk(message.weight) {
            envelope = envelope.bulk();
        }
        let envelope = envelope.with_buffers(message.buffers).waiting(patience);
        let reply = self.ask(&envelope).await?;
        Ok(Answer { result: reply.result, content: reply.content })
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    async fn range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        self.agent.read_range(path, range).await
    }
}

impl Drop for KernelLink {
    fn drop(&mut self) {
        let agent = self.agent.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(KEEP_BULK_FOR).await;
                agent.rest().await;
            });
        }
    }
}
