//! A worker's life as the relay sees it: active, draining, gone.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::Control;
use serde_json::{Value, json};

use super::state::*;
use crate::message::{Body, Message, Outcome};

/// How long a call waits for a worker to start.
const HOLD: Duration = Duration::from_secs(10);

/// How long a worker has to answer its remaining calls after [`Control::EndWaits`].
const LAST_ANSWERS: Duration = Duration::from_secs(3);

/// How long workers may finish calls after the client closes its input: enough for piped-in calls.
const FAREWELL: Duration = Duration::from_secs(1);

impl Relay {
    pub(super) fn switch(&mut self, worker: Generation, profile: Profile, drain: Duration) {
        if self.client == Client::Left {
            return self.effects.push(Effect::Close(worker));
        }
        if let Some(old) = self.active {
            let retiring = Some((self.control(old, Control::Retire), self.now));
            let until = self.now + drain;
            let peer = self.peer(old);
            (peer.role, peer.retiring) = (Role::Draining { until }, retiring);
        }
        let peer = Peer {
            role: Role::Active { activated: false },
            lost_call_hint: profile.lost_call_hint,
            calls: BTreeMap::new(),
            lines_sent: 0,
            questions: BTreeMap::new(),
            last_cancelled: None,
            retiring: None,
        };
        self.workers.insert(worker, peer);
        self.active = Some(worker);
        self.failure = None;
        let is_first = self.info.replace(profile.info).is_none();
        self.replay_handshake();
        if !is_first || self.listed {
            for list in LISTS {
                if self.offers(list) {
                    self.announce_change(list);
                }
            }
        }
        // Activate the worker before sending it the calls that were waiting for one.
        self.activate_if_free();
        self.route_held();
    }

    /// Forwards a call to the active worker, answers it without one, or queues it until one starts.
    pub(super) fn route(&mut self, ticket: Ticket, mut call: Call) {
        let is_handshake = matches!(call.kind, Kind::Initialize(_) | Kind::Discover);
        // These calls must work with no worker, or the client could never call the repair tool.
        let opens = is_handshake || matches!(call.kind, Kind::ListTools { .. });
        if is_handshake && self.info.is_some() {
            self.answer_alone(call);
        } else if let Some(worker) = self.active {
            self.forward(worker, ticket, call);
        } else if (opens && self.failure.is_some()) || self.client == Client::Left {
            self.answer_alone(call);
        } else {
            call.hold_until.get_or_insert(self.now + HOLD);
            self.held.insert(ticket, call);
            self.effects.push(Effect::WorkerWanted);
        }
    }

    pub(super) fn route_held(&mut self) {
        for (ticket, call) in std::mem::take(&mut self.held) {
            self.route(ticket, call);
        }
    }

    fn forward(&mut self, worker: Generation, ticket: Ticket, call: Call) {
        let position = self.peer(worker).lines_sent;
        self.send(worker, call.line.clone());
        self.peer(worker).calls.insert(ticket, (call, position));
    }

    pub(super) fn cancel_at_workers(&mut self, mut params: Value) {
        let mut cancelled = Vec::new();
        for (worker, peer) in &mut self.workers {
            for (ticket, _) in
                peer.calls.extract_if(.., |_, (call, _)| call.id == params["requestId"])
            {
                peer.last_cancelled = Some(self.now);
                cancelled.push((*worker, ticket));
            }
        }
        for (worker, ticket) in cancelled {
            params["requestId"] = ticket.into();
            self.send(worker, Body::new(CANCELLED, params.clone()).notification());
        }
    }

    pub(super) fn answer_question(&mut self, id: &Value, outcome: &Outcome) {
        let Some(ticket) = id.as_u64() else { return };
        let asker =
            |(worker, peer): (&_, &mut Peer)| Some((*worker, peer.questions.remove(&ticket)?));
        if let Some((worker, id)) = self.workers.iter_mut().find_map(asker) {
            self.send(worker, outcome.response(&id));
        }
    }

    pub(super) fn worker_sent(&mut self, worker: Generation, message: Message) {
        if !self.workers.contains_key(&worker) {
            return;
        }
        match message {
            Message::Response { id, outcome } => {
                if let Some(ticket) = id.as_u64() {
                    self.worker_answered(worker, ticket, outcome);
                }
            }
            Message::Request { id, body } => {
                let ticket = self.ticket();
                self.peer(worker).questions.insert(ticket, id);
                self.effects.push(Effect::ToClient(body.request(ticket)));
            }
            Message::Notification(body) if body.method == CANCELLED => {
                let withdrawn = |_: &Ticket, id: &mut Value| *id == body.params["requestId"];
                let question = self.peer(worker).questions.extract_if(.., withdrawn).next();
                if let Some((ticket, _)) = question {
                    self.notify_client(CANCELLED, json!({"requestId": ticket}));
                }
            }
            // MCP allows no progress notification for a call that was cancelled or answered.
            Message::Notification(body) if body.method == PROGRESS => {
                let mut calls = self.peer(worker).calls.values();
                if calls.any(|(call, _)| call.progress_token == body.params["progressToken"]) {
                    self.effects.push(Effect::ToClient(body.notification()));
                }
            }
            Message::Notification(body) => {
                let changed =
                    |list: &&str| body.method == format!("notifications/{list}/list_changed");
                match LISTS.into_iter().find(changed) {
                    Some(list) => self.announce_change(list),
                    None => self.effects.push(Effect::ToClient(body.notification())),
                }
            }
        }
    }

    fn worker_answered(&mut self, worker: Generation, ticket: Ticket, outcome: Outcome) {
        let peer = self.peer(worker);
        peer.retiring.take_if(|(retire, _)| *retire == ticket);
        let Some((call, _)) = peer.calls.remove(&ticket) else { return };
        match call.kind {
            // An old worker answered `tools/list`, so ask the new one instead. The client may
            // already have been told that the list changed, and would keep the stale list.
            Kind::ListTools { .. } if self.active.is_some_and(|active| active != worker) => {
                self.route(ticket, call);
            }
            Kind::ListTools { first_page } => self.answer_list(call, first_page, &outcome),
            Kind::CallTool if self.active == Some(worker) => {
                self.answer(call, &outcome);
                self.effects.push(Effect::WorkerAnswered);
            }
            _ => self.answer(call, &outcome),
        }
    }

    /// Removes a worker, and fails or reroutes its calls. A call that it may have read is never
    /// sent again, unless the call only lists tools or is about a task.
    pub(super) fn forget(&mut self, worker: Generation, exit: &Exit) {
        let Some(peer) = self.workers.remove(&worker) else { return };
        self.active.take_if(|active| *active == worker);
        for ticket in peer.questions.into_keys() {
            self.notify_client(CANCELLED, json!({"requestId": ticket}));
        }
        for (ticket, (mut call, position)) in peer.calls {
            if position < exit.lines_read
                && !matches!(call.kind, Kind::ListTools { .. } | Kind::Task)
            {
                self.answer_lost(call, exit, peer.lost_call_hint.as_deref());
            } else if *call.hold_until.get_or_insert(self.now + HOLD) > self.now {
                self.route(ticket, call);
            } else {
                self.answer_alone(call);
            }
        }
    }

    pub(super) fn dismiss_workers(&mut self) {
        self.active = None;
        let latest = self.now + FAREWELL;
        for peer in self.workers.values_mut() {
            peer.role = match peer.role {
                Role::Active { .. } => Role::Draining { until: latest },
                Role::Draining { until } => Role::Draining { until: until.min(latest) },
                ending @ Role::EndingWaits { .. } => ending,
            };
        }
    }

    /// Advances each worker whose deadline has passed or whose last call has ended: tells an old
    /// one to answer its calls now, closes it, or activates the new one.
    pub(super) fn advance_workers(&mut self) {
        let now = self.now;
        for worker in self.workers.keys().copied().collect::<Vec<_>>() {
            let peer = self.peer(worker);
            let idle = peer.calls.is_empty();
            match peer.role {
                Role::Active { .. } => {}
                Role::Draining { until }
                    if idle && (until <= now || peer.linger_until() <= Some(now)) =>
                {
                    self.close(worker);
                }
                Role::Draining { until } if until <= now => {
                    peer.role = Role::EndingWaits { until: now + LAST_ANSWERS };
                    self.control(worker, Control::EndWaits);
                }
                Role::EndingWaits { until } if idle || until <= now => self.close(worker),
                Role::Draining { .. } | Role::EndingWaits { .. } => {}
            }
        }
        self.activate_if_free();
    }

    fn activate_if_free(&mut self) {
        let tasks_held = self.workers.values().any(|peer| peer.handover_until() > Some(self.now));
        if let Some(worker) = self.active
            && !tasks_held
            && let Role::Active { activated: activated @ false } = &mut self.peer(worker).role
        {
            *activated = true;
            self.control(worker, Control::Activate);
        }
    }

    fn close(&mut self, worker: Generation) {
        let cause = "was stopped at the end of its drain".to_owned();
        self.forget(worker, &Exit { cause, code: None, lines_read: u64::MAX, stderr: None });
        self.effects.push(Effect::Close(worker));
    }

    fn control(&mut self, worker: Generation, control: Control) -> Ticket {
        let ticket = self.ticket();
        self.send(worker, Body::new(control.method(), json!({})).request(ticket));
        ticket
    }
}
