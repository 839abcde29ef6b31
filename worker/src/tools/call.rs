//! The context of one tool call: its timeouts, cancellation and progress, and the sessions it may
//! use.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::{Code, Error, Result, locked};
use model::{Phase, Run, RunId, Session, SessionState};
use providers::Provider;
use runs::{Pace, Watch};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::services::Services;

/// The time limit for a tool that has no `timeout` argument. Some clients give up at 60 s.
const LONGEST_QUESTION: Duration = Duration::from_secs(50);
/// The longest that a reply is delayed to fetch fresh state from a runtime or a provider.
pub const LOOK_WITHIN: Duration = Duration::from_secs(5);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// Unchanged progress is sent again this often, to tell the client that we are alive.
const REPEAT_EVERY: Duration = Duration::from_secs(10);

pub struct Call {
    pub services: Arc<Services>,
    began: Instant,
    cancelled: CancellationToken,
    /// Cancelled when the worker is being replaced, so that every wait ends at once.
    end_waits: CancellationToken,
    progress: mpsc::Sender<String>,
    progress_sent: AtomicUsize,
    /// The run that the call's latest wait gave up on.
    unfinished: Mutex<Option<RunId>>,
    needs_own_reply: AtomicBool,
}

/// Lets a tool reach a service directly, as in `call.runs`.
impl Deref for Call {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Call {
    pub fn new(
        services: Arc<Services>,
        cancelled: CancellationToken,
        end_waits: CancellationToken,
        progress: mpsc::Sender<String>,
    ) -> Self {
        Self {
            services,
            began: Instant::now(),
            cancelled,
            end_waits,
            progress,
            progress_sent: AtomicUsize::new(0),
            unfinished: Mutex::default(),
            needs_own_reply: AtomicBool::new(false),
        }
    }

    /// A call that nobody can cancel, and whose progress nobody hears.
    pub fn plain(services: Arc<Services>) -> Self {
        Self::new(services, Default::default(), Default::default(), mpsc::channel(1).0)
    }

    /// Notes that the caller would still like to wait for this run when the call ends. A client that
    /// can wait in the background then gets a task for it, in place of the reply.
    pub fn leave_unfinished(&self, run_id: RunId) {
        *locked(&self.unfinished) = Some(run_id);
    }

    /// Rules out a task, as the caller has asked for something else than the run's end.
    pub fn keep_own_reply(&self) {
        self.needs_own_reply.store(true, Ordering::Relaxed);
    }

    /// The run that is still going as the call ends. A client that supports the MCP tasks extension
    /// gets a task for that run, which it can poll, in place of the tool's usual reply.
    pub fn unfinished_run(&self) -> Option<RunId> {
        if self.is_cancelled() || self.needs_own_reply.load(Ordering::Relaxed) {
            return None;
        }
        locked(&self.unfinished).clone()
    }

    /// Sends a progress line, unless the previous line has not been delivered yet.
    pub fn report(&self, line: &str) {
        let sent = self.progress.try_send(line.chars().take(200).collect());
        self.progress_sent.fetch_add(sent.is_ok().into(), Ordering::Relaxed);
    }

    pub fn progress_sent(&self) -> usize {
        self.progress_sent.load(Ordering::Relaxed)
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Converts a tool's `timeout` argument to a duration, with the configured wait as the default.
    pub fn timeout(&self, seconds: Option<f64>) -> Duration {
        seconds.map_or(self.settings.wait, Duration::from_secs_f64)
    }

    /// Waits for `future` until `timeout` after the call began, sending `describe`'s text as
    /// progress. Returns `None` on a timeout, a cancellation or a reload. The future is then
    /// dropped, so it must only observe work that runs elsewhere.
    pub async fn wait<T>(
        &self,
        timeout: Duration,
        describe: impl Fn() -> String,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let report = async {
            let (mut last, mut sent_at) = (String::new(), self.began);
            loop {
                tokio::time::sleep(PROGRESS_EVERY).await;
                let line = base::secret::scrub(&describe());
                if line != last || sent_at.elapsed() >= REPEAT_EVERY {
                    self.report(&line);
                    (last, sent_at) = (line, Instant::now());
                }
            }
        };
        tokio::select! {
            biased;
            value = future => Some(value),
            () = tokio::time::sleep_until(self.began + timeout) => None,
            () = self.cancelled.cancelled() => None,
            () = self.end_waits.cancelled() => None,
            never = report => never,
        }
    }

    /// Like `wait`, but sends the watched run's latest output line as the progress message.
    pub async fn wait_on<T>(
        &self,
        watch: &Watch,
        timeout: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        self.wait(timeout, || self.progress_line(watch), future).await
    }

    fn progress_line(&self, watch: &Watch) -> String {
        let run = watch.run();
        if let Some(waiting) = run.job().and_then(crate::render::job::waiting) {
            return format!("waiting: {waiting}");
        }
        let line = self.runs.transcript(&run).and_then(|it| it.text().last_line());
        line.ok().flatten().unwrap_or_else(|| run.state.status.to_string())
    }

    /// Like `wait_on`, but a new alert of the run ends the wait too. The reply must show the run's
    /// alerts, as they end no later wait. If the time runs out, the run is [left
    /// unfinished](Self::leave_unfinished).
    pub async fn wait_or_alert<T>(
        &self,
        watch: &Watch,
        timeout: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        // Boxed, as each layer of waiting would hold another copy of a large future.
        let future = Box::pin(future);
        self.wait_or_alert_with(watch, timeout, || self.progress_line(watch), future).await
    }

    /// Like `wait_or_alert`, with `describe`'s text as the progress message.
    pub async fn wait_or_alert_with<T>(
        &self,
        watch: &Watch,
        timeout: Duration,
        describe: impl Fn() -> String,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let outcome = self.wait(timeout, describe, unless_alerted(watch, future)).await;
        if watch.has_new_alert() {
            self.keep_own_reply();
            self.deliver_alerts(watch);
        } else if watch.error().is_some() {
            // A task would say nothing for as long as the runtime cannot be reached.
            self.keep_own_reply();
        } else if outcome.is_none() && !timeout.is_zero() {
            self.leave_unfinished(watch.run().id);
        }
        outcome.flatten()
    }

    /// Records that this call's reply will show the run's alerts, so that they end no later wait.
    pub fn deliver_alerts(&self, watch: &Watch) {
        // Nobody reads the reply to a cancelled call. If the store fails, an alert is only told twice.
        if watch.has_new_alert() && !self.is_cancelled() {
            let _ = self.runs.mark_alerts_delivered(&watch.run());
        }
    }

    pub(super) async fn bounded<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        self.bounded_by(None, answer).await
    }

    /// Waits for `answer`, and fails with `CallTimedOut` after the caller's `timeout` or, without
    /// one, after [`LONGEST_QUESTION`].
    pub(super) async fn bounded_by<T>(
        &self,
        timeout: Option<f64>,
        answer: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = timeout.map_or(LONGEST_QUESTION, Duration::from_secs_f64);
        let answer = self.wait(limit, || "waiting for an answer".to_owned(), answer);
        answer.await.unwrap_or_else(|| {
            // The message is generic, as the call may have been waiting for a runtime, a provider
            // or a local file.
            let seconds = self.elapsed().as_secs();
            let message = if self.end_waits.is_cancelled() {
                format!("a reload of the server ended the call after {seconds} s")
            } else if self.cancelled.is_cancelled() {
                format!("the call was cancelled after {seconds} s")
            } else {
                format!("the call did not finish in {seconds} s")
            };
            Err(Error::new(Code::CallTimedOut, message))
        })
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    /// Whether a person cancelled the call. A cancellation after the default wait has passed does
    /// not count, as it may be only the client's own timeout.
    pub fn was_stopped(&self) -> bool {
        self.cancelled.is_cancelled() && self.elapsed() < self.settings.wait
    }

    /// Returns the named provider, or the default provider. Fails if the settings do not enable it.
    pub fn provider(&self, name: Option<&str>) -> Result<(String, Arc<dyn Provider>)> {
        let enabled = &self.settings.providers;
        let name = name.unwrap_or(&enabled[0]);
        let provider = self.sessions.provider(name)?;
        if !self.settings.enables(name) {
            let message =
                format!("provider `{name}` is not enabled; tools may use {}", enabled.join(", "));
            return Err(Error::new(Code::ProviderNotEnabled, message));
        }
        Ok((name.to_owned(), provider))
    }

    /// Finds the tracked (not yet ended) session with this name or, with no name, the only such
    /// session.
    pub fn tracked(&self, name: Option<&str>) -> Result<Session> {
        let mut tracked = self.sessions.tracked()?;
        let names: Vec<String> = tracked.iter().map(|session| session.name.clone()).collect();
        // A session that belongs to a job is never the default; the caller must name it.
        let is_meant = |it: &Session| self.settings.enables(&it.provider) && it.job.is_none();
        tracked.retain(|it| name.map_or_else(|| is_meant(it), |name| it.name == name));
        let error = match (tracked.pop(), name) {
            (Some(session), _) if tracked.is_empty() => {
                return self.provider(Some(&session.provider)).map(|_| session);
            }
            (Some(_), _) => Error::new(Code::SessionAmbiguous, "several sessions are tracked"),
            (None, name) => self.not_found(name)?,
        };
        Err(error.with("sessions", names))
    }

    /// Like `tracked`, but falls back to the most recent session if that has ended.
    pub fn tracked_or_ended(&self, name: Option<&str>) -> Result<Session> {
        self.tracked(name).or_else(|error| match error.code() {
            Code::SessionNotFound => self.ended(name)?.ok_or(error),
            _ => Err(error),
        })
    }

    /// The newest session of this name or, with no name, of this project, if it has ended.
    fn ended(&self, name: Option<&str>) -> Result<Option<Session>> {
        let last = match name {
            Some(name) => self.sessions.newest_named(name)?,
            None => self.sessions.newest_of_project()?,
        };
        Ok(last.filter(|session| session.phase() == Phase::Ended))
    }

    fn not_found(&self, name: Option<&str>) -> Result<Error> {
        let mut message = match name {
            Some(name) => format!("no session is named `{name}`"),
            None => "no session is tracked".to_owned(),
        };
        if let Some(Session { name, state: SessionState::Ended { stop, at, .. }, rescue, .. }) =
            self.ended(name)?
        {
            message += &format!("; `{name}` ended at {at} because {}", stop.reason);
            if let Some(saved) = rescue.saved {
                message += &format!("; its files are in {}", saved.local_folder.display());
            }
        }
        let error = Error::new(Code::SessionNotFound, message);
        Ok(match providers::needs_sign_in(&*self.provider(None)?.1, &self.settings) {
            true => {
                error.with_hint("Run `colab-mcp auth` in a terminal to sign in; then colab_start.")
            }
            _ => error,
        })
    }

    /// Returns the session if it can take work now, and records that it was used.
    pub fn ready(&self, name: Option<&str>) -> Result<Session> {
        let session = model::usable(self.tracked(name)?)
            .map_err(|error| error.with("request_submission", "not_submitted"))?;
        if session.phase() != Phase::Ready {
            let message = format!("session `{}` is not ready: {}", session.name, session.step);
            let error = Error::new(Code::SessionNotReady, message);
            return Err(match session.phase() {
                Phase::Saving | Phase::Stopping => {
                    error.with_hint("Call colab_stop to finish, then start anew.")
                }
                _ => error,
            });
        }
        self.sessions.touch(&session)?;
        Ok(session)
    }

    /// Watches the runs, first refreshing them from their runtimes for up to [`LOOK_WITHIN`].
    pub async fn look_at(&self, runs: Vec<Run>, pace: Pace) -> Vec<Watch> {
        let mut watches: Vec<Watch> =
            runs.into_iter().map(|it| self.runs.watch(it, pace.clone())).collect();
        let looks = futures_util::future::join_all(watches.iter_mut().map(Watch::look));
        self.wait(LOOK_WITHIN, || "asking the runtime".to_owned(), looks).await;
        watches
    }

    pub async fn look(&self, run: Run, pace: Pace) -> Watch {
        self.look_at(vec![run], pace).await.remove(0)
    }

    /// Downloads the newest output of a run that has exceeded its output limit, which the runtime
    /// otherwise holds until the run ends. Call it before showing that output.
    pub async fn fetch_end(&self, watch: &Watch) {
        let fetched = self.runs.fetch_end(watch.run(), Vec::new());
        // Ignore errors: an unreachable runtime is reported in the reply's `connection_error`.
        self.wait(self.elapsed() + LOOK_WITHIN, || "asking the runtime".to_owned(), fetched).await;
    }
}

/// Awaits `future`, or returns `None` as soon as the watched run has a new alert.
async fn unless_alerted<T>(watch: &Watch, future: impl Future<Output = T>) -> Option<T> {
    let mut watch = watch.clone();
    tokio::select! {
        biased;
        value = future => Some(value),
        () = watch.new_alert() => None,
    }
}

/// Awaits a provider's list of runtimes, and fails if that takes longer than [`LOOK_WITHIN`].
pub async fn within_time<T>(lookup: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(LOOK_WITHIN, lookup).await.unwrap_or_else(|_| {
        let message = format!("the provider's listing did not come in {} s", LOOK_WITHIN.as_secs());
        Err(Error::new(Code::AssignmentLookupTimedOut, message))
    })
}
