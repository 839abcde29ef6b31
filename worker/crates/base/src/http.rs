//! The one HTTP client. WebSockets are upgraded through it, so both honour `HTTPS_PROXY`,
//! `NO_PROXY` and the system's root certificates.

mod link;

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, redirect};
use url::{Host, Url};

pub use self::link::{Link, token};
use crate::{Code, Error, Result};

/// Colab's runtime proxy often needs more than 5 s for a first connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an idle connection is pooled. This is less than it takes to notice a dead link, so that
/// a retry does not reuse a connection that died with it.
const KEEP_IDLE: Duration = Duration::from_secs(15);

/// The HTTP client for `url`. It is built on first use, as loading the system's root certificates
/// would slow every start-up. It follows no redirect, since our tokens travel in headers that a
/// redirect would carry to another host.
pub fn client(url: &Url) -> Result<&'static Client> {
    static GENERAL: OnceLock<Result<Client>> = OnceLock::new();
    if url.scheme() == "http" && is_loopback(url) {
        // A proxy would read the token, and could not reach our loopback anyway.
        return direct_client();
    }
    GENERAL.get_or_init(|| build(Client::builder())).as_ref().map_err(Error::clone)
}

/// The client for plain HTTP that must not go through a proxy.
pub fn direct_client() -> Result<&'static Client> {
    static DIRECT: OnceLock<Result<Client>> = OnceLock::new();
    let client = DIRECT.get_or_init(|| build(Client::builder().no_proxy().tls_certs_only([])));
    client.as_ref().map_err(Error::clone)
}

fn build(builder: ClientBuilder) -> Result<Client> {
    #[allow(deprecated, reason = "ring needs no cmake, unlike the provider that replaces it")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    builder
        .user_agent(concat!("colab-mcp/", env!("CARGO_PKG_VERSION")))
        .http1_only()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(KEEP_IDLE)
        .build()
        .map_err(|cause| {
            Error::new(Code::InvalidSetting, format!("cannot set up HTTP: {}", describe(cause)))
                .with_hint("Check HTTPS_PROXY, SSL_CERT_FILE and the system's root certificates.")
        })
}

/// The body, cut off soon after `limit` bytes, since a server may send without end.
pub async fn body(response: &mut Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => IpAddr::V4(address).is_loopback(),
        Some(Host::Ipv6(address)) => IpAddr::V6(address).is_loopback(),
        None => false,
    }
}

/// Whether a token may be sent to this URL: over TLS, or within this machine.
pub fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// The error with all its causes, and without the URL, which may hold a token.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let first: &dyn std::error::Error = &error;
    let causes = std::iter::successors(Some(first), |cause| cause.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
