//! Random histories of calls, cancellations, reloads, crashes and hangs.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use fastrand::Rng;
use protocol::Control;

use super::*;
use crate::relay::Ticket;

#[test]
fn every_request_is_answered_exactly_once() {
    let mut coverage = BTreeSet::new();
    for seed in 0..400 {
        let history = std::panic::catch_unwind(|| World::new(seed).run());
        coverage.extend(history.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    let expected = ["lost", "read by a later worker", "relayed", "unavailable", "waits ended"];
    assert_eq!(Vec::from_iter(coverage), expected, "the histories miss a case");
}

#[derive(Default)]
struct FakeWorker {
    unread: VecDeque<Value>,
    lines_read: u64,
    unanswered: Vec<Value>,
    hung: bool,
    closed: bool,
    activated: bool,
    retired_at: Option<Instant>,
    dropped_tasks: bool,
}

struct World {
    bench: Bench,
    rng: Rng,
    generation: Generation,
    workers: BTreeMap<Generation, FakeWorker>,
    /// The requests that are owed an answer, by id, each with the serial number it carries.
    owed: BTreeMap<String, u64>,
    serial: u64,
    first_sent_to: HashMap<u64, Generation>,
    ran: BTreeSet<u64>,
    connector_calls: Vec<(Ticket, Value)>,
    client_present: bool,
    coverage: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            bench: Bench::new(),
            rng: Rng::with_seed(seed),
            generation: 0,
            workers: BTreeMap::new(),
            owed: BTreeMap::new(),
            serial: 0,
            first_sent_to: HashMap::new(),
            ran: BTreeSet::new(),
            connector_calls: Vec::new(),
            client_present: true,
            coverage: BTreeSet::new(),
        }
    }

    fn run(mut self) -> BTreeSet<&'static str> {
        for _ in 0..self.rng.usize(..200) {
            self.act();
        }
        self.client_present = false;
        let seen = self.bench.step(Event::ClientClosed);
        self.observe(seen);
        for _ in 0..self.rng.usize(..10) {
            self.act();
        }
        // From here on the workers do nothing at all, and the relay must end by itself.
        while !self.connector_calls.is_empty() {
            self.connector_answers();
        }
        while !self.bench.relay.finished() {
            let (_, seen) = self.bench.wait();
            self.observe(seen);
        }
        assert_eq!(self.owed, BTreeMap::new(), "requests were never answered");
        assert!(self.workers.values().all(|worker| worker.closed), "a worker was left open");
        assert_eq!((self.bench.relay.deadline(), self.bench.relay.in_flight()), (None, 0));
        self.coverage
    }

    fn act(&mut self) {
        let worker = self.rng.choice(self.workers.keys().copied().collect::<Vec<_>>());
        let seen = match (self.rng.u8(..100), worker) {
            (0..25, _) if self.client_present => self.request(),
            (25..30, _) if self.client_present => {
                let id = self.any_id();
                self.owed.remove(&id.to_string());
                self.bench.client(cancel(id))
            }
            (30..55, Some(worker)) => return self.worker_reads(worker),
            (55..75, Some(worker)) => self.worker_answers(worker),
            (75..79, Some(worker)) => {
                let lines_read = self.workers.remove(&worker).unwrap().lines_read;
                self.bench.crash(worker, lines_read)
            }
            (79..80, Some(worker)) => return self.workers.get_mut(&worker).unwrap().hung = true,
            (80..87, _) => {
                self.generation += 1;
                self.workers.insert(self.generation, FakeWorker::default());
                self.bench.switch(self.generation, self.rng.u64(1..20))
            }
            (87..89, _) => self
                .bench
                .step(Event::StartFailed { reason: "no".into(), retrying: self.rng.bool() }),
            (89..93, _) => return self.connector_answers(),
            (93..97, _) if self.bench.relay.deadline().is_some() => self.bench.wait().1,
            _ => {
                self.bench.now += Duration::from_millis(self.rng.u64(..300));
                self.bench.step(Event::Tick)
            }
        };
        self.observe(seen);
    }

    /// Draws from few ids, so that they are reused after a cancellation. 1 and "1" are distinct.
    fn any_id(&mut self) -> Value {
        let number = self.rng.u8(..6);
        if self.rng.bool() { number.into() } else { number.to_string().into() }
    }

    fn request(&mut self) -> Vec<Seen> {
        let id = self.any_id();
        if self.owed.contains_key(&id.to_string()) {
            return Vec::new();
        }
        self.serial += 1;
        self.owed.insert(id.to_string(), self.serial);
        let others =
            ["initialize", "server/discover", "tools/list", "subscriptions/listen", "ping", "x"];
        let (method, name) = match self.rng.u8(..10) {
            0..6 => ("tools/call", "work"),
            6 => ("tools/call", "colab_connector"),
            _ => (self.rng.choice(others).unwrap(), ""),
        };
        let params = json!({"name": name, "arguments": {"serial": self.serial}});
        self.bench.client(json!({"id": id, "method": method, "params": params}))
    }

    fn worker_reads(&mut self, generation: Generation) {
        let worker = self.workers.get_mut(&generation).unwrap();
        if worker.hung {
            return;
        }
        for message in worker.unread.drain(..self.rng.usize(..=worker.unread.len())) {
            worker.lines_read += 1;
            if message["method"] == "tools/call" {
                let serial = message["params"]["arguments"]["serial"].as_u64().unwrap();
                assert!(self.ran.insert(serial), "call {serial} ran twice");
                if self.first_sent_to[&serial] != generation {
                    self.coverage.insert("read by a later worker");
                }
            }
            // Cancellations are ignored, so that late answers are sent.
            worker.unanswered.extend(message.get("id").is_some().then_some(message));
        }
    }

    fn worker_answers(&mut self, generation: Generation) -> Vec<Seen> {
        let worker = self.workers.get_mut(&generation).unwrap();
        if worker.hung || worker.unanswered.is_empty() {
            return Vec::new();
        }
        let index = self.rng.usize(..worker.unanswered.len());
        let request = worker.unanswered[index].clone();
        // Now and then a faulty worker answers twice.
        if self.rng.u8(..10) > 0 {
            worker.unanswered.remove(index);
        }
        worker.dropped_tasks |= request["method"] == Control::Retire.method();
        let result = json!({"serial": request["params"]["arguments"]["serial"], "tools": []});
        self.bench.worker(generation, json!({"id": request["id"], "result": result}))
    }

    fn connector_answers(&mut self) {
        if let Some((ticket, result)) = self.connector_calls.pop() {
            let seen = self.bench.step(Event::ConnectorAnswered { ticket, result });
            self.observe(seen);
        }
    }

    fn observe(&mut self, seen: Vec<Seen>) {
        for seen in seen {
            match seen {
                Seen::Client(message) if message.get("method").is_none() => self.answered(&message),
                Seen::Worker(worker, message) => self.sent(worker, message),
                Seen::Other(Effect::Close(worker)) => {
                    let worker = self.workers.get_mut(&worker).unwrap();
                    assert!(!std::mem::replace(&mut worker.closed, true), "closed twice");
                }
                Seen::Other(Effect::Connector { ticket, arguments }) => {
                    self.connector_calls.push((ticket, arguments));
                }
                Seen::Client(_) | Seen::Other(_) => {}
            }
        }
        if let Some(active) = self.bench.relay.active() {
            assert!(self.workers[&active].activated || self.tasks_are_held(), "a gap in tasks");
        }
    }

    fn answered(&mut self, answer: &Value) {
        let serial = self.owed.remove(&answer["id"].to_string());
        let serial = serial.unwrap_or_else(|| panic!("{answer} was not owed"));
        let text = answer["result"]["content"][0]["text"].as_str().unwrap_or_default();
        if let Some(carried) = answer["result"].get("serial") {
            assert_eq!(carried, serial, "the answer to another request");
            self.coverage.insert("relayed");
        } else if text.starts_with("worker_unavailable") {
            let may_run = |worker: &FakeWorker| {
                worker.unread.iter().any(|line| line["params"]["arguments"]["serial"] == serial)
            };
            assert!(!self.ran.contains(&serial) && !self.workers.values().any(may_run), "{text}");
            self.coverage.insert("unavailable");
        } else if text.starts_with("colab_mcp_worker_exited") {
            self.coverage.insert("lost");
        }
    }

    fn sent(&mut self, generation: Generation, message: Value) {
        let tasks_are_held = self.tasks_are_held();
        let worker = self.workers.get_mut(&generation).expect("a line for a dead worker");
        assert!(!worker.closed, "a line for a closed worker");
        let method = message["method"].as_str().unwrap();
        match Control::from_method(method) {
            Some(Control::Activate) => {
                assert!(!tasks_are_held && !worker.activated && worker.retired_at.is_none());
                worker.activated = true;
            }
            Some(Control::Retire) => worker.retired_at = Some(self.bench.now),
            Some(Control::EndWaits) => drop(self.coverage.insert("waits ended")),
            _ if method == "tools/call" => {
                assert_eq!(generation, self.generation, "a call went to an old worker");
                let serial = message["params"]["arguments"]["serial"].as_u64().unwrap();
                self.first_sent_to.entry(serial).or_insert(generation);
            }
            _ => {}
        }
        worker.unread.push_back(message);
    }

    /// Whether a retiring worker still runs its background tasks, within the handover's limit.
    fn tasks_are_held(&self) -> bool {
        let recent = |at| self.bench.now < at + Duration::from_millis(500);
        let holds = |worker: &FakeWorker| !worker.closed && !worker.dropped_tasks;
        self.workers.values().any(|worker| holds(worker) && worker.retired_at.is_some_and(recent))
    }
}
