//! A worker that has been started but does not serve yet.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use protocol::link::{self, Link};
use protocol::{CONNECTOR_TOOL, Control, HEALTH_TOOL, Hello, REQUIRED_TOOLS};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::process::Process;
use super::socket::Socket;
use super::{describe_exit, read_message};
use crate::builds::Build;
use crate::message::{Body, Message, Outcome};
use crate::relay::{HANDSHAKE_VERSION, Profile};
use crate::text::shorten;

/// The time limit for each start-up check. A healthy worker takes milliseconds; this allows for a
/// machine that is busy compiling.
const STEP_LIMIT: Duration = Duration::from_secs(15);

/// The time limit for a new worker to connect to live sessions. Its own limit is well below this.
const PREPARE_LIMIT: Duration = Duration::from_secs(60);

const MAX_TOOL_PAGES: usize = 100;

/// A worker process that is being checked before it may serve. Dropping this kills the process.
pub struct Candidate {
    pub build: Arc<Build>,
    pub profile: Profile,
    pub(super) process: Process,
    pub(super) link: Link,
    requests: u64,
}

/// Why a newly started worker may not serve. Its process has already been ended.
#[derive(Debug)]
pub struct Rejection {
    pub flaw: Flaw,
    pub message: String,
    /// The end of what the candidate wrote to stderr.
    pub stderr: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Missing,
    NotStarted,
    Exited,
    Hung,
    Garbage,
    Protocol,
    Tools,
    Unhealthy,
}

impl Flaw {
    fn because(self, message: String) -> Rejection {
        Rejection { flaw: self, message, stderr: None }
    }
}

enum Fault {
    Link(io::Error),
    Rejected(Rejection),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Link(error)
    }
}

impl From<Rejection> for Fault {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl Candidate {
    /// Starts the process, exchanges protocol versions and initializes it.
    pub async fn start(build: Arc<Build>, debug: bool) -> Result<Self, Rejection> {
        let socket = Socket::bind()
            .map_err(|error| Flaw::NotStarted.because(format!("cannot make a socket: {error}")))?;
        let mut process = spawn(&build, socket.name(), debug)?;
        let connected = within(STEP_LIMIT, "connect and say hello", async {
            let mut link = tokio::select! {
                biased;
                link = socket.accept() => link?,
                _ = process.wait() => Err(io::Error::from(io::ErrorKind::UnexpectedEof))?,
            };
            let ours = Hello::supervisor();
            let theirs = link::exchange(&mut link, &ours).await?;
            Hello::agree(&ours, &theirs)
                .map_err(|error| Flaw::Protocol.because(error.to_string()))?;
            Ok((link, theirs))
        });
        let (link, hello) = match connected.await {
            Ok(connected) => connected,
            Err(fault) => return Err(reject(&mut process, fault).await),
        };
        let profile = Profile { info: Value::Null, lost_call_hint: hello.lost_call_hint };
        let mut candidate = Self { build, profile, process, link, requests: 0 };
        match within(STEP_LIMIT, "answer `initialize`", candidate.initialize()).await {
            Ok(()) => Ok(candidate),
            Err(fault) => Err(reject(&mut candidate.process, fault).await),
        }
    }

    /// Checks the new worker's tool list and health, and lets it connect to live sessions. Returns
    /// how many tools it has.
    pub async fn prove(&mut self) -> Result<usize, Rejection> {
        let proof = async {
            let tools = within(STEP_LIMIT, "list its tools", self.check_tools()).await?;
            within(STEP_LIMIT, &format!("answer {HEALTH_TOOL}"), self.check_health()).await?;
            // Connecting to sessions is best effort, so an error reply is accepted too.
            let prepared = self.request(Control::Prepare.method(), json!({}));
            let _ = within(PREPARE_LIMIT, "finish connecting to sessions", prepared).await?;
            Ok(tools)
        };
        match proof.await {
            Ok(tools) => Ok(tools),
            Err(fault) => Err(reject(&mut self.process, fault).await),
        }
    }

    async fn initialize(&mut self) -> Result<(), Fault> {
        let params = json!({
            "protocolVersion": HANDSHAKE_VERSION,
            "capabilities": {},
            "clientInfo": {"name": "colab-mcp", "version": env!("CARGO_PKG_VERSION")},
        });
        self.profile.info = self.request("initialize", params).await?.map_err(|error| {
            Flaw::Unhealthy.because(format!("the worker refused `initialize`: {error}"))
        })?;
        let initialized = Body::new("notifications/initialized", json!({})).notification();
        Ok(self.link.write_all(initialized.as_bytes()).await?)
    }

    async fn check_tools(&mut self) -> Result<usize, Fault> {
        let refuse = |problem: String| Flaw::Tools.because(format!("the worker {problem}"));
        let mut names = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_TOOL_PAGES {
            let page = self.request("tools/list", params).await?;
            let page = page.map_err(|error| refuse(format!("cannot list its tools: {error}")))?;
            for tool in page["tools"].as_array().into_iter().flatten() {
                // One malformed tool makes a client drop the whole list, the connector included.
                let Some(name) =
                    tool["name"].as_str().filter(|_| tool["inputSchema"]["type"] == "object")
                else {
                    let name = &tool["name"];
                    Err(refuse(format!(
                        "lists the tool {name} without a name or an object schema"
                    )))?
                };
                if name == CONNECTOR_TOOL || names.iter().any(|known| known == name) {
                    Err(refuse(format!("lists a second tool named {name}")))?;
                }
                names.push(name.to_owned());
            }
            if page["nextCursor"].is_null() {
                return match REQUIRED_TOOLS
                    .iter()
                    .find(|tool| !names.iter().any(|name| name == *tool))
                {
                    Some(tool) => Err(refuse(format!("lacks the required tool {tool}")))?,
                    None => Ok(names.len()),
                };
            }
            params = json!({"cursor": page["nextCursor"]});
        }
        Err(refuse(format!("lists more than {MAX_TOOL_PAGES} pages of tools")))?
    }

    async fn check_health(&mut self) -> Result<(), Fault> {
        let problem = match self
            .request("tools/call", json!({"name": HEALTH_TOOL, "arguments": {}}))
            .await?
        {
            Ok(result) if result["isError"] != true && result["content"].is_array() => {
                return Ok(());
            }
            Ok(result) => match result["content"][0]["text"].as_str() {
                Some(text) => shorten(text, 1000),
                None => shorten(&result.to_string(), 1000),
            },
            Err(error) => error,
        };
        Err(Flaw::Unhealthy.because(format!("the worker failed {HEALTH_TOOL}: {problem}")))?
    }

    /// Sends the worker a request. Returns its result, or the text of its error.
    async fn request(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<Result<Value, String>, Fault> {
        // Each request is answered before the next is sent, so the relay may later reuse these ids.
        self.requests += 1;
        self.link.write_all(Body::new(method, params).request(self.requests).as_bytes()).await?;
        loop {
            match read_message(&mut self.link).await? {
                None => Err(io::Error::from(io::ErrorKind::UnexpectedEof))?,
                Some(Message::Response { id, outcome }) if id == self.requests => {
                    return Ok(match outcome {
                        Outcome::Result(result) => {
                            Ok(serde_json::from_str(result.get()).unwrap_or_default())
                        }
                        Outcome::Error(error) => Err(shorten(error.get(), 1000)),
                    });
                }
                Some(_) => {}
            }
        }
    }
}

fn spawn(build: &Build, socket: &str, debug: bool) -> Result<Process, Rejection> {
    let mut command = Command::from(crate::builds::worker_command(build.path()));
    command.args(["worker", "--socket", socket]).args(debug.then_some("--debug"));
    Process::spawn(&mut command).map_err(|error| {
        let path = build.path().display();
        if build.path().exists() {
            Flaw::NotStarted.because(format!("cannot start {path}: {error}"))
        } else {
            Flaw::Missing.because(format!("there is no worker binary at {path}"))
        }
    })
}

async fn within<T>(
    limit: Duration,
    action: &str,
    step: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let hung =
        || Flaw::Hung.because(format!("the worker did not {action} within {} s", limit.as_secs()));
    timeout(limit, step).await.map_err(|_| hung())?
}

async fn reject(process: &mut Process, fault: Fault) -> Rejection {
    let rejection = match fault {
        Fault::Rejected(rejection) => rejection,
        Fault::Link(error) if error.kind() == io::ErrorKind::InvalidData => {
            Flaw::Garbage.because(format!("the worker wrote garbage: {error}"))
        }
        Fault::Link(error) => match timeout(Duration::from_secs(2), process.wait()).await {
            Ok(status) => Flaw::Exited
                .because(format!("the worker {} while starting", describe_exit(&status))),
            Err(_) => Flaw::Exited
                .because(format!("the worker closed its socket while starting: {error}")),
        },
    };
    Rejection { stderr: process.end().await, ..rejection }
}
