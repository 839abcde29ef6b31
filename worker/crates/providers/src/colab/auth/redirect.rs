//! Google's answer to a request for consent: redirected to a loopback port, or
//! pasted by a person whose browser is on another machine.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use base::{Code, Error, Result, Secret};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::{Url, form_urlencoded};

const LARGEST_REQUEST: u64 = 64 * 1024;
const PORTS_TRIED: usize = 20;
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// Listens on IPv4 and IPv6 loopback, since a browser may resolve `localhost` to either.
pub struct Listener {
    ipv4: TcpListener,
    ipv6: Option<TcpListener>,
}

impl Listener {
    /// Listens on a free port, and returns the address to redirect to.
    pub async fn bind() -> Result<(Self, Url)> {
        let failed = |cause| failed(format!("cannot listen on loopback: {cause}"));
        for _ in 0..PORTS_TRIED {
            let ipv4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
            let port = ipv4.local_addr().map_err(failed)?.port();
            let ipv6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
                Err(cause) if cause.kind() == ErrorKind::AddrInUse => continue,
                bound => bound.ok(),
            };
            let url = format!("http://localhost:{port}/").parse().map_err(Error::internal)?;
            return Ok((Self { ipv4, ipv6 }, url));
        }
        Err(failed(ErrorKind::AddrInUse.into()))
    }

    async fn accept(&self) -> std::io::Result<TcpStream> {
        let accepted = tokio::select! {
            accepted = self.ipv4.accept() => accepted,
            Some(accepted) = async { Some(self.ipv6.as_ref()?.accept().await) } => accepted,
        };
        Ok(accepted?.0)
    }

    /// Waits for the OAuth redirect that carries `state`, and returns its code. Other requests are
    /// rejected without ending the wait, as any web page can send one.
    pub async fn code(&self, state: &str) -> Result<Secret> {
        // Browsers open spare connections that stay silent, so each gets a task.
        let mut visitors = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.accept() => {
                    let stream = accepted.map_err(|cause| failed(cause.to_string()))?;
                    visitors.spawn(tokio::time::timeout(REQUEST_LIMIT, greet(stream, state.to_owned())));
                }
                Some(visit) = visitors.join_next() => {
                    if let Ok(Ok(Some(answer))) = visit {
                        return answer;
                    }
                }
            }
        }
    }
}

async fn greet(mut stream: TcpStream, state: String) -> Option<Result<Secret>> {
    let mut lines = BufReader::new((&mut stream).take(LARGEST_REQUEST)).lines();
    let request = lines.next_line().await.ok()??;
    // Read all headers: closing with some unread would reset the connection and lose our reply.
    while !lines.next_line().await.ok()??.is_empty() {}
    let query = request.split(' ').nth(1)?.split_once('?').unwrap_or_default().1;
    let answer = answer_in(query, &state);
    let (status, text) = match answer {
        Some(Ok(_)) => ("200 OK", "colab-mcp has Google's answer. You can close this tab."),
        Some(Err(_)) => ("200 OK", "colab-mcp was not signed in. The terminal says why."),
        None => ("400 Bad Request", "This is not the sign-in that colab-mcp is waiting for."),
    };
    let page = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Cache-Control: no-store\r\nConnection: close\r\n\r\n{text}",
        text.len()
    );
    let _ = stream.write_all(page.as_bytes()).await;
    answer
}

/// Reads the URL that the browser ended at, or a bare code. A bare code has no `state` to check,
/// but PKCE makes it useless unless this sign-in requested it.
pub fn pasted(line: &str, state: &str) -> Result<Secret> {
    let line = line.trim().trim_matches(['"', '\'']);
    if !line.contains('=') {
        // A bare code copied from an address bar is still percent-encoded, so decode it.
        let code =
            form_urlencoded::parse(line.as_bytes()).next().map(|(code, _)| Secret::new(code));
        return code.ok_or_else(|| failed("nothing was pasted".to_owned()));
    }
    let query = line.split_once('?').map_or(line, |(_, query)| query);
    answer_in(query.split('#').next().unwrap_or(query), state).unwrap_or_else(|| {
        Err(failed("the pasted address belongs to another sign-in: its `state` differs".to_owned()))
    })
}

/// The code or error in a redirect's query. `None` if the query's `state` is not this one.
fn answer_in(query: &str, state: &str) -> Option<Result<Secret>> {
    let field = |name| {
        form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1)
    };
    (field("state")? == state).then(|| match (field("error"), field("code")) {
        (Some(error), _) => Err(failed(format!("Google answered `{}`", error.escape_debug()))),
        (None, Some(code)) => Ok(Secret::new(code)),
        (None, None) => Err(failed(
            "that address has no `code`; it must be the one that the browser ends at".to_owned(),
        )),
    })
}

fn failed(message: String) -> Error {
    Error::new(Code::SignInFailed, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_redirect_may_come_to_any_address_that_localhost_has_here() {
        for host in ["127.0.0.1", "::1"] {
            if TcpListener::bind((host, 0)).await.is_ok() {
                let (listener, url) = Listener::bind().await.unwrap();
                let mut browser = TcpStream::connect((host, url.port().unwrap())).await.unwrap();
                browser.write_all(b"GET /?state=s&code=c HTTP/1.1\r\n\r\n").await.unwrap();
                assert_eq!(listener.code("s").await.unwrap().expose(), "c");
            }
        }
    }

    #[test]
    fn an_address_or_a_code_can_be_pasted() {
        for line in [
            "http://localhost:1/?state=mine&code=4%2F0Ab-c&scope=email\r\n",
            " 'localhost:1/?code=4/0Ab-c&state=mine#' ",
            "state=mine&code=4%2F0Ab-c",
            "4%2F0Ab-c",
            "4/0Ab-c\n",
        ] {
            assert_eq!(pasted(line, "mine").unwrap().expose(), "4/0Ab-c", "{line}");
        }
    }

    #[test]
    fn an_address_needs_our_state_and_a_code() {
        for (line, cause) in [
            ("http://localhost:1/?state=theirs&code=abc", "`state` differs"),
            ("http://localhost:1/?code=abc", "`state` differs"),
            ("http://localhost:1/?state=mine&error=access_denied", "`access_denied`"),
            ("https://accounts.example/auth?state=mine&client_id=1", "no `code`"),
        ] {
            assert!(pasted(line, "mine").unwrap_err().message().contains(cause), "{line}");
        }
    }
}
