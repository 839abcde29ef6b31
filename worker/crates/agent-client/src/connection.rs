//! One socket to the control kernel, shared by any number of requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use base::{Code, Error, Result, locked};
use bytes::Bytes;
use jupyter::{Message, Socket};
use model::Session;
use operations::{Operation, Probe};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{DEFAULT_KERNEL, package};

/// Generous, as a new kernel on a cold machine is slow to import its modules.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for an answer to our custom message type, after a standard request sent later
/// has been answered.
const PROBE_GRACE: Duration = Duration::from_secs(2);

/// The callers that wait for an answer, by request id. `None` once the socket has closed.
type Waiting = Arc<Mutex<Option<HashMap<String, oneshot::Sender<Message>>>>>;

pub struct Connection {
    outgoing: mpsc::Sender<Message>,
    waiting: Waiting,
    /// The id of the Jupyter comm that carries our requests, if the proxy drops our own message
    /// type.
    comm: OnceLock<String>,
    /// Whether the socket ended without our having closed it.
    hung_up: Arc<AtomicBool>,
    reader: AbortOnDropHandle<()>,
    /// The server URL that this connection was opened to. A borrowed runtime's URL can change.
    url: Option<String>,
    /// Whether secrets may be sent on this connection. Fixed when it opens, whatever happens to the
    /// session later.
    pub is_trusted: bool,
}

pub enum Failure {
    NotSent,
    /// The request got no answer, but may have reached the agent.
    Lost(&'static str),
}

/// Whether the agent's source files are sent with the bootstrap script that installs it.
#[derive(Clone, Copy, PartialEq)]
pub enum Package {
    Sent,
    /// Only the package's name is sent, as the runtime probably has the files already.
    Named,
}

/// The status that the agent reports when the bootstrap script connects it to the control kernel.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Attached {
    state: String,
    pub root: String,
    pub python: String,
    pub installer: Vec<String>,
    pub unfinished: usize,
}

impl Connection {
    pub fn new(socket: Socket, session: &Session) -> Self {
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let outgoing = socket.sender();
        let hung_up = Arc::new(AtomicBool::new(false));
        let reading = read(socket, waiting.clone(), hung_up.clone());
        let reader = AbortOnDropHandle::new(tokio::spawn(reading));
        let (url, is_trusted) = (url(session).map(str::to_owned), !session.traits().is_untrusted);
        Self { outgoing, waiting, comm: OnceLock::new(), hung_up, reader, url, is_trusted }
    }

    /// Whether the session still has the URL and the permission for secrets that this connection
    /// was opened with.
    pub fn serves(&self, session: &Session) -> bool {
        self.url.as_deref() == url(session) && self.is_trusted != session.traits().is_untrusted
    }

    /// Closes the connection, which fails every request that is waiting for an answer.
    pub fn close(&self) {
        self.reader.abort();
        locked(&self.waiting).take();
    }

    pub fn is_open(&self) -> bool {
        locked(&self.waiting).is_some()
    }

    pub fn was_hung_up_on(&self) -> bool {
        self.hung_up.load(Ordering::SeqCst)
    }

    /// Installs the agent if need be, and uses a Jupyter comm without trying our own message type.
    pub async fn establish_by_comm(&self, session: &Session) -> Result<Attached> {
        let attached = self.attach(session, Package::Sent).await?;
        self.open_comm().await?;
        Ok(attached)
    }

    /// Installs the agent if need be, and finds out whether requests can use our own message type
    /// or need a Jupyter comm. If the agent is already installed, this takes one round trip.
    pub async fn establish(&self, session: &Session) -> Result<Attached> {
        let mut package = if session.is_unclaimed() { Package::Sent } else { Package::Named };
        loop {
            // Polled in this order, so the probe is handled after the bootstrap.
            let (attach, probe) = (self.attach(session, package), self.probe(session));
            tokio::pin!(attach, probe);
            let (attached, probed) = tokio::select! {
                biased;
                attached = &mut attach => (attached?, None),
                probed = &mut probe => (attach.await?, Some(probed)),
            };
            if attached.state == "missing" && package == Package::Named {
                package = Package::Sent;
                continue;
            }
            let passes = match probed {
                Some(passes) => passes,
                None => probe.await,
            };
            if !passes && !self.was_hung_up_on() {
                self.open_comm().await?;
            }
            return Ok(attached);
        }
    }

    /// Executes the bootstrap script in the control kernel. The script loads the agent, and checks
    /// that the machine is still the session's.
    pub async fn attach(&self, session: &Session, package: Package) -> Result<Attached> {
        let content = json!({
            "code": package::BOOTSTRAP,
            "silent": false,
            "store_history": false,
            "allow_stdin": false,
            "stop_on_error": false,
        });
        let mut request = Message::request("execute_request", content);
        request.metadata = json!({"colab_mcp": {
            "package": *package::NAME,
            "files": (package == Package::Sent).then(package::files),
            "fingerprint": session.id,
            "claim": session.is_unclaimed(),
            "kernels": session.default_kernel().iter().map(|id| [DEFAULT_KERNEL, id]).collect::<Vec<_>>(),
            "root": session.runtime().and_then(|runtime| runtime.root.as_ref()),
        }});
        let reply = self.exchange(request.id.clone(), request, ATTACH_TIMEOUT).await?.content;
        let mut payloads = reply["payload"].as_array().into_iter().flatten();
        let attached = payloads
            .find(|payload| payload["source"] == "colab_mcp")
            .and_then(|payload| Attached::deserialize(payload).ok());
        match attached {
            Some(attached) if attached.state == "replaced" => {
                Err(Error::new(Code::RuntimeReplaced, "the runtime's fingerprint is not ours"))
            }
            Some(attached) => Ok(attached),
            // Errno 28 is a full disk. Unlike the other reasons for failing to start, it may be
            // temporary.
            None if reply["evalue"].as_str().is_some_and(|it| it.starts_with("[Errno 28]")) => Err(
                Error::new(Code::RuntimeIo, "the agent cannot start: the runtime's disk is full"),
            ),
            None => {
                let cause = format!("{}: {}", reply["ename"], reply["evalue"]);
                Err(Error::new(Code::KernelUnreachable, format!("the agent cannot start: {cause}"))
                    .with_hint("It needs Python 3.9 or later, ipykernel 6 or later, and a temporary folder that it can write to."))
            }
        }
    }

    /// Sends the agent one request, and returns the message that answers it.
    /// Cancel-safe: a late answer is dropped.
    pub async fn ask(
        &self,
        mut request: Value,
        buffers: Vec<Bytes>,
        limit: Duration,
    ) -> Result<Message, Failure> {
        let id = base::random_id();
        request["id"] = id.as_str().into();
        let message = match self.comm.get() {
            Some(comm) => Message::request("comm_msg", json!({"comm_id": comm, "data": request})),
            None => Message::request(&package::NAME, request),
        };
        self.exchange(id, Message { buffers, ..message }, limit).await
    }

    /// Whether our custom message type gets through the proxy. The kernel answers in order, so if
    /// only a standard request sent after it is answered, ours was dropped.
    async fn probe(&self, session: &Session) -> bool {
        let request = json!({"operation": Probe::NAME, "fingerprint": session.id, "arguments": {}});
        let overtaken = async {
            let standard = Message::request("kernel_info_request", json!({}));
            let _ = self.exchange(standard.id.clone(), standard, ATTACH_TIMEOUT).await;
            tokio::time::sleep(PROBE_GRACE).await;
        };
        tokio::select! {
            biased;
            answer = self.ask(request, Vec::new(), 2 * ATTACH_TIMEOUT) => answer.is_ok(),
            () = overtaken => false,
        }
    }

    async fn open_comm(&self) -> Result<()> {
        let id = self.comm.get_or_init(base::random_id);
        let content = json!({"comm_id": id, "target_name": *package::NAME, "data": {}});
        let sent = self.outgoing.send(Message::request("comm_open", content)).await;
        sent.map_err(|_| Failure::NotSent)?;
        tracing::info!(
            "the runtime's proxy drops our message type, or hangs up on it; using a comm"
        );
        Ok(())
    }

    async fn exchange(
        &self,
        id: String,
        message: Message,
        limit: Duration,
    ) -> Result<Message, Failure> {
        let (sender, answer) = oneshot::channel();
        match locked(&self.waiting).as_mut() {
            Some(waiting) => {
                waiting.retain(|_, waiter| !waiter.is_closed());
                waiting.insert(id, sender);
            }
            None => return Err(Failure::NotSent),
        }
        let exchange = async {
            self.outgoing.send(message).await.map_err(|_| Failure::NotSent)?;
            answer.await.map_err(|_| Failure::Lost("the connection to the runtime broke"))
        };
        tokio::time::timeout(limit, exchange).await.unwrap_or_else(|_| {
            self.close();
            Err(Failure::Lost("the runtime stopped answering"))
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let message = match failure {
            Failure::NotSent => "the connection to the runtime closed",
            Failure::Lost(cause) => cause,
        };
        Error::new(Code::NotSubmitted, message)
    }
}

pub fn url(session: &Session) -> Option<&str> {
    session.runtime().map(|runtime| runtime.server.url.as_str())
}

async fn read(mut socket: Socket, waiting: Waiting, hung_up: Arc<AtomicBool>) {
    loop {
        let Some(mut message) = socket.receive().await else {
            hung_up.store(true, Ordering::SeqCst);
            break;
        };
        if message.kind == "comm_msg" {
            message.content = message.content.get_mut("data").map(Value::take).unwrap_or_default();
        }
        let id = match message.kind.as_str() {
            "colab_mcp_reply" | "comm_msg" => message.content["id"].as_str(),
            "execute_reply" | "kernel_info_reply" => message.parent.as_deref(),
            // Stop reading if the kernel ends: the socket would stay open, but the agent is gone.
            "shutdown_reply" => break,
            "status" => match message.content["execution_state"].as_str() {
                Some("restarting" | "dead") => break,
                _ => None,
            },
            _ => None,
        };
        if let Some(waiter) = id.and_then(|id| locked(&waiting).as_mut()?.remove(id)) {
            let _ = waiter.send(message);
        }
    }
    locked(&waiting).take();
}
