//! The HTTP side of a Jupyter server.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use base::lock::FileLock;
use bytes::Bytes;
use model::{Access, Server};
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use crate::Socket;

pub(crate) const LARGEST_BODY: usize = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for reading a byte range. It is long, as a slow download is fine while it
/// progresses.
const RANGE_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub enum Error {
    /// 401, 403 or 404. Behind a proxy these cannot be told apart: any of them
    /// may mean an expired token, a missing kernel or a machine that is gone.
    Refused(StatusCode),
    Failed(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => write!(f, "the Jupyter server answered {status}"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(base::http::describe(error))
    }
}

#[derive(Deserialize)]
pub(crate) struct Kernel {
    pub id: String,
}

/// Makes requests to one server. It holds no connection.
#[derive(Clone)]
pub struct Client {
    pub(crate) server: Server,
}

impl Client {
    pub fn new(server: &Server) -> Self {
        Self { server: server.clone() }
    }

    /// Succeeds if the server answers and accepts the token.
    pub async fn check(&self) -> Result<(), Error> {
        self.kernels().await.map(drop)
    }

    /// The ids of the running kernels.
    pub async fn kernels(&self) -> Result<Vec<String>, Error> {
        let response = send(self.request(Method::GET, &["api", "kernels"])?).await?;
        let kernels: Vec<Kernel> = json(response).await?;
        Ok(kernels.into_iter().map(|kernel| kernel.id).collect())
    }

    /// Starts a kernel and returns its id.
    pub async fn start_kernel(&self) -> Result<String, Error> {
        let request = self.request(Method::POST, &["api", "kernels"])?;
        let kind: BTreeMap<_, _> =
            self.server.kernelspec.iter().map(|name| ("name", name)).collect();
        let response = send(request.json(&kind)).await?;
        Ok(json::<Kernel>(response).await?.id)
    }

    pub async fn shut_down_kernel(&self, id: &str) -> Result<(), Error> {
        send(self.request(Method::DELETE, &["api", "kernels", id])?).await.map(drop)
    }

    /// Downloads exactly this byte range of a file. `path` is relative to the server's root.
    pub async fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes, Error> {
        let names: Vec<&str> =
            ["files"].into_iter().chain(path.trim_start_matches('/').split('/')).collect();
        let request = self
            .request(Method::GET, &names)?
            .header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1))
            .header(header::ACCEPT_ENCODING, "identity")
            .timeout(RANGE_TIMEOUT);
        let stalled = |_| Error::Failed("a download stalled".to_owned());
        let mut response = timeout(REQUEST_TIMEOUT, send(request)).await.map_err(stalled)??;
        let length = (range.end - range.start) as usize;
        let mut content = Vec::with_capacity(length);
        while content.len() <= length
            && let Some(chunk) =
                timeout(REQUEST_TIMEOUT, response.chunk()).await.map_err(stalled)??
        {
            content.extend_from_slice(&chunk);
        }
        match content.len() == length {
            true => Ok(content.into()),
            false => {
                Err(Error::Failed(format!("a range of {length} bytes came with another length")))
            }
        }
    }

    /// Opens a kernel's channels.
    pub async fn connect(&self, kernel: &str) -> Result<Socket, Error> {
        // Use a new Jupyter session id, since reusing one would disconnect the socket that has it.
        let session = base::random_id();
        // Offer no WebSocket subprotocol: Colab's proxy is only known to work without one.
        let request = self
            .request(Method::GET, &["api", "kernels", kernel, "channels"])?
            .query(&[("session_id", &session)])
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = send(request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let status = response.status();
            return Err(Error::Failed(format!("a WebSocket request was answered with {status}")));
        }
        Ok(Socket::new(response.upgrade().await?, session).await)
    }

    pub(crate) fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        if self.server.port_lock.as_ref().is_some_and(|lock| !FileLock::is_held(lock)) {
            return Err(Error::Failed("its tunnel has closed".to_owned()));
        }
        let mut url = self.server.url.clone();
        url.path_segments_mut()
            .map_err(|()| Error::Failed("the server's URL cannot have a path".to_owned()))?
            .pop_if_empty()
            .extend(path);
        let client =
            if self.server.direct { base::http::direct_client() } else { base::http::client(&url) };
        let client = client.map_err(|error| Error::Failed(error.to_string()))?;
        let mut request = client.request(method.clone(), url).timeout(REQUEST_TIMEOUT);
        if matches!(self.server.access, Access::Token(_)) && method != Method::GET {
            // A server with no token requires an XSRF cookie and a header with the same value.
            let proof = base::random_id();
            request = request.header(header::COOKIE, format!("_xsrf={proof}"));
            request = request.header("x-xsrftoken", proof);
        }
        let (name, value) = match &self.server.access {
            Access::Token(token) if token.expose().is_empty() => return Ok(request),
            Access::Token(token) => ("authorization", format!("token {}", token.expose())),
            Access::Header { name, token } => (name.as_str(), token.expose().to_owned()),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Error::Failed("the server's token is not valid in a header".to_owned()))?;
        value.set_sensitive(true);
        Ok(request.header(name, value))
    }
}

async fn json<T: DeserializeOwned>(mut response: Response) -> Result<T, Error> {
    let body = base::http::body(&mut response, LARGEST_BODY).await?;
    serde_json::from_slice(&body).map_err(|_| {
        let limit = LARGEST_BODY >> 20;
        Error::Failed(format!("the server's answer is not Jupyter's, or is over {limit} MiB"))
    })
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    match response.status() {
        status if status.is_success() || status.is_informational() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            Err(Error::Refused(status))
        }
        status => Err(Error::Failed(format!("the Jupyter server answered {status}"))),
    }
}
