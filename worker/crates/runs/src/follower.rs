//! Follows one run until it is complete, retrying through connection failures.

mod consent;
mod copy;
mod free;
mod observe;
mod stored;
mod submit;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client::Agent;
use agent_client::operations::Poll;
use base::lock::FileLock;
use base::{Backoff, Code, Error, Result, locked, time};
use model::{Cause, Completion, Cursor, Execution, Phase, Run, RunId, Session, Status};
use sessions::Sessions;
use store::{Durability, Output};
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) use self::free::CopiedRuns;
use crate::Progress;
use crate::metrics::Metrics;
use crate::pace::Watchers;

/// The pauses before a read that failed is tried again.
const RETRY_PAUSES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
/// How often to check whether the process that is sending a run to its runtime has finished.
const SENDING_PAUSE: Duration = Duration::from_millis(100);
const BULK_KEPT_FOR: Duration = Duration::from_secs(10);

/// Copies one run's state and output to this machine. Several followers, in any processes, may
/// safely follow the same run at once.
pub(crate) struct Follower {
    pub id: RunId,
    pub sessions: Arc<Sessions>,
    /// The agent of the run's session. Unset for a job or a transfer, which no runtime executes.
    agent: Option<Agent>,
    pub output: Output,
    pub progress: watch::Sender<Progress>,
    pub watchers: watch::Sender<Watchers>,
    /// Keeps updates of the run in order. Lock it only inside a store transaction, or two threads
    /// could deadlock.
    updating: Mutex<()>,
    /// The analysis of the journal so far, with the limits that its alerts depend on.
    metrics: Mutex<Option<(Metrics, analysis::Limits)>>,
    copied_runs: Arc<CopiedRuns>,
    /// Whether the runtime last said that this run's output takes too much of its disk.
    wants_room: AtomicBool,
    /// Whether the run shows no sign of life and no alert is near, so its samples can come late.
    is_resting: AtomicBool,
    /// How many bytes of this run's output the runtime has been told to free.
    freed: AtomicU64,
}

impl Follower {
    pub fn new(sessions: Arc<Sessions>, run: Run, copied_runs: Arc<CopiedRuns>) -> Self {
        Self {
            id: run.id.clone(),
            agent: run.execution().map(|execution| sessions.agent(&execution.session_id)),
            output: sessions.store.output(&run),
            sessions,
            watchers: watch::Sender::default(),
            updating: Mutex::default(),
            metrics: Mutex::default(),
            copied_runs,
            wants_room: AtomicBool::new(false),
            is_resting: AtomicBool::new(false),
            freed: AtomicU64::new(0),
            progress: watch::Sender::new(Progress {
                run,
                exports: Vec::new(),
                error: None,
                available: Cursor::default(),
                quiet_for: Duration::ZERO,
                answered_at: None,
            }),
        }
    }

    pub fn sending_lock(sessions: &Sessions, run_id: &RunId) -> PathBuf {
        sessions.settings.lock_path(&format!("{run_id}.sending"))
    }

    pub fn run(&self) -> Run {
        self.progress.borrow().run.clone()
    }

    fn agent(&self) -> Result<&Agent> {
        self.agent
            .as_ref()
            .ok_or_else(|| Error::internal(format!("no runtime executes run {}", self.id)))
    }

    pub async fn follow(&self) {
        let Some(agent) = &self.agent else { return self.follow_record().await };
        let mut failures = 0;
        let mut bulk_used_at = None;
        let mut answered = None;
        while !self.progress.borrow().run.is_complete() {
            self.answer_request(agent, &mut answered).await;
            match self.step().await {
                Ok(used_bulk) => {
                    failures = 0;
                    if used_bulk {
                        bulk_used_at = Some(Instant::now());
                    } else if bulk_used_at.take_if(|at| at.elapsed() > BULK_KEPT_FOR).is_some() {
                        agent.rest().await;
                    }
                }
                Err(error) => {
                    self.failed(error);
                    self.pause(RETRY_PAUSES.pause(failures)).await;
                    failures += 1;
                }
            }
        }
        if bulk_used_at.is_some() {
            agent.rest().await;
        }
        self.finish_copy(agent).await;
    }

    /// Polls once and fetches any backlog. Returns whether it used the socket for large messages.
    async fn step(&self) -> Result<bool> {
        let mut poll = self.next_poll()?;
        if !self.progress.borrow().is_confirmed() {
            let lock = Self::sending_lock(&self.sessions, &self.id);
            let Some(vacant) = FileLock::try_exclusive(&lock)? else {
                tokio::time::sleep(SENDING_PAUSE).await;
                return self.update(|_| {}).map(|_| false);
            };
            vacant.remove();
            // The process that was sending the run has died or given up. With `fence`, the runtime
            // says whether the run arrived, and refuses it if it arrives later.
            poll = Poll { fence: true, ..poll.at_once() };
        }
        let mut watchers = self.watchers.subscribe();
        tokio::select! {
            polled = self.poll(&poll) => polled?,
            () = async {
                let _ = watchers.wait_for(|now| !now.are_served_by(&poll)).await;
            } => return Ok(false),
        }
        let used_bulk = self.catch_up().await?;
        self.make_room().await?;
        Ok(used_bulk)
    }

    /// Polls once, without waiting. With `end`, the runtime first appends any output that it has
    /// buffered past the output limit, provided that `end` is empty or that output contains one of
    /// its strings.
    pub async fn look(&self, end: Option<Vec<String>>) {
        if self.is_driven_here() {
            return self.read_record();
        }
        let progress = self.progress.borrow().clone();
        if progress.run.is_complete() || !progress.is_confirmed() {
            return;
        }
        let polled = async {
            let mut poll = self.next_poll()?.at_once();
            if let Some(cues) = end {
                (poll.end, poll.cues) = (true, cues);
            }
            self.poll(&poll).await
        };
        if let Err(error) = polled.await {
            self.failed(error);
        }
    }

    /// Pauses after a failure. It returns early if another poll finds the runtime back or the run
    /// over.
    async fn pause(&self, pause: Duration) {
        let mut progress = self.progress.subscribe();
        let recovered = progress.wait_for(|now| now.error.is_none() || now.run.is_complete());
        let _ = tokio::time::timeout(pause, recovered).await;
    }

    pub fn failed(&self, error: Error) {
        let is_final = matches!(
            error.code(),
            Code::AssignmentGone | Code::RuntimeReplaced | Code::RunNotFound
        );
        let Some(error) = (if is_final { self.close(&error).err() } else { Some(error) }) else {
            return;
        };
        tracing::debug!(run = %self.id, exception = %error, "cannot follow the run just now");
        self.progress.send_modify(|progress| progress.error = Some(error));
    }

    /// Ends the run in the store, since its runtime can no longer report an end.
    pub fn close(&self, why: &Error) -> Result<Run> {
        let session = self.sessions.get(self.run().session_id()?)?;
        let stopped = session.phase() >= Phase::Stopping;
        let loss = session.loss().cloned().map(|loss| {
            let tail = loss.log_tail.map(|tail| format!("\nThe runtime's log ends:\n{tail}"));
            (loss.cause, loss.message + &tail.unwrap_or_default())
        });
        let (status, cause, message) = match why.code() {
            Code::RunNotFound => (Status::Lost, Cause::ProcessStateLost, why.message()),
            Code::RuntimeReplaced => (Status::Lost, Cause::RuntimeReplaced, why.message()),
            _ if let Some((cause, message)) = &loss => {
                (Status::Lost, Cause::from_word(cause), message.as_str())
            }
            _ if stopped => (Status::Cancelled, Cause::SessionStopped, "its session was stopped"),
            _ => (Status::Lost, Cause::RuntimeLost, why.message()),
        };
        let known = self.run();
        let observation = self.observe(&known, Some(&known.state));
        self.update(|run| {
            if !run.state.has_ended() {
                run.state.end(status, cause, message.to_owned());
            }
            observation.apply_to(run);
            run.completion = Some(Completion { output_cut: true, pruned_at: None });
        })
    }

    /// Adopts a newer record of the run that another process has stored, as our own connection to
    /// the runtime may be stalled.
    pub fn take_stored(&self, stored: Run) {
        self.progress.send_if_modified(|progress| {
            let known = &progress.run;
            let is_news = stored.is_complete()
                || stored.state.revision > known.state.revision
                || stored.alerts.len() > known.alerts.len();
            let is_news = is_news && !known.is_complete() && !known.is_driven_here();
            if is_news {
                progress.error.take_if(|_| stored.is_complete());
                progress.run = stored;
            }
            is_news
        });
    }

    /// Changes the run's stored record, unless the run is complete, and tells its watchers.
    pub fn update(&self, change: impl FnOnce(&mut Run)) -> Result<Run> {
        let (run, _turn) = self.sessions.store.write(Durability::Lazy, |tables| {
            // This lock is held until the watchers are told, so that updates cannot overtake each
            // other. It is taken inside the transaction, so that nobody holds it while waiting for
            // the store.
            let turn = locked(&self.updating);
            let (mut is_finishing, mut known_downloads) = (false, 0);
            let run = tables.update(&self.id, |run: &mut Run| {
                known_downloads = run.state.downloads.len();
                if !run.is_complete() {
                    let had_ended = run.state.has_ended();
                    change(run);
                    is_finishing = run.is_complete() || (run.state.has_ended() && !had_ended);
                }
                if run.state.never_started() {
                    run.request_id = None;
                }
            })?;
            // Store transfers for new `files.download()` calls in the same transaction, so that the
            // runtime cannot be released before they exist.
            tables.add_transfers(&run.new_downloads(known_downloads))?;
            if is_finishing {
                tables.update(run.session_id()?, |it: &mut Session| it.used_at = time::now())?;
            }
            Ok((run, turn))
        })?;
        self.progress.send_modify(|progress| {
            progress.error.take_if(|_| run.is_complete());
            progress.run = run.clone();
        });
        Ok(run)
    }

    /// Like [`Self::update`], for the run's [`Execution`] fields.
    fn update_execution(&self, change: impl FnOnce(&mut Execution)) -> Result<()> {
        let updated = self.update(|run| {
            if let Some(execution) = run.execution_mut() {
                change(execution);
            }
        });
        updated.map(drop)
    }

    /// Flushes the local copy of the run's output to disk, and returns whether that succeeded.
    pub async fn sync(&self) -> bool {
        let output = self.output.clone();
        tokio::task::spawn_blocking(move || output.sync()).await.unwrap_or(false)
    }
}
