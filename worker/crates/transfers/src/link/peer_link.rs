//! The transport that sends content by WebRTC, to a process of its own on the runtime.
//!
//! Signalling, file lists and checksums still go through the agent. The agent therefore keeps its
//! cached hashes, and a transfer with nothing to move needs no channel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agent_client::operations::{AnswerOffers, StartPeer, StopPeer};
use agent_client::{Envelope, Secrets};
use async_trait::async_trait;
use base::settings::{Carrier, IceServer, Webrtc};
use base::{Code, Error, Result, locked};
use bytes::Bytes;
use model::{Lease, Session, SessionId};
use serde_json::{Value, json};
use sync::{Answer, Direction, Message, Transport};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use webrtc::{Channel, Offer};

use super::{KernelLink, SLOW_PATIENCE};

const BYTES_FOR_A_LANE: u64 = 4 << 20;
/// How many messages of file content may be in flight: one window's worth on the wire, and as many
/// again being read or written.
const IN_FLIGHT: usize = 6;
/// The time limit for installing the WebRTC library. It is a little longer than the agent's own, so
/// that the agent can report what went wrong.
const INSTALLING: Duration = Duration::from_secs(430);
const ANSWERING: Duration = Duration::from_secs(20);
/// The time limit for stopping the WebRTC process on the runtime. It is short, because after a
/// failure the link to the agent may be down too.
const STOPPING: Duration = Duration::from_secs(3);

/// The details of the WebRTC connection that carried a transfer's content.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct PeerPath {
    pub lanes: usize,
    pub is_relayed: bool,
    /// The time from starting the runtime's WebRTC process until the channel opened, including any
    /// install of its library.
    pub setup: Duration,
}

pub struct PeerLink {
    kernel: Arc<KernelLink>,
    settings: Webrtc,
    fingerprint: SessionId,
    is_untrusted: bool,
    lease: Option<Lease>,
    direction: Direction,
    /// The id of the WebRTC process on the runtime, from its start until it is told to stop.
    process: Mutex<Option<String>>,
    channel: Mutex<Option<Arc<Channel>>>,
    path: Mutex<Option<PeerPath>>,
    /// The channel's error, computed once and returned for every message that was in flight.
    failure: OnceCell<Error>,
}

impl PeerLink {
    pub fn new(
        kernel: Arc<KernelLink>,
        settings: &Webrtc,
        session: &Session,
        lease: Option<Lease>,
        direction: Direction,
    ) -> Self {
        let (settings, fingerprint) = (settings.clone(), session.id.clone());
        let is_untrusted = session.traits().is_untrusted;
        let (process, channel, path, failure) = Default::default();
        Self {
            kernel,
            settings,
            fingerprint,
            is_untrusted,
            lease,
            direction,
            process,
            channel,
            path,
            failure,
        }
    }

    /// The details of the WebRTC connection, or `None` if no content was sent and none was opened.
    pub fn path(&self) -> Option<PeerPath> {
        *locked(&self.path)
    }

    async fn connect(&self, id: &str, stage: &str, lanes: usize) -> Result<Channel> {
        let writes_to = (self.direction == Direction::Push).then(|| stage.to_owned());
        let start = StartPeer {
            peer: id.to_owned(),
            fingerprint: self.fingerprint.clone(),
            stage: writes_to,
        };
        let start = Envelope::new(&start).with_buffers(vec![webrtc::AIORTC_PINS.into()]);
        self.kernel.ask(&start.waiting(INSTALLING)).await.map_err(at("install"))?;

        let servers: Vec<_> = self.settings.servers.iter().map(for_our_side).collect();
        let offer = Offer::gather(&servers, lanes).await.map_err(failed("gathering"))?;
        let answers = self
            .signal(id, offer.descriptions.clone(), offer.window)
            .await
            .map_err(at("gathering"))?;
        offer.connect(answers).await.map_err(failed("connecting"))
    }

    /// Sends our WebRTC offers to the runtime through the agent, and returns its answers.
    async fn signal(&self, id: &str, offers: Vec<String>, window: usize) -> Result<Vec<String>> {
        let (mut servers, mut usernames, mut secrets) =
            (Vec::new(), BTreeMap::new(), Secrets::new());
        for IceServer { url, relay, .. } in &self.settings.servers {
            if let Some(relay) = relay {
                // Do not send relay credentials to an untrusted runtime. A relay on our side alone
                // is often enough.
                if self.is_untrusted {
                    continue;
                }
                usernames.insert(url.clone(), relay.username.clone());
                secrets.insert(url.clone(), relay.credential.clone());
            }
            servers.push(url.clone());
        }
        let offers = AnswerOffers { peer: id.to_owned(), offers, window, servers, usernames };
        let envelope = Envelope::new(&offers).with_secrets(secrets).waiting(ANSWERING);
        Ok(self.kernel.ask(&envelope).await?.result.answers)
    }

    async fn exchange(&self, channel: &Channel, message: Message) -> Result<Answer> {
        let Message { operation, buffers, payload, .. } = message;
        let sizes: Vec<usize> = buffers.iter().map(Bytes::len).collect();
        if payload.publishes() {
            self.check_lease()?;
        }
        let head = json!({"operation": operation.name(), "arguments": operation.arguments(), "sizes": sizes});
        let parts = std::iter::once(format!("{head}\n").into()).chain(buffers).collect();
        let answer = timeout(SLOW_PATIENCE, channel.exchange(parts)).await;
        let answer = answer.unwrap_or_else(|_| Err("the runtime stopped answering".into()));
        match answer {
            Ok(answer) => parse(&answer),
            Err(cause) => {
                let failure = self.failure.get_or_init(|| self.give_up(failed("transfer")(cause)));
                Err(failure.await.clone())
            }
        }
    }

    /// Fails if the caller's lease has expired. A transfer may outlast its lease, so this is
    /// checked again before staged files are moved into place.
    fn check_lease(&self) -> Result<()> {
        self.lease.as_ref().map_or(Ok(()), Lease::check_expiry)
    }

    /// Stops the WebRTC process on the runtime. If that process had failed, returns why.
    async fn stop(&self) -> Result<Option<String>> {
        let Some(id) = locked(&self.process).take() else { return Ok(None) };
        let stop = Envelope::new(&StopPeer { peer: id });
        Ok(self.kernel.ask(&stop).await?.result.failure)
    }

    /// Stops the runtime's WebRTC process after a failure, and adds its own reason to `error`.
    async fn give_up(&self, error: Error) -> Error {
        match timeout(STOPPING, self.stop()).await {
            Ok(Ok(Some(why))) if error.code() == Code::WebrtcFailed => {
                error.with("runtime_said", why)
            }
            Ok(Err(gone)) if gone.code() == Code::RuntimeReplaced => gone,
            _ => error,
        }
    }
}

#[async_trait]
impl Transport for PeerLink {
    fn name(&self) -> &'static str {
        "webrtc"
    }

    fn prepare(&self) {}

    async fn open(&self, stage: &str, bytes: u64) -> Result<()> {
        let (id, began) = (base::random_id(), Instant::now());
        let lanes = self.settings.lanes.min((bytes / BYTES_FOR_A_LANE).max(1) as usize);
        *locked(&self.process) = Some(id.clone());
        let channel = match self.connect(&id, stage, lanes).await {
            Ok(channel) => channel,
            Err(error) => return Err(self.give_up(error).await),
        };
        let path = PeerPath { lanes, is_relayed: channel.is_relayed, setup: began.elapsed() };
        *locked(&self.path) = Some(path);
        *locked(&self.channel) = Some(Arc::new(channel));
        Ok(())
    }

    async fn call(&self, message: Message) -> Result<Answer> {
        if !message.payload.has_content() {
            return self.kernel.call(message).await;
        }
        let channel = locked(&self.channel).clone();
        let channel =
            channel.ok_or_else(|| Error::internal("content came with no channel open"))?;
        self.exchange(&channel, message).await
    }

    async fn close(&self) -> Result<()> {
        locked(&self.channel).take();
        self.stop().await?;
        if self.direction == Direction::Pull {
            self.check_lease()?;
        }
        Ok(())
    }

    fn in_flight(&self) -> usize {
        IN_FLIGHT
    }

    fn lanes(&self) -> usize {
        0
    }

    async fn range(&self, _path: &str, _range: Range<u64>) -> Result<Bytes> {
        Err(Error::internal("a transfer by WebRTC asked for an HTTP range"))
    }
}

impl Drop for PeerLink {
    fn drop(&mut self) {
        let (kernel, process) = (self.kernel.clone(), locked(&self.process).take());
        if let (Some(id), Ok(runtime)) = (process, tokio::runtime::Handle::try_current()) {
            // If this message is lost, the WebRTC process exits by itself when the heartbeats stop.
            let stop = Envelope::new(&StopPeer { peer: id });
            runtime.spawn(async move { kernel.ask(&stop).await.map(drop) });
        }
    }
}

fn for_our_side(IceServer { url, host, port, relay }: &IceServer) -> webrtc::Server {
    let service = relay.as_ref().map_or(webrtc::Service::Stun, |relay| webrtc::Service::Turn {
        carrier: match relay.carrier {
            Carrier::Udp => webrtc::Carrier::Udp,
            Carrier::Tcp => webrtc::Carrier::Tcp,
            Carrier::Tls => webrtc::Carrier::Tls,
        },
        username: relay.username.clone(),
        password: relay.credential.expose().to_owned(),
    });
    webrtc::Server { url: url.clone(), host: host.clone(), port: *port, service }
}

/// Parses an answer, which is a line of JSON followed by any content.
fn parse(answer: &Bytes) -> Result<Answer> {
    let end = answer.iter().position(|byte| *byte == b'\n');
    let head = end.and_then(|end| serde_json::from_slice::<Value>(&answer[..end]).ok());
    let (Some(end), Some(Value::Object(mut head))) = (end, head) else {
        return Err(malformed());
    };
    match head.remove("error") {
        Some(refusal) => {
            let code = serde_json::from_value(refusal["code"].clone()).unwrap_or(Code::Internal);
            Err(Error::new(code, refusal["message"].as_str().unwrap_or_default()))
        }
        None => {
            let result = head.remove("result").unwrap_or_default();
            Ok(Answer { result, content: answer.slice(end + 1..) })
        }
    }
}

fn malformed() -> Error {
    Error::new(Code::RuntimeReplyInvalid, "the runtime's answer is malformed")
}

fn failed(stage: &'static str) -> impl Fn(String) -> Error {
    move |cause| {
        Error::new(Code::WebrtcFailed, format!("WebRTC failed at the {stage} stage: {cause}"))
            .with("stage", stage)
    }
}

/// Reports the agent's transfer and I/O errors as a WebRTC failure at `stage`. Other errors, such
/// as a replaced machine, pass through unchanged.
fn at(stage: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.code() {
        Code::WebrtcFailed | Code::TransferFailed | Code::RuntimeIo => {
            failed(stage)(error.message().to_owned())
        }
        _ => error,
    }
}
