//! Routes messages between one client and its workers, as a pure state machine.
//!
//! Every request becomes a `Call` that is in exactly one place: waiting for a worker, sent to one
//! worker, with the `colab_connector` tool, or open as a subscription. Answering consumes it, so it
//! cannot be answered twice, and each place answers the calls it still has when it goes away.

mod answers;
mod client;
mod state;
#[cfg(test)]
mod tests;
mod workers;

use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::answers::HANDSHAKE_VERSION;
use self::state::{Client, Peer};
pub use self::state::{Effect, Exit, Generation, Profile, Relay, Ticket};
use crate::message::{Malformed, Message};

#[derive(Debug)]
pub enum Event {
    Client(Result<Message, Malformed>),
    ClientClosed,
    /// This worker serves from now on; the one before it has `drain` to finish its calls.
    Switch {
        worker: Generation,
        profile: Profile,
        drain: Duration,
    },
    Worker(Generation, Message),
    Exited(Generation, Exit),
    /// A worker could not be started. If `retrying`, the calls queued for a worker keep waiting.
    StartFailed {
        reason: String,
        retrying: bool,
    },
    ConnectorProgress {
        ticket: Ticket,
        seconds: f64,
        message: String,
    },
    ConnectorAnswered {
        ticket: Ticket,
        result: Value,
    },
    /// The time given by [`Relay::deadline`] has been reached.
    Tick,
}

impl Relay {
    pub fn step(&mut self, now: Instant, event: Event) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Client(message) => self.client_sent(message),
            Event::ClientClosed if self.client == Client::Present => self.client = Client::Leaving,
            Event::Switch { worker, profile, drain } => self.switch(worker, profile, drain),
            Event::Worker(worker, message) => self.worker_sent(worker, message),
            Event::Exited(worker, exit) => self.forget(worker, &exit),
            Event::StartFailed { reason, retrying } => self.start_failed(reason, retrying),
            Event::ConnectorProgress { ticket, seconds, message } => {
                self.connector_progress(ticket, seconds, &message);
            }
            Event::ConnectorAnswered { ticket, result } => {
                if let Some(call) = self.own.remove(&ticket) {
                    self.answer_with(call, result);
                }
            }
            Event::ClientClosed | Event::Tick => {}
        }
        self.expire_held();
        if self.client == Client::Leaving && self.held.is_empty() {
            self.client = Client::Left;
            self.end_subscriptions();
            self.dismiss_workers();
        }
        self.advance_workers();
        std::mem::take(&mut self.effects)
    }

    /// When to send [`Event::Tick`]. An idle relay needs none.
    pub fn deadline(&self) -> Option<Instant> {
        let held = self.held.values().filter_map(|call| call.hold_until);
        let workers = self.workers.values().flat_map(Peer::deadlines);
        held.chain(workers).filter(|deadline| *deadline > self.now).min()
    }

    /// Whether the client has left, and every request has been answered.
    pub fn finished(&self) -> bool {
        self.client == Client::Left && self.workers.is_empty() && self.own.is_empty()
    }

    pub fn active(&self) -> Option<Generation> {
        self.active
    }

    pub fn has_listed_tools(&self) -> bool {
        self.listed
    }

    /// How many requests are being handled by a worker, or are waiting for one.
    pub fn in_flight(&self) -> usize {
        self.held.len() + self.workers.values().map(Peer::in_flight).sum::<usize>()
    }

    fn start_failed(&mut self, reason: String, retrying: bool) {
        if self.active.is_some() {
            return;
        }
        self.failure = Some(reason);
        if retrying {
            self.route_held();
        } else {
            std::mem::take(&mut self.held).into_values().for_each(|call| self.answer_alone(call));
        }
    }

    fn expire_held(&mut self) {
        let now = Some(self.now);
        let expired: Vec<_> = self.held.extract_if(.., |_, call| call.hold_until <= now).collect();
        expired.into_iter().for_each(|(_, call)| self.answer_alone(call));
    }
}
