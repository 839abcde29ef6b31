//! Just enough HTTP, plain and on loopback only, to play a browser or a bad client.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::DEADLINE;

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    /// The body as JSON, after any XSSI prefix.
    #[track_caller]
    pub fn json(&self) -> Value {
        let text = self.body.strip_prefix(")]}'\n").unwrap_or(&self.body);
        serde_json::from_str(text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

#[track_caller]
pub fn get(url: &str) -> Response {
    send("GET", url, &[], None).unwrap_or_else(|error| panic!("GET {url}: {error}"))
}

/// One request on a connection of its own. With no body, no `Content-Length` is sent.
pub fn send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: Option<&str>,
) -> std::io::Result<Response> {
    let rest = url.strip_prefix("http://").unwrap_or_else(|| panic!("{url} is not plain HTTP"));
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit_once(':').map(|(host, _)| host);
    assert!(matches!(host, Some("127.0.0.1" | "localhost" | "[::1]")), "{url} is not on loopback");

    // HTTP/1.0, so that the answer is never chunked and ends with the connection.
    let target = target.strip_prefix('/').unwrap_or(target);
    let mut request = format!("{method} /{target} HTTP/1.0\r\nHost: {authority}\r\n");
    request.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    request.extend(body.map(|body| format!("Content-Length: {}\r\n", body.len())));
    request.extend(["\r\n", body.unwrap_or_default()]);

    let mut stream = TcpStream::connect(authority)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    stream.write_all(request.as_bytes())?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    parse(&String::from_utf8_lossy(&answer)).ok_or(std::io::ErrorKind::UnexpectedEof.into())
}

fn parse(answer: &str) -> Option<Response> {
    let (head, body) = answer.split_once("\r\n\r\n")?;
    let mut lines = head.lines();
    let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
    let headers = lines.filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect();
    Some(Response { status, headers, body: body.to_owned() })
}
