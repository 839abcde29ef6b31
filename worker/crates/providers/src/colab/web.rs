//! One HTTP request to Google, limited in time and size, and whether a failed one may have arrived.

use std::time::Duration;

use base::time::Timestamp;
use base::{Code, Error};
use reqwest::header::RETRY_AFTER;
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The size limit for a response. Real ones are a few kilobytes.
const LARGEST_BODY: usize = 1 << 20;
const LONGEST_EXCERPT: usize = 200;

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub enum Failure {
    /// No connection was made, so the server saw nothing.
    NotSent(String),
    TimedOut(Duration),
    /// The server may have acted before the connection broke.
    Broken(String),
}

pub async fn send(request: RequestBuilder, limit: Duration) -> Result<Reply, Failure> {
    let exchange = async {
        let mut response = request.send().await?;
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = header.and_then(|text| retry_after(text, base::time::now()));
        let body = base::http::body(&mut response, LARGEST_BODY).await?;
        Ok::<_, reqwest::Error>(Reply { status: response.status(), retry_after, body })
    };
    match tokio::time::timeout(limit, exchange).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(cause)) if cause.is_connect() || cause.is_builder() => {
            Err(Failure::NotSent(base::http::describe(cause)))
        }
        Ok(Err(cause)) => Err(Failure::Broken(base::http::describe(cause))),
        Err(_) => Err(Failure::TimedOut(limit)),
    }
}

impl Failure {
    /// `server` names who was asked, as the subject of a sentence.
    pub fn error(&self, server: &str) -> Error {
        let message = match self {
            Self::NotSent(cause) => format!("{server} cannot be reached: {cause}"),
            Self::TimedOut(limit) => format!("{server} gave no answer in {} s", limit.as_secs()),
            Self::Broken(cause) => format!("{server} hung up: {cause}"),
        };
        Error::new(Code::ProviderUnreachable, message)
    }
}

impl Reply {
    /// The body of a successful answer, or the error for any other.
    pub fn json<T: DeserializeOwned>(&self, server: &str) -> Result<T, Error> {
        if !self.status.is_success() {
            return Err(self.error(server));
        }
        serde_json::from_slice(self.payload()).map_err(|cause| {
            // Do not pass on serde's message: it quotes values, and one of them may be a token.
            let what = match cause.to_string() {
                _ if self.is_html() => "an HTML page in place of JSON".to_owned(),
                cause if cause.starts_with("missing field") => format!("JSON with a {cause}"),
                _ if cause.is_data() => "JSON of an unknown form".to_owned(),
                _ => "text that is not JSON".to_owned(),
            };
            Error::new(Code::ProviderReplyInvalid, format!("{server} answered with {what}"))
        })
    }

    /// The generic error for an HTTP status that the caller does not handle specially.
    pub fn error(&self, server: &str) -> Error {
        let message = format!("{server} answered {}", self.summary());
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            let error = Error::new(Code::RateLimited, message);
            let Some(wait) = self.retry_after else { return error };
            let seconds = wait.as_secs_f64().ceil() as u64;
            let hint = format!("Wait {seconds} s, then call again.");
            return error.with("retry_after_seconds", seconds).with_hint(hint);
        }
        let passing = self.status.is_server_error();
        Error::new(
            if passing { Code::ProviderUnreachable } else { Code::ProviderReplyInvalid },
            message,
        )
    }

    /// The HTTP status, followed by the start of the response's body unless that is HTML.
    pub fn summary(&self) -> String {
        if self.is_html() {
            return format!("{} with an HTML page", self.status);
        }
        let text = base::secret::scrub(&String::from_utf8_lossy(self.payload()));
        let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
        match words.take(LONGEST_EXCERPT).collect::<String>() {
            words if words.is_empty() => self.status.to_string(),
            words => format!("{}:{words}", self.status),
        }
    }

    /// The body without Google's `)]}'` prefix, which guards against cross-site script inclusion.
    fn payload(&self) -> &[u8] {
        self.body.strip_prefix(b")]}'").unwrap_or(&self.body).trim_ascii()
    }

    fn is_html(&self) -> bool {
        self.payload().starts_with(b"<")
    }
}

/// Reads a `Retry-After` header, which is seconds or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text.trim()).ok()?;
    Some(base::time::between(now, date))
}

#[cfg(test)]
pub fn reply(status: u16, body: impl ToString) -> Reply {
    let status = StatusCode::from_u16(status).unwrap();
    Reply { status, retry_after: None, body: body.to_string().into_bytes() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-10-21T07:28:00Z".parse().unwrap();
        let seconds = |text| retry_after(text, now).map(|wait| wait.as_secs());
        assert_eq!(seconds(" 7 "), Some(7));
        assert_eq!(seconds("Wed, 21 Oct 2026 07:28:30 GMT"), Some(30));
        assert_eq!(seconds("Tue, 20 Oct 2026 07:28:30 GMT"), Some(0));
        assert_eq!(["-1", "NaN", "1e400", "soon", ""].map(seconds), [None; 5]);
    }

    #[test]
    fn an_unreadable_answer_is_described_and_never_quoted() {
        #[derive(Debug, serde::Deserialize)]
        struct Count {
            count: u8,
        }
        let read = |body| reply(200, body).json::<Count>("It");
        assert_eq!(read(")]}'\n{\"count\": 3}").unwrap().count, 3);
        for (body, what) in [
            ("\n<!DOCTYPE html>hunter2", "an HTML page"),
            ("{\"other\": \"hunter2\"}", "missing field `count`"),
            ("{\"count\": \"hunter2\"}", "an unknown form"),
            ("hunter2", "not JSON"),
            ("", "not JSON"),
        ] {
            let error = read(body).unwrap_err();
            assert_eq!(error.code(), Code::ProviderReplyInvalid);
            assert!(
                error.message().contains(what) && !error.message().contains("hunter2"),
                "{error}"
            );
        }
    }
}
