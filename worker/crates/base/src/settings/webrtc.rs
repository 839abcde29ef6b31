//! The WebRTC settings: the STUN and TURN servers, and the number of parallel connections.

use serde_json::Value;
use url::Host;

use super::{PREFIX, Variables};
use crate::{Code, Error, Result, Secret};

/// The most entries in `WEBRTC_ICE_SERVERS`, and the most URLs in each entry.
const MOST: usize = 8;

#[derive(Clone, Debug)]
pub struct Webrtc {
    /// The STUN and TURN servers, one per URL. With none, only each machine's own addresses are
    /// tried.
    pub servers: Vec<IceServer>,
    pub lanes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IceServer {
    /// The URL with its port and, for a relay, its transport.
    pub url: String,
    /// A host name or an IP address. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub relay: Option<Relay>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Relay {
    pub carrier: Carrier,
    pub username: String,
    pub credential: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carrier {
    Udp,
    Tcp,
    Tls,
}

impl Webrtc {
    pub(super) fn parse(variables: &Variables) -> Result<Self> {
        let servers = servers(&variables.value("WEBRTC_ICE_SERVERS")).map_err(|problem| {
            let message = format!("{PREFIX}WEBRTC_ICE_SERVERS is malformed: {problem}");
            Error::new(Code::InvalidSetting, message)
        })?;
        Ok(Self { servers, lanes: variables.count("WEBRTC_LANES", 1..=16)? })
    }
}

/// Parses the JSON list of ICE servers. Errors give a position and never quote the text, as any
/// part of it may be a credential.
fn servers(text: &str) -> Result<Vec<IceServer>, String> {
    let list: Value = serde_json::from_str(text).map_err(|it| format!("it is not JSON ({it})"))?;
    let entries = list.as_array().filter(|entries| entries.len() <= MOST);
    let entries = entries.ok_or(format!("it must be a list of at most {MOST} entries"))?;
    let mut servers = Vec::new();
    for (entry, number) in entries.iter().zip(1..) {
        let urls = match &entry["urls"] {
            Value::Array(urls) if (1..=MOST).contains(&urls.len()) => &urls[..],
            url @ Value::String(_) => std::slice::from_ref(url),
            _ => {
                return Err(format!(
                    "entry {number} needs `urls`, a string or 1 to {MOST} of them"
                ));
            }
        };
        for (url, place) in urls.iter().zip(1..) {
            let server = server(url.as_str().unwrap_or_default(), entry);
            servers.extend(server.map_err(|it| format!("URL {place} of entry {number} {it}"))?);
        }
    }
    Ok(servers)
}

/// Parses a URL by RFC 7064 and 7065. `stuns:` gives `None`, as an address learned over TCP is no
/// use for UDP.
fn server(url: &str, entry: &Value) -> Result<Option<IceServer>, &'static str> {
    let url = url.trim().to_ascii_lowercase();
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (carrier, usual_port) = match (scheme, query) {
        ("stun", "") => (None, 3478),
        ("stuns", "") => (None, 5349),
        ("turn", "" | "transport=udp") => (Some(Carrier::Udp), 3478),
        ("turn", "transport=tcp") => (Some(Carrier::Tcp), 3478),
        ("turns", "" | "transport=tcp") => (Some(Carrier::Tls), 5349),
        ("stun" | "stuns", _) => return Err("must have nothing after its port"),
        ("turn", _) => return Err("may end only with ?transport=udp or ?transport=tcp"),
        ("turns", _) => return Err("may end only with ?transport=tcp"),
        _ => return Err("must start with stun:, stuns:, turn: or turns:"),
    };
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0)),
        None => (address, Some(usual_port)),
    };
    let (Ok(host), Some(port)) = (Host::parse(host), port) else {
        return Err("must have HOST or HOST:PORT after its scheme, with no // and no user");
    };
    let text = |name| entry[name].as_str().filter(|text| !text.is_empty());
    let relay = match (carrier, text("username"), text("credential")) {
        (None, ..) => None,
        (Some(carrier), Some(username), Some(credential)) => Some(Relay {
            carrier,
            username: username.into(),
            credential: Secret::pinned(credential),
        }),
        _ => return Err("is a relay, so the entry needs the strings `username` and `credential`"),
    };
    let transport = match carrier {
        None => "",
        Some(Carrier::Udp) => "?transport=udp",
        Some(Carrier::Tcp | Carrier::Tls) => "?transport=tcp",
    };
    let url = format!("{scheme}:{host}:{port}{transport}");
    let host = host.to_string().trim_matches(['[', ']']).to_owned();
    Ok((scheme != "stuns").then_some(IceServer { url, host, port, relay }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CREDENTIAL: &str = "hunter2hunter2";

    fn with_url(url: &str) -> String {
        json!([{"urls": url, "username": "me", "credential": CREDENTIAL}]).to_string()
    }

    #[test]
    fn urls_get_their_usual_ports_and_transports() {
        for (given, url, host, carrier) in [
            ("stun:a.test", "stun:a.test:3478", "a.test", None),
            ("STUN:[::1]", "stun:[::1]:3478", "::1", None),
            ("turn:[::1]:9", "turn:[::1]:9?transport=udp", "::1", Some(Carrier::Udp)),
            ("turn:a?transport=tcp", "turn:a:3478?transport=tcp", "a", Some(Carrier::Tcp)),
            ("turns:10.0.0.1", "turns:10.0.0.1:5349?transport=tcp", "10.0.0.1", Some(Carrier::Tls)),
        ] {
            let server = servers(&with_url(given)).unwrap().remove(0);
            assert!(!format!("{server:?}").contains(CREDENTIAL));
            let found = (&*server.url, &*server.host, server.relay.map(|it| it.carrier));
            assert_eq!(found, (url, host, carrier));
        }
        assert_eq!(servers(&with_url("stuns:a.test")).unwrap(), []);
        assert_eq!(servers("[]").unwrap(), []);
        let unset = Variables::new(crate::settings::TOPICS, &|_| None);
        assert_eq!(Webrtc::parse(&unset).unwrap().servers[0].port, 19302);
    }

    #[test]
    fn a_malformed_list_is_explained_and_never_quoted() {
        for (text, problem) in [
            (with_url("turn:a").replace('}', ""), "not JSON"),
            (json!({"urls": "stun:a", "credential": CREDENTIAL}).to_string(), "a list"),
            (json!(vec![json!({"urls": "stun:a"}); 9]).to_string(), "at most 8"),
            (json!([CREDENTIAL]).to_string(), "entry 1 needs `urls`"),
            (json!([{"urls": []}]).to_string(), "entry 1 needs `urls`"),
            (json!([{"urls": ["stun:a", 7]}]).to_string(), "URL 2 of entry 1 must start"),
            (json!([{"urls": "turn:a", "credential": CREDENTIAL}]).to_string(), "`username`"),
            (with_url(&format!("turn:me:{CREDENTIAL}@a:1")), "no user"),
            (with_url("turn://a"), "no //"),
            (with_url("stun:a:0"), "HOST:PORT"),
            (with_url("stun:a:65536"), "HOST:PORT"),
            (with_url("stun:"), "HOST:PORT"),
            (with_url("turns:a?transport=udp"), "only with ?transport=tcp"),
            (with_url("https://a"), "must start"),
        ] {
            let found = servers(&text).unwrap_err();
            assert!(found.contains(problem) && !found.contains(CREDENTIAL), "{text}: {found}");
        }
    }
}
