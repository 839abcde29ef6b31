//! The `colab_connector` tool: runs one reload at a time, and answers the calls that wait for it.

mod arguments;
mod report;

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::{CONNECTOR_TOOL, settings};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use self::arguments::{Action, definition};
use self::arguments::{DEFAULT_DRAIN, Order, Request};
pub use self::report::Snapshot;
use crate::builds::{Build, Lineage};
use crate::relay::{Event, Ticket};
use crate::reload::{self, Plan, Progress, Proven, Refusal, Sources};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub struct Connector {
    /// The checkout that reloads build.
    root: Option<PathBuf>,
    debug: bool,
    job: Option<Job>,
    last_reload: Option<Value>,
    /// Answers and progress notifications for the tool's calls, yet to be handed to the relay.
    replies: JoinSet<Event>,
}

/// A reload or rollback. It goes on whether or not anyone waits for it.
struct Job {
    order: Order,
    began: Instant,
    progress: Rc<Progress>,
    work: Pin<Box<dyn Future<Output = Result<Proven, Refusal>>>>,
    waiters: Vec<(Ticket, Instant)>,
    next_progress: Instant,
}

pub enum Output {
    Reply(Event),
    /// The reload's checks are over. On success the caller switches to the new worker and calls
    /// [`Connector::switched`]; on failure it calls [`Connector::refused`].
    Finished {
        action: Action,
        drain: Duration,
        outcome: Box<Result<Proven, Refusal>>,
    },
}

impl Connector {
    pub fn new(own_checkout: Option<PathBuf>, debug: bool) -> Self {
        let configured = settings::variable("COLAB_MCP_HOT_RELOAD_ROOT");
        let root = configured.map(|root| arguments::canonical(root.as_ref())).or(own_checkout);
        Self { root, debug, job: None, last_reload: None, replies: JoinSet::new() }
    }

    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    /// Waits for the next reply to send, or for the reload in progress to finish. Cancel-safe.
    pub async fn next(&mut self) -> Output {
        let finished = async {
            let Some(job) = &mut self.job else { return std::future::pending().await };
            let outcome = Box::new(job.work.as_mut().await);
            Output::Finished { action: job.order.action, drain: job.order.drain, outcome }
        };
        tokio::select! {
            Some(reply) = self.replies.join_next() => Output::Reply(reply.expect("a reply does not panic")),
            finished = finished => finished,
        }
    }

    pub fn call(
        &mut self,
        ticket: Ticket,
        arguments: Value,
        builds: &Lineage<Arc<Build>>,
        now: Snapshot,
    ) {
        let invalid = |code, message: &str, hint| report::error(code, message, hint, Map::new());
        let result = match arguments::parse(arguments) {
            Ok(Request::Status) => {
                let running = self.job.as_ref().map(Job::describe);
                let extra = json!({"reload_in_progress": running, "last_reload": self.last_reload});
                return self.report(ticket, now, extra);
            }
            Ok(Request::Switch { order, wait }) => match wait.map_or_else(settings::wait, Ok) {
                Ok(wait) => match self.join_or_begin(order, builds) {
                    Ok(job) => return job.waiters.push((ticket, Instant::now() + wait)),
                    Err(refusal) => report::refused(&now, &refusal),
                },
                Err(error) => {
                    invalid("invalid_setting", &error.to_string(), "Correct it, or pass `timeout`.")
                }
            },
            Err(problem) => {
                invalid("invalid_argument", &problem, "Correct the argument and call again.")
            }
        };
        self.reply(Event::ConnectorAnswered { ticket, result });
    }

    /// Starts a reload that no tool call asked for, such as one triggered by `--watch`.
    pub fn reload(&mut self, builds: &Lineage<Arc<Build>>) {
        let order = Order {
            action: Action::Reload,
            source_root: None,
            expected_fingerprint: None,
            drain: DEFAULT_DRAIN,
        };
        if let Err(refusal) = self.join_or_begin(order, builds) {
            warn!(cause = refusal.cause, "not reloading: {}", refusal.message);
        }
    }

    pub fn switched(
        &mut self,
        now: Snapshot,
        previous_pid: Option<u32>,
        tool_count: usize,
        built: bool,
    ) {
        let Some(Job { order, began, waiters, .. }) = self.job.take() else { return };
        let (action, seconds) = (order.action.name(), seconds_since(began));
        info!(action, seconds, generation = now.generation, "switched to a new worker");
        self.root = order.source_root.or(self.root.take());
        self.last_reload = Some(json!({"action": action, "reloaded": true, "seconds": seconds}));
        let extra = json!({
            "reloaded": true,
            "built": built,
            "previous_worker_pid": previous_pid,
            "validated_tool_count": tool_count,
            "rollback_used": order.action == Action::Rollback,
            "seconds": seconds,
        });
        for (ticket, _) in waiters {
            self.report(ticket, now.clone(), extra.clone());
        }
    }

    /// Ends the reload as refused, killing its cargo build or new worker if either is running.
    pub fn refused(&mut self, now: &Snapshot, refusal: &Refusal) {
        let Some(Job { order, waiters, .. }) = self.job.take() else { return };
        let (Refusal { cause, message, .. }, details) = (refusal, refusal.details());
        let action = order.action.name();
        let exception = (!details.is_empty()).then(|| json!(details).to_string());
        warn!(action, cause, exception, "refused: {message}");
        // Omit the compiler's errors, which would bloat every status. Reloading again shows them.
        self.last_reload =
            Some(json!({"action": action, "reloaded": false, "cause": cause, "message": message}));
        for (ticket, _) in waiters {
            self.reply(Event::ConnectorAnswered { ticket, result: report::refused(now, refusal) });
        }
    }

    /// When to call [`Self::tick`].
    pub fn deadline(&self) -> Option<Instant> {
        let job = self.job.as_ref()?;
        job.waiters.iter().map(|(_, until)| job.next_progress.min(*until)).min()
    }

    /// Answers the calls whose timeout has passed, and sends the others the reload's progress.
    pub fn tick(&mut self, snapshot: &Snapshot) {
        let Some(job) = &mut self.job else { return };
        let now = Instant::now();
        let over: Vec<_> = job.waiters.extract_if(.., |(_, until)| *until <= now).collect();
        if job.next_progress <= now {
            job.next_progress = now + PROGRESS_EVERY;
            for &(ticket, _) in &job.waiters {
                let (seconds, message) =
                    (seconds_since(job.began), job.progress.step.borrow().clone());
                self.replies
                    .spawn(async move { Event::ConnectorProgress { ticket, seconds, message } });
            }
        }
        let next = match job.order.action {
            Action::Reload => "again with the same arguments to go on waiting",
            Action::Rollback => {
                "with action `status` until `last_reload` says how it ended. A rollback after that \
                 goes one build further back"
            }
        };
        let extra = json!({
            "status": "running",
            "reloaded": false,
            "reload_in_progress": job.describe(),
            "next": format!("Call {CONNECTOR_TOOL} {next}."),
        });
        for (ticket, _) in over {
            self.report(ticket, snapshot.clone(), extra.clone());
        }
    }

    fn join_or_begin(
        &mut self,
        mut order: Order,
        builds: &Lineage<Arc<Build>>,
    ) -> Result<&mut Job, Refusal> {
        check_enabled()?;
        order.source_root.take_if(|root| Some(&*root) == self.root.as_ref());
        let job = match self.job.take() {
            Some(job) => job,
            None => {
                let progress = Rc::<Progress>::default();
                let work =
                    Box::pin(reload::run(self.plan(&order, builds)?, progress.clone(), self.debug));
                self.last_reload = None;
                let began = Instant::now();
                let next_progress = began + PROGRESS_EVERY;
                Job {
                    order: order.clone(),
                    began,
                    progress,
                    work,
                    waiters: Vec::new(),
                    next_progress,
                }
            }
        };
        let job = self.job.insert(job);
        if job.fulfils(&order) { Ok(job) } else { Err(Refusal::busy(job.order.action.name())) }
    }

    fn plan(&self, order: &Order, builds: &Lineage<Arc<Build>>) -> Result<Plan, Refusal> {
        let current = builds.current().clone();
        let expected_fingerprint = order.expected_fingerprint.clone();
        match (order.action, order.source_root.clone().or_else(|| self.root.clone())) {
            (Action::Rollback, _) => builds
                .previous()
                .cloned()
                .map(Plan::Existing)
                .ok_or_else(Refusal::nothing_to_roll_back),
            (Action::Reload, Some(root)) => {
                let known_root = self.root.clone();
                Ok(Plan::Sources(Sources { root, known_root, expected_fingerprint, current }))
            }
            (Action::Reload, None) if expected_fingerprint.is_some() => Err(Refusal::no_sources()),
            // With no checkout, a reload just restarts the worker, which also picks up an upgrade.
            (Action::Reload, None) => Ok(Plan::Existing(current)),
        }
    }

    fn report(&mut self, ticket: Ticket, snapshot: Snapshot, extra: Value) {
        let root = self.root.clone();
        self.replies.spawn_blocking(move || Event::ConnectorAnswered {
            ticket,
            result: report::status(&snapshot, root, extra),
        });
    }

    fn reply(&mut self, event: Event) {
        self.replies.spawn(async { event });
    }
}

impl Job {
    fn fulfils(&self, order: &Order) -> bool {
        let building = self.progress.fingerprint.get();
        order.action == self.order.action
            && order.source_root == self.order.source_root
            && order.expected_fingerprint.as_ref().is_none_or(|expected| {
                [building, self.order.expected_fingerprint.as_ref()].contains(&Some(expected))
            })
    }

    fn describe(&self) -> Value {
        json!({
            "action": self.order.action.name(),
            "step": *self.progress.step.borrow(),
            "seconds": seconds_since(self.began),
        })
    }
}

/// Fails unless `COLAB_MCP_HOT_RELOAD` is unset or clearly means "on", so that a misspelt "off"
/// does not allow reloads.
pub fn check_enabled() -> Result<(), Refusal> {
    let value = settings::variable("COLAB_MCP_HOT_RELOAD").unwrap_or_else(|| "on".into());
    let value = value.to_string_lossy();
    let on = ["on", "1", "true", "yes"].iter().any(|word| value.trim().eq_ignore_ascii_case(word));
    if on { Ok(()) } else { Err(Refusal::disabled(&value)) }
}

fn seconds_since(began: Instant) -> f64 {
    began.elapsed().as_millis() as f64 / 1000.0
}
