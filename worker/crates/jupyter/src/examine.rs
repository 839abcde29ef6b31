//! Requests that diagnose a server. A person has to fix their failures, so each error names the
//! cause.

use std::collections::BTreeMap;
use std::time::Duration;

use base::{Code, Error, Result};
use model::Access;
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::Client;
use crate::client::{Kernel, LARGEST_BODY};

/// How long to wait for an answer. A tunnel whose far end has gone often accepts the connection and
/// then stays silent.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
struct KernelSpecs {
    default: String,
    kernelspecs: BTreeMap<String, KernelSpec>,
}

#[derive(Deserialize)]
struct KernelSpec {
    spec: Language,
}

#[derive(Deserialize)]
struct Language {
    #[serde(default)]
    language: String,
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Client {
    /// Lists the running kernels' ids, like [`Client::kernels`], but with a specific error code for
    /// each cause of failure.
    pub async fn examine(&self) -> Result<Vec<String>> {
        let kernels: Vec<Kernel> = self.fetch("kernels").await?;
        Ok(kernels.into_iter().map(|kernel| kernel.id).collect())
    }

    /// The name of a Python kernelspec on the server, preferring the server's default.
    pub async fn python_kernelspec(&self) -> Result<String> {
        let KernelSpecs { default, kernelspecs } = self.fetch("kernelspecs").await?;
        let is_python = |name: &&str| {
            kernelspecs.get(*name).is_some_and(|it| it.spec.language.eq_ignore_ascii_case("python"))
        };
        let names = kernelspecs.keys().map(String::as_str);
        let found = [default.as_str(), "python3"].into_iter().chain(names).find(is_python);
        found.map(str::to_owned).ok_or_else(|| {
            Error::new(Code::NotSupported, format!("{} has no Python kernel", self.server.url))
                .with_hint("Install ipykernel where the server runs.")
        })
    }

    /// A link, with the token in it, that opens JupyterLab or else the classic `/tree` page.
    pub async fn browser_link(&self) -> Result<Url> {
        let missing = |what: &str, hint: &str| {
            Error::new(Code::NotSupported, format!("the session's server {what}")).with_hint(hint)
        };
        let Access::Token(token) = &self.server.access else {
            return Err(missing(
                "takes no token from a link",
                "Open it on its provider's own site.",
            ));
        };
        self.examine().await?;
        for page in ["lab", "tree"] {
            if self.get(&[page]).await?.status != StatusCode::NOT_FOUND {
                let mut link = self.server.url.join(page).map_err(Error::internal)?;
                if !token.expose().is_empty() {
                    link.query_pairs_mut().append_pair("token", token.expose());
                }
                return Ok(link);
            }
        }
        Err(missing(
            "has no JupyterLab",
            "Install jupyterlab beside jupyter_server, and start anew.",
        ))
    }

    async fn fetch<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let answer = self.get(&["api", name]).await?;
        if answer.status.is_success()
            && let Ok(wanted) = serde_json::from_slice(&answer.body)
        {
            return Ok(wanted);
        }
        let (code, what) = answer.fault(&self.server.url);
        let error = Error::new(code, format!("{} {what}", self.server.url));
        let error = error.with("http_status", answer.status.as_u16());
        // `/api` needs no token. If it is refused too, the server may be rejecting the host name
        // that we use.
        if code == Code::JupyterTokenRefused
            && self.get(&["api"]).await.is_ok_and(|it| it.status == StatusCode::FORBIDDEN)
        {
            let hint = "Check the token. Behind a tunnel or proxy, also start Jupyter with \
                        --ServerApp.allow_remote_access=True: it refuses every request.";
            return Err(error.with_hint(hint));
        }
        Err(error)
    }

    async fn get(&self, path: &[&str]) -> Result<Answer> {
        let request = self.request(Method::GET, path).map_err(Error::internal)?;
        let exchange = async {
            let mut response = request.timeout(PATIENCE).send().await?;
            let body = base::http::body(&mut response, LARGEST_BODY).await?;
            Ok(Answer { status: response.status(), headers: response.headers().clone(), body })
        };
        exchange.await.map_err(|cause| {
            let cause = base::http::describe(cause);
            // Match on the text, as the TLS library's error is boxed where a downcast
            // cannot reach it.
            let is_tls = cause.contains("invalid peer certificate");
            let code = if is_tls { Code::CertificateRefused } else { Code::JupyterTunnelDown };
            Error::new(code, format!("{} cannot be reached: {cause}", self.server.url))
        })
    }
}

impl Answer {
    /// The error code for this response, and the rest of a sentence whose subject is the server.
    /// The response's own text is never quoted.
    fn fault(&self, asked: &Url) -> (Code, String) {
        let status = self.status;
        let is_page = self.body.trim_ascii_start().starts_with(b"<")
            || self.header(header::CONTENT_TYPE.as_str()).starts_with("text/html");
        let wants_password = self.header("www-authenticate").to_lowercase().starts_with("basic");
        let (code, what) = match status.as_u16() {
            300..=399 => return self.redirection(asked),
            // ngrok answers 404 if nothing is behind the tunnel, so recognise its error header.
            _ if self.headers.contains_key("ngrok-error-code") => {
                (Code::JupyterTunnelDown, "is a tunnel with no server behind it")
            }
            200..=299 | 401 | 403 | 511 if wants_password || (is_page && !self.body.is_empty()) => {
                (Code::JupyterLoginPage, "shows a login page in place of Jupyter's API")
            }
            401 | 403 => (Code::JupyterTokenRefused, "refused the token"),
            429 => (Code::RateLimited, "limits the rate of requests"),
            407 | 408 | 424 | 500.. => {
                (Code::JupyterTunnelDown, "answers, but the server behind it does not")
            }
            _ => (Code::JupyterNotFound, "is not a Jupyter server"),
        };
        (code, format!("{what} ({status})"))
    }

    fn redirection(&self, asked: &Url) -> (Code, String) {
        let Ok(mut target) = asked.join(self.header(header::LOCATION.as_str())) else {
            return (Code::JupyterNotFound, "redirects to nowhere".to_owned());
        };
        target.set_query(None);
        target.set_fragment(None);
        let _ = target.set_password(None);
        let (code, what) = match target.path() {
            path if path.contains("/hub/user/") || path.contains("/hub/spawn") => {
                (Code::JupyterTunnelDown, "is not running on its hub, which redirects to")
            }
            path if path.contains("/api/kernel") => {
                (Code::JupyterNotFound, "has moved, and a token never follows a redirect to")
            }
            _ => (Code::JupyterLoginPage, "redirects to a login page at"),
        };
        (code, format!("{what} {target}"))
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_has_its_own_code() {
        let page = "\n<!DOCTYPE html>";
        for (status, header, body, code) in [
            (403, None, r#"{"message": "Forbidden"}"#, Code::JupyterTokenRefused),
            (401, None, "", Code::JupyterTokenRefused),
            (200, None, page, Code::JupyterLoginPage),
            (403, None, page, Code::JupyterLoginPage),
            (401, Some(("www-authenticate", "Basic realm=x")), "", Code::JupyterLoginPage),
            (302, Some(("location", "/hub/login?next=/api/kernels")), "", Code::JupyterLoginPage),
            (302, Some(("location", "/hub/user/me/api/kernels")), "", Code::JupyterTunnelDown),
            (404, Some(("ngrok-error-code", "ERR_NGROK_3200")), page, Code::JupyterTunnelDown),
            (502, None, page, Code::JupyterTunnelDown),
            (530, None, "error code: 1033", Code::JupyterTunnelDown),
            (308, Some(("location", "https://box/api/kernels")), "", Code::JupyterNotFound),
            (404, None, page, Code::JupyterNotFound),
            (200, None, "{}", Code::JupyterNotFound),
            (429, None, "", Code::RateLimited),
        ] {
            let headers =
                header.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let answer = Answer {
                status: StatusCode::from_u16(status).unwrap(),
                headers: headers.into_iter().collect(),
                body: body.into(),
            };
            let (found, what) = answer.fault(&"http://box/".parse().unwrap());
            assert_eq!(found, code, "{status} {header:?}: {what}");
            assert!(!what.contains('?'), "{what}");
        }
    }
}
