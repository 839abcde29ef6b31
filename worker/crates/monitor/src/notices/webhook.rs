//! Posts one notice to a webhook, in a form that both Slack and ntfy display without any set-up.
//!
//! Slack reads the JSON body. ntfy would show that body as raw JSON, so fixed headers give it a
//! template that picks out `text`. No header holds anything from a run.

use std::time::Duration;

use base::{Secret, http};
use model::{Notice, Run};
use reqwest::header::{CONNECTION, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use crate::words::{cut, describe};

/// The time limit of a POST. It exceeds the connect timeout, so that a failure to connect, which is
/// safe to retry, is reported as such.
pub(super) const POST_WITHIN: Duration = Duration::from_secs(30);
/// The longest notice, in characters. ntfy takes 4096 bytes, and a Slack section 3000 characters.
const LONGEST_TEXT: usize = 1000;
/// Statuses that mean that the server did not act on the request, so it is safe to retry later.
const TEMPORARY: [StatusCode; 3] =
    [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE];

pub(super) struct Failure {
    /// The cause, which never holds the URL.
    pub why: String,
    /// The shortest pause before a retry. `None` if a retry is useless, or could post twice.
    pub retry_after: Option<Duration>,
}

pub(super) async fn post(url: &Secret, run: &Run, notice: Notice) -> Result<(), Failure> {
    let for_good = |why: String| Failure { why, retry_after: None };
    let url = Url::parse(url.expose()).map_err(|error| for_good(error.to_string()))?;
    let client = http::client(&url).map_err(|error| for_good(error.to_string()))?;
    let request = client
        .post(url)
        .timeout(POST_WITHIN)
        // Never reuse a connection: if it had died, we could not tell whether the POST arrived.
        .header(CONNECTION, "close")
        .header("X-Template", "yes")
        .header("X-Title", "colab-mcp")
        .header("X-Message", "{{.text}}")
        .json(&body(run, notice));
    let response = request.send().await.map_err(|error| Failure {
        retry_after: error.is_connect().then_some(Duration::ZERO),
        why: http::describe(error),
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    Err(Failure {
        why: format!("the URL answered {status}"),
        retry_after: TEMPORARY.contains(&status).then(|| Duration::from_secs(seconds.unwrap_or(0))),
    })
}

fn body(run: &Run, notice: Notice) -> Value {
    let (event, alerts) = match notice {
        Notice::Alert(index) => (run.alerts[index].kind.to_string(), &run.alerts[index..=index]),
        Notice::End => ("ended".to_owned(), &run.alerts[..]),
    };
    let text = cut(&inert(&describe(run, alerts)), LONGEST_TEXT);
    json!({
        "text": text,
        // Slack finds no markup, link or emoji in a `plain_text` block.
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}}],
        "mrkdwn": false,
        "unfurl_links": false,
        "unfurl_media": false,
        "event": event,
        "run_id": run.id,
        "status": run.state.status,
    })
}

/// Replaces what Slack or ntfy would take for a mention, a link or a line break. Look-alike
/// characters are used because ntfy would show Slack's escape sequences literally.
fn inert(text: &str) -> String {
    let replacements = [("<", "‹"), (">", "›"), ("@", "＠"), ("://", "[:]//"), ("\\n", "⧵n")];
    let mut text = text.to_owned();
    for (active, harmless) in replacements {
        text = text.replace(active, harmless);
    }
    text
}
