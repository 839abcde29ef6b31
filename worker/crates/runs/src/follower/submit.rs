//! Sends a run to its runtime. Every resend uses the same run id, so the work starts only once.

use agent_client::operations::{Poll, SubmitCells, SubmitProcess};
use agent_client::{CallError, Envelope};
use base::{Code, Error, Result};
use model::{Cause, Status};

use super::Follower;
use crate::Submission;
use crate::submission::Work;

/// How long the submit request waits for the run to end. Short work ends within this, and so costs
/// one round trip. The wait is short because the caller needs to learn promptly whether longer work
/// was accepted.
const FIRST_POLL_SECONDS: f64 = 0.25;
/// How often to try starting a kernel, as a dead kernel's supervising process may be slow to exit.
const KERNEL_TRIES: usize = 3;

impl Follower {
    /// Sends the run. Afterwards it is confirmed or refused, or else a later poll with `fence` set
    /// decides whether it started.
    pub async fn submit(&self, submission: &Submission) {
        let outcome = match self.send(submission).await {
            Ok(()) => Ok(()),
            Err(CallError::NotSent(error)) => self.refuse(error),
            // These two errors can occur after the work has begun, so they do not end the run.
            Err(CallError::Refused(error))
                if matches!(error.code(), Code::RuntimeIo | Code::Internal) =>
            {
                self.update_execution(|execution| execution.refusal = Some(error))
            }
            // This error can also come after the start, if the work deletes its own run folder.
            Err(CallError::Refused(error)) if error.code() == Code::RunNotFound => Err(error),
            Err(CallError::Refused(error)) => self.refuse(error),
            Err(CallError::Unanswered(error)) => Err(error),
        };
        if let Err(error) = outcome {
            self.failed(error);
        }
    }

    async fn send(&self, submission: &Submission) -> Result<(), CallError> {
        let poll = self.next_poll().map_err(CallError::NotSent)?;
        let poll = Poll { wait: FIRST_POLL_SECONDS, ..poll };
        let agent = self.agent().map_err(CallError::NotSent)?;
        let copied_runs = self.copied_runs.take(agent.session_id());
        let envelope = match submission.work() {
            Work::Process(work) => {
                Envelope::new(&SubmitProcess { work, poll: poll.clone(), copied_runs })
            }
            Work::Cells(work) => {
                Envelope::new(&SubmitCells { work, poll: poll.clone(), copied_runs })
            }
        };
        let envelope = envelope.with_secrets(submission.secrets.clone());
        let mut tries = 0;
        let reply = loop {
            match (agent.send(&envelope).await, submission.kernel()) {
                (Err(CallError::Refused(error)), Some(kernel))
                    if error.code() == Code::KernelNeeded && tries < KERNEL_TRIES =>
                {
                    tries += 1;
                    agent.provide_kernel(kernel).await.map_err(CallError::NotSent)?;
                }
                (reply, _) => break reply?,
            }
        };
        self.take_page(&poll, reply).await.map_err(CallError::Unanswered)
    }

    fn refuse(&self, error: Error) -> Result<()> {
        let message = format!("it did not run: {}", error.message());
        let refuse = |run: &mut model::Run| {
            run.state.end(Status::Cancelled, Cause::NeverStarted, message);
            if let Some(execution) = run.execution_mut() {
                execution.refusal = Some(error);
            }
            run.mark_complete();
        };
        self.update(refuse).map(drop)
    }
}
