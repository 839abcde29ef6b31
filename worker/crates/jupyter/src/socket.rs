//! One WebSocket to a kernel, owned by one task.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use reqwest::Upgraded;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::task::AbortOnDropHandle;

use crate::Message;

const QUEUE: usize = 16;
const PING_EVERY: Duration = Duration::from_secs(10);
/// How long the socket may be silent before it counts as dead. A connection that drops all packets
/// never closes by itself.
const SILENCE_LIMIT: Duration = Duration::from_secs(35);

/// A WebSocket to one kernel. Dropping this closes it.
pub struct Socket {
    outgoing: mpsc::Sender<Message>,
    incoming: mpsc::Receiver<Message>,
    _task: AbortOnDropHandle<()>,
}

impl Socket {
    pub(crate) async fn new(stream: Upgraded, session: String) -> Self {
        let config = WebSocketConfig::default().read_buffer_size(32 * 1024);
        let stream = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
        let (outgoing, to_send) = mpsc::channel(QUEUE);
        let (received, incoming) = mpsc::channel(QUEUE);
        let task = tokio::spawn(pump(stream, session, to_send, received));
        Self { outgoing, incoming, _task: AbortOnDropHandle::new(task) }
    }

    /// A handle that queues messages, and fails once the socket has closed.
    pub fn sender(&self) -> mpsc::Sender<Message> {
        self.outgoing.clone()
    }

    /// The next message, or `None` once the socket has closed. Cancel-safe.
    pub async fn receive(&mut self) -> Option<Message> {
        self.incoming.recv().await
    }
}

async fn pump(
    stream: WebSocketStream<Upgraded>,
    session: String,
    mut to_send: mpsc::Receiver<Message>,
    received: mpsc::Sender<Message>,
) {
    let (mut sink, mut source) = stream.split();
    let write = async {
        let mut ping =
            tokio::time::interval_at(tokio::time::Instant::now() + PING_EVERY, PING_EVERY);
        ping.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let frame = tokio::select! {
                Some(message) = to_send.recv() => message.encode(&session),
                _ = ping.tick() => Frame::Ping(Bytes::new()),
            };
            if let Err(cause) = sink.send(frame).await {
                return cause.to_string();
            }
        }
    };
    let read = async {
        loop {
            let frame = match tokio::time::timeout(SILENCE_LIMIT, source.next()).await {
                Ok(Some(Ok(Frame::Close(_))) | None) => return "closed by the server".to_owned(),
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(cause))) => return cause.to_string(),
                Err(_) => return "pings went unanswered".to_owned(),
            };
            if let Some(message) = Message::decode(frame)
                && received.send(message).await.is_err()
            {
                return "closed by us".to_owned();
            }
        }
    };
    let cause = tokio::select! { cause = write => cause, cause = read => cause };
    tracing::debug!(cause, "kernel socket closed");
}
