//! What comes back from the agent: a reply, or why there is none.

use std::io::Read;

use base::{Code, Error, Result};
use bytes::Bytes;
use jupyter::Message;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The limit on a decompressed reply. Our agent stays below it, but the runtime is not trusted.
const MAX_INFLATED: u64 = 8 << 20;

#[derive(Debug)]
pub enum CallError {
    /// The runtime never received the request.
    NotSent(Error),
    /// The agent answered with an error.
    Refused(Error),
    /// The request was sent, and no readable answer came. The error is that of the last try.
    Unanswered(Error),
}

impl CallError {
    /// The underlying error, for a caller that does not care whether the request was sent.
    pub fn into_cause(self) -> Error {
        let (Self::NotSent(error) | Self::Refused(error) | Self::Unanswered(error)) = self;
        error
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotSent(error) | CallError::Refused(error) => {
                error.with("request_submission", "not_submitted")
            }
            CallError::Unanswered(error) if error.code() == Code::NotSubmitted => {
                Error::new(Code::OutcomeUnknown, error.message())
                    .with("request_submission", "outcome_unknown")
            }
            CallError::Unanswered(error) => error.with("request_submission", "outcome_unknown"),
        }
    }
}

pub struct Reply<R> {
    pub result: R,
    /// The bytes that came with the result.
    pub content: Bytes,
}

impl Reply<Value> {
    pub(crate) fn parse(mut answer: Message) -> Result<Self> {
        if let Some(error) = answer.content.get_mut("error").map(Value::take) {
            return Err(refusal(error));
        }
        let result = answer.content["result"].take();
        let mut content = answer.buffers.pop().unwrap_or_default();
        if result["deflated"] == true {
            let mut inflated = Vec::new();
            let mut reader = flate2::read::ZlibDecoder::new(&content[..]).take(MAX_INFLATED + 1);
            if reader.read_to_end(&mut inflated).map_err(malformed)? as u64 > MAX_INFLATED {
                return Err(malformed(format!("it inflates to over {} MiB", MAX_INFLATED >> 20)));
            }
            content = inflated.into();
        }
        Ok(Self { result, content })
    }

    pub(crate) fn typed<R: DeserializeOwned>(self) -> Result<Reply<R>> {
        let Self { result, content } = self;
        Ok(Reply { result: R::deserialize(result).map_err(malformed)?, content })
    }
}

fn refusal(body: Value) -> Error {
    let code = serde_json::from_value(body["code"].clone()).unwrap_or(Code::Internal);
    let error = Error::new(code, body["message"].as_str().unwrap_or_default());
    match body.get("path") {
        Some(path) => error.with("path", path),
        None => error,
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("the agent's answer is malformed: {cause}"))
}
