//! Requests and answers over WebRTC data channels.
//!
//! [`Offer::gather`] finds this machine's addresses, the caller trades the offers for
//! the other side's answers, and [`Offer::connect`] makes a [`Channel`].
//!
//! `rtc` speaks ICE, DTLS, SCTP and TURN and does no I/O, so the sockets are ours, and
//! with them relays over TCP and TLS. This crate knows nothing of runtimes or files,
//! and depends on none of our others, so that a reload seldom compiles it.

mod channel;
#[cfg(test)]
mod fuzzing;
mod gather;
mod lane;
mod offer;
mod port;
mod socket;
mod stripes;

use std::fmt::Display;
use std::time::Duration;

pub use channel::Channel;
pub use offer::Offer;

/// What a runtime with no aiortc installs, as a requirements file with hashes.
pub const AIORTC_PINS: &str = include_str!("../aiortc.txt");

/// How long a STUN or TURN server has to answer.
const GATHERING: Duration = Duration::from_secs(5);
const CONNECTING: Duration = Duration::from_secs(20);
/// A lane that carries nothing for this long, not even a heartbeat, is broken.
const SILENCE: Duration = Duration::from_secs(20);

/// The error says what happened, and holds no credential.
pub type Result<T, E = String> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Server {
    /// The server's URL, by which errors name it.
    pub url: String,
    pub host: String,
    pub port: u16,
    pub service: Service,
}

#[derive(Clone)]
pub enum Service {
    Stun,
    Turn { carrier: Carrier, username: String, password: String },
}

/// How a TURN server is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Udp,
    Tcp,
    Tls,
}

fn describe(cause: impl Display) -> String {
    cause.to_string()
}
