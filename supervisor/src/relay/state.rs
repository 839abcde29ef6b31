//! What the relay remembers, and the small steps that its other modules share.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::message::{Body, Outcome};

pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";

/// The MCP lists that a server can announce changes to, named as in its capabilities.
pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

/// How long the new worker's activation waits for the old one to stop its background tasks.
const HANDOVER: Duration = Duration::from_millis(500);

/// How long an old worker with no calls left is kept, to act on a cancellation or to finish
/// stopping its background tasks.
const LINGER: Duration = Duration::from_secs(5);

/// The id that the relay gives a request. Unlike a client's, it is never reused, so a late answer
/// to a cancelled call cannot be mistaken for another's.
pub type Ticket = u64;

/// Workers are numbered from 1 in the order that they begin to serve.
pub type Generation = u64;

#[derive(Debug, PartialEq)]
pub enum Effect {
    ToClient(String),
    ToWorker(Generation, String),
    /// Close this worker's socket. The relay has forgotten it.
    Close(Generation),
    Connector {
        ticket: Ticket,
        arguments: Value,
    },
    /// Start a worker: a call is waiting and none is running.
    WorkerWanted,
    /// The active worker answered a tool call.
    WorkerAnswered,
}

/// What a worker reports about itself when it starts.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The worker's answer to `initialize`.
    pub info: Value,
    pub lost_call_hint: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Exit {
    /// How the worker ended, as the rest of a sentence that begins "the worker ...".
    pub cause: String,
    /// The exit code, or -N for signal N.
    pub code: Option<i32>,
    /// How many of the lines sent to the worker it may have read. It certainly never saw the rest.
    pub lines_read: u64,
    /// The end of what the worker wrote to stderr.
    pub stderr: Option<String>,
}

pub struct Call {
    pub id: Value,
    pub kind: Kind,
    /// Whether the call uses an MCP version without `initialize`, whose results have `resultType`.
    pub modern: bool,
    /// Null if the client wants no progress.
    pub progress_token: Value,
    /// The request as the JSON-RPC line that is sent to a worker.
    pub line: String,
    /// When to stop waiting for a worker. It is set only once, so that a call passed between dying
    /// workers still ends.
    pub hold_until: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    Initialize(Value),
    Discover,
    ListTools {
        first_page: bool,
    },
    CallTool,
    /// A request about an MCP task. Any worker can answer it, and a repeat does no harm.
    Task,
    Connector,
    Listen {
        lists: Vec<&'static str>,
    },
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Present,
    /// The client has closed its input, but some of its calls are still waiting for a worker.
    Leaving,
    Left,
}

pub struct Peer {
    pub role: Role,
    pub lost_call_hint: Option<String>,
    /// The calls in flight, each with the number of lines that were sent to the worker before it.
    pub calls: BTreeMap<Ticket, (Call, u64)>,
    pub lines_sent: u64,
    /// The worker's own requests to the client, with the ids that it gave them.
    pub questions: BTreeMap<Ticket, Value>,
    pub last_cancelled: Option<Instant>,
    /// The id of an unanswered [`protocol::Control::Retire`] request, and when it was sent.
    pub retiring: Option<(Ticket, Instant)>,
}

#[derive(Clone, Copy)]
pub enum Role {
    Active { activated: bool },
    Draining { until: Instant },
    EndingWaits { until: Instant },
}

pub struct Relay {
    pub(super) now: Instant,
    pub(super) client: Client,
    /// The parameters of the client's `initialize`, if it sent one.
    pub(super) handshake: Option<Value>,
    pub(super) connector_tool: Value,
    /// Whether the client has been given a list of tools.
    pub(super) listed: bool,
    /// The newest worker's answer to `initialize`.
    pub(super) info: Option<Value>,
    /// Why the last attempt to start a worker failed, until one succeeds.
    pub(super) failure: Option<String>,
    pub(super) active: Option<Generation>,
    pub(super) workers: BTreeMap<Generation, Peer>,
    pub(super) held: BTreeMap<Ticket, Call>,
    /// The calls that no worker sees: `colab_connector` calls, and subscriptions.
    pub(super) own: BTreeMap<Ticket, Call>,
    pub(super) last_ticket: Ticket,
    pub(super) effects: Vec<Effect>,
}

impl Peer {
    pub fn in_flight(&self) -> usize {
        self.calls.len()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let deadlines = match self.role {
            Role::Active { .. } => [None; 3],
            Role::Draining { until } | Role::EndingWaits { until } => {
                [Some(until), self.handover_until(), self.linger_until()]
            }
        };
        deadlines.into_iter().flatten()
    }

    pub fn handover_until(&self) -> Option<Instant> {
        self.retiring.map(|(_, since)| since + HANDOVER)
    }

    pub fn linger_until(&self) -> Option<Instant> {
        self.retiring.map(|(_, since)| since).max(self.last_cancelled).map(|since| since + LINGER)
    }
}

impl Relay {
    pub fn new(now: Instant, connector_tool: Value) -> Self {
        Self {
            now,
            client: Client::Present,
            handshake: None,
            connector_tool,
            listed: false,
            info: None,
            failure: None,
            active: None,
            workers: BTreeMap::new(),
            held: BTreeMap::new(),
            own: BTreeMap::new(),
            last_ticket: 0,
            effects: Vec::new(),
        }
    }

    pub(super) fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub(super) fn answer(&mut self, call: Call, outcome: &Outcome) {
        self.listed |= matches!(call.kind, Kind::ListTools { .. });
        self.effects.push(Effect::ToClient(outcome.response(&call.id)));
    }

    pub(super) fn offers(&self, list: &str) -> bool {
        list == "tools"
            || self.info.as_ref().is_some_and(|info| info["capabilities"][list].is_object())
    }

    pub(super) fn notify_client(&mut self, method: &str, params: Value) {
        self.effects.push(Effect::ToClient(Body::new(method, params).notification()));
    }

    /// Sends the client's `initialize` to the active worker. The worker was first initialized with
    /// the supervisor's own parameters, so it does not yet know who its client is.
    pub(super) fn replay_handshake(&mut self) {
        if let Some(params) = self.handshake.clone() {
            let line = Body::new("initialize", params).request(self.ticket());
            self.notify_active(line);
        }
    }

    pub(super) fn notify_active(&mut self, line: String) {
        if let Some(worker) = self.active {
            self.send(worker, line);
        }
    }

    pub(super) fn send(&mut self, worker: Generation, line: String) {
        self.peer(worker).lines_sent += 1;
        self.effects.push(Effect::ToWorker(worker, line));
    }

    pub(super) fn peer(&mut self, worker: Generation) -> &mut Peer {
        self.workers.get_mut(&worker).expect("only known workers are addressed")
    }
}
