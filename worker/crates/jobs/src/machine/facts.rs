//! The inputs of a job's state machine: the stored state of the current session and process.

use base::time::Timestamp;
use base::{Code, Error};
use model::{Cause, Phase, Run, RunId, Session, State, Status};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub runtime: Runtime,
    pub process: Option<Process>,
    /// What the job is waiting for: a start-up or preparation step, or an unresponsive runtime.
    pub detail: Option<String>,
}

/// The state of the session of a job's current attempt.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// The runtime's hardware and compute units per hour, once it is allocated and has answered.
    pub delivered: Option<(String, Option<f64>)>,
    pub is_ready: bool,
    /// Someone has asked for the session to stop.
    pub is_stopping: bool,
    /// The session has ended, and the provider has confirmed that its runtime is released.
    pub is_released: bool,
    /// Why the provider no longer has the machine, as a cause and a message.
    pub loss: Option<(Cause, String)>,
    pub failure: Option<StartFailure>,
    /// When the last keep-alive ping succeeded.
    pub pinged_at: Option<Timestamp>,
    /// When the provider will reclaim the runtime, if that is known.
    pub ends_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub enum StartFailure {
    /// The provider gave no runtime, but may give one if it is asked later.
    Refused(String),
    /// A runtime was allocated, but was lost before it was ready.
    Lost(String),
    /// Another try would fail in the same way.
    Final { cause: Cause, message: String, run_id: Option<RunId> },
}

#[derive(Clone, Debug)]
pub struct Process {
    pub id: RunId,
    pub state: State,
    /// When the runtime last reported the process's state.
    pub seen_at: Option<Timestamp>,
}

impl Runtime {
    /// Summarises a session for the state machine. `setup` is the run of the set-up command that
    /// made its start fail, if there is one.
    pub fn of(session: &Session, setup: Option<&Run>) -> Self {
        let delivered = session.runtime().filter(|_| session.machine().is_some());
        let loss = match session.loss() {
            Some(loss) => Some((Cause::from_word(&loss.cause), loss.message.clone())),
            None if session.is_replaced() => {
                Some((Cause::RuntimeReplaced, "its machine was replaced".to_owned()))
            }
            None => session.is_gone().then(|| {
                (Cause::RuntimeLost, "its provider no longer lists the runtime".to_owned())
            }),
        };
        Self {
            delivered: delivered.map(|it| (it.hardware.to_string(), session.units_per_hour())),
            is_ready: session.phase() == Phase::Ready,
            is_stopping: session.phase() > Phase::Ready,
            is_released: session.phase() == Phase::Ended,
            loss,
            failure: session.start_failure().map(|error| StartFailure::of(error, session, setup)),
            pinged_at: session.keepalive.succeeded_at,
            ends_at: session.traits().ends_at,
        }
    }
}

impl StartFailure {
    fn of(error: &Error, session: &Session, setup: Option<&Run>) -> Self {
        let message = error.message().to_owned();
        let codes = session.start.refusals.iter().map(|refusal| refusal.code).chain([error.code()]);
        let was_cut = setup.map_or(may_pass(error.code()), |run| run.state.status == Status::Lost);
        match session.runtime() {
            None if codes.into_iter().any(may_pass) => Self::Refused(message),
            Some(_) if was_cut => Self::Lost(message),
            _ => Self::Final {
                cause: Cause::from_word(error.code().as_str()),
                message: format!("{message}. {}", error.hint())
                    .replace("colab_start", "colab_job_start"),
                run_id: setup.map(|run| run.id.clone()),
            },
        }
    }
}

/// Whether an error with this code may be transient, so that the same job could succeed later.
fn may_pass(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        NoStock
            | TooManyRuntimes
            | QuotaSpent
            | RateLimited
            | ProviderUnreachable
            | ProviderReplyInvalid
            | SshFailed
            | AllocationUnknown
            | NotSubmitted
            | AssignmentGone
            | RuntimeReplaced
            | RuntimeIo
            | NotSignedIn
            | SignInRevoked
            | SignInFailed
            | AccountMismatch
            | SecretNotAvailable
    )
}

impl Process {
    pub fn of(run: &Run) -> Self {
        Self { id: run.id.clone(), state: run.state.clone(), seen_at: run.observed_at() }
    }
}
