//! `serve`: the one loop that feeds the relay its events and carries out its effects.

use std::collections::BTreeMap;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::{debug, error, info, warn};

use crate::builds::{Build, BuildCache, Home, Lineage, Recovery};
use crate::connector::{self, Action, Connector, Output, Snapshot};
use crate::relay::{Effect, Event, Generation, Relay};
use crate::reload::{self, Proven, Refusal};
use crate::sources::watch::Watch;
use crate::worker::{Candidate, Flaw, Rejection, Worker};
use crate::{os, stdio};

/// How long a client that has closed its input has to read its last answers.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Rebuild the worker and switch to it whenever its sources change
    #[arg(long)]
    watch: bool,
}

type Starting = Pin<Box<dyn Future<Output = Result<Candidate, Rejection>>>>;

struct Server {
    home: Arc<Home>,
    relay: Relay,
    connector: Connector,
    builds: Lineage<Arc<Build>>,
    shelves: Vec<BuildCache>,
    /// Every worker process, until it has exited.
    workers: BTreeMap<Generation, Worker>,
    generation: Generation,
    serving_since: Instant,
    /// The start in progress of the first worker, or of a replacement for one that died.
    starting: Option<Starting>,
    last_failure: Option<Value>,
    /// Whether `finish_start_up` has run. It is deferred until the client has its first tool list.
    has_started_up: bool,
    wants_watch: bool,
    watch: Option<Watch>,
    events: mpsc::Sender<Event>,
    client: std::sync::mpsc::Sender<String>,
    debug: bool,
}

pub async fn serve(options: Options, debug: bool) -> io::Result<()> {
    let home = Arc::new(Home::find()?);
    let mut stop = pin!(os::stop_requested()?);
    let (events, mut inbox) = mpsc::channel(64);
    let (client, mut output_ended) = stdio::write();
    let sender = events.clone();
    stdio::read(move |line| {
        drop(sender.blocking_send(line.map_or(Event::ClientClosed, Event::Client)))
    });

    let mut server = Server {
        home: home.clone(),
        relay: Relay::new(Instant::now(), connector::definition()),
        connector: Connector::new(home.checkout.clone(), debug),
        builds: Lineage::new(Arc::new(home.first_build())),
        shelves: home.cache().into_iter().chain(reload::cache().ok()).collect(),
        workers: BTreeMap::new(),
        generation: 0,
        serving_since: Instant::now(),
        starting: None,
        last_failure: None,
        has_started_up: false,
        wants_watch: options.watch,
        watch: None,
        events,
        client,
        debug,
    };
    server.start_worker(Duration::ZERO);
    if home.checkout.is_some() && !home.sibling.exists() {
        server.connector.reload(&server.builds);
    }

    let stopped = tokio::select! {
        () = server.run(&mut inbox) => None,
        reason = &mut stop => Some(reason),
        _ = &mut output_ended => Some("the client stopped reading"),
    };
    debug!(reason = stopped.unwrap_or("end of input"), "stopping");
    server.shut_down(&mut inbox).await;
    if stopped.is_none() {
        tokio::select! {
            _ = timeout(FLUSH_LIMIT, output_ended) => {}
            _ = stop => {}
        }
    }
    Ok(())
}

impl Server {
    async fn run(&mut self, inbox: &mut mpsc::Receiver<Event>) {
        while !(self.relay.finished() && self.workers.is_empty()) {
            let deadline = self.relay.deadline().into_iter().chain(self.connector.deadline()).min();
            let watch = self.watch.as_mut().filter(|_| !self.connector.is_busy());
            tokio::select! {
                Some(event) = inbox.recv() => self.receive(event),
                Some(started) = maybe(self.starting.as_mut()) => self.started(started),
                output = self.connector.next() => match output {
                    Output::Reply(event) => self.step(event),
                    Output::Finished { action, drain, outcome } => self.reloaded(action, drain, *outcome),
                },
                Some(fingerprint) = maybe(watch.map(Watch::next_change)) => {
                    if self.builds.current().fingerprint() != Some(&fingerprint) {
                        self.connector.reload(&self.builds);
                    }
                }
                Some(()) = maybe(deadline.map(|deadline| sleep_until(deadline.into()))) => {
                    self.step(Event::Tick);
                    self.connector.tick(&self.snapshot());
                }
            }
        }
    }

    fn receive(&mut self, event: Event) {
        match event {
            Event::ClientClosed => {
                (self.wants_watch, self.watch) = (false, None);
                self.connector.refused(&self.snapshot(), &Refusal::client_left());
                self.step(event);
            }
            Event::Exited(generation, ref exit) => {
                let pid = self.workers.remove(&generation).map(|worker| worker.pid);
                debug!(generation, pid, "the worker {}", exit.cause);
                let failure = (self.relay.active() == Some(generation)).then(|| {
                    let recovery = self.builds.failed(self.serving_since.elapsed());
                    self.recover(
                        format!("the worker {}", exit.cause),
                        exit.stderr.clone(),
                        recovery,
                    )
                });
                self.step(event);
                // Tell the relay of a failure only if no restart follows. Otherwise `tools/list`
                // calls can wait for the next worker.
                if let Some(event @ Event::StartFailed { retrying: false, .. }) = failure {
                    self.step(event);
                }
                self.prune();
            }
            event => self.step(event),
        }
    }

    fn step(&mut self, event: Event) {
        for effect in self.relay.step(Instant::now(), event) {
            match effect {
                Effect::ToClient(line) => drop(self.client.send(line)),
                Effect::ToWorker(worker, line) => self.worker(worker).send(line),
                Effect::Close(worker) => self.worker(worker).close(),
                Effect::Connector { ticket, arguments } => {
                    self.connector.call(ticket, arguments, &self.builds, self.snapshot());
                }
                Effect::WorkerWanted if self.starting.is_none() => {
                    self.start_worker(Duration::ZERO)
                }
                Effect::WorkerWanted => {}
                Effect::WorkerAnswered => self.builds.answered(),
            }
        }
        if !self.has_started_up && self.relay.has_listed_tools() {
            self.finish_start_up();
        }
    }

    /// Begins the work that was put off so that the first list of tools would be quick.
    fn finish_start_up(&mut self) {
        self.has_started_up = true;
        // Hash the sources now: after an edit we could not tell what the worker was built from.
        let build = self.builds.current().clone();
        spawn_blocking(move || build.fingerprint().is_some());
        if self.wants_watch && self.connector.root().is_none() {
            warn!("nothing to watch yet: this copy has no checkout");
        }
        self.watch_root();
    }

    fn watch_root(&mut self) {
        if let Some(root) = self.connector.root().filter(|_| self.wants_watch)
            && self.watch.as_ref().is_none_or(|watch| watch.root != root)
        {
            self.watch = Some(Watch::start(root.to_owned()));
        }
    }

    fn start_worker(&mut self, after: Duration) {
        let (build, debug) = (self.builds.current().clone(), self.debug);
        self.starting = Some(Box::pin(async move {
            // Skip a zero delay, as even that sleep takes a millisecond.
            if !after.is_zero() {
                sleep(after).await;
            }
            Candidate::start(build, debug).await
        }));
    }

    fn started(&mut self, started: Result<Candidate, Rejection>) {
        self.starting = None;
        match started {
            Ok(candidate) => self.switch(candidate, Duration::ZERO),
            Err(Rejection { flaw, message, stderr }) => {
                let recovery = match flaw {
                    Flaw::Missing => self.builds.missing(),
                    _ => self.builds.failed(Duration::ZERO),
                };
                let failure = self.recover(message, stderr, recovery);
                self.step(failure);
            }
        }
    }

    /// Logs a worker's failure, restarts it as `recovery` says, and returns the event
    /// for the relay.
    fn recover(&mut self, reason: String, stderr: Option<String>, recovery: Recovery) -> Event {
        let (after, action) = match recovery {
            Recovery::Retry { after } => (Some(after), "started it again"),
            Recovery::FallBack => (Some(Duration::ZERO), "went back to the previous build"),
            Recovery::GiveUp => (None, "will try again at the next call"),
        };
        error!(recovery = action, "{reason}");
        let at = format!("{:.0}", jiff::Timestamp::now());
        self.last_failure =
            Some(json!({"message": reason, "at": at, "recovery": action, "worker_stderr": stderr}));
        if let Some(after) = after {
            self.start_worker(after);
        }
        Event::StartFailed { reason, retrying: after.is_some() }
    }

    fn reloaded(&mut self, action: Action, drain: Duration, outcome: Result<Proven, Refusal>) {
        match outcome {
            Ok(Proven { candidate, tool_count, built }) => {
                match action {
                    Action::Reload => self.builds.advance(candidate.build.clone()),
                    Action::Rollback => self.builds.return_to(candidate.build.clone()),
                }
                let previous_pid = self.snapshot().worker_pid;
                self.starting = None;
                self.switch(candidate, drain);
                self.connector.switched(self.snapshot(), previous_pid, tool_count, built);
                self.watch_root();
            }
            Err(refusal) => self.connector.refused(&self.snapshot(), &refusal),
        }
        self.prune();
    }

    fn switch(&mut self, candidate: Candidate, drain: Duration) {
        self.generation += 1;
        self.serving_since = Instant::now();
        let profile = candidate.profile.clone();
        let worker = Worker::serve(candidate, self.generation, self.events.clone());
        info!(generation = self.generation, pid = worker.pid, "a worker is serving");
        self.workers.insert(self.generation, worker);
        self.step(Event::Switch { worker: self.generation, profile, drain });
    }

    fn worker(&mut self, generation: Generation) -> &mut Worker {
        self.workers.get_mut(&generation).expect("the relay forgets a worker when it exits")
    }

    fn snapshot(&self) -> Snapshot {
        let active = self.relay.active();
        let draining = self.workers.iter().filter(|(generation, _)| Some(**generation) != active);
        Snapshot {
            home: self.home.clone(),
            generation: self.generation,
            worker_pid: active
                .and_then(|active| self.workers.get(&active))
                .map(|worker| worker.pid),
            draining_pids: draining.map(|(_, worker)| worker.pid).collect(),
            in_flight: self.relay.in_flight(),
            build: self.builds.current().clone(),
            can_roll_back: self.builds.previous().is_some(),
            last_failure: self.last_failure.clone(),
        }
    }

    fn prune(&self) {
        let shelves = self.shelves.clone();
        spawn_blocking(move || prune(&shelves));
    }

    /// Kills any cargo build or starting worker, and gives running workers the usual time to exit.
    async fn shut_down(self, inbox: &mut mpsc::Receiver<Event>) {
        let Self { mut workers, shelves, builds, connector, starting, .. } = self;
        drop((builds, connector, starting));
        workers.values_mut().for_each(Worker::close);
        while !workers.is_empty() {
            if let Some(Event::Exited(generation, _)) = inbox.recv().await {
                workers.remove(&generation);
            }
        }
        prune(&shelves);
    }
}

fn prune(shelves: &[BuildCache]) {
    for error in shelves.iter().filter_map(|cache| cache.prune().err()) {
        warn!(exception = %error, "cannot remove an old worker binary");
    }
}

async fn maybe<F: Future>(future: Option<F>) -> Option<F::Output> {
    Some(future?.await)
}
