//! One call of a tool: its waiting, its cancellation and the sessions it may use.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base::{Code, Error, Result};
use model::{Phase, Run, Session, SessionState};
use providers::Provider;
use runs::{Pace, Watch};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::services::Services;

/// The time limit for a tool that has no `timeout` argument. Some clients give up at 60 s.
const LONGEST_QUESTION: Duration = Duration::from_secs(50);
/// How long a fresh look at a runtime or a provider may hold up an answer.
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
}

/// So that a tool reaches a feature as `call.runs`, for example.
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
        }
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

    /// A `timeout` argument as a duration.
    pub fn timeout(&self, seconds: Option<f64>) -> Duration {
        seconds.map_or(self.settings.wait, Duration::from_secs_f64)
    }

    /// Waits for `future` until `timeout` after the call began, sending what
    /// `describe` says as progress. `None` means that the wait ended first; the
    /// future is then dropped, so it must not own the work.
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

    /// Waits on a run, with its last line as progress.
    pub async fn wait_on<T>(
        &self,
        watch: &Watch,
        timeout: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let describe = || {
            let run = watch.run();
            if let Some(waiting) = run.job().and_then(crate::render::job::waiting) {
                return format!("waiting: {waiting}");
            }
            let line = self.runs.transcript(&run).and_then(|it| it.text().last_line());
            line.ok().flatten().unwrap_or_else(|| run.state.status.to_string())
        };
        self.wait(timeout, describe, future).await
    }

    pub(super) async fn bounded<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        self.bounded_by(None, answer).await
    }

    /// Like `bounded`, but the limit is the caller's `timeout` if one was given.
    pub(super) async fn bounded_by<T>(
        &self,
        timeout: Option<f64>,
        answer: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = timeout.map_or(LONGEST_QUESTION, Duration::from_secs_f64);
        let answer = self.wait(limit, || "waiting for an answer".to_owned(), answer);
        answer.await.unwrap_or_else(|| {
            // What it was waiting for is not known here: a runtime, a provider or a local file.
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

    /// Whether a person pressed stop. A later cancellation may be only the
    /// client's own time limit.
    pub fn was_stopped(&self) -> bool {
        self.cancelled.is_cancelled() && self.elapsed() < self.settings.wait
    }

    /// The provider of this name, or the default one, if tools may use it.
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

    /// The tracked session of this name, or the only one.
    pub fn tracked(&self, name: Option<&str>) -> Result<Session> {
        let mut tracked = self.sessions.tracked()?;
        let names: Vec<String> = tracked.iter().map(|session| session.name.clone()).collect();
        // A job's session is reached only by its name.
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

    /// The tracked session, or else the one that was last stopped.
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

    /// Downloads the newest output of a run that is past its output limit. Call it before a reply
    /// shows that output.
    pub async fn fetch_end(&self, watch: &Watch) {
        let fetched = self.runs.fetch_end(watch.run(), Vec::new());
        // A runtime that cannot be reached shows in the reply's `connection_error`.
        self.wait(self.elapsed() + LOOK_WITHIN, || "asking the runtime".to_owned(), fetched).await;
    }
}

/// Fails a request for a provider's listing if it takes longer than [`LOOK_WITHIN`].
pub async fn within_time<T>(lookup: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(LOOK_WITHIN, lookup).await.unwrap_or_else(|_| {
        let message = format!("the provider's listing did not come in {} s", LOOK_WITHIN.as_secs());
        Err(Error::new(Code::AssignmentLookupTimedOut, message))
    })
}
