//! Requests and answers over WebRTC data channels.
//!
//! [`Offer::gather`] finds this machine's addresses, the caller trades the offers for
//! the other side's answers, and [`Offer::connect`] makes a [`Channel`].
//!
//! `rtc` implements ICE, DTLS, SCTP and TURN without I/O, so this crate provides the sockets,
//! including TCP and TLS connections to relays. It knows nothing of runtimes or files, and depends
//! on none of our other crates, so that a hot reload seldom recompiles it.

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

/// The requirements file, with hashes, that is installed on a runtime that lacks aiortc.
pub const AIORTC_PINS: &str = include_str!("../aiortc.txt");

/// How long a STUN or TURN server has to answer.
const GATHERING: Duration = Duration::from_secs(5);
const CONNECTING: Duration = Duration::from_secs(20);
/// A connection that receives nothing for this long, not even a heartbeat, is treated as broken.
const SILENCE: Duration = Duration::from_secs(20);

/// A result whose error is a message, which never contains a credential.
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
