//! What the store says of a job's current attempt.

use base::time::Timestamp;
use base::{Code, Error};
use model::{Cause, Phase, Run, RunId, Session, State, Status};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub runtime: Runtime,
    pub process: Option<Process>,
    /// What the session's start is doing, or why its runtime cannot be reached.
    pub detail: Option<String>,
}

/// The attempt's session.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    /// Its hardware and rate, once it has been delivered and reached.
    pub delivered: Option<(String, Option<f64>)>,
    pub is_ready: bool,
    /// Someone has asked for the session to stop.
    pub is_stopping: bool,
    /// The provider's listing has confirmed that nothing is left of it.
    pub is_released: bool,
    /// Why the provider no longer has the machine, as a word and a sentence.
    pub loss: Option<(Cause, String)>,
    pub failure: Option<StartFailure>,
    /// When the last keep-alive ping succeeded.
    pub pinged_at: Option<Timestamp>,
    /// When the provider will take it back.
    pub ends_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub enum StartFailure {
    /// No runtime came, and asking later may bring one.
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
    /// `setup` is the set-up command that the session's failure names, if it names one.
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

/// Whether the cause may go away with no change to the job.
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
