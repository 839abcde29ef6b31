//! An operation, with its attached buffers and secrets, and its socket and timeout.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use base::Secret;
use bytes::Bytes;
use operations::{Encoded, Operation};
use serde_json::Value;

use crate::dial::Purpose;

/// How long an operation that does not wait for anything may go unanswered.
const TIMEOUT: Duration = Duration::from_secs(20);
const BULK_TIMEOUT: Duration = Duration::from_secs(120);

/// Secrets by name. [`Envelope::with_secrets`] is their only way to a runtime.
pub type Secrets = BTreeMap<String, Secret>;

/// Which of a session's two sockets to use.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Small,
    Bulk,
}

/// An operation that is ready to be sent, and whose reply is an `R`.
pub struct Envelope<R> {
    pub(crate) contents: Contents,
    reply: PhantomData<fn() -> R>,
}

/// The untyped part of an [`Envelope`], so that the code that sends it is compiled only once.
pub struct Contents {
    pub operation: Encoded,
    pub buffers: Vec<Bytes>,
    pub secrets: Secrets,
    pub lane: Lane,
    pub purpose: Purpose,
    pub timeout: Duration,
}

impl Envelope<Value> {
    /// Wraps an operation of any type and leaves its reply as JSON, for a file-transfer transport.
    pub fn untyped(operation: Encoded) -> Self {
        Self::around(operation)
    }
}

impl<R> Envelope<R> {
    pub fn new<O: Operation<Reply = R>>(operation: &O) -> Self {
        Self::around(Encoded::new(operation))
    }

    fn around(operation: Encoded) -> Self {
        let contents = Contents {
            operation,
            buffers: Vec::new(),
            secrets: Secrets::new(),
            lane: Lane::Small,
            purpose: Purpose::Work,
            timeout: TIMEOUT,
        };
        Self { contents, reply: PhantomData }
    }

    pub fn with_buffers(mut self, buffers: Vec<Bytes>) -> Self {
        self.contents.buffers = buffers;
        self
    }

    /// Adds secrets. The operation is then refused unsent if the server's URL came only from a tool
    /// argument.
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        self.contents.secrets = secrets;
        self
    }

    /// Extends the timeout, for an operation that may take this long on the agent.
    pub fn waiting(mut self, wait: Duration) -> Self {
        self.contents.timeout += wait;
        self
    }

    /// Uses the socket for large messages and its longer timeout, so that no small call is delayed.
    pub fn bulk(mut self) -> Self {
        self.contents.lane = Lane::Bulk;
        self.contents.timeout = BULK_TIMEOUT;
        self
    }

    /// Lets this operation connect while a borrowed runtime's session is stopping, as no other may.
    pub(crate) fn while_leaving(mut self) -> Self {
        self.contents.purpose = Purpose::Leave;
        self
    }
}
