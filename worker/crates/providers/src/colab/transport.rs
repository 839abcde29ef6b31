//! Authenticated requests to Colab's `/tun/m` routes, and the rules for retrying them.

use std::sync::Arc;
use std::time::Duration;

use base::{Backoff, Code, Error, Result, Secret, Settings};
use model::Owner;
use reqwest::header::{ACCEPT, CONTENT_LENGTH};
use reqwest::{RequestBuilder, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::wire::SERVER;
use crate::colab::auth::Bearer;
use crate::colab::settings::ColabSettings;
use crate::colab::web::{self, Failure, Reply};

/// The pauses between attempts, unless the server's `Retry-After` asks for longer.
const PAUSES: Backoff =
    Backoff::new(Duration::from_millis(200), Duration::from_secs(2)).growing_by(3.0);
const RETRIES: usize = 2;
/// No retry starts later than this after the first attempt. It leaves time for one retry after a
/// request that timed out.
const PATIENCE: Duration = Duration::from_secs(20);
/// The client name that we send. The tunnel routes are only known to work with the names of
/// Google's own clients.
const CLIENT_AGENT: &str = "colab-cli";

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Get,
    /// A request that Colab forwards to the runtime, which may never answer it.
    Ping(Duration),
    /// A POST that is harmless if it arrives twice.
    Post {
        xsrf: &'a Secret,
    },
    /// A POST that is retried only if the previous attempt certainly had no effect.
    PostOnce {
        xsrf: &'a Secret,
        limit: Duration,
    },
}

pub struct Transport {
    settings: Arc<Settings>,
}

impl Transport {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self { settings: settings.clone() }
    }

    pub fn url(&self, route: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.settings.section::<ColabSettings>().url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["tun", "m"]).extend(route);
        }
        url.query_pairs_mut().extend_pairs(query).append_pair("authuser", "0");
        url
    }

    /// The reply, whatever its status, and the account that the request was sent as.
    pub async fn answer(&self, url: &Url, call: Call<'_>) -> Result<(Reply, Owner)> {
        let (outcome, owner) = self.send(url, call).await?;
        Ok((outcome.map_err(|failure| failure.error(SERVER))?, owner))
    }

    /// Sends the request, with retries. The outer error means that Colab did not act on it.
    pub async fn send(&self, url: &Url, call: Call<'_>) -> Result<(Result<Reply, Failure>, Owner)> {
        let mut bearer = Bearer::current(&self.settings).await?;
        let (started, mut pauses, mut replaced) = (Instant::now(), PAUSES.pauses(RETRIES), false);
        loop {
            let outcome = web::send(request(url, call, &bearer)?, call.limit()).await;
            if let Ok(reply) = &outcome
                && reply.status == StatusCode::UNAUTHORIZED
            {
                if std::mem::replace(&mut replaced, true) {
                    return Err(rejected(&bearer, reply));
                }
                bearer = bearer.replace(&self.settings).await?;
                continue;
            }
            let asked = outcome.as_ref().ok().and_then(|reply| reply.retry_after);
            let pause = pauses.next().map(|usual| asked.unwrap_or(usual).max(usual));
            match pause.filter(|pause| *pause < PATIENCE.saturating_sub(started.elapsed())) {
                Some(pause) if call.may_repeat(&outcome) => tokio::time::sleep(pause).await,
                _ => return Ok((outcome, bearer.owner)),
            }
        }
    }
}

impl Call<'_> {
    fn limit(self) -> Duration {
        match self {
            Self::Ping(limit) | Self::PostOnce { limit, .. } => limit,
            Self::Get | Self::Post { .. } => web::REQUEST_TIMEOUT,
        }
    }

    fn may_repeat(self, outcome: &Result<Reply, Failure>) -> bool {
        match (outcome, self) {
            (Err(Failure::NotSent(_)), _) => true,
            (Ok(reply), _) if reply.status == StatusCode::TOO_MANY_REQUESTS => true,
            (_, Self::PostOnce { .. }) | (Err(Failure::TimedOut(_)), Self::Ping(_)) => false,
            (Ok(reply), _) => reply.status.is_server_error(),
            (Err(_), _) => true,
        }
    }
}

fn request(url: &Url, call: Call<'_>, bearer: &Bearer) -> Result<RequestBuilder> {
    let client = base::http::client(url)?;
    let request = match call {
        Call::Get => client.get(url.clone()),
        Call::Ping(_) => client.get(url.clone()).header("X-Colab-Tunnel", "Google"),
        Call::Post { xsrf } | Call::PostOnce { xsrf, .. } => client
            .post(url.clone())
            .header("X-Goog-Colab-Token", xsrf.expose())
            .header(CONTENT_LENGTH, 0),
    };
    Ok(request
        .bearer_auth(bearer.token.expose())
        .header(ACCEPT, "application/json")
        .header("X-Colab-Client-Agent", CLIENT_AGENT))
}

/// The error for when Colab rejects a token that Google has only just issued.
fn rejected(bearer: &Bearer, reply: &Reply) -> Error {
    let message = format!(
        "Colab answered {} to the sign-in in {}, which may lack the email or Colab permission",
        reply.status,
        bearer.source.path.display()
    );
    bearer.source.origin.error(Code::SignInFailed, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::colab::web::reply;

    #[test]
    fn an_assignment_is_repeated_only_if_it_surely_did_nothing() {
        let post = Call::PostOnce { xsrf: &Secret::new("x"), limit: PATIENCE };
        let repeats = |outcome| (Call::Get.may_repeat(&outcome), post.may_repeat(&outcome));
        assert_eq!(repeats(Err(Failure::NotSent(String::new()))), (true, true));
        assert_eq!(repeats(Ok(reply(429, ""))), (true, true));
        assert_eq!(repeats(Err(Failure::Broken(String::new()))), (true, false));
        assert_eq!(repeats(Err(Failure::TimedOut(PATIENCE))), (true, false));
        assert_eq!(repeats(Ok(reply(502, ""))), (true, false));
        assert_eq!(repeats(Ok(reply(404, ""))), (false, false));
    }
}
