//! Sends operations to a session's agent, and reconnects automatically.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result, locked, time};
use model::{Session, SessionId, usable};
use operations::Operation;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use crate::SessionRecords;
use crate::connection::{Connection, Failure, Package};
use crate::dial::{self, Purpose};
use crate::envelope::{Contents, Envelope, Lane};
use crate::reply::{CallError, Reply};

/// The pauses before each resend. Resending is safe, as an operation acts only once.
const RETRY_PAUSES: [Duration; 2] = [Duration::ZERO, Duration::from_millis(500)];
/// The most bulk requests at once: enough to fill a high-latency link, and few enough to bound
/// memory.
const BULK_IN_FLIGHT: usize = 4;

/// This process's client for one session's agent. Cheap to clone.
#[derive(Clone)]
pub struct Agent {
    pub(crate) sessions: SessionRecords,
    pub(crate) session_id: SessionId,
    lines: Arc<Lines>,
}

/// The sockets to one runtime. Bulk data has its own socket, so that it cannot delay a small call.
struct Lines {
    small: Mutex<Line>,
    bulk: Mutex<Line>,
    bulk_slots: Semaphore,
}

#[derive(Default)]
struct Line {
    connection: Option<Arc<Connection>>,
    /// The last failure to connect. Callers that queued behind that try share its error, instead of
    /// each trying again.
    failure: Option<(Instant, Error)>,
}

impl Default for Lines {
    fn default() -> Self {
        let bulk_slots = Semaphore::new(BULK_IN_FLIGHT);
        Self { small: Mutex::default(), bulk: Mutex::default(), bulk_slots }
    }
}

/// This process's sockets to agents: one set for each session, shared by all callers.
#[derive(Default)]
pub struct Connections(std::sync::Mutex<HashMap<SessionId, Arc<Lines>>>);

impl Connections {
    pub fn agent(&self, sessions: SessionRecords, session_id: &SessionId) -> Agent {
        let lines = locked(&self.0).entry(session_id.clone()).or_default().clone();
        Agent { sessions, session_id: session_id.clone(), lines }
    }

    /// Closes the sockets of all sessions that are not in `tracked`.
    pub fn keep_only(&self, tracked: &[Session]) {
        locked(&self.0).retain(|id, _| tracked.iter().any(|session| session.id == *id));
    }
}

impl Agent {
    pub fn session_id(&self) -> &SessionId {
        &self.session_id
    }

    /// Carries out an operation. The agent checks in the same request that the machine is still the
    /// session's, so on an open connection this takes one round trip.
    ///
    /// Dropping the future ends only the wait: the operation may still happen.
    pub async fn send<R: DeserializeOwned>(
        &self,
        envelope: &Envelope<R>,
    ) -> Result<Reply<R>, CallError> {
        self.send_contents(&envelope.contents).await?.typed().map_err(CallError::Unanswered)
    }

    /// Like [`Agent::send`], for an operation that needs no buffers, secrets or longer
    /// timeout.
    pub async fn call<O: Operation>(&self, operation: &O) -> Result<O::Reply, CallError> {
        Ok(self.send(&Envelope::new(operation)).await?.result)
    }

    async fn send_contents(&self, contents: &Contents) -> Result<Reply<Value>, CallError> {
        let Contents { operation, buffers, secrets, lane, purpose, timeout } = contents;
        let _slot = match lane {
            Lane::Bulk => self.lines.bulk_slots.acquire().await.ok(),
            Lane::Small => None,
        };
        let request = json!({
            "operation": operation.name(),
            // The same in every try, so that the agent can tell a resend from a new request.
            "call": base::random_id(),
            "fingerprint": self.session_id,
            "arguments": operation.arguments(),
            "secrets": secrets,
        });
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut may_have_arrived = false;
        loop {
            let error = match self.connection_for(*lane, *purpose).await {
                // Every secret is sent through here, so no tool can skip this check.
                Ok(connection) if !connection.is_trusted && !secrets.is_empty() => no_secrets(),
                Ok(connection) => {
                    match connection.ask(request.clone(), buffers.clone(), *timeout).await {
                        Ok(answer) => match Reply::parse(answer).map_err(|error| self.noted(error))
                        {
                            Ok(reply) => return Ok(reply),
                            // Not a refusal: the machine that was replaced may have acted on an
                            // earlier try.
                            Err(error) if error.code() == Code::RuntimeReplaced => error,
                            Err(error) => return Err(CallError::Refused(error)),
                        },
                        Err(failure) => {
                            may_have_arrived |= matches!(failure, Failure::Lost(_));
                            failure.into()
                        }
                    }
                }
                Err(error) => error,
            };
            match pauses.next().filter(|_| error.code() == Code::NotSubmitted) {
                Some(pause) => tokio::time::sleep(pause).await,
                None if may_have_arrived => return Err(CallError::Unanswered(error)),
                None => return Err(CallError::NotSent(error)),
            }
        }
    }

    /// Reads the agent's status by executing code in the kernel, which a provider counts as
    /// activity.
    pub async fn execute_status(&self) -> Result<()> {
        let connection = self.connection(Lane::Small).await?;
        let session = self.sessions.get(&self.session_id)?;
        let attached = connection.attach(&session, Package::Named).await;
        let unfinished = attached.map_err(|error| self.noted(error))?.unfinished;
        tracing::debug!(session = session.name, unfinished, "read the runtime's status");
        Ok(())
    }

    /// Connects ahead of use, with the stored token and control kernel. It never changes the store.
    pub async fn warm(&self, session: &Session) -> Result<()> {
        let connection = Arc::new(dial::as_stored(session).await?);
        self.lines.small.lock().await.connection.get_or_insert(connection);
        Ok(())
    }

    /// Opens the socket for large messages ahead of its use.
    pub async fn open_bulk(&self) -> Result<()> {
        self.connection(Lane::Bulk).await.map(drop)
    }

    /// Whether the socket for large messages is open, so that a request would be sent at once.
    pub fn has_bulk(&self) -> bool {
        let line = self.lines.bulk.try_lock();
        line.is_ok_and(|line| line.connection.as_ref().is_some_and(|open| open.is_open()))
    }

    /// Closes the socket for large messages unless it is in use. The kernel reports each request to
    /// every socket, so an idle socket adds traffic to every small call.
    pub async fn rest(&self) {
        if self.lines.bulk_slots.available_permits() == BULK_IN_FLIGHT {
            self.lines.bulk.lock().await.connection = None;
        }
    }

    pub(crate) async fn connection(&self, lane: Lane) -> Result<Arc<Connection>> {
        self.connection_for(lane, Purpose::Work).await
    }

    async fn connection_for(&self, lane: Lane, purpose: Purpose) -> Result<Arc<Connection>> {
        // Reread the session, as another process may have found its runtime gone or replaced.
        let session = usable(self.sessions.get(&self.session_id)?)?;
        let asked_at = Instant::now();
        let mut line = match lane {
            Lane::Small => self.lines.small.lock().await,
            Lane::Bulk => self.lines.bulk.lock().await,
        };
        match line.connection.as_ref().filter(|open| open.is_open()) {
            Some(connection) if connection.serves(&session) => return Ok(connection.clone()),
            // The server's URL or trust has changed. Closing makes waiting requests reconnect.
            Some(connection) => connection.close(),
            None => {}
        }
        if let Some((_, error)) =
            line.failure.as_ref().filter(|(at, _)| *at > asked_at && purpose == Purpose::Work)
        {
            return Err(error.clone());
        }
        let dialled = dial::dial(&self.sessions, &self.session_id, purpose).await;
        let dialled = dialled.map(Arc::new).map_err(|error| self.noted(error));
        line.connection = dialled.as_ref().ok().cloned();
        line.failure = dialled.as_ref().err().map(|error| (Instant::now(), error.clone()));
        dialled
    }

    /// Passes the error on. If it says that the machine was replaced, that is recorded in the
    /// session, so that later calls fail without reconnecting.
    fn noted(&self, error: Error) -> Error {
        if error.code() != Code::RuntimeReplaced {
            return error;
        }
        let marked = self.sessions.update_allocation(&self.session_id, |allocation| {
            allocation.replaced_at.get_or_insert_with(time::now);
        });
        marked.and_then(usable).err().unwrap_or(error)
    }
}

/// The error for sending secrets to a server whose URL came only from a tool argument.
fn no_secrets() -> Error {
    let message = "secrets never go to a server whose URL was given only as an argument";
    Error::new(Code::SecretNotAvailable, message).with_hint(format!(
        "Leave `secrets` out, or have the user set {}JUPYTER_URL to this server.",
        base::settings::PREFIX
    ))
}
